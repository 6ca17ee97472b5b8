//! After a few hundred random calls, the overview, the audit search and the trials of rules say what really happened.
//!
//! `FIGURES_SEED` gives other calls.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tollgate_testkit::*;

use crate::{
    browser::id,
    visitor::{Visitor, between, words_of},
};

const CALLS: usize = 300;
const CONFIG: &str = r#"
[profiles.strict]
rules = [{ prefix = ["cp"], decision = "forbidden" }, { prefix = ["mkdir"], decision = "prompt" }]
[profiles.loose]
rules = [{ prefix = ["cp"], decision = "allow" }]
[network.hosts]
"a.test" = "127.0.0.1"
"b.test" = "127.0.0.1"
"#;
const COMMANDS: [&str; 7] =
    ["ls", "mkdir -p a", "touch b", "cp b c", "mkdir -p a && touch b", "echo $(mkdir -p d)", "'cp' b Überzug"];

/// One call, as it really went.
struct Past {
    session: usize,
    script: String,
    /// What a rule would be tried on: the script, or the host that it fetches.
    subject: String,
    fate: &'static str,
    /// The answer that it got, if it asked.
    answer: Option<&'static str>,
}

/// Runs a script and sees what becomes of it or, if it is a fetch, of its connection. A question gets `answer`.
async fn fate_of(session: &Session, script: &str, answer: &str) -> &'static str {
    let call = session.submit(sh(script)).await;
    let settled =
        async || Some(session.get(call.id()).await).filter(|it| it.is_final() || it.status() == "awaiting_approval");
    let call = eventually("the call to end or ask", settled).await;
    if call.is_final() {
        let is_refused = call.status() == "rejected" || (script.starts_with("curl") && call.stdout() != "x");
        return if is_refused { "refused" } else { "runs" };
    }
    let approval = session.approval_for(&call).await;
    session.decide(&approval, answer).await;
    session.finish(&call).await;
    if approval["reviewers"] == 2 { "asks two" } else { "asks" }
}

/// The lines of a trial, each as its words without what it says of denials, with its count.
async fn trial(visitor: &Visitor, query: &str) -> BTreeMap<String, usize> {
    let page = visitor.get(&format!("/rules?{query}")).await.text();
    let line = |html: &str| {
        let (subject, fates) = (between(html, "grow\">", "</code>"), between(html, "muted nowrap\">", "</span>"));
        (format!("{} {}", words_of(subject), words_of(fates)), between(html, "× ", "<").parse().unwrap())
    };
    between(&page, "id=\"trial\"", "</form>").split("<li>").skip(1).map(line).collect()
}

async fn check_overview(visitor: &Visitor, past: &[Past]) {
    let answered = |answer| past.iter().filter(|call| call.answer == Some(answer)).count();
    // Besides these, one call was approved to make a grant, and one waits.
    let (calls, approved, denied) = (past.len() + 2, answered("approved") + 1, answered("denied"));
    let asked = approved + denied + 1;
    let page = words_of(&visitor.get("/overview").await.text());
    for figure in [
        format!("Calls {calls} {} without a question", calls - asked),
        format!("% {asked} calls"),
        format!("Approved {approved} {denied} denied"),
    ] {
        assert!(page.contains(&figure), "{figure} is not in {page}");
    }
}

async fn check_search(app: &TestApp, past: &[Past], sessions: &[Session]) {
    wait_until("the index", async || app.sql("select count(filter) > 1 from search_index").trim() == "t").await;
    let admin = app.admin();
    let (all, name_of) = (admin.list("/v1/audit?limit=200").await, |event: &Value| {
        sessions
            .iter()
            .find(|session| event["session_id"] == session.id)
            .map(|session| session.info["name"].to_string())
    });
    let places =
        |events: Vec<&Value>| Vec::from_iter(events.iter().map(|event| json!([event["session_id"], event["seq"]])));
    for text in ["überzug", "MKDIR -p d", "b.test", "Agent 3", "agent 0", "cp", "denied", "nowhere"] {
        let has = |event: &&Value| {
            format!("{}\n{}", event["data"], name_of(event).unwrap_or_default())
                .to_lowercase()
                .contains(&text.to_lowercase())
        };
        let found = admin.list(&format!("/v1/audit?limit=70&q={text}")).await;
        assert_eq!(places(found.iter().collect()), places(all.iter().filter(has).collect()), "{text}");
    }
    let ended = admin.list("/v1/audit?type=call.end&q=überzug").await;
    assert_eq!(ended.len(), past.iter().filter(|call| call.script.contains("Überzug")).count());
}

