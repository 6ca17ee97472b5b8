//! A trial of every operation that changes something, for `cuts.rs`. Each function has its route's `operationId`.

use futures_util::future::LocalBoxFuture;
use tollgate_testkit::*;

use super::{
    cuts::{
        Sign::{self, Count, Process, Shown},
        Trial,
    },
    proxy::Proxy,
};
use crate::node;

pub type Prepare = for<'a> fn(&'a World) -> LocalBoxFuture<'a, Trial>;

macro_rules! trials {
    ($($name:ident)*) => { &[$((stringify!($name), |world| Box::pin($name(world)))),*] };
}

pub const ROUTES: &[(&str, Prepare)] = trials! {
    create_session change_session stop_session delete_session erase_session renew_secret open_preview
    submit_call submit_batch cancel_call post_call_result session_mcp standing_mcp kill_process kill_terminal
    register_dynamic_tools delete_dynamic_tool report_agent take_message
    write_file upload_archive undo_turn create_snapshot restore_session delete_snapshot
    decide preview revoke_grant check_policy create_rule import_rules delete_rule
    create_token revoke_token create_sign_in_link end_sign_in remove_person retry_webhook reload
    drain_node undrain_node retire_node recover_session
};

/// The tools that write to the database themselves.
pub const TOOLS: &[(&str, Prepare)] = trials! { spawn_agent send_message close_agent };

/// A server that reaches its database through a proxy.
pub struct World {
    pub admin: Client,
    pub proxy: Proxy,
    /// The URL that passes the proxy by.
    pub database: String,
    app: TestApp,
    config: String,
    _receiver: Mock,
}

impl World {
    pub async fn start(config: String) -> Self {
        let (database, receiver) = (Postgres::shared().create_database(), Mock::text("").await);
        let (proxy, url) = Proxy::start(Postgres::shared(), &database);
        let webhook = format!("url = '{}'\nsecret_env = 'SECRET'\nevents = ['plan.updated']", receiver.url());
        let app = node(&url, "all").config(&config).config(format!("[console.webhooks.hook]\n{webhook}"));
        let app = app.env("SECRET", "whsec_dGhlIHJlY2VpdmVyIGFuZCB0aGUgc2VydmVy").start().await;
        Self { admin: app.admin(), proxy, database, app, config, _receiver: receiver }
    }

    pub async fn delete_sessions(&self) {
        for session in self.admin.list("/v1/sessions").await {
            self.admin.delete(&format!("/v1/sessions/{}", id(&session))).await;
        }
    }

    async fn session(&self) -> Session {
        self.admin.session(json!({"approval_mode": "never"})).await
    }

    /// A session with a call that waits, and its question.
    async fn asking(&self) -> (Session, Call, Value) {
        let session = self.admin.session(json!({})).await;
        let (call, approval) = session.ask(sh("echo ran >>log")).await;
        (session, call, approval)
    }

    /// A session in which a process lives on, and the sign of that.
    async fn busy(&self) -> (Session, Sign) {
        let (session, marker) = (self.session().await, unique("busy"));
        session.stdout(&format!("setsid sh -c 'sleep 300; : {marker}' >/dev/null 2>&1 &")).await;
        (session, Process(marker))
    }

    /// A session and its sub-agent `child`.
    async fn family(&self) -> (Session, Session) {
        let parent = self.session().await;
        let spawned = parent.call(spawning()).await;
        let child = Session::open(&self.admin, spawned["result"]["session_id"].as_str().unwrap()).await;
        (parent, child)
    }

    /// A session with unsaved changes, whose worker is gone.
    async fn stranded(&self) -> Session {
        let mut worker = node(&self.database, "worker").config(&self.config).start().await;
        let session = worker.admin().session(json!({"approval_mode": "never"})).await;
        session.stdout("sleep 300 >/dev/null 2>&1 &").await;
        worker.kill();
        let node = session.info["node_id"].as_str().unwrap();
        psql(&self.database, &format!("update nodes set lease_until = now() where id = '{node}'"));
        session
    }

