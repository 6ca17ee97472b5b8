//! A session's timeline, its sub-agents, its output and the list of sessions.

use tollgate_testkit::*;

use crate::{
    browser::{Browser, id, page_of},
    visitor::{Visitor, between, words_of},
};

/// Posts calls together, and waits for them all.
async fn batch(session: &Session, turn: &str, scripts: impl Iterator<Item = String>) {
    let items: Vec<Value> = scripts.map(|script| sh(&script)).collect();
    let posted = session.agent.post(&session.path(&format!("/batches?wait=0&turn_id={turn}")), json!(items)).await;
    for call in posted.json()["data"].as_array().unwrap() {
        session.finish(&Call(call.clone())).await;
    }
}

fn summaries(page: &str) -> Vec<String> {
    page.split("<summary>").skip(1).filter_map(|row| Some(words_of(row.split_once("</code>")?.0))).collect()
}

async fn spawn(parent: &Session, name: &str) -> Session {
    let call = parent.tool("spawn_agent", json!({"task_name": name, "message": format!("look after {name}")})).await;
    let mut child = parent.clone();
    child.id = serde_json::from_str::<Value>(call.output()).unwrap()["agent_id"].as_str().unwrap().into();
    child
}

#[tokio::test]
async fn calls_are_in_the_order_of_posting_and_any_page_or_turn_is_two_clicks_away() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    // Calls that only read are stored when they end, and those that write before they start.
    let script = |number: usize| if number % 3 == 2 { format!("touch {number}") } else { format!("echo {number}") };
    for turn in 0..25 {
        batch(&session, &format!("t{turn}"), (4 * turn..4 * turn + 4).map(script)).await;
    }
    let listed = session.agent.list(&session.path("/calls?limit=7")).await;
    let listed: Vec<_> = listed.iter().map(|call| call["summary"].as_str().unwrap()).collect();
    assert_eq!(listed, (0..100).map(script).collect::<Vec<_>>());

    let visitor = Visitor::with_token(&app, &app.observer().await).await;
    let newest = visitor.get(&page_of(&session)).await.text();
    assert_eq!(summaries(&newest), (50..100).rev().map(script).collect::<Vec<_>>());
    let oldest = visitor.get(between(&newest, "rel=\"next\" href=\"", "\"")).await.text();
    assert_eq!(summaries(&oldest), (0..50).rev().map(script).collect::<Vec<_>>());
    assert!(!oldest.contains("Older calls"));
    let workspace = visitor.get(&format!("{}/workspace", page_of(&session))).await.text();
    assert_eq!(workspace.matches("diff?turn=t").count(), 25);

    let browser = Browser::admin(&app).await;
    for (link, first) in [("#pages li:last-child a", 49), ("#turns li:last-child a", 3)] {
        browser.open(&page_of(&session)).await;
        browser.click("#index").await;
        browser.click(link).await;
        browser.sees(".entry code", &script(first)).await;
    }
}

#[tokio::test]
async fn a_process_is_live_until_it_ends_and_neither_it_nor_an_open_call_drops_off_the_page() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let waits = json!({"cmd": "until [ -e go ]; do sleep .1; done; exit 7", "yield_time_ms": 0});
    let (process, read) = (session.tool("exec_command", waits).await, session.sh("echo being read").await);
    let (process, read) = (format!("#call-{}", id(&process)), format!("#call-{}", id(&read)));
    let browser = Browser::admin(&app).await;
    browser.open(&page_of(&session)).await;
    browser.sees(&format!("{process} .tone-running .toned"), "running").await;
    browser.click(&format!("{read} summary")).await;
    browser.find(&format!("{read} .terminal")).await;

    batch(&session, "1", (0..55).map(|number| format!("echo later {number}"))).await;
    browser.sees("#timeline", "later 54").await;
    browser.sees("#timeline > :first-child", "Still going on").await;
    browser.sees(&format!("{read} .terminal"), "being read").await;
    browser.click(&format!("{process} summary")).await;

    session.write("go", "").await;
    browser.sees(&format!("{process} .tone-failed .toned"), "exit 7").await;
}

