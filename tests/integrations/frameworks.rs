//! The frameworks' real packages and the clients, each running the code that the docs show.

use tokio::process::Command;
use tollgate_testkit::*;

use crate::{model::*, project::*, snippets};

const DELAY: Duration = Duration::from_secs(2);

async fn project_session(machine: &Machine) -> Session {
    let session = machine.app.admin().session(json!({})).await;
    for (name, content) in FILES {
        session.write(name, content).await;
    }
    session
}

/// Runs Python, in which `await` may stand at the top.
async fn run_python(machine: &Machine, code: &str) -> String {
    let runner = "import ast, asyncio, os
started = eval(compile(os.environ['CODE'], 'snippet', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
started and asyncio.run(started)";
    let mut command = machine.shell("exec \"$PYTHON\" -c \"$RUNNER\"");
    machine.reviewed(command.env("PYTHON", python()).env("RUNNER", runner).env("CODE", code), DELAY).await
}

/// Checks a module against the packages' types, and runs it.
async fn run_typescript(machine: &Machine, code: &str) -> String {
    let (modules, source) = (machine.home.join("node_modules"), repo_root().join("clients/typescript"));
    write(modules.join("tollgate-client/package.json"), std::fs::read(source.join("package.json")).unwrap());
    for package in ["ai", "@ai-sdk"] {
        std::os::unix::fs::symlink(node_modules().join(package), modules.join(package)).unwrap();
    }
    let tsc = || Command::new(node_modules().join(".bin/tsc"));
    run(tsc().arg("--project").arg(source).arg("--outDir").arg(modules.join("tollgate-client/dist"))).await;
    write(machine.home.join("main.mts"), code);
    let options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "main.mts"];
    run(tsc().args(options).current_dir(&machine.home)).await;
    machine.reviewed(&mut machine.shell("node ~/main.mjs"), DELAY).await
}

/// A snippet, which must have at most five lines of code.
fn brief(language: &str, index: usize) -> String {
    let snippet = snippets("frameworks.md", language).remove(index);
    assert!(snippet.lines().filter(|line| !line.is_empty()).count() <= 5, "{snippet}");
    snippet
}

fn terminal_steps() -> [Step; 2] {
    [
        step("exec_command", json!({"cmd": ECHOING, "tty": true, "yield_time_ms": 250})),
        step("write_stdin", json!({"session_id": RUNNING, "chars": "you\n", "yield_time_ms": 20_000})),
    ]
}

#[tokio::test]
async fn the_agents_sdk_runs_a_sandbox_agent() {
    let machine = Machine::new().await;
    let session = project_session(&machine).await;
    let exec = |cmd: &str| step("exec_command", json!({"cmd": cmd}));
    let patch = |body: &str| step("apply_patch", json!(format!("*** Begin Patch\n{body}\n*** End Patch\n")));
    let [start, talk] = terminal_steps();
    machine.model.will([
        exec("grep -l Helo *; cat greet.sh"),
        patch("*** Update File: greet.sh\n@@\n-echo Helo\n+echo Hello\n*** Delete File: CLAUDE.md"),
        exec("sh test.sh"),
        start,
        talk,
        exec(SLOW),
        exec(UNWANTED),
        patch("*** Add File: greet.sh\n+again"),
    ]);
    let setup =
        format!("import tollgate\nsession = tollgate.Tollgate().session({:?})\nmodel = 'gpt-6-sol'", session.id);
    let printed = run_python(&machine, &format!("{setup}\n{}print(result.final_output)", brief("python", 0))).await;
    assert!(printed.starts_with("Done.\n"), "{printed}");
    let told = ["greet.sh\\necho Helo", "Updated", "PASSED", "running", "heard you", "at last", NOTE, "already exists"];
    machine.model.assert_told(&told);
    let tools = ["exec_command", "write", "apply_patch", "exec_command", "write_stdin", "exec_command"];
    assert_eq!(timeline(&session, "tool").await, tools);
}

#[tokio::test]
async fn the_agents_sdk_fills_saves_and_restores_a_session_of_its_own() {
    let machine = Machine::new().await;
    let code = "
import io, pathlib, tollgate
from agents.sandbox import LocalSnapshotSpec, Manifest
from agents.sandbox.entries import Dir, File
from tollgate.sandbox import TollgateSandboxClient

client = TollgateSandboxClient(tollgate.Tollgate(), approval_mode='on_change')
entries = {'a/data': File(content=b'given'), 'empty': Dir(), 'brief': File(content=b'x', ephemeral=True)}
sandbox = await client.create(manifest=Manifest(entries=entries), snapshot=LocalSnapshotSpec(base_path=pathlib.Path.home()))
await sandbox.start()
print(await tollgate.Tollgate().pending_approvals(), (await sandbox.exec('find . -mindepth 1 | sort')).stdout.split())
await sandbox.write(pathlib.Path('made'), io.BytesIO(b'kept'))
try:
    await sandbox.write(pathlib.Path('unwanted'), io.BytesIO(b'x'))
except OSError as error:
    print(error)
await sandbox.aclose()
await client.delete(sandbox)
async with await client.resume(client.deserialize_session_state(client.serialize_session_state(sandbox.state))) as again:
    print([(await again.read(pathlib.Path(name))).read() for name in ('made', 'a/data')])
";
    let printed = run_python(&machine, code).await;
    for expected in ["[b'./a', b'./a/data', b'./brief', b'./empty']", NOTE, "[b'kept', b'given']"] {
        assert!(printed.contains(expected), "{expected} is not in {printed}");
    }
    let asked = machine.app.admin().list("/v1/approvals").await;
    assert!(asked.iter().all(|approval| approval["kind"] == "patch"), "{asked:?}");
}

#[tokio::test]
async fn deepagents_works_through_the_file_tools() {
    let machine = Machine::new().await;
    let session = project_session(&machine).await;
    let (file, execute) = (format!("{}/greet.sh", session.cwd), |line: &str| step("execute", json!({"command": line})));
    machine.model.will([
        step("ls", json!({"path": session.cwd})),
        step("read_file", json!({"file_path": file})),
        step("grep", json!({"pattern": "$(sh", "output_mode": "content"})),
        step("glob", json!({"pattern": "/t*.sh"})),
        step("edit_file", json!({"file_path": file, "old_string": "Helo", "new_string": "Hello"})),
        step("write_file", json!({"file_path": "/large_tool_results/one", "content": "aside"})),
        execute("sh test.sh"),
        execute("sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid"),
        execute("kill $(cat /tmp/pid) && echo stopped"),
        execute(SLOW),
        execute(UNWANTED),
    ]);
    let setup = format!("import tollgate.sync\nsession = tollgate.sync.Tollgate().session({:?})", session.id);
    let code = format!("{setup}\nmodel = 'anthropic:claude-opus-5-6'\n{}", brief("python", 1));
    run_python(&machine, &code).await;
    let looked = [&file, "echo Helo", "$(sh greet.sh)", "/test.sh", "replaced 1", "/large_tool_results/one"];
    machine.model.assert_told(&[&looked[..], &["PASSED", "succeeded", "stopped", "at last", NOTE]].concat());
    assert_eq!(timeline(&session, "tool").await, ["read", "grep", "glob", "edit", "write", "shell_command"]);
}

#[tokio::test]
async fn the_vercel_ai_sdk_gets_the_sessions_tools() {
    let machine = Machine::new().await;
    let session = project_session(&machine).await;
    let (bash, [start, talk]) = (|line: &str| step("bash", json!({"command": line})), terminal_steps());
    machine.model.will([
        step("read", json!({"file_path": "greet.sh"})),
        step("grep", json!({"pattern": "Helo"})),
        step("edit", json!({"file_path": "greet.sh", "old_string": "Helo", "new_string": "Hello"})),
        bash("sh test.sh"),
        start,
        talk,
        bash(SLOW),
        bash(UNWANTED),
    ]);
    let setup = format!(
        "import {{ createAnthropic }} from '@ai-sdk/anthropic';\nimport {{ Tollgate }} from 'tollgate-client';
         const model = createAnthropic({{ baseURL: 'http://127.0.0.1:{}/v1' }})('claude-opus-5-6');
         const session = new Tollgate({}).session({:?});",
        machine.model.server.port(),
        json!({"url": machine.app.url(), "token": session.agent.token()}),
        session.id
    );
    let printed = run_typescript(&machine, &format!("{setup}\n{}console.log(result.text);", brief("ts", 0))).await;
    assert!(printed.contains("Done.\n"), "{printed}");
    machine.model.assert_told(&["echo Helo", "greet.sh", "edited", "PASSED", "running", "heard you", "at last", NOTE]);
    assert_eq!(
        timeline(&session, "tool").await,
        ["read", "grep", "edit", "bash", "exec_command", "write_stdin", "bash"]
    );
}

#[tokio::test]
async fn the_clients_snippets_run() {
    let machine = Machine::new().await;
    let response = json!({"id": "r", "output": [sh("echo answered")]});
    let [asynchronous, blocking, agent] = &snippets("clients.md", "python")[..] else { panic!("there is another") };
    let show = "print(calls[0]['result']['stdout'], end='')";
    let code = format!("response, conversation = {response}, []\n{asynchronous}{show}\n{agent}print(len(agent.tools))");
    assert_eq!(run_python(&machine, &code).await, "answered\n2\n");
    assert_eq!(run_python(&machine, &format!("response = {response}\n{blocking}{show}")).await, "answered\n");

    let snippet = snippets("clients.md", "ts").remove(0).replace("https://tollgate.example.com", &machine.app.url());
    let setup =
        format!("const token = {:?}, response = {response}, conversation: object[] = [];", machine.app.admin().token());
    let printed = run_typescript(&machine, &format!("{setup}\n{snippet}console.log(conversation);")).await;
    assert!(printed.contains("answered"), "{printed}");
}
