//! Builds and test runs, with the toolchain named in one line and no other setting.

use std::fs;
use std::path::PathBuf;

use tollgate_testkit::*;

#[tokio::test]
async fn cargo_builds_a_crate_with_a_path_dependency() {
    let home = |variable, folder| {
        std::env::var_os(variable).map_or_else(|| std::env::home_dir().unwrap().join(folder), PathBuf::from)
    };
    let cargo = home("CARGO_HOME", ".cargo");
    let builder = TestApp::builder().env("CARGO_HOME", &cargo).env("RUSTUP_HOME", home("RUSTUP_HOME", ".rustup"));
    let app = builder.config("[sandbox]\ntoolchains = [\"cargo\"]").start().await;
    let session = app.unasked_session().await;
    let script = "cargo new -q --lib sums && cargo new -q main && cd main && cargo add -q --offline --path ../sums \
                  && echo 'fn main() { println!(\"{}\", sums::add(40, 2)); }' >src/main.rs && cargo run -q --offline";
    assert_eq!(session.stdout(script).await, "42\n");
    assert_eq!(session.stdout(&format!("ls -A {}", cargo.display())).await, "bin\n");
}

#[tokio::test]
async fn a_toolchains_credentials_stay_out_of_sight() {
    let cargo = host_dir().join(".cargo");
    fs::create_dir_all(cargo.join("bin")).unwrap();
    fs::write(cargo.join("credentials.toml"), "token").unwrap();
    std::os::unix::fs::symlink("/bin/echo", cargo.join("bin/cargo")).unwrap();
    let app = TestApp::builder().config(format!("[sandbox]\ntoolchains = [{cargo:?}]")).start().await;
    let call = app.unasked_session().await.sh(&format!("bash -lc 'cargo found'; cat {}/*.toml", cargo.display())).await;
    assert_eq!((call.stdout(), call.exit_code()), ("found\n", Some(1)));
}

#[tokio::test]
async fn pytest_runs_in_a_new_virtual_environment() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let needed = ["pytest", "_pytest", "py.py", "pluggy", "iniconfig", "packaging", "pygments"];
    session.write("pytest.tar", python_packages(&needed).await).await;
    session.write("test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'f').write_text('1')\n").await;
    let script = "python3 -m venv v && . v/bin/activate && pip --version && tar xf pytest.tar -C v/lib/*/site-packages \
                  && python -m pytest -q test_it.py";
    assert!(session.stdout(script).await.contains("1 passed"));
}

#[tokio::test]
async fn headless_chromium_renders_a_local_page() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.write("page.html", "<body><script>document.body.append(6 * 7)</script>").await;
    let page = session.stdout("chromium --headless --no-sandbox --dump-dom file://$PWD/page.html").await;
    assert!(page.contains("42</body>"), "{page}");
}

#[tokio::test]
async fn node_make_and_git_do_a_days_work() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.write("a.test.js", "require('node:test')('adds', () => require('assert').equal(40 + 2, 42));").await;
    session.write("package.json", r#"{"scripts": {"test": "node --test"}}"#).await;
    assert!(session.stdout("npm test").await.contains("pass 1"));

    session.write("Makefile", "run: a\n\t@./a\na: a.o b.o\n").await;
    session.write("a.c", "int b(void); int main(void) { return b(); }").await;
    session.write("b.c", "#include <stdio.h>\nint b(void) { return puts(\"built\") < 0; }").await;
    assert_eq!(session.stdout("make -s -j2").await, "built\n");

    let script = "git init -q && git config user.name t && git config user.email t@example.com && git add '*.c' \
                  && git commit -qm first && git clone -q . /tmp/copy && git -C /tmp/copy gc -q && git -C /tmp/copy log --format=%s";
    assert_eq!(session.stdout(script).await, "first\n");
}