#[tokio::test]
async fn output_looks_as_in_a_terminal_keeps_its_end_in_sight_and_can_be_downloaded() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let browser = Browser::admin(&app).await;
    browser.open(&page_of(&session)).await;
    let script = r"seq 300000; until [ -e go ]; do sleep .1; done
        for n in $(seq 3000); do printf '\rdone: %s' $n; done; printf '\n\e[1;31mbroken\e[0m \e[38;5;34mfine\e[m\n'";
    let call = session.submit(sh(script)).await;
    browser.holds("document.querySelector('.stream pre')?.textContent.endsWith('300000\\n')").await;
    browser.sees(".stream figcaption", "the end of 2.0 MB").await;

    session.write("go", "").await;
    browser.sees(".whole-call .ink-1.bold", "broken").await;
    assert_eq!(browser.texts(".whole-call .ink-2").await, ["fine"]);
    assert!(browser.texts(".terminal").await[0].ends_with("300000\ndone: 3000\nbroken fine"));
    let boxes = "const [row, terminal, last] = ['.entry', '.terminal', '.ink-2'].map(
        (css) => document.querySelector(css).getBoundingClientRect())";
    let is_in_sight = "row.height < 800 && last.top > terminal.top && last.bottom <= terminal.bottom";
    browser.holds(&format!("(() => {{ {boxes}; return {is_in_sight} }})()")).await;
    browser.assert_accessible().await;

    session.finish(&call).await;
    let link = browser.find(".output a").await.attr("href").await.unwrap().unwrap();
    let download = Visitor::with_token(&app, &app.observer().await).await.get(&link).await;
    assert!(download.headers["content-disposition"].to_str().unwrap().starts_with("attachment"));
    assert!(download.text().starts_with(&(1..=300_000).map(|number| format!("{number}\n")).collect::<String>()));
    assert!(download.text().ends_with("fine\x1b[m\n"));
}

#[tokio::test]
async fn what_people_did_is_in_the_timeline_and_an_undo_can_be_redone() {
    let app = TestApp::start().await;
    let session = app.session(json!({"name": "nightly"})).await.in_turn("1");
    session.write("a.txt", "old\n").await;
    session.call_deciding(sh("echo new > a.txt; sleep 604 &"), json!({"decision": "approved_for_session"})).await;
    let browser = Browser::reviewer(&app, "dana").await;
    for (panel, done, logged) in [
        ("#processes", "Ended the process sleep 604.", "dana ended the process sleep 604"),
        ("#grants", "Revoked the grant of", "dana revoked the grant of"),
        ("#stop", "Stopped nightly.", "dana stopped the session"),
    ] {
        browser.open(&page_of(&session)).await;
        browser.destroy(panel).await;
        browser.sees("#done", done).await;
        browser.sees("#timeline", logged).await;
    }
    browser.sees("#timeline", "uploaded a.txt (4 B)").await;

    browser.click("#turns li a").await;
    browser.destroy("#undo").await;
    browser.sees("#done", "Took back turn 1: 1 file.").await;
    browser.sees("#timeline", "dana took back turn 1").await;
    assert_eq!(session.read_text("a.txt").await, "old\n");
    browser.destroy("#timeline").await;
    browser.sees("#timeline", "dana took back an undo").await;
    assert_eq!(session.read_text("a.txt").await, "new\n");
    browser.assert_accessible().await;
}

