//! How steps share commits: with the start of their turn, and with the steps of other sessions.

use futures_util::future::join_all;
use tollgate_testkit::*;

/// The types of the session's events after its creation, with a line for each commit.
fn commits(app: &TestApp, session: &Session) -> String {
    app.sql(&format!(
        "select string_agg(type, ' ' order by seq) from events where session_id = '{}' and seq > 1
          group by position order by position",
        session.id
    ))
}

#[tokio::test]
async fn a_turn_starts_with_its_first_step_and_a_decision_is_one_commit() {
    let app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "on_request"})).await.in_turn("1");
    session.call_deciding(shell(&["touch", "f"]), json!({"decision": "approved_for_session"})).await;
    session.in_turn("2").call(shell(&["touch", "f"])).await.assert_success();
    let expected = [
        "turn.started call.queued approval.requested",
        "approval.resolved grant.created",
        "call.begin",
        "call.end",
        "turn.started call.begin",
        "call.end",
    ];
    assert_eq!(commits(&app, &session), expected.join("\n"));
}

#[tokio::test]
async fn turns_that_overlap_each_start_once_and_the_last_one_stays() {
    let mut app = TestApp::start().await;
    let session = app.unasked_session().await;
    let turns: Vec<Session> = (0..20).map(|turn| session.in_turn(&format!("t{turn}"))).collect();
    join_all(turns.iter().map(|turn| turn.stdout("ls"))).await;
    let count = format!("select count(*) from events where session_id = '{}' and type = 'turn.started'", session.id);
    assert_eq!(app.sql(&count), "20");
    let last = session.current().await["turn_id"].clone();
    assert_eq!(session.call(sh("ls")).await["turn_id"], last);

    app.restart().await;
    session.in_turn("after").stdout("ls").await;
    assert_eq!((app.sql(&count), &session.current().await["turn_id"]), ("21".into(), &json!("after")));
}

#[tokio::test]
async fn sessions_share_commits_and_one_that_is_locked_or_failing_holds_up_no_other() {
    let app = TestApp::start().await;
    let sessions = join_all((0..24).map(|_| app.unasked_session())).await;
    let [locked @ .., failing] = &sessions[..4] else { unreachable!() };
    let (others, locked_ids) = (&sessions[4..], locked.iter().map(|it| it.id.as_str()).collect::<Vec<_>>().join(","));
    // Steps are slowed down, so that they gather.
    app.sql(&format!(
        "create table released ();
         create function meddle() returns trigger language plpgsql as $$ begin
             if new.session_id = '{}' then raise exception 'this session fails'; end if;
             perform pg_sleep(0.005);
             return new;
         end $$;
         create trigger meddle before insert on calls for each row execute function meddle()",
        failing.id
    ));
    let hold = format!(
        "do $$ begin perform from heads where session_id = any('{{{locked_ids}}}') for update;
             for n in 1 .. 6000 loop exit when exists (select from released); perform pg_sleep(0.02); end loop;
         end $$"
    );
    let url = app.database_url().to_owned();
    let holder = std::thread::spawn(move || psql(&url, &hold));
    let sleeping =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    wait_until("the locks", async || app.sql(sleeping) == "1").await;

    let plan = || function_call("update_plan", json!({"plan": [{"step": "one", "status": "pending"}]}));
    let go_on = async {
        let fails = async {
            for _ in 0..5 {
                failing.agent.post(&failing.path("/calls"), plan()).await.expect(500);
            }
        };
        let succeed = others.iter().map(async |session| {
            for _ in 0..5 {
                session.call(plan()).await.assert_success();
            }
        });
        tokio::join!(fails, join_all(succeed));
        assert_eq!(app.sql(&format!("select count(*) from calls where session_id = any('{{{locked_ids}}}')")), "0");
        app.sql("insert into released default values");
    };
    let (held_up, ()) = tokio::join!(join_all(locked.iter().map(|session| session.call(plan()))), go_on);
    holder.join().unwrap();
    for call in held_up {
        call.assert_success();
    }
    let shared = "select exists (select from events group by position having count(distinct session_id) > 1)";
    assert_eq!(app.sql(shared), "t");
    assert_eq!(app.admin().get("/v1/audit/verify").await.expect(200)["breaks"], json!([]));
}
