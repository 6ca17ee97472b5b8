//! How commands start, end and are ended.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate_sandbox::*;

use crate::harness::*;

on_every_backend! {
    async fn each_way_of_ending_has_its_own_outcome(host: Host) {
        let session = host.session().await;
        for (script, outcome) in [
            ("exit 124", Outcome::Exited(124)),
            ("kill -SEGV $$", Outcome::Signalled(libc::SIGSEGV)),
            ("kill -40 $$", Outcome::Signalled(40)),
        ] {
            assert_eq!(session.run(script).await.0, Exit { outcome, processes_remain: false, found: false, breach: None });
        }
        for (program, cwd, code, reason) in [
            ("no-such-program", "/usr", 127, "no-such-program: command not found"),
            ("/etc/passwd", "/usr", 126, "/etc/passwd: Permission denied"),
            ("true", "/nowhere", 126, "cannot enter /nowhere: No such file or directory"),
            ("tr\0ue", "/usr", 126, "an argument, a variable or the folder contains a NUL byte"),
        ] {
            for io in [Io::Pipes { stdin: true }, Io::Terminal { rows: 24, columns: 80 }] {
                let command = Command { argv: vec![program.into()], cwd: cwd.into(), ..session.command("", io) };
                let outcome = finish(session.view.spawn(command).await.unwrap()).await.0.outcome;
                assert_eq!(outcome, Outcome::NotStarted { code, reason: reason.into() });
            }
        }
    }

    async fn input_errors_and_extra_pipes_are_kept_apart(host: Host) {
        let session = host.session().await;
        let (reader, writer) = pipe().unwrap();
        let mut command = session.command("sort; echo e >&2; echo ${#1}${#2} >&3", Io::Pipes { stdin: true });
        command.argv.extend(["bash".into(), "x".repeat(130_000), "y".repeat(130_000)]);
        command.extra.push(writer);
        let mut child = session.view.spawn(command).await.unwrap();
        child.stdin.take().unwrap().write_all(b"b\na\n").await.unwrap();
        let mut rest = child.stderr.take().unwrap().chain(Stream::new(reader).unwrap());
        assert_eq!(finish(child).await.1, "a\nb\n");
        let mut text = String::new();
        rest.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "e\n130000130000\n");
    }

    async fn a_background_process_outlives_its_call_and_can_be_listed_and_killed(host: Host) {
        let session = host.session().await;
        let (exit, output) = session.run("setsid sleep 302 & echo queued").await;
        assert_eq!((exit, output.as_str()), (Exit { outcome: Outcome::Exited(0), processes_remain: true, found: false, breach: None }, "queued\n"));
        eventually("the sleep is listed", async || session.is_running("302").await).await;
        let listed = session.cell.processes().await.unwrap();
        assert_eq!((listed.len(), listed[0].tag), (1, 7));
        assert!(!session.cell.kill(listed[0].parent).await.unwrap() && !session.cell.kill(-1).await.unwrap());
        assert!(session.cell.kill(listed[0].pid).await.unwrap());
        eventually("the sleep ends", async || session.cell.processes().await.unwrap().is_empty()).await;
    }

    async fn a_kill_takes_detached_children_and_spares_other_calls(host: Host) {
        let (session, seconds) = (host.session().await, unique_seconds(&host));
        session.ok("sleep 303 &").await;
        let script = format!("(setsid sh -c 'trap \"\" TERM; echo up; exec sleep {seconds}' &); sleep 99");
        let mut child = session.spawn(&script).await.unwrap();
        read_until(&mut child, "up").await;
        child.control().kill_tree();
        assert_eq!(child.wait().await.unwrap(), Exit { outcome: Outcome::Signalled(libc::SIGKILL), processes_remain: false, found: false, breach: None });
        assert!(on_the_host(&seconds).is_empty());
        eventually("the other sleep is listed", async || session.is_running("303").await).await;
    }

    async fn dropping_a_command_or_losing_its_runner_kills_its_tree(host: Host) {
        let (session, seconds) = (host.session().await, unique_seconds(&host));
        for ending in ["wait", "kill -9 $PPID; wait"] {
            let mut child = session.spawn(&format!("setsid sleep {seconds} & echo up; {ending}")).await.unwrap();
            read_until(&mut child, "up").await;
            drop(child);
            eventually("all end", async || session.cell.processes().await.unwrap().is_empty() && on_the_host(&seconds).is_empty()).await;
        }
        session.ok("true").await;
    }

    async fn an_interrupt_reaches_its_own_command_and_no_later_one(host: Host) {
        let session = host.session().await;
        let script = "trap 'exit 9' INT; echo up; while :; do sleep .05; done";
        let mut child = session.spawn(script).await.unwrap();
        read_until(&mut child, "up").await;
        let control = child.control();
        control.signal(libc::SIGINT);
        assert_eq!(finish(child).await.0.outcome, Outcome::Exited(9));

        let mut child = session.view.spawn(session.command(script, Io::Terminal { rows: 24, columns: 80 })).await.unwrap();
        control.kill_tree();
        read_until(&mut child, "up").await;
        child.stdin.as_mut().unwrap().write_all(b"\x03").await.unwrap();
        assert_eq!(finish(child).await.0.outcome, Outcome::Exited(9));
    }
}