    /// A worker that exists only as a row.
    fn other_node(&self, is_draining: bool) -> String {
        let insert = format!(
            "insert into nodes (id, url, lease, lease_until, room, report, is_draining)
             select gen_random_uuid(), url, lease, now(), 0, report, {is_draining} from nodes limit 1 returning id"
        );
        psql(&self.database, &insert)
    }

    async fn made(&self, path: &str, body: Value) -> Value {
        self.admin.post(path, body).await.expect(201)
    }

    fn trial(&self, method: Method, path: &str, body: Value, signs: impl Into<Vec<Sign>>) -> Trial {
        let request = self.admin.request(method, path);
        Trial { request: if body.is_null() { request } else { request.json(&body) }, signs: signs.into() }
    }

    fn post(&self, path: &str, body: Value, signs: impl Into<Vec<Sign>>) -> Trial {
        self.trial(Method::POST, path, body, signs)
    }

    fn delete(&self, path: &str, signs: impl Into<Vec<Sign>>) -> Trial {
        self.trial(Method::DELETE, path, Value::Null, signs)
    }

    /// Posts a call, which must complete whatever becomes of a connection.
    fn call(&self, session: &Session, item: Value, mut signs: Vec<Sign>) -> Trial {
        signs.push(calls(session, "completed"));
        self.post(&session.path("/calls?wait=30&turn_id=new"), item, signs)
    }
}

fn id(thing: &Value) -> &str {
    thing["id"].as_str().unwrap()
}

fn rows(source: &str) -> Sign {
    Count(format!("select count(*) from {source}"))
}

fn logged(kind: &str) -> Sign {
    rows(&format!("events, unnest(string_to_array(type, ' ')) kind where kind = '{kind}'"))
}

fn calls(session: &Session, status: &str) -> Sign {
    rows(&format!("calls where session_id = '{}' and status = '{status}'", session.id))
}

fn shown(session: &Session, path: &str, text: &str) -> Sign {
    Shown(session.path(path), text.into())
}

/// The signs that `echo ran >>log` ran, and in only one attempt.
fn ran_once(session: &Session) -> Vec<Sign> {
    vec![shown(session, "/files/log", "ran"), logged("call.begin")]
}

fn with_secret() -> Value {
    json!({"secrets": [{"name": "job", "value": "the-first-value", "urls": ["https://example.com/"]}]})
}

fn spawning() -> Value {
    function_call("spawn_agent", json!({"task_name": "child", "message": "work"}))
}

fn tool() -> Value {
    json!({"name": "lookup", "description": "Looks up", "approval": "allow"})
}

fn rule() -> Value {
    json!({"prefix": [unique("program")], "decision": "allow"})
}

fn person() -> Value {
    json!({"name": unique("person"), "role": "reviewer"})
}

async fn create_session(world: &World) -> Trial {
    let listed = Shown("/v1/sessions".into(), "\"job\"".into());
    world.post("/v1/sessions", with_secret(), [logged("session.created"), rows("session_secrets"), listed])
}

async fn change_session(world: &World) -> Trial {
    let session = world.admin.session(json!({})).await;
    let signs = [logged("session.updated"), shown(&session, "", "\"never\"")];
    world.trial(Method::PATCH, &session.path(""), json!({"approval_mode": "never"}), signs)
}

async fn stop_session(world: &World) -> Trial {
    let (session, process) = world.busy().await;
    world.post(&session.path("/stop"), Value::Null, [logged("session.stopped"), process])
}

async fn delete_session(world: &World) -> Trial {
    let (session, process) = world.busy().await;
    world.delete(&session.path(""), [logged("session.deleted"), shown(&session, "", "id"), process])
}

async fn erase_session(world: &World) -> Trial {
    let (session, process) = world.busy().await;
    let signs = [rows("erasures"), logged("session.deleted"), logged("session.erased"), process];
    world.post(&session.path("/erase"), Value::Null, signs)
}

