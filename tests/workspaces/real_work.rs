//! Package managers, compilers and git in forks.

use std::path::PathBuf;

use tollgate_testkit::*;

const NPM: &str = r#"for version in 1 2; do
        mkdir -p /tmp/package/lib; cd /tmp; echo "module.exports = $version" >package/lib/index.js
        echo '{"name": "sums", "version": "'$version'.0.0", "main": "lib"}' >package/package.json
        tar czf /workspace/sums-$version.tgz package
    done; cd /workspace; echo '{}' >package.json; npm install --offline --no-audit ./sums-1.tgz"#;
const GIT: &str = "git init -q -b main repo; cd repo; git config user.name Test; mkdir src; seq 9 >src/a; git add .; git commit -qm One
    git checkout -qb work; git mv src lib; git commit -qm Move
    git checkout -q main; echo 10 >>src/a; git commit -qam Ten; git checkout -q work";

async fn check_npm_and_git(app: &TestApp) {
    let source = app.unasked_session().await;
    source.stdout(NPM).await;
    source.stdout(GIT).await;
    let fork = source.fork().await;
    // npm renames the old package's folder out of the way.
    assert!(
        fork.stdout("npm install --offline --no-audit ./sums-2.tgz && node -p \"require('sums')\"")
            .await
            .ends_with("2\n")
    );
    let rebase = "cd repo; git status --short; git rebase -q main && git gc -q && git fsck && tail -1 lib/a";
    assert_eq!(fork.stdout(rebase).await, "10\n");
}

/// Builds again in a fork, with a toolchain that is in `/usr` or that the server was told of.
async fn check_cargo(app: &TestApp) {
    let source = app.unasked_session().await;
    source.stdout("cargo new -q --lib sums && cargo new -q main && cd main && cargo add -q --offline --path ../sums && cargo build -q").await;
    let fork = source.fork().await;
    let built = fork
        .sh("cd main; echo 'fn main() { print!(\"{}\", sums::add(40, 2)); }' >src/main.rs; cargo run --offline")
        .await;
    assert_eq!(built.assert_success().stdout(), "42");
    assert!(!built.stderr().contains("Compiling sums"), "what the snapshot had built was built again: {built}");
}

/// A copy of the toolchain's programs that any user can read. It is made of hard links where it can be.
async fn public_toolchain() -> PathBuf {
    let (folder, root) = (host_dir(), run(tokio::process::Command::new("rustc").args(["--print", "sysroot"])).await);
    on_host(&folder, &format!("cp -al {0}/bin {0}/lib . 2>/dev/null || cp -af {0}/bin {0}/lib .", root.trim())).await;
    folder
}

async fn check_all(builder: Builder) {
    let toolchain = public_toolchain().await;
    let path = format!("{}/bin:/usr/bin:/bin", toolchain.display());
    let config = format!("[sandbox]\nreadable_roots = [{toolchain:?}]\n[defaults]\nenv = {{ PATH = {path:?} }}");
    let app = builder.config(config).start().await;
    check_npm_and_git(&app).await;
    check_cargo(&app).await;
}

#[tokio::test]
async fn npm_git_and_cargo_work_in_a_fork() {
    check_all(TestApp::builder()).await;
}

#[tokio::test]
async fn npm_git_and_cargo_work_in_a_fork_served_by_an_ordinary_user() {
    check_all(TestApp::builder().ordinary_user()).await;
}
