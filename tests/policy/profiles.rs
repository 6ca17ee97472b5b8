//! Profiles, and tokens that are bound to one.

use tollgate_testkit::*;

use crate::assert_says;

const PROFILE: &str = r#"
[profiles.careful]
approval_modes = ["on_request", "always"]
sandbox_mode = "read-only"
network_mode = "none"
tools.disable = ["update_plan"]
limits.memory_mb = 256
rules = [{ prefix = ["cat"], decision = "forbidden" }]
"#;

async fn bound(app: &TestApp, profile: &str) -> Client {
    let request = json!({"name": unique("backend"), "role": "agent", "profile": profile});
    Client::new(&app.url(), app.admin().post("/v1/tokens", request).await.expect(201)["token"].as_str().unwrap())
}

#[tokio::test]
async fn a_token_bound_to_the_coding_profile_cannot_choose_never() {
    let app = TestApp::start().await;
    let backend = bound(&app, "coding").await;
    let never = json!({"approval_mode": "never"});
    assert_says(&backend.post("/v1/sessions", never.clone()).await.expect(403)["detail"], "approval_modes");
    let session = backend.session(json!({})).await;
    assert_eq!((&session.info["profile"], &session.info["approval_mode"]), (&json!("coding"), &json!("on_escalation")));
    backend.patch(&session.path(""), never).await.expect(403);
}

#[tokio::test]
async fn a_profile_gives_defaults_ceilings_and_rules() {
    let app = TestApp::builder().config(PROFILE).start().await;
    let backend = bound(&app, "careful").await;
    for (request, setting) in [
        (json!({"profile": "coding"}), "profile"),
        (json!({"sandbox": {"mode": "workspace-write"}}), "sandbox_mode"),
        (json!({"network": {"mode": "ask"}}), "network_mode"),
        (json!({"tools": {"enable": ["update_plan"]}}), "tools.disable"),
        (json!({"limits": {"memory_mb": 257}}), "limits.memory_mb"),
    ] {
        assert_says(&backend.post("/v1/sessions", request).await.expect(403)["detail"], setting);
    }
    let session = backend.session(json!({"tools": {}})).await;
    assert_eq!(session.info["tools"]["disable"], json!(["update_plan"]));
    assert_eq!(session.sh("cat /dev/null").await.status(), "rejected");
    app.session(json!({})).await.stdout("cat /dev/null").await;
}

#[tokio::test]
async fn a_mistake_in_a_profile_hook_or_guardian_stops_the_start() {
    for (config, why) in [
        ("[profiles.a]\napproval_modes = [\"never\"]", "profiles.a: approval_mode is not among"),
        ("[profiles.a]\nlimits.processes = 1", "limits.processes must be between"),
        ("[profiles.a]\ntools.disable = [\"shel\"]", "[profiles.a]"),
        ("[profiles.a.env]\n\"A=B\" = \"1\"", "cannot be a variable"),
        ("[secrets.a]\nvalue_env = \"PATH\"\nurls = [\"https://example.com/a/*\"]", "takes no `*`"),
        ("[[hooks.pre_tool_use]]\nmatcher = \"Bash\"", "either a command, or a url"),
        ("[[hooks.pre_tool_use]]\nmatcher = \"(\"\ncommand = [\"true\"]", "matcher"),
        ("[guardian]\nurl = \"https://example.com\"\ntoken_env = \"UNSET_KEY\"", "UNSET_KEY is not set"),
    ] {
        assert_says(TestApp::builder().config(config).start_failure().await, why);
    }
}

#[tokio::test]
async fn the_shipped_profile_is_no_way_round_the_operators_ceiling() {
    let app = TestApp::builder().config("[defaults]\napproval_modes = [\"on_request\"]").start().await;
    app.agent().await.post("/v1/sessions", json!({"profile": "coding"})).await.expect(403);
}

#[tokio::test]
async fn a_rotated_token_keeps_its_sessions_and_its_profile() {
    let app = TestApp::start().await;
    let session = bound(&app, "coding").await.session(json!({})).await;
    let rotate = async |principal| {
        app.admin().post("/v1/tokens", json!({"name": "next", "role": "agent", "principal": principal})).await
    };
    let next = rotate(session.info["principal"].clone()).await.expect(201);
    let backend = Client::new(&app.url(), next["token"].as_str().unwrap());
    backend.get(&session.path("")).await.expect(200);
    backend.post("/v1/sessions", json!({"approval_mode": "never"})).await.expect(403);
    assert_says(&rotate(json!("token:mistyped")).await.expect(400)["detail"], "no token has");
}

#[tokio::test]
async fn lowered_ceilings_bind_the_sessions_that_exist() {
    const SECRET: &str = "[secrets.forge]\nvalue_env = 'PATH'\nurls = ['https://example.com/']\n";
    let mut app = TestApp::builder().config(format!("{SECRET}[profiles.careful]")).start().await;
    let request = json!({
        "profile": "careful", "approval_mode": "never", "secrets": ["forge"],
        "network": {"allow": ["example.com", "example.org"]},
    });
    let (session, other) = (app.session(request).await, app.unasked_session().await);
    std::fs::write(app.config_path(), format!("{SECRET}{PROFILE}secrets = []\nallowable_hosts = ['example.org']"))
        .unwrap();
    app.restart().await;

    let now = session.agent.get(&session.path("")).await.expect(200);
    let fields = "/approval_mode /sandbox/mode /network/mode /network/allow /secrets /tools/disable /limits/memory_mb";
    assert_eq!(
        json!(fields.split(' ').map(|field| now.pointer(field)).collect::<Vec<_>>()),
        json!(["on_request", "read-only", "none", ["example.org"], [], ["update_plan"], 256])
    );
    let (call, _) = session.call_deciding(sh("touch x"), crate::answer("approved")).await;
    assert_says(call.stderr(), "Read-only");
    other.stdout("touch x").await;
}

#[tokio::test]
async fn a_restart_never_makes_a_sessions_mode_more_lenient() {
    let mut app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "always"})).await;
    std::fs::write(app.config_path(), "[defaults]\napproval_mode = 'never'\napproval_modes = ['never']").unwrap();
    app.restart().await;
    assert_eq!(session.sh("touch a").await.status(), "rejected");
}

#[tokio::test]
async fn a_session_whose_profile_is_gone_runs_nothing_but_gives_up_its_files() {
    let mut app = TestApp::builder().config("[profiles.gone]").start().await;
    let session = app.session(json!({"profile": "gone"})).await;
    session.write("work", "kept").await;
    std::fs::write(app.config_path(), "").unwrap();
    app.restart().await;
    let call = session.sh("ls").await;
    assert_eq!(call.status(), "rejected");
    assert_says(call.output(), "no longer configured");
    assert_eq!(session.read_text("work").await, "kept");
}