async fn renew_secret(world: &World) -> Trial {
    let session = world.admin.session(with_secret()).await;
    let length = Count(format!("select length(sealed) from session_secrets where session_id = '{}'", session.id));
    let one_longer = json!({"value": "the-second-value"});
    world.trial(Method::PUT, &session.path("/secrets/job"), one_longer, [logged("secret.renewed"), length])
}

async fn open_preview(world: &World) -> Trial {
    let session = world.session().await;
    world.post(&session.path("/ports"), json!({"port": 3000}), [logged("port.opened"), rows("previews")])
}

async fn submit_call(world: &World) -> Trial {
    let session = world.session().await;
    world.call(&session, sh("echo ran >>log"), ran_once(&session))
}

async fn submit_batch(world: &World) -> Trial {
    let session = world.session().await;
    let batch = json!([sh("echo ran >first"), sh("echo ran >second")]);
    let signs = [shown(&session, "/files/first", "ran"), shown(&session, "/files/second", "ran")];
    world.post(&session.path("/batches?wait=30&turn_id=new"), batch, signs)
}

async fn cancel_call(world: &World) -> Trial {
    let (session, call, _) = world.asking().await;
    let signs = [calls(&session, "cancelled"), rows("approvals where status = 'pending'")];
    world.post(&session.path(&format!("/calls/{}/cancel", call.id())), Value::Null, signs)
}

async fn post_call_result(world: &World) -> Trial {
    let session = world.session().await;
    world.admin.post(&session.path("/dynamic-tools"), tool()).await.expect(200);
    let call = session.submit(function_call("lookup", json!({}))).await;
    let stored = format!("select status from calls where session_id = '{}'", session.id);
    wait_until("the call to await its result", async || psql(&world.database, &stored) == "awaiting_client").await;
    let path = session.path(&format!("/calls/{}/result", call.id()));
    world.post(&path, json!({"output": "found"}), [calls(&session, "completed")])
}

fn mcp_call(client: &Client, path: &str) -> Trial {
    let params = json!({"name": "shell", "arguments": {"command": ["ls"]}});
    let request = client.request(Method::POST, path).header("accept", "application/json, text/event-stream");
    let request = request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
    Trial { request, signs: vec![rows("calls where status = 'completed'")] }
}

async fn session_mcp(world: &World) -> Trial {
    mcp_call(&world.admin, &world.session().await.path("/mcp"))
}

async fn standing_mcp(world: &World) -> Trial {
    mcp_call(&world.app.agent().await, "/v1/mcp")
}

async fn kill_process(world: &World) -> Trial {
    let (session, process) = world.busy().await;
    let is_shell = |process: &Value| process["command"].to_string().contains("busy");
    let listed = async || world.admin.list(&session.path("/processes")).await.into_iter().find(is_shell);
    let path = format!("/processes/{}", eventually("the process", listed).await["pid"]);
    world.delete(&session.path(&path), [logged("process.killed"), process])
}

async fn kill_terminal(world: &World) -> Trial {
    let (session, marker) = (world.session().await, unique("terminal"));
    let call =
        session.tool("exec_command", json!({"cmd": format!("sleep 300; : {marker}"), "yield_time_ms": 250})).await;
    let ended = rows(&format!("events where session_id = '{}' and type = 'process.ended'", session.id));
    world.delete(&session.path(&format!("/terminals/{}", call["result"]["session_id"])), [ended, Process(marker)])
}

async fn register_dynamic_tools(world: &World) -> Trial {
    let session = world.session().await;
    world.post(&session.path("/dynamic-tools"), tool(), [logged("tools.changed"), shown(&session, "/tools", "lookup")])
}

