//! What Tollgate adds to an MCP call, and the cost of having thousands of tools.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tollgate_testkit::*;

use crate::measure::{Scale, Table, median, millis};

const PYTHON: &str = "/usr/bin/python3";

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (runs, many) = (scale.pick(1000, 5), scale.pick(2000, 200));
    let program = host_dir().join("scripted.py");
    std::fs::copy(repo_root().join("tests/mcp/fixtures/scripted.py"), &program)?;
    let small = json!({"tools": ["echo"]}).to_string();
    let server = |name, script: &str| {
        format!("[mcp_servers.{name}]\ncommand = {}\nstartup_timeout_sec = 100\n", json!([PYTHON, program, script]))
    };
    let config = server("small", &small) + &server("big", &json!({"bulk": many}).to_string());
    let app = TestApp::builder().private_cluster().config(config).start().await;
    let session = app.unasked_session().await;
    let mut table = Table::new("MCP, tool search and code mode");

    let mut direct = tokio::process::Command::new(PYTHON);
    direct.arg(&program).arg(&small).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut direct = direct.spawn()?;
    let (mut input, output) = direct.stdin.take().zip(direct.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(output).lines();
    let request =
        format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}));
    let bare = median(runs, async || {
        input.write_all(request.as_bytes()).await.expect("the server reads");
        assert!(answers.next_line().await.is_ok_and(|line| line.is_some_and(|line| line.contains("echo"))));
    })
    .await;
    let completed = async |name, arguments: &Value, expected| {
        let call = session.tool(name, arguments.clone()).await;
        assert!(call.status() == "completed" && call.output().contains(expected), "{}", call.0);
    };
    let ours = median(runs, async || completed("mcp__small__echo", &json!({}), "echo").await).await;
    table.row(
        "an MCP call",
        millis(ours),
        format!("{} (its pipes)", millis(bare)),
        format!("+{}", millis(ours.saturating_sub(bare))),
    );

    let size = async |session: &Session| session.agent.get(&session.path("/tools")).await.body.len();
    let without = app.session(json!({"tools": {"disable": ["mcp__big"]}})).await;
    let (deferred, plain) = (size(&session).await, size(&without).await);
    ensure!(
        session.agent.get(&session.path("/tools")).await.text().contains(&format!("{many} tools")),
        "the tools are missing"
    );
    let ratio = format!("{:.2}×", deferred as f64 / plain as f64);
    table.row(
        format!("the tool list, with {many} deferred"),
        format!("{deferred} bytes"),
        format!("{plain} bytes (without)"),
        ratio,
    );

    let idle = median(runs, async || completed("update_plan", &json!({"plan": []}), "Plan").await).await;
    let query = json!({"query": "export the tickets of a project in region r134"});
    let search = median(runs, async || completed("tool_search", &query, "tool_134").await).await;
    table.time(format!("a search that matches all {many}"), search, "update_plan", idle);

    let script = json!({"input": "for (let i = 0; i < 10; i++) await tools.mcp__small__echo({}); text('done')"});
    let nested = median(runs.div_ceil(10), async || completed("exec", &script, "done").await).await;
    table.time("a script of ten MCP calls", nested, "ten direct calls", ours * 10);
    table.print();
    Ok(())
}
