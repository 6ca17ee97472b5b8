//! The filesystem policy, and the ways in which a command could get round a carve-out.

use std::fs;

use tollgate_sandbox::Access::{None as Hidden, Read, Write};
use tollgate_sandbox::*;

use crate::harness::*;

/// Runs `set_up`, and returns the session with `entries` applied. If the backend cannot enforce them, it checks the
/// refusal and returns `None`.
async fn with_carve_outs(host: &Host, set_up: &str, entries: &[(&str, Access)]) -> Option<Session> {
    let session = host.session().await;
    session.ok(set_up).await;
    let session = session.through(ViewKind::Normal, entries);
    if host.lacks(Ability::CarveOuts) {
        host.assert_refuses(Ability::CarveOuts, host.sandbox.check(&CellSpec::new("one"), &session.policy));
        host.assert_refuses(Ability::CarveOuts, session.spawn("true").await);
        return None;
    }
    Some(session)
}

on_every_backend! {
    async fn the_deepest_entry_wins(host: Host) {
        let set_up = "mkdir -p a/b .git; echo 1 | tee a/secret .git/config .env";
        let entries = [("a", Hidden), ("a/b", Write), (".git", Read), (".env", Hidden)];
        let Some(session) = with_carve_outs(&host, set_up, &entries).await else { return };
        assert_eq!(session.ok("echo 2 >top && echo 3 >a/b/f && cat top a/b/f .git/config").await, "2\n3\n1\n");
        session.denied(&[
            "cat a/secret", "ls a", "touch a/new", "chmod 755 a", "cat .env", "echo x >.env", "rm .env", "ln .env copy",
            "echo x >.git/config", "chmod 777 .git/config", "ln .git/config copy", "mv .git moved",
        ]).await;
        assert_eq!(session.ask("read", ".env").await, "refused");
        assert_eq!(session.ask("write", ".git/config").await, "refused");
        assert_eq!(session.through(ViewKind::Service, &[]).ask("read", ".env").await, "refused");
        assert_eq!(fs::read_dir(host.managed_workspace()).unwrap().count(), 4);
    }

    async fn a_parent_cannot_be_renamed_yet_files_move_through_it(host: Host) {
        let Some(session) = with_carve_outs(&host, "mkdir -p a/b; touch a/b/key f", &[("a/b/key", Hidden)]).await else { return };
        session.denied(&["mv a z", "mv a/b a/z", "rm -r a"]).await;
        session.ok(r#"python3 -c 'import os; os.rename("f", "a/b/f")' && ln a/b/f g"#).await;
        assert!(session.view.is_current());
    }

    async fn a_file_replaced_from_the_host_is_masked_again(host: Host) {
        let Some(mut session) = with_carve_outs(&host, "echo old >.env", &[(".env", Hidden)]).await else { return };
        for removal in ["rm .env", "mv .env aside"] {
            session.denied(&["cat .env"]).await;
            assert!(session.view.is_current());
            host.edit_beside(&session, &format!("{removal}; echo new >.env")).await;
            assert!(!session.view.is_current());
            session = session.through(ViewKind::Normal, &[]);
        }
        session.denied(&["cat .env"]).await;
    }

    async fn a_missing_carve_out_is_named_and_no_placeholder_is_made(host: Host) {
        let Some(session) = with_carve_outs(&host, "true", &[("gone/key", Hidden)]).await else { return };
        let refusal = session.spawn("true").await.err().unwrap().to_string();
        assert_eq!(refusal, "the filesystem policy names /workspace/gone/key, which does not exist; upload it first");
        assert_eq!(fs::read_dir(host.managed_workspace()).unwrap().count(), 0);
    }

    async fn a_carve_out_that_is_a_link_covers_its_target(host: Host) {
        let set_up = "mkdir conf; echo 1 >conf/real; ln -s conf/real .env; ln -s /nowhere .git";
        let Some(session) = with_carve_outs(&host, set_up, &[(".env", Hidden), (".git", Read)]).await else { return };
        if host.lacks(Ability::SymlinkCarveOuts) {
            return host.assert_refuses(Ability::SymlinkCarveOuts, session.spawn("true").await);
        }
        session.denied(&["cat .env", "cat conf/real", "rm .env", "rm .git", "mv conf z"]).await;
        assert!(session.view.is_current());
        host.edit_beside(&session, "rm .env").await;
        assert!(!session.view.is_current());
    }

    async fn a_planted_link_does_not_redirect_a_grant(host: Host) {
        let (granted, other) = (host.outside("roots/granted"), host.outside("roots/other"));
        let link = granted.join("link");
        std::os::unix::fs::symlink(&other, &link).unwrap();
        let session = host.open(CellSpec { grantable_roots: vec![host.outside("roots")], ..CellSpec::new("one") }).await;
        let widened = session.through(ViewKind::Widened, &[(link.to_str().unwrap(), Write)]);
        let refusal = widened.spawn("true").await.err().unwrap().to_string();
        assert!(refusal.contains(link.to_str().unwrap()) && refusal.contains("link"), "{refusal}");
    }

    async fn a_system_path_can_be_hidden(host: Host) {
        let Some(session) = with_carve_outs(&host, "ls /usr/include/*", &[("/usr/include", Hidden)]).await else { return };
        session.denied(&["ls /usr/include"]).await;
    }
}