async fn delete_dynamic_tool(world: &World) -> Trial {
    let session = world.session().await;
    world.admin.post(&session.path("/dynamic-tools"), tool()).await.expect(200);
    world.delete(&session.path("/dynamic-tools/lookup"), [logged("tools.changed"), shown(&session, "/tools", "lookup")])
}

async fn report_agent(world: &World) -> Trial {
    let (parent, child) = world.family().await;
    let signs = [logged("agent.reported"), rows("messages"), shown(&parent, "/agents", "green")];
    world.post(&child.path("/report"), json!({"status": "completed", "message": "green"}), signs)
}

async fn take_message(world: &World) -> Trial {
    let (_, child) = world.family().await;
    let mail = world.admin.list(&child.path("/messages")).await;
    world.delete(&child.path(&format!("/messages/{}", id(&mail[0]))), [rows("messages")])
}

async fn spawn_agent(world: &World) -> Trial {
    let signs = vec![logged("agent.spawned"), rows("agents"), rows("sessions"), rows("messages")];
    world.call(&world.session().await, spawning(), signs)
}

async fn send_message(world: &World) -> Trial {
    let item = function_call("send_message", json!({"target": "child", "message": "more"}));
    world.call(&world.family().await.0, item, vec![logged("agent.sent"), rows("messages")])
}

async fn close_agent(world: &World) -> Trial {
    let item = function_call("close_agent", json!({"target": "child"}));
    world.call(&world.family().await.0, item, vec![logged("agent.closed"), logged("session.deleted")])
}

/// Uploads what holds `.agents/notes`, which must then be protected.
async fn upload(world: &World, path: &str, body: Vec<u8>) -> Trial {
    let session = world.session().await;
    let signs =
        vec![logged("file.uploaded"), shown(&session, "/files/.agents/notes", "text"), shown(&session, "", ".agents")];
    Trial { request: world.admin.request(Method::PUT, &session.path(path)).body(body), signs }
}

async fn write_file(world: &World) -> Trial {
    upload(world, "/files/.agents/notes", "text".into()).await
}

async fn upload_archive(world: &World) -> Trial {
    let folder = host_dir();
    on_host(&folder, "mkdir .agents; echo text >.agents/notes; tar -cf all.tar .agents").await;
    upload(world, "/archive", std::fs::read(folder.join("all.tar")).unwrap()).await
}

async fn undo_turn(world: &World) -> Trial {
    let session = world.session().await;
    session.in_turn("turn").stdout("echo text >f").await;
    let signs = [logged("turn.undone"), shown(&session, "/files/f", "text")];
    world.post(&session.path("/turns/turn/undo"), json!({}), signs)
}

async fn create_snapshot(world: &World) -> Trial {
    let (session, name) = (world.session().await, unique("snapshot"));
    session.write("f", "text").await;
    let listed = Shown(format!("/v1/snapshots?session_id={}", session.id), name.clone());
    world.post(&session.path("/snapshots"), json!({"name": name}), [logged("snapshot.created"), listed])
}

async fn restore_session(world: &World) -> Trial {
    let session = world.session().await;
    session.write("f", "earlier").await;
    let snapshot = session.snapshot().await;
    session.write("f", "later").await;
    let signs =
        [logged("session.restored"), shown(&session, "/files/f", "earlier"), shown(&session, "/files/f", "later")];
    world.post(&session.path("/restore"), json!({"snapshot": snapshot}), signs)
}

async fn delete_snapshot(world: &World) -> Trial {
    let snapshot = world.session().await.snapshot().await;
    world.delete(&format!("/v1/snapshots/{snapshot}"), [logged("snapshot.deleted"), rows("snapshots")])
}

async fn decide(world: &World) -> Trial {
    let (session, _, approval) = world.asking().await;
    let mut signs = ran_once(&session);
    signs.extend([logged("approval.resolved"), rows("grants"), calls(&session, "completed")]);
    world.post(&format!("/v1/approvals/{}/decision", id(&approval)), json!({"decision": "approved_for_session"}), signs)
}

