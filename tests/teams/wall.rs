//! Every route, page and stream, tried by every role of another team. The routes come from the OpenAPI document and
//! from the console's router, so a new one joins by itself.

use futures_util::StreamExt;
use tollgate_testkit::*;

use crate::{TEAMS, id, member, session_in, token, visitor::Visitor};

const CONSOLE_ROUTER: &str = include_str!("../../server/http/src/console/mod.rs");
const ROLES: [&str; 4] = ["agent", "observer", "reviewer", "admin"];

/// A word that is in all of the victim's things.
const MARK: &str = "zqvictim";

/// A team that has one of everything.
struct Victim {
    team: String,
    session: Session,
    call: Call,
    approval: Value,
    grant: Value,
    rule: Value,
    token: Value,
    link: Value,
    snapshot: Value,
}

impl Victim {
    async fn new(app: &TestApp, team: &str) -> Self {
        let session = session_in(app, team, json!({"name": MARK, "labels": {MARK: MARK}})).await.in_turn(MARK);
        session.write(MARK, MARK).await;
        for n in 0..3 {
            session.call_deciding(sh(&format!("mkdir {MARK}{n}")), json!({"decision": "approved"})).await;
        }
        session.call_deciding(sh(&format!("echo {MARK} | tee y")), json!({"decision": "approved_for_session"})).await;
        let (call, approval) = session.ask(sh(&format!("touch {MARK}.new"))).await;
        let admin = &session.admin;
        Self {
            team: team.into(),
            grant: session.grants().await.remove(0),
            rule: admin.post("/v1/rules", json!({"prefix": [MARK], "decision": "forbidden"})).await.expect(201),
            token: token(app, json!({"name": MARK, "role": "reviewer", "team": team})).await.1,
            link: admin.post("/v1/sign-ins", json!({"name": MARK, "role": "reviewer"})).await.expect(201),
            snapshot: admin.post(&session.path("/snapshots"), json!({"name": MARK})).await.expect(201),
            session,
            call,
            approval,
        }
    }

    /// A route's path with this team's things in it, each known by the segment before it.
    fn fill(&self, route: &str) -> String {
        let mut filled: Vec<&str> = Vec::new();
        for segment in route.split('/') {
            filled.push(match filled.last().copied() {
                _ if !segment.starts_with('{') => segment,
                Some("sessions") => &self.session.id,
                Some("calls") => self.call.id(),
                Some("approvals") => id(&self.approval),
                Some("grants") => id(&self.grant),
                Some("rules") => id(&self.rule),
                Some("tokens") => id(&self.token),
                Some("sign-ins") => id(&self.link),
                Some("people") => self.link["principal"].as_str().unwrap(),
                Some("snapshots") => id(&self.snapshot),
                Some("nodes") => self.session.info["node_id"].as_str().unwrap(),
                Some("teams") => &self.team,
                Some("processes" | "ports" | "terminals") => "1",
                Some("messages") => &self.session.id,
                _ => MARK,
            });
        }
        filled.join("/")
    }

    /// The query keys and form fields by which a request can name this team's things.
    fn pointers(&self) -> Vec<(&str, &str)> {
        let session = self.session.id.as_str();
        let mut pointers = ["session", "session_id", "ancestor", "follow"].map(|key| (key, session)).to_vec();
        pointers.extend([("team", self.team.as_str()), ("decided", id(&self.approval)), ("replace", id(&self.rule))]);
        pointers.push(("principal", self.link["principal"].as_str().unwrap()));
        pointers
    }

    /// A body that would be accepted from a member of this team.
    fn body(&self, route: &str) -> Value {
        match route.rsplit('/').next().unwrap() {
            "decision" => json!({"decision": "approved"}),
            "report" => json!({"status": "running"}),
            "calls" => shell(&["ls"]),
            "mcp" => json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
            "tokens" | "sign-ins" => json!({"name": "intruder", "role": "admin", "team": self.team}),
            "sessions" => json!({"team": self.team}),
            "rules" => json!({"prefix": ["touch"], "decision": "allow", "team": self.team}),
            "import" => json!({"rules": [{"prefix": ["touch"], "decision": "allow"}], "team": self.team}),
            "check" => json!({"command": "ls", "session_id": self.session.id}),
            _ => json!({}),
        }
    }

