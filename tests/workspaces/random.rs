//! Random file operations in a plain folder, against the same through snapshots, forks, restores, saves and moves.
//!
//! `RANDOM_STEPS` and `RANDOM_SEED` choose a longer or another run.

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tollgate_testkit::*;

use crate::{
    LIST,
    cluster::{Cluster, saved},
    faults::setting,
    operations::{START, script, seeded},
};

/// Runs scripts in a new session that has never had a snapshot.
async fn plain_after(app: &TestApp, scripts: &[String]) -> Session {
    let plain = app.unasked_session().await;
    plain.stdout(&scripts.join("\n")).await;
    plain
}

#[tokio::test]
async fn a_workspace_has_the_tree_of_a_plain_folder_whatever_happens_to_it() {
    let (cluster, reference) = tokio::join!(Cluster::start(1), TestApp::start());
    let seed = setting("RANDOM_SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..seeded(1) });
    let mut history = vec![START.to_owned()];
    let (mut session, mut plain) =
        (plain_after(&cluster.front, &history).await, plain_after(&reference, &history).await);
    let mut snapshots = vec![(session.snapshot().await, history.clone())];

    for step in 0..setting("RANDOM_STEPS", 60) {
        // A write to one of two inherited hard links changes only that one, so this makes none.
        let lines = script().new_tree(&mut runner).unwrap().current().replace("ln -T", "cp -T");
        // `mv` would hide a rename that fails, by copying.
        let lines = lines.replace("mv -T", "perl -e 'rename($ARGV[0], $ARGV[1]) or exit $!+0'");
        let script = format!("cd {}\n{lines}cd /workspace", if step % 5 == 4 { "~" } else { "." });
        let in_turn = session.in_turn(&format!("step-{step}"));
        assert_eq!(in_turn.stdout(&script).await, plain.stdout(&script).await, "step {step}: {script}");
        history.push(script);

        let what = random.random_range(0..12);
        match what {
            0..=2 => snapshots.push((session.snapshot().await, history.clone())),
            3 => {
                // With a process, the snapshot is a copy.
                session.stdout("sleep 300 >/dev/null 2>&1 &").await;
                let fork = session.fork().await;
                std::mem::replace(&mut session, fork).delete().await;
            }
            4 | 5 => {
                let fork = session.fork().await;
                std::mem::replace(&mut session, fork).delete().await;
            }
            6 => {
                let (snapshot, earlier) = &snapshots[random.random_range(0..snapshots.len())];
                let is_stored =
                    async || session.agent.get(&format!("/v1/snapshots/{snapshot}")).await.expect(200)["saved"] == true;
                wait_until("the snapshot to be stored", is_stored).await;
                session.restore(snapshot).await.expect(200);
                history.clone_from(earlier);
                plain = plain_after(&reference, &history).await;
            }
            7 => saved(&session).await,
            8 => cluster.move_away(&session).await,
            9 => {
                session.snapshot().await;
                session.agent.post(&session.path(&format!("/turns/step-{step}/undo")), json!({})).await.expect(200);
                // An undo leaves `HOME` as it is.
                if step % 5 != 4 {
                    history.pop();
                    plain = plain_after(&reference, &history).await;
                }
            }
            _ => {}
        }
        assert_eq!(
            session.stdout(LIST).await,
            plain.stdout(LIST).await,
            "step {step}, after {what}: {}",
            history.last().unwrap()
        );
    }
}
