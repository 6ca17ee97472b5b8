//! Images that are pulled, shared, written over and collected.

use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use tollgate_testkit::*;

use crate::{
    NETWORK, assert_has,
    layers::{Layer, busybox, version},
    session_on,
};

#[tokio::test]
async fn layers_are_laid_in_order_and_pulled_once_and_each_session_writes_its_own() {
    let registry = Registry::start().await;
    let first = Layer::empty().file("app/gone", "").file("app/kept", "old").file("app/emptied/old", "");
    let first = first.file("app/tree/a/b", "").program("app/bin/tool", 0o6755, "#!/bin/sh\necho tool");
    let second = Layer::empty().file("app/.wh.gone", "").file("app/.wh.tree", "").file("app/kept", "new");
    let second =
        second.file("app/emptied/new", "").file("app/emptied/.wh..wh..opq", "").hard_link("app/same", "app/kept");
    let mut ours = Image::of([busybox(), first.compressed("gzip").await, second.compressed("zstd").await]);
    ours.env = ["PATH=/app/bin:/bin", "GREETING=a=b", "CHOSEN=image", "HOME=/root"].map(Into::into).into();
    let other = Image { architecture: "s390x", ..version("other") };
    let name = registry.push_index("team/app:1", &[other, ours.clone()]).await;

    for (builder, pulls) in [(TestApp::builder(), 1), (TestApp::builder().ordinary_user(), 2)] {
        let app = builder.config(registry.allowed()).start().await;
        let settings = json!({"image": name, "approval_mode": "never", "env": {"CHOSEN": "session"}});
        let (one, two) = tokio::join!(app.session(settings), session_on(&app, &name));
        let listed = one.stdout("cd /app; find . -type f | sort; cat same").await;
        assert_eq!(listed, "./bin/tool\n./emptied/new\n./kept\n./same\nnew");
        let script = "tool; stat -c %a /app/bin/tool; echo $GREETING $CHOSEN; test $HOME != /root";
        assert_eq!(one.stdout(script).await, "tool\n755\na=b session\n");
        assert_eq!(one.events().await.until("session.progress").await.data["data"]["task"], "image");

        one.stdout("echo mine >/app/kept; rm -r /app/emptied").await;
        assert_eq!(two.stdout("cat /app/kept /app/emptied/new").await, "new");
        let later = app.admin().post("/v1/sessions", json!({"image": name})).await.expect(201);
        assert_eq!(later["status"], "ready");
        assert_eq!(registry.fetches(&ours.layers[1]), pulls);
    }
}

#[tokio::test]
async fn a_session_keeps_its_digest_and_its_changes_when_the_tag_moves_and_the_registry_goes() {
    let registry = Registry::start().await;
    let name = registry.push("app:latest", &version("one")).await;
    let mut app = TestApp::builder().config(registry.allowed()).start().await;
    let old = session_on(&app, &name).await;
    old.stdout("echo , changed >>/version").await;
    let pinned = old.info["pinned_image"]["reference"].as_str().unwrap();

    registry.push("app:latest", &version("two")).await;
    assert_eq!(session_on(&app, &name).await.stdout("cat /version").await, "two");
    assert_eq!(session_on(&app, pinned).await.stdout("cat /version").await, "one");
    drop(registry);
    app.restart().await;
    assert_eq!(old.stdout("cat /version").await, "one, changed\n");
    assert_eq!(session_on(&app, &name).await.stdout("cat /version").await, "two");
}

#[tokio::test]
async fn an_image_is_removed_once_no_session_has_it() {
    let registry = Registry::start().await;
    let (kept, unused) = (registry.push("a:1", &version("kept")).await, registry.push("b:1", &version("unused")).await);
    let config = format!("{}unused_seconds = 1\n[workspaces]\nidle_seconds = 1", registry.allowed());
    let app = TestApp::builder().config(config).start().await;
    let (stays, goes) = (session_on(&app, &kept).await, session_on(&app, &unused).await);
    stays.events().await.until("session.suspended").await;
    let count = |folder: &str| fs::read_dir(app.data_dir().join("images").join(folder)).unwrap().count();
    assert_eq!(count("roots"), 2);

    goes.delete().await;
    wait_until("the image to go", async || (count("roots"), count("trash")) == (1, 0)).await;
    assert_eq!(stays.stdout("cat /version").await, "kept");
    assert_eq!(session_on(&app, &unused).await.stdout("cat /version").await, "unused");
}