    /// Every change is an event in one of these chains.
    fn state(&self, app: &TestApp) -> String {
        app.sql(&format!("select session_id, seq from heads where team = '{}' order by 1", self.team))
    }

    /// Fails if an answer tells of this team's things more than its request did.
    #[track_caller]
    fn assert_unseen(&self, request: &str, answer: &str) {
        let answer = request.split(['/', '?', '=', '&', ' ']).fold(answer.to_owned(), |answer, given| {
            if given.len() > 20 || given.contains(MARK) {
                answer.replace(given, "").replace(&given.replace(':', "%3A"), "")
            } else {
                answer
            }
        });
        for secret in [MARK, &self.session.id, id(&self.approval), id(&self.rule), id(&self.token), id(&self.link)] {
            assert!(!answer.contains(secret), "{request} shows {secret}: {answer}");
        }
    }
}

/// Sends a request, and reads its answer unless that is a stream with no end.
async fn send(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let is_stream = response.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
    (response.status().as_u16(), if is_stream { String::new() } else { response.text().await.unwrap() })
}

async fn walk_the_api(app: &TestApp, victim: &Victim, intruder: &Client) {
    let document = app.anonymous().get("/openapi.json").await.json();
    for (route, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (method, path): (Method, _) = (method.to_uppercase().parse().unwrap(), victim.fill(route));
            let takes = |key: &str| {
                operation["parameters"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["name"] == key && it["in"] == "query")
            };
            let pointed = victim.pointers().into_iter().filter(|(key, _)| takes(key));
            for path in pointed.map(|(key, value)| format!("{path}?{key}={value}")).chain([path.clone()]) {
                let mut request = intruder.request(method.clone(), &path);
                if operation["requestBody"].is_object() {
                    request = request.header("accept", "application/json, text/event-stream").json(&victim.body(route));
                }
                let (status, answer) = send(request).await;
                victim.assert_unseen(&format!("{method} {path} {}", victim.session.id), &answer);
                if route.starts_with("/v1/sessions/") || route.starts_with("/v1/approvals/") {
                    assert_eq!(status, 404, "{method} {path}: {answer}");
                } else if route.contains('{') || (method != Method::GET && route != "/v1/mcp") {
                    assert!([403, 404].contains(&status), "{method} {path}: {status} {answer}");
                } else {
                    assert!(status < 500, "{method} {path}: {answer}");
                    victim.assert_unseen(&format!("{method} {path}"), &answer);
                }
            }
        }
    }
}

fn console_routes() -> Vec<&'static str> {
    let routes =
        CONSOLE_ROUTER.split(".route(").filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
    routes.filter(|route| !route.starts_with("/sign-")).collect()
}

async fn walk_the_console(victim: &Victim, intruder: &Visitor) {
    let form = [
        ("choice", "once"),
        ("confirmed", "yes"),
        ("name", "intruder"),
        ("role", "admin"),
        ("kind", "command"),
        ("decision", "allow"),
        ("pattern", "touch"),
        ("team", &victim.team),
    ];
    for route in console_routes() {
        let path = victim.fill(route);
        let pointed = victim.pointers().into_iter().map(|(key, value)| format!("{path}?{key}={value}"));
        let searches = [format!("{path}?q=zqvic"), format!("{path}?kind=command&decision=allow&pattern=mkdir")];
        for path in pointed.chain(searches).chain([path.clone()]) {
            for reply in [intruder.get(&path).await, intruder.post(&path, &form).await] {
                victim.assert_unseen(&path, &reply.text());
                let is_refused = [403, 404, 405].contains(&reply.status);
                assert!(is_refused || (!route.contains('{') && reply.status < 500), "{path}: {}", reply.status);
            }
        }
    }
}

