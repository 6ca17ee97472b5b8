//! Package managers, each against a registry that the test serves.

use tollgate_testkit::*;

use crate::{deciding, server, session};

const TARBALL: &str = r#"
mkdir package; echo 'module.exports = "hello"' >package/index.js
echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json; tar czf greeting.tgz package
cat >greeting <<END
{"name": "greeting", "dist-tags": {"latest": "1.0.0"},
 "versions": {"1.0.0": {"name": "greeting", "version": "1.0.0", "dist": {"tarball": "$URL/greeting.tgz"}}}}
END
"#;

const CRATE: &str = r#"
mkdir -p greeting-1.0.0/src gr/ee; echo 'fn main() { println!("hello") }' >greeting-1.0.0/src/main.rs
printf '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n' >greeting-1.0.0/Cargo.toml
tar czf greeting.crate greeting-1.0.0; sum=$(sha256sum greeting.crate | cut -c-64)
echo "{\"dl\": \"$URL/{crate}.crate\"}" >config.json
echo "{\"name\": \"greeting\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$sum\"}" >gr/ee/greeting
"#;

/// Serves what `publish` makes, and returns the URL by which a session reaches it.
pub async fn registry(publish: &str) -> (Mock, String) {
    let root = host_dir();
    let mock = files(root.clone()).await;
    let url = format!("http://pkg.test:{}", mock.port());
    on_host(&root, &format!("URL={url}\n{publish}")).await;
    (mock, url)
}

/// An npm registry that has `greeting`, and the command that installs it.
async fn npm_registry() -> (Mock, String) {
    let (mock, url) = registry(TARBALL).await;
    (mock, format!("npm install --registry {url} --no-audit --no-fund --no-update-notifier --silent greeting"))
}

async fn check_install(settings: &str, script: &str) {
    let app = server("silence_ms = 60000").config(settings).start().await;
    let session = session(&app).await;
    assert_eq!(deciding(&session, script, "approved").await.0.assert_success().stdout(), "hello\n");
    assert_eq!(session.approvals().await.len(), 1);
}

#[tokio::test]
async fn pip_installs_a_package() {
    let (_mock, url) = registry(PYTHON_INDEX).await;
    let pip =
        "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) /usr/bin/python3 -m pip --disable-pip-version-check";
    let install = format!("{pip} install -q --target . -i {url}/simple/ --trusted-host pkg.test greeting");
    check_install("", &format!("{install} && /usr/bin/python3 -m greeting")).await;
}

#[tokio::test]
async fn npm_installs_a_package() {
    let (_mock, install) = npm_registry().await;
    check_install("", &format!("{install} && node -p 'require(\"greeting\")'")).await;
}

#[tokio::test]
async fn cargo_installs_a_package() {
    let (_mock, url) = registry(CRATE).await;
    let toolchain = std::path::Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let install =
        format!("PATH={}/bin:$PATH cargo install -q --debug --root . --index sparse+{url}/", toolchain.display());
    check_install(
        &format!("[sandbox]\nreadable_roots = [{toolchain:?}]"),
        &format!("{install} greeting && bin/greeting"),
    )
    .await;
}
