//! Kills the server just before and just after each commit in a call's life, in every approval mode.
//!
//! The fail points are in the database, so the binary is the one that ships. A deferred trigger counts the commits
//! that touch a session, and stalls the chosen one. The test kills the server, and then lets that commit fail or land.

use std::path::Path;

use tollgate_testkit::*;

const FAIL_POINTS: &str = "
    create sequence commits;
    create table fail_point as select 0::bigint as at_commit, null::boolean as lands;
    create function stall() returns trigger language plpgsql as $$
    begin
        if current_setting('test.counted', true) = 'yes' then return null; end if;
        perform set_config('test.counted', 'yes', true);
        if nextval('commits') <> (select at_commit from fail_point) then return null; end if;
        while (select lands from fail_point) is null loop perform pg_sleep(0.01); end loop;
        if not (select lands from fail_point) then raise exception 'the commit did not land'; end if;
        return null;
    end $$;
    create constraint trigger stall after update on heads initially deferred for each row execute function stall();
    create constraint trigger stall after insert or update on calls initially deferred for each row execute function stall()";

const STALLED: &str =
    "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
const COMMITTING: &str =
    "select count(*) from pg_stat_activity where datname = current_database() and backend_xid is not null";

/// A call, how its questions are answered, and how it ends if nothing interrupts it.
#[derive(Debug, Clone, Copy)]
struct Scenario {
    mode: &'static str,
    /// It appends a line to the file `$LOG`, if it changes anything.
    script: &'static str,
    /// That file is in a folder which the session may write only if it is granted.
    writes_outside: bool,
    decision: &'static str,
    questions: usize,
    status: &'static str,
    runs: usize,
}

const APPROVED: Scenario = Scenario {
    mode: "on_request",
    script: "echo ran >>$LOG",
    writes_outside: false,
    decision: "approved",
    questions: 1,
    status: "completed",
    runs: 1,
};
const DENIED: Scenario = Scenario { decision: "denied", status: "rejected", runs: 0, ..APPROVED };

/// Posts the call and answers its questions until it is final, as a backend and a reviewer would.
async fn drive(session: &Session, item: &Value, scenario: Scenario) -> Call {
    eventually("the call to end", async || {
        let reply = session.agent.post(&session.path("/calls?wait=0.05&turn_id=t"), item.clone()).await;
        if reply.status != 202 {
            return Some(Call(reply.expect(200)));
        }
        for approval in session.pending().await {
            session.decide(&approval, scenario.decision).await;
        }
        None
    })
    .await
}

/// Runs the scenario with a kill at one of its commits. Returns false if it has fewer commits than that.
async fn kill_at(app: &mut TestApp, outside: &Path, scenario: Scenario, commit: usize, lands: bool) -> bool {
    let session = app.session(json!({"approval_mode": scenario.mode})).await;
    let log = if scenario.writes_outside { outside.join(unique("log")) } else { "log".into() };
    let item = sh(&scenario.script.replace("$LOG", log.to_str().unwrap()));
    app.sql(&format!("alter sequence commits restart; update fail_point set at_commit = {commit}, lands = null"));

    let is_killed = tokio::select! {
        _ = drive(&session, &item, scenario) => false,
        () = wait_until("the fail point", async || app.sql(STALLED) != "0") => true,
    };
    if is_killed {
        app.kill();
    }
    app.sql(&format!("update fail_point set at_commit = 0, lands = {lands}"));
    if is_killed {
        wait_until("the stalled commit to end", async || app.sql(COMMITTING) == "0").await;
        app.restart().await;
    }
    let call = drive(&session, &item, scenario).await;

    let context = format!("{scenario:?}, killed at commit {commit}, which landed: {lands}\n{call}");
    let written = if scenario.writes_outside { std::fs::read(&log).ok() } else { session.read("log").await };
    let runs = String::from_utf8(written.unwrap_or_default()).unwrap().lines().count();
    let count =
        |kind| app.sql(&format!("select count(*) from events where session_id = '{}' and type ~ '{kind}'", session.id));
    let approvals = session.approvals().await;
    if call.status() == "interrupted" {
        assert!(is_killed && count("call.begin") != "0", "interrupted, with no attempt: {context}");
        assert!(runs <= scenario.runs && approvals.len() <= scenario.questions, "{runs} runs: {context}");
    } else {
        assert_eq!(
            (call.status(), runs, approvals.len()),
            (scenario.status, scenario.runs, scenario.questions),
            "{context}"
        );
    }
    let approved = approvals.iter().filter(|approval| approval["status"] == "approved").count();
    assert!(runs == 0 || approved == scenario.questions, "it ran undecided: {context}");
    assert!(approvals.iter().all(|approval| approval["status"] != "pending"), "a question is left: {context}");
    assert_eq!([count("turn.started"), count("call.end")], ["1", "1"], "{context}");
    is_killed
}

/// `commits` is how many the scenario takes at least, which shows that the fail points were reached.
async fn kill_at_every_commit(scenarios: &[(Scenario, usize)]) {
    let outside = host_dir();
    let mut app = TestApp::builder().config(format!("[sandbox]\ngrantable_roots = [{outside:?}]")).start().await;
    app.sql(FAIL_POINTS);
    for &(scenario, commits) in scenarios {
        let mut commit = 1;
        while kill_at(&mut app, &outside, scenario, commit, false).await {
            kill_at(&mut app, &outside, scenario, commit, true).await;
            commit += 1;
        }
        assert!(commit > commits, "only {} commits in {scenario:?}", commit - 1);
    }
    assert_eq!(app.admin().get("/v1/audit/verify").await.expect(200)["breaks"], json!([]));
}

#[tokio::test]
async fn on_request() {
    let read = Scenario { script: "ls", questions: 0, runs: 0, ..APPROVED };
    kill_at_every_commit(&[(APPROVED, 4), (DENIED, 3), (read, 1)]).await;
}

#[tokio::test]
async fn on_escalation() {
    let escalating = |scenario| Scenario { mode: "on_escalation", writes_outside: true, ..scenario };
    kill_at_every_commit(&[(escalating(APPROVED), 6), (escalating(DENIED), 5)]).await;
}

#[tokio::test]
async fn on_change() {
    let rehearsed = |scenario| Scenario { mode: "on_change", ..scenario };
    kill_at_every_commit(&[(rehearsed(APPROVED), 5), (rehearsed(DENIED), 4)]).await;
}

#[tokio::test]
async fn never_and_always() {
    let (never, always) = (Scenario { mode: "never", ..APPROVED }, Scenario { mode: "always", ..DENIED });
    kill_at_every_commit(&[(Scenario { questions: 0, ..never }, 2), (Scenario { questions: 0, ..always }, 1)]).await;
}