#[tokio::test]
async fn snapshots_and_moves_are_told_and_progress_shows_while_it_is_the_newest_event() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let visitor = Visitor::with_token(&app, &app.observer().await).await;
    let page_after = async |kind: &str, data: Value| {
        app.sql(&format!("select append_events('{}', array['{kind}'], array['{data}'::text])", session.id));
        words_of(&visitor.get(&page_of(&session)).await.text())
    };
    let progress = json!({"task": "save", "message": "saving the workspace", "done": 1, "total": 4});
    assert!(page_after("session.progress", progress).await.contains("saving the workspace"));
    for (kind, data, told) in [
        (
            "snapshot.created",
            json!({"snapshot_id": "s", "name": "base", "bytes": 2000, "by": "dana"}),
            "dana took the snapshot base (2.0 kB)",
        ),
        ("session.restored", json!({"snapshot_id": "s", "by": "omar"}), "omar restored the snapshot s"),
        ("snapshot.deleted", json!({"snapshot_id": "s", "by": "dana"}), "dana deleted the snapshot s"),
        ("session.moved", json!({"from": "a", "to": "b"}), "moved the session from node a to b"),
        ("session.recovered", json!({"by": "omar"}), "omar recovered the session"),
    ] {
        let page = page_after(kind, data).await;
        assert!(page.contains(told) && !page.contains("saving the workspace"), "{page}");
    }
}

#[tokio::test]
async fn sub_agents_show_their_task_their_state_and_what_they_inherit_also_after_they_close() {
    let app = TestApp::start().await;
    let parent = app.session(json!({"tools": {"enable": ["agents"]}})).await;
    parent.call_deciding(sh("mkdir a"), json!({"decision": "approved_for_session", "prefix": ["mkdir"]})).await;
    let (docs, tests) = (spawn(&parent, "docs").await, spawn(&parent, "tests").await);
    tests.tool("exec_command", json!({"cmd": "mkdir b; sleep 605", "yield_time_ms": 0})).await;
    let (_, approval) = docs.ask(sh("touch written")).await;
    let browser = Browser::admin(&app).await;
    browser.open(&format!("/?session={}", parent.id)).await;
    browser.ready(&approval).await;
    docs.decide(&approval, "denied").await;

    browser.open(&page_of(&docs)).await;
    browser.sees("#task", "look after docs").await;
    browser.sees("#grants", "inherited from a parent").await;
    browser.sees(&format!("#processes a[href$='{}']", tests.id), "tests").await;
    docs.agent.post(&docs.path("/report"), json!({"status": "errored", "message": "out of tokens"})).await.expect(204);
    browser.sees("#state", "failed").await;
    browser.sees("#task", "out of tokens").await;
    browser.assert_accessible().await;

    parent.tool("close_agent", json!({"target": "tests"})).await.assert_success();
    browser.open(&page_of(&parent)).await;
    assert_eq!(browser.texts("#children .pill").await, ["closed", "failed"]);
    browser.click("#children a").await;
    browser.sees("#task", "look after tests").await;
    browser.click(".entry summary").await;
    browser.sees(".whole-call", "Allowed by a grant from").await;
    assert_eq!(browser.count(".asks").await, 0);
}

#[tokio::test]
async fn the_list_is_live_and_its_search_takes_whole_labels_and_words_in_any_order_and_case() {
    let app = TestApp::start().await;
    for (name, labels) in [
        ("Überarbeitung der Kasse", json!({"team": "web", "env": "prod"})),
        ("retry hooks", json!({"team": "webhooks", "env": "prod"})),
        ("it's #7", json!({"team": "web"})),
    ] {
        app.session(json!({"name": name, "labels": labels})).await;
    }
    let browser = Browser::admin(&app).await;
    for (query, found) in [
        ("team%3Dweb", &["it's #7", "Überarbeitung der Kasse"][..]),
        ("env%3Dprod+team%3Dweb", &["Überarbeitung der Kasse"]),
        ("kasse+überarbeitung", &["Überarbeitung der Kasse"]),
        ("%237", &["it's #7"]),
        ("it's", &["it's #7"]),
        ("hooks+retry", &["retry hooks"]),
    ] {
        browser.open(&format!("/sessions?q={query}")).await;
        assert_eq!(browser.texts("tbody b").await, found, "{query}");
    }
    app.session(json!({"name": "retry the hooks again"})).await.ask(sh("touch x")).await;
    browser.sees("tbody tr", "1 waiting").await;
}