async fn preview(world: &World) -> Trial {
    let path = format!("/v1/approvals/{}", id(&world.asking().await.2));
    world.post(&format!("{path}/preview"), Value::Null, [logged("approval.updated"), Shown(path, "+ran".into())])
}

async fn revoke_grant(world: &World) -> Trial {
    let (session, call, approval) = world.asking().await;
    session.decide(&approval, "approved_for_session").await;
    session.finish(&call).await;
    let path = session.path(&format!("/grants/{}", id(&session.grants().await[0])));
    world.delete(&path, [logged("grant.revoked"), rows("grants where ended_at is null")])
}

async fn check_policy(world: &World) -> Trial {
    world.post("/v1/policy/check", json!({"command": "ls", "session_id": world.session().await.id}), Vec::new())
}

async fn create_rule(world: &World) -> Trial {
    world.post("/v1/rules", rule(), [logged("rule.created"), rows("rules")])
}

async fn import_rules(world: &World) -> Trial {
    world.post("/v1/rules/import", json!({"rules": [rule()]}), [logged("rule.created"), rows("rules")])
}

async fn delete_rule(world: &World) -> Trial {
    let rule = world.made("/v1/rules", rule()).await;
    world.delete(&format!("/v1/rules/{}", id(&rule)), [logged("rule.deleted"), rows("rules")])
}

async fn create_token(world: &World) -> Trial {
    world.post("/v1/tokens", person(), [logged("token.created"), rows("tokens")])
}

async fn revoke_token(world: &World) -> Trial {
    let token = world.made("/v1/tokens", person()).await;
    world.delete(&format!("/v1/tokens/{}", id(&token)), [logged("token.revoked"), rows("live_credentials")])
}

async fn create_sign_in_link(world: &World) -> Trial {
    world.post("/v1/sign-ins", person(), [logged("sign_in.invited"), rows("live_credentials")])
}

async fn end_sign_in(world: &World) -> Trial {
    let link = world.made("/v1/sign-ins", person()).await;
    world.delete(&format!("/v1/sign-ins/{}", id(&link)), [logged("sign_in.ended"), rows("live_credentials")])
}

async fn remove_person(world: &World) -> Trial {
    let token = world.made("/v1/tokens", person()).await;
    let path = format!("/v1/people/{}", token["principal"].as_str().unwrap());
    world.delete(&path, [logged("person.removed"), rows("live_credentials")])
}

async fn retry_webhook(world: &World) -> Trial {
    let given_up = "insert into outbox (webhook, session_id, seq, position, due_at, error)
                    select 'hook', session_id, seq, position, null, 'refused' from events limit 1";
    psql(&world.database, given_up);
    world.post("/v1/webhooks/hook/retry", Value::Null, [rows("outbox where error is not null")])
}

async fn reload(world: &World) -> Trial {
    let requests = Count("select coalesce(max(number), 0) from reload_request".into());
    world.post("/v1/reload", Value::Null, [logged("config.reloaded"), requests])
}

async fn drain_node(world: &World) -> Trial {
    let path = format!("/v1/nodes/{}/drain", world.other_node(false));
    world.post(&path, Value::Null, [logged("node.drained"), rows("nodes where is_draining")])
}

async fn undrain_node(world: &World) -> Trial {
    let path = format!("/v1/nodes/{}/drain", world.other_node(true));
    world.delete(&path, [logged("node.drained"), rows("nodes where is_draining")])
}

async fn retire_node(world: &World) -> Trial {
    let path = format!("/v1/nodes/{}", world.other_node(false));
    world.delete(&path, [logged("node.retired"), rows("nodes where retired_at is null")])
}

async fn recover_session(world: &World) -> Trial {
    let session = world.stranded().await;
    let node = session.info["node_id"].as_str().unwrap();
    let signs = [logged("session.recovered"), rows(&format!("sessions where node_id = '{node}'"))];
    world.post(&session.path("/recover"), Value::Null, signs)
}