#[tokio::test]
async fn an_environment_is_an_image_or_an_archive_of_either_kind() {
    let (registry, folder) = (Registry::start().await, host_dir());
    let name = registry.push("app:1", &Image { env: vec!["FROM=image".into()], ..version("saved") }).await;
    let mut config =
        format!("[images]\nplain_http = [\"{}\"]\n[environments.named]\nimage = {name:?}\n", registry.address);
    for kind in ["docker-archive", "oci-archive"] {
        on_host(&folder, &format!("skopeo copy -q --src-tls-verify=false docker://{name} {kind}:{kind}.tar")).await;
        config += &format!("[environments.{kind}]\narchive = {:?}\n", folder.join(format!("{kind}.tar")));
    }
    let app = TestApp::builder().config(config).start().await;
    for environment in ["named", "docker-archive", "oci-archive"] {
        let settings = json!({"environment": environment, "setup": "echo \" $FROM\" >>/version"});
        assert_eq!(app.session(settings).await.call(shell(&["cat", "/version"])).await.stdout(), "saved image\n");
    }
}

/// Checks that the registry's `app:1` opens with the password `a-password`, and with no other.
async fn check_sign_in(registry: &Registry) {
    let (name, address) = (format!("{}/app:1", registry.address), &registry.address);
    let credentials = format!("credentials.{address:?} = {{ username = \"puller\", password_env = \"PASSWORD\" }}");
    let start =
        |password| TestApp::builder().config(registry.allowed() + &credentials).env("PASSWORD", password).start();
    let (right, wrong) = tokio::join!(start("a-password"), start("another"));
    assert_eq!(session_on(&right, &name).await.stdout("cat /version; echo $PASSWORD").await, "private\n");
    let refused = wrong.admin().post("/v1/sessions", json!({"image": name})).await;
    assert_has(refused.expect(403)["detail"].as_str().unwrap(), "images.credentials");
}

#[tokio::test]
async fn a_registry_takes_a_password() {
    let (registry, users) = (Registry::start().await, host_dir().join("htpasswd"));
    registry.push("app:1", &version("private")).await;
    fs::write(&users, "puller:$2b$04$VuSmz9U.hK3XLI38LnGoguMEafdVOHgNZ1wur3kA7MnZlP9RIRSjq\n").unwrap();
    check_sign_in(&registry.guarded(json!({"htpasswd": {"realm": "test", "path": users}})).await).await;
}

#[tokio::test]
async fn a_registry_takes_a_token_from_its_own_service() {
    let (registry, certificate_file) = (Registry::start().await, host_dir().join("issuer.pem"));
    registry.push("app:1", &version("private")).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    fs::write(&certificate_file, certificate.pem()).unwrap();

    let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(certificate.der())]});
    let claims = json!({"iss": "issuer", "aud": "registry", "sub": "puller", "exp": chrono::Utc::now().timestamp() + 3600,
                        "access": [{"type": "repository", "name": "app", "actions": ["pull"]}]});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let random = ring::rand::SystemRandom::new();
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key.serialize_der(), &random).unwrap();
    let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signer.sign(&random, signed.as_bytes()).unwrap()));
    let issuer = Mock::start(axum::Router::new().fallback(async move |headers: axum::http::HeaderMap| {
        if headers["authorization"] != format!("Basic {}", BASE64_STANDARD.encode("puller:a-password")) {
            return Err(axum::http::StatusCode::UNAUTHORIZED);
        }
        Ok(axum::Json(json!({"token": token})))
    }))
    .await;

    let auth =
        json!({"realm": issuer.url(), "service": "registry", "issuer": "issuer", "rootcertbundle": certificate_file});
    check_sign_in(&registry.guarded(json!({"token": auth})).await).await;
}

