//! Random file operations, rehearsed and applied, against the same operations run directly.

use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use tollgate_testkit::*;

use crate::{
    folder::{Server, undo},
    operations::{START, script, seeded},
};

const CASES: u32 = 30;

#[tokio::test]
async fn rehearsing_and_applying_equals_running_directly_and_undo_gives_back_the_tree() {
    let server = Server::start().await;
    let mut runner = TestRunner::new(seeded(CASES));
    let mut applied = 0;
    for _ in 0..CASES {
        let script = format!("umask 022\n{}", script().new_tree(&mut runner).unwrap().current());
        let (rehearsed, direct) = (server.folder("on_change", START).await, server.folder("never", START).await);
        let (session, before) = (rehearsed.session.in_turn("1"), rehearsed.contents());
        let printed = direct.session.stdout(&script).await;

        let call = session.submit(sh(&script)).await;
        let approval = eventually("a question or a result", async || {
            let is_final = !session.get(call.id()).await["item"].is_null();
            session.pending().await.pop().map(Some).or(is_final.then_some(None))
        })
        .await;
        assert_eq!(rehearsed.contents(), before, "{script}");
        if let Some(approval) = approval {
            applied += u32::from(approval["kind"] == "effect");
            session.decide(&approval, "approved").await;
        }
        assert_eq!(session.finish(&call).await.stdout(), printed, "{script}");
        assert_eq!(rehearsed.contents(), direct.contents(), "{script}");

        undo(&session, "1", false).await.expect(200);
        assert_eq!(rehearsed.contents(), before, "{script}");
        session.delete().await;
        direct.session.delete().await;
    }
    assert!(applied > CASES / 2, "only {applied} were applied as effects");
}