/// Opens every stream, and then has the victim and the intruder's team ask in turn. The first news must be the latter's.
async fn watch_the_streams(app: &TestApp, victim: &Victim, team: &str) {
    let watcher = member(app, team, "admin").await;
    let visitor = Visitor::with_token(app, &watcher).await;
    let own = watcher.session(json!({})).await;
    let (mut socket, mut events) = (watcher.websocket().await, watcher.events("/v1/events", None).await);
    let (mut live, _) = tokio_tungstenite::connect_async(visitor.upgrade("/live?inbox=1", &app.url())).await.unwrap();
    let following = visitor.upgrade(&format!("/live?follow={}", victim.session.id), &app.url());
    assert!(tokio_tungstenite::connect_async(following).await.is_err());
    victim.assert_unseen("/v1/ws", &socket.until("snapshot").await.to_string());

    victim.session.ask(sh(&format!("touch {MARK}.later"))).await;
    let (_, approval) = own.ask(sh("touch own")).await;
    assert_eq!(socket.next().await["approval"]["id"], approval["id"]);
    let mut seen = String::new();
    while !seen.contains(id(&approval)) {
        seen = live.next().await.unwrap().unwrap().to_string();
        victim.assert_unseen("/live", &seen);
    }
    seen.clear();
    while !seen.contains(id(&approval)) {
        seen = events.next().await.data.to_string();
        victim.assert_unseen("/v1/events", &seen);
    }
}

async fn assert_walled(victims_team: &str, team: &str) {
    let app = TestApp::builder().config(TEAMS).start().await;
    let victim = Victim::new(&app, victims_team).await;
    let mut intruders = Vec::new();
    for role in ROLES {
        intruders.push(member(&app, team, role).await);
    }
    let before = victim.state(&app);
    for intruder in &intruders {
        walk_the_api(&app, &victim, intruder).await;
    }
    for intruder in &intruders[1..] {
        walk_the_console(&victim, &Visitor::with_token(&app, intruder).await).await;
    }
    assert_eq!(victim.state(&app), before);
    watch_the_streams(&app, &victim, team).await;

    // The same paths do lead a member to these things.
    let insider = Visitor::with_token(&app, &victim.session.admin).await;
    for route in ["/", "/approvals/{id}", "/sessions/{id}", "/rules", "/audit", "/team"] {
        assert!(console_routes().contains(&route));
        assert!(insider.get(&victim.fill(route)).await.text().contains(MARK), "{route}");
    }
    for route in ["/v1/sessions/{id}/calls/{call_id}", "/v1/sessions/{id}/files/{path}", "/v1/audit", "/v1/people"] {
        assert!(victim.session.admin.get(&victim.fill(route)).await.text().contains(MARK), "{route}");
    }
}

#[tokio::test]
async fn no_role_of_one_team_sees_or_changes_anything_of_another() {
    assert_walled("web", "data").await;
}

#[tokio::test]
async fn no_role_of_the_default_team_sees_or_changes_anything_of_another() {
    assert_walled("web", "default").await;
}

#[tokio::test]
async fn no_role_of_another_team_sees_or_changes_anything_of_the_default_one() {
    assert_walled("default", "web").await;
}

#[tokio::test]
async fn the_overview_and_the_chains_count_one_team() {
    let app = TestApp::builder().config(TEAMS).start().await;
    let web = session_in(&app, "web", json!({})).await;
    for _ in 0..3 {
        web.sh("ls").await;
    }
    session_in(&app, "data", json!({})).await.sh("ls").await;
    let operator = Visitor::with_token(&app, &app.admin()).await;
    let own = Visitor::with_token(&app, &web.admin).await;
    for (visitor, path, calls) in
        [(&own, "/overview", 3), (&operator, "/overview", 4), (&operator, "/overview?team=data", 1)]
    {
        assert!(visitor.get(path).await.text().contains(&format!("{calls} without a question")), "{path}");
    }
    let verified = web.admin.get("/v1/audit/verify").await.expect(200);
    assert_eq!((&verified["sessions"], &verified["breaks"]), (&json!(2), &json!([])));
    web.admin.get("/metrics").await.expect(403);
}

#[tokio::test]
async fn a_quiet_teams_stream_gets_past_the_events_of_a_busy_one() {
    let app = TestApp::builder().config(TEAMS).start().await;
    let (busy, quiet) = (member(&app, "web", "admin").await, member(&app, "data", "admin").await);
    let rules: Vec<_> = (0..1100).map(|n| json!({"prefix": [format!("p{n}")], "decision": "allow"})).collect();
    busy.post("/v1/rules/import", json!({"rules": rules})).await.expect(200);
    let session = quiet.session(json!({})).await;
    assert_eq!(quiet.events("/v1/events", None).await.until("session.created").await.data["session_id"], session.id);
}