#[tokio::test]
async fn clones_patches_and_diffs_need_nothing_from_the_image() {
    let (registry, folder) = (Registry::start().await, host_dir());
    let script = "git init -q -b main app; cd app; echo one >file; git add .
        git -c user.name=t -c user.email=t@example.com commit -qm One; git update-server-info";
    on_host(&folder, script).await;
    let (forge, name) = (files(folder).await, registry.push("app:1", &version("")).await);
    let app = TestApp::builder().config(registry.allowed()).config(NETWORK).start().await;
    let git = json!({"url": format!("http://pkg.test:{}/app/.git", forge.port())});
    let session = app.session(json!({"image": name, "approval_mode": "never", "workspace": {"git": git}})).await;

    let patch = |from, to| format!("*** Begin Patch\n*** Update File: file\n@@\n-{from}\n+{to}\n*** End Patch\n");
    session.call(custom_tool_call("apply_patch", &patch("one", "two"))).await.assert_success();
    let script =
        format!("! command -v git && apply_patch >/dev/null <<'END' && cat file\n{}END", patch("two", "three"));
    assert_eq!(session.stdout(&script).await, "three\n");
    assert_has(session.agent.get(&session.path("/diff")).await.text(), "-one\n+three\n");
}

const FETCH: &str = r#"#include <netdb.h>
#include <unistd.h>
int main(int count, char **words) {
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
    char answer[4096];
    if (getaddrinfo(words[1], words[2], &wanted, &found)) return 2;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen)) return 3;
    write(server, "GET / HTTP/1.0\r\nHost: pkg.test\r\n\r\n", 34);
    while ((count = read(server, answer, sizeof answer)) > 0) write(1, answer, count);
}"#;

#[tokio::test]
async fn a_musl_image_runs_commands_and_resolves_names() {
    let (registry, folder, host) = (Registry::start().await, host_dir(), Mock::text("reached").await);
    fs::write(folder.join("fetch.c"), FETCH).unwrap();
    on_host(&folder, "musl-gcc -w fetch.c -o fetch").await;
    let loader = format!("lib/ld-musl-{}.so.1", std::env::consts::ARCH);
    let musl = Layer::empty().program(&loader, 0o755, fs::read(format!("/{loader}")).unwrap());
    let musl = musl.program("bin/fetch", 0o755, fs::read(folder.join("fetch")).unwrap());
    let name = registry.push("musl:1", &Image::of([busybox(), musl.tar()])).await;

    for builder in [TestApp::builder(), TestApp::builder().ordinary_user()] {
        let app = builder.config(registry.allowed()).config(NETWORK).start().await;
        let session = session_on(&app, &name).await;
        assert_eq!(session.stdout("ls /lib; sudo id -u").await, format!("{}\n0\n", &loader[4..]));
        assert_has(session.stdout(&format!("fetch pkg.test {}", host.port())).await, "\r\n\r\nreached");
        let call =
            session.tool("exec_command", json!({"cmd": "echo $((6 * 7))", "tty": true, "yield_time_ms": 30_000})).await;
        assert_eq!(call.stdout(), "42\r\n");
    }
}

#[tokio::test]
async fn writing_to_the_system_is_a_change_and_counts_towards_the_disk() {
    let registry = Registry::start().await;
    let name = registry.push("app:1", &version("one")).await;
    let app = TestApp::builder().config(registry.allowed()).start().await;
    let session = app.session(json!({"image": name, "approval_mode": "on_change"})).await;
    assert_eq!(session.stdout("x=$(cat /version); echo $x").await, "one\n");
    let (call, _) = session.call_deciding(sh("echo two >/version"), json!({"decision": "denied"})).await;
    assert_eq!((call.status(), session.stdout("cat /version").await.as_str()), ("rejected", "one"));
    session.call_deciding(sh("echo two >/version"), json!({"decision": "approved"})).await.0.assert_success();
    assert_eq!(session.stdout("cat /version").await, "two\n");

    let small = app.session(json!({"image": name, "approval_mode": "never", "limits": {"disk_mb": 8}})).await;
    let call =
        small.sh("for n in $(busybox seq 500); do dd if=/dev/zero of=/big$n bs=1M count=1; sleep 0.1; done 2>&-").await;
    assert_has(call.output(), "disk");
    assert_ne!(call.exit_code(), Some(0));
}