#[tokio::test]
async fn the_overview_the_search_and_each_trial_equal_a_count_and_a_real_replay() {
    let seed = std::env::var("FIGURES_SEED").map_or(22, |seed| seed.parse().unwrap());
    let (app, site, mut random) =
        (TestApp::builder().config(CONFIG).start().await, Mock::text("x").await, StdRng::seed_from_u64(seed));
    let hosts = ["a", "b"].map(|name| format!("{name}.test:{}", site.port()));
    let mut sessions = Vec::new();
    for mut settings in [
        json!({}),
        json!({"profile": "strict"}),
        json!({"profile": "loose"}),
        json!({"approval_mode": "never", "profile": "strict", "network": {"allow": [hosts[0]]}}),
        json!({"approval_mode": "on_escalation", "network": {"deny": [hosts[1]]}}),
        json!({"approval_mode": "on_escalation", "network": {"allow": [hosts[0]]}}),
    ] {
        settings["name"] = json!(format!("Agent {}", sessions.len()));
        sessions.push(app.session(settings).await);
    }
    sessions[0]
        .call_deciding(sh("touch first"), json!({"decision": "approved_for_session", "prefix": ["touch"]}))
        .await;

    let mut past = Vec::new();
    for _ in 0..CALLS {
        let session = random.random_range(0..sessions.len());
        let (mut script, answer) =
            (COMMANDS.choose(&mut random).unwrap().to_string(), *["approved", "denied"].choose(&mut random).unwrap());
        let mut subject = script.clone();
        if session >= 3 && random.random_ratio(1, 4) {
            subject = format!("http://{}", hosts.choose(&mut random).unwrap());
            script = format!("curl -s {subject}");
        }
        let fate = fate_of(&sessions[session], &script, answer).await;
        past.push(Past { session, script, subject, fate, answer: (fate == "asks").then_some(answer) });
    }
    let fetches = past.iter().filter(|call| call.script != call.subject).count();
    wait_until("the connections", async || app.export("type=network.connection").await.lines().count() == fetches)
        .await;
    check_search(&app, &past, &sessions).await;
    let (waiting, _) = sessions[2].ask(sh("rm waiting")).await;
    let visitor = Visitor::with_token(&app, &app.admin()).await;
    check_overview(&visitor, &past).await;
    sessions[2].cancel(&waiting).await;

    let mut trials = Vec::new();
    for (kind, decision, pattern) in [
        ("command", "allow", "mkdir"),
        ("command", "forbidden", "cp"),
        ("command", "two", "mkdir -p a|d"),
        ("host", "forbidden", &hosts[0]),
        ("host", "allow", &hosts[1]),
    ] {
        let said = trial(&visitor, &format!("kind={kind}&decision={decision}&pattern={pattern}")).await;
        trials.push(([("kind", kind), ("decision", decision), ("pattern", pattern)], said));
    }
    for (rule, said) in trials {
        visitor.post("/rules", &rule).await.expect(303);
        let (mut replayed, mut changes) = (BTreeMap::new(), BTreeMap::new());
        for call in past.iter().filter(|call| (call.script != call.subject) == (rule[0].1 == "host")) {
            let key = (call.session, &call.script);
            if let std::collections::btree_map::Entry::Vacant(unknown) = replayed.entry(key) {
                unknown.insert(fate_of(&sessions[call.session], &call.script, "denied").await);
            }
            if replayed[&key] != call.fate {
                *changes.entry(format!("{} {} → {}", call.subject, call.fate, replayed[&key])).or_default() += 1;
            }
        }
        assert!(!changes.is_empty(), "{rule:?} changes nothing with the seed {seed}");
        assert_eq!(said, changes, "{rule:?} with the seed {seed}");
        app.admin().delete(&format!("/v1/rules/{}", id(&app.admin().list("/v1/rules").await[0]))).await.expect(204);
    }
}

#[tokio::test]
async fn a_call_needed_a_person_once_whichever_of_its_questions_did() {
    let site = Mock::text("x").await;
    let app = TestApp::builder().config(CONFIG).start().await;
    let (visitor, session) = (Visitor::with_token(&app, &app.admin()).await, app.session(json!({})).await);
    let shows = async |figures: &str| words_of(&visitor.get("/overview").await.text()).contains(figures);
    let fetch = |host| sh(&format!("curl -s http://{host}.test:{}/", site.port()));

    let (first, command) = session.ask(fetch("a")).await;
    session.decide(&command, "approved").await;
    let host = session.approval_for(&first).await;
    assert!(shows("Needed a person 100% 1 call ").await);
    session.decide(&host, "approved").await;
    session.finish(&first).await;

    // A new rule settles this one's first question, and a person its second.
    let (second, _) = session.ask(fetch("b")).await;
    app.admin().post("/v1/rules", json!({"prefix": ["curl"], "decision": "allow"})).await.expect(201);
    let host =
        eventually("the host's question", async || session.pending().await.pop().filter(|it| it["kind"] == "network"))
            .await;
    session.decide(&host, "denied").await;
    session.finish(&second).await;
    assert!(shows("Needed a person 100% 2 calls").await);
}
