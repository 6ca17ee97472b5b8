//! Each tool, through each way in, on small and large inputs.

use std::time::Duration;

use reqwest::Method;
use tokio::process::Command;
use tollgate_testkit::{
    Reply, Session, Value, function_call, host_dir, json, repo_root, run as run_on_host, shell, unique,
};

use crate::calls::{MAY_WRITE, call, prepared_session};
use crate::measure::{Scale, Table, in_turns, median, server};

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let app = server().await;
    let session = prepared_session(&app).await;
    let plain = median(scale.pick(300, 3), async || call(&session).await).await;
    ways_in(&session, scale.pick(300, 3), plain).await;
    tools(&session, scale, plain).await?;
    transfers(&session, scale).await
}

async fn time(session: &Session, runs: usize, item: impl Fn() -> Value) -> Duration {
    median(runs, async || session.call(item()).await.assert_success().asked()).await
}

fn tool_use(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": unique("use"), "name": name, "input": input})
}

async fn ways_in(session: &Session, runs: usize, plain: Duration) {
    let mut table = Table::new("One command, by each way in");
    let (argv, text) = (json!({"command": [MAY_WRITE]}), json!({"command": MAY_WRITE}));
    let typed = |kind: &str, action| json!({"type": kind, "call_id": unique("call"), "action": action});
    let chat = json!({"name": "shell", "arguments": argv.to_string()});
    let items: [(&str, &dyn Fn() -> Value); 7] = [
        ("Chat Completions", &|| json!({"type": "function", "id": unique("call"), "function": chat})),
        ("Anthropic", &|| tool_use("shell", argv.clone())),
        ("`local_shell_call`", &|| typed("local_shell_call", json!({"type": "exec", "command": [MAY_WRITE]}))),
        ("`shell_call`, through bash", &|| typed("shell_call", json!({"commands": [MAY_WRITE]}))),
        ("`shell_command`, through bash", &|| function_call("shell_command", text.clone())),
        ("`exec_command`, through bash", &|| function_call("exec_command", json!({"cmd": MAY_WRITE}))),
        ("Anthropic's `bash`, with its state", &|| tool_use("bash", text.clone())),
    ];
    for (label, item) in items {
        table.time(label, time(session, runs, item).await, "`shell`", plain);
    }
    let over_mcp = async || {
        let message = json!({"jsonrpc": "2.0", "id": unique("id"), "method": "tools/call",
            "params": {"name": "shell", "arguments": argv}});
        let request = session.agent.request(Method::POST, &session.path("/mcp"));
        let reply = Reply::of(request.header("accept", "application/json, text/event-stream").json(&message)).await;
        assert!(reply.text().contains(r#""isError":false"#), "{}", reply.text());
    };
    table.time("MCP", median(runs, over_mcp).await, "`shell`", plain);
    for size in [8, 200] {
        let batch = async || {
            let items: Vec<_> = (0..size).map(|_| shell(&[MAY_WRITE])).collect();
            let calls = session.agent.post(&session.path("/batches"), json!(items)).await.expect(200);
            assert!(calls["data"].as_array().into_iter().flatten().all(|call| call["result"]["exit_code"] == 0));
        };
        table.time(
            format!("Each call of a batch of {size}"),
            median(runs.div_ceil(20), batch).await / size,
            "`shell`",
            plain,
        );
    }
    table.print();
}

async fn tools(session: &Session, scale: Scale, plain: Duration) -> anyhow::Result<()> {
    let (runs, lines, names) = scale.pick((40, 200_000, 20_000), (2, 100, 20));
    let setup = format!(
        "seq 20 >short; seq -f 'line %.0f' {lines} >long; mkdir few many; touch few/{{1..9}} many/{{1..{names}}}"
    );
    session.stdout(&setup).await;
    session.write("picture.png", std::fs::read(repo_root().join("docs/console.png"))?).await;
    let editor = |input| ("str_replace_based_edit_tool", input);
    let script = |text: String| ("shell_command", json!({"command": text}));
    let cases = [
        ("`list_dir`, 9 names".to_owned(), ("list_dir", json!({"dir_path": "/workspace/few"}))),
        (format!("`list_dir`, {names} names"), ("list_dir", json!({"dir_path": "/workspace/many"}))),
        ("`view_image`, a screenshot".into(), ("view_image", json!({"path": "picture.png"}))),
        ("The editor's `view`, 20 lines".into(), editor(json!({"command": "view", "path": "short"}))),
        (format!("The editor's `view`, {lines} lines"), editor(json!({"command": "view", "path": "long"}))),
        (
            format!("The editor's `insert`, {lines} lines"),
            editor(json!({"command": "insert", "path": "long", "insert_line": 9, "insert_text": "x"})),
        ),
        ("`update_plan`".into(), ("update_plan", json!({"plan": [{"step": "measure", "status": "pending"}]}))),
        (format!("A command that prints {lines} lines"), script("cat long".into())),
        (
            format!("A here-document of {names} lines"),
            script(format!("cat >doc <<'END'\n{}END", "some text\n".repeat(names))),
        ),
        (
            "`exec`, a script with one call".into(),
            ("exec", json!({"input": "await tools.shell({command: ['./true']})"})),
        ),
    ];
    let mut table = Table::new("Other tools");
    for (label, (name, arguments)) in cases {
        table.time(label, time(session, runs, || tool_use(name, arguments.clone())).await, "`shell`", plain);
    }
    table.print();
    Ok(())
}

async fn transfers(session: &Session, scale: Scale) -> anyhow::Result<()> {
    let (runs, mebibytes, files) = scale.pick((7, 200, 10_000), (1, 1, 20));
    let (folder, mut table) = (host_dir(), Table::new("Files and archives"));
    let on_host = async |script: &str| {
        median(runs, async || run_on_host(Command::new("bash").args(["-c", script]).current_dir(&folder)).await).await
    };
    let (agent, file) = (&session.agent, session.path("/files/moved"));
    for size in [1 << 10, mebibytes << 20] {
        let (bytes, label) = (bytes::Bytes::from(vec![7; size]), format!("{} KiB", size >> 10));
        std::fs::write(folder.join("file"), &bytes)?;
        let copy = on_host("rm -f copy; cat file | cat >copy").await;
        let put = async || assert!(Reply::of(agent.request(Method::PUT, &file).body(bytes.clone())).await.status < 300);
        table.time(format!("Upload {label}"), median(runs, put).await, "a copy through a pipe", copy);
        let get = async || assert_eq!(agent.get(&file).await.body.len(), size);
        table.time(format!("Download {label}"), median(runs, get).await, "a copy through a pipe", copy);
    }
    let fill =
        format!("mkdir -p t/{{0..99}}; for n in {{1..{files}}}; do seq 200 >t/$((n % 100))/$n; done; tar -cf t.tar t");
    run_on_host(Command::new("bash").args(["-c", &fill]).current_dir(&folder)).await;
    let tar = std::fs::read(folder.join("t.tar"))?;
    let fresh = async || {
        let session = agent.session(json!({})).await;
        agent.put(&session.path("/archive"), &tar).await.expect(200);
        session
    };
    let untar = async || tollgate_testkit::on_host(&folder, "tar -xf t.tar -C $(mktemp -dp .)").await;
    let (ours, theirs) = in_turns(runs, &fresh, untar).await;
    table.time(format!("Upload {files} files"), ours, "tar", theirs);
    let filled = fresh().await.path("/archive");
    let pack = async || assert!(agent.get(&filled).await.body.len() > files * 1000);
    table.time(
        format!("Download {files} files"),
        median(runs, pack).await,
        "tar",
        on_host("tar -cf - t | cat >/dev/null").await,
    );
    table.print();
    Ok(())
}
