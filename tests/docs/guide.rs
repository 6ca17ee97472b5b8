//! Types the guide's commands into one shell, outside the checkout, and compares each answer with the one shown.
//!
//! `scripts/test-installed` runs this with an installed binary in `TOLLGATE_TEST_BINARY`, and with a folder of installed
//! clients in `TOLLGATE_TEST_CLIENTS`.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use regex::Regex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};
use tollgate_testkit::*;

use crate::read;

/// What the shell is made to print after each command.
const END: &str = "the command ended with ";

/// A command of the guide, and the lines that follow it there.
struct Step {
    command: String,
    answer: Vec<String>,
}

/// The steps in a page's `console` blocks. A command starts with `$ `, and goes on past a backslash, or to the `END` of
/// its here-document.
fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        let mut lines = block.lines();
        while let Some(line) = lines.next() {
            let Some(mut command) = line.strip_prefix("$ ").map(str::to_owned) else {
                steps.last_mut().unwrap().answer.push(line.to_owned());
                continue;
            };
            while command.ends_with('\\') || command.contains("<<'END'") && !command.ends_with("\nEND") {
                command = format!("{command}\n{}", lines.next().unwrap());
            }
            steps.push(Step { command, answer: Vec::new() });
        }
    }
    steps
}

/// Whether a line is the one shown, in which `…` stands for any text. Spaces and tabs count as the same.
fn is_shown(printed: &str, shown: &str) -> bool {
    let spaced = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let pattern = spaced(shown).split('…').map(regex::escape).collect::<Vec<_>>().join(".+");
    Regex::new(&format!("^{pattern}$")).unwrap().is_match(&spaced(printed))
}

struct Shell {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Shell {
    async fn open(app: &TestApp) -> Self {
        let home = host_dir();
        std::fs::create_dir(home.join("bin")).unwrap();
        std::os::unix::fs::symlink(binary(), home.join("bin/tollgate")).unwrap();
        let mut bash = Command::new("bash");
        bash.env_clear().env("HOME", &home).env("TOLLGATE_DATA_DIR", app.data_dir()).env("TOLLGATE_URL", app.url());
        let python = match std::env::var_os("TOLLGATE_TEST_CLIENTS").map(PathBuf::from) {
            Some(installed) => {
                std::os::unix::fs::symlink(installed.join("node_modules"), home.join("node_modules")).unwrap();
                installed.join("venv/bin/python")
            }
            None => {
                compile_typescript_client(&home.join("node_modules/tollgate-client")).await;
                bash.env("PYTHONPATH", repo_root().join("clients/python/src")).env("PYTHONDONTWRITEBYTECODE", "1");
                python()
            }
        };
        let programs = python.parent().unwrap().display();
        bash.env("PATH", format!("{}/bin:{programs}:/usr/local/bin:/usr/bin:/bin", home.display()));
        bash.args(["-c", "exec bash 2>&1"]).current_dir(home).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = bash.kill_on_drop(true).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Runs a step's command, which must succeed, and returns what it printed. What runs in the background is
    /// given time to print as many lines as the guide shows.
    async fn run(&mut self, Step { command, answer }: &Step) -> Vec<String> {
        let typed = format!("{command}\necho \"{END}$?\"\n");
        self.process.stdin.as_mut().unwrap().write_all(typed.as_bytes()).await.unwrap();
        let (mut printed, mut has_ended) = (Vec::new(), false);
        while !has_ended || printed.len() < answer.len() {
            let awaited = format!("`{command}`, which has printed {printed:#?}");
            let line = bounded(&awaited, self.output.next_line()).await.unwrap().expect("the shell has ended");
            let Some((unfinished, status)) = line.split_once(END) else {
                printed.push(line);
                continue;
            };
            printed.extend((!unfinished.is_empty()).then(|| unfinished.to_owned()));
            assert_eq!(status, "0", "`{command}` failed, and printed {printed:#?}");
            has_ended = true;
        }
        printed
    }
}

async fn compile_typescript_client(package: &Path) {
    let source = repo_root().join("clients/typescript");
    let mut tsc = Command::new(node_modules().join(".bin/tsc"));
    run(tsc.arg("--project").arg(&source).arg("--outDir").arg(package.join("dist"))).await;
    std::fs::copy(source.join("package.json"), package.join("package.json")).unwrap();
}

#[tokio::test]
async fn the_guide_gives_the_answers_that_it_shows() {
    let app = TestApp::start().await;
    let steps = steps(&read("docs/guide.md").replace("http://127.0.0.1:7070", &app.url()));
    assert!(steps.len() > 20, "the guide's commands were not found");
    let mut shell = Shell::open(&app).await;
    for step in steps {
        let mut printed = shell.run(&step).await;
        // A decision and the command that it lets go on print side by side, so the decision's line may come later.
        if step.command.starts_with("tollgate approvals approve") {
            printed.sort_by_key(|line| !is_shown(line, &step.answer[0]));
        }
        let is_same = printed.len() == step.answer.len()
            && printed.iter().zip(&step.answer).all(|(printed, shown)| is_shown(printed, shown));
        assert!(
            is_same,
            "`{}` printed\n{}\n\nbut the guide shows\n{}",
            step.command,
            printed.join("\n"),
            step.answer.join("\n")
        );
    }
}
