//! Allow and deny lists, modes, and what no answer can open.

use tollgate_testkit::*;

use crate::mocks::{Authority, Listener};
use crate::{curl, deciding, denial, python, server, session};

#[tokio::test]
async fn an_empty_list_allows_nothing_and_modes_that_cannot_ask_refuse() {
    let (app, mock) = (server("allow = []").start().await, Listener::echo("").await);
    deciding(&session(&app).await, &curl("a.test", mock.port), "denied").await;
    for (settings, cause) in [
        (json!({"approval_mode": "never"}), "approval_mode"),
        (json!({"approval_mode": "on_escalation", "network": {"mode": "none"}}), "network.mode"),
    ] {
        let session = app.session(settings).await;
        assert!(denial(&session.sh(&curl("a.test", mock.port)).await).contains(cause));
        assert!(session.approvals().await.is_empty());
    }
    assert_eq!(mock.connections(), 0);
}

#[tokio::test]
async fn the_name_of_the_session_leads_to_its_own_ports_and_to_no_others() {
    let (app, mock) = (server("").start().await, Listener::echo("").await);
    let (own, other) = (session(&app).await, session(&app).await);
    own.stdout("echo mine >index.html; (python3 -u -m http.server 8000 2>/dev/null &) | head -1").await;
    assert_eq!(deciding(&own, &curl("session.invalid", 8000), "approved").await.0.stdout(), "mine\n");
    for port in [8000, mock.port] {
        let (call, _) = deciding(&other, &curl("session.invalid", port), "approved").await;
        assert!(denial(&call).contains("nothing listens"), "{}", call.0);
    }
    assert_eq!(mock.connections(), 0);
}

#[tokio::test]
async fn a_command_that_connects_and_sends_nothing_is_still_told() {
    let (app, mock) = (server("").start().await, Listener::echo("").await);
    let call =
        app.unasked_session().await.sh(&format!("exec 3<>/dev/tcp/a.test/{}; exec 3>&-; sleep .5", mock.port)).await;
    assert!(denial(&call).contains("no rule or grant covers tcp://a.test"));
}

#[tokio::test]
async fn settings_that_can_never_apply_stop_the_start() {
    for (network, reason) in [
        ("allow = ['']", "is empty"),
        ("alow = ['a.test']", "alow"),
        ("allow = ['https://a.test/path']", "not a path"),
        ("allow = ['localhost:8080']", "the session itself"),
        ("allow = ['192.0.2.7']", "[network.hosts]"),
        ("allow = ['a.pkg.test']\ndeny = ['*.pkg.test']", "network.deny"),
        ("deny = ['@missing']", "[network.groups]"),
        ("ca_files = ['/dev/null']", "no PEM certificate"),
    ] {
        let error = server(network).start_failure().await;
        assert!(error.contains(reason), "{network}: {error}");
    }
}

#[tokio::test]
async fn deny_wins_in_any_spelling_and_a_near_miss_is_explained() {
    let (app, mock) = (server("allow = ['*.pkg.test:*']\ndeny = ['no.pkg.test']").start().await, Mock::text("x").await);
    let session = session(&app).await;
    assert_eq!(session.stdout(&curl("OK.Pkg.Test.", mock.port())).await, "x");
    assert!(denial(&session.sh(&curl("No.pkg.test.", mock.port())).await).contains("network.deny"));
    let (_, approval) = session.call_deciding(sh(&curl("pkg.test", mock.port())), json!({"decision": "denied"})).await;
    assert!(approval["reason"].as_str().unwrap().contains("`**.pkg.test`"), "{approval}");
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn a_session_has_its_own_lists_within_the_operators() {
    let app =
        server("deny = ['b.test']").config("[defaults]\nallowable_hosts = ['*.pkg.test:*', 'b.test']").start().await;
    let mock = Mock::text("x").await;
    let network = json!({"allow": ["*.pkg.test:*"], "deny": ["no.pkg.test"]});
    let session = app.session(json!({"approval_mode": "never", "network": network})).await;
    assert_eq!(session.stdout(&curl("ok.pkg.test", mock.port())).await, "x");
    assert!(denial(&session.sh(&curl("no.pkg.test", mock.port())).await).contains("network.deny"));
    for (host, setting) in [("a.test", "allowable_hosts"), ("b.test", "network.deny")] {
        let reply = session.agent.post("/v1/sessions", json!({"network": {"allow": [host]}})).await;
        assert!(reply.expect(403).to_string().contains(setting), "{}", reply.text());
    }
}

#[tokio::test]
async fn localhost_is_the_session_and_a_host_port_has_a_name_of_its_own() {
    let (app, mock) = (server("allow = ['a.test:*']").start().await, Mock::text("outside").await);
    let (session, port) = (session(&app).await, mock.port());
    let code = format!(
        "import socket, urllib.request
own = socket.create_server(('127.0.0.1', {port}))
socket.create_connection(('localhost', {port})).send(b'inside ')
print(own.accept()[0].recv(7) + urllib.request.urlopen('http://a.test:{port}/').read())"
    );
    assert_eq!(session.stdout(&python(&code)).await, "b'inside outside'\n");
    assert_eq!(session.sh(&curl("localhost", port)).await.exit_code(), Some(7));
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn a_datagram_has_no_way_out() {
    let app = server("allow = ['a.test:*']").start().await;
    let mock = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = mock.local_addr().unwrap().port();
    let code = format!("import socket\nsocket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('a.test', {port}))");
    assert!(session(&app).await.sh(&python(&code)).await.stderr().contains("Network is unreachable"));
    mock.set_nonblocking(true).unwrap();
    assert!(mock.recv(&mut [0]).is_err());
}

#[tokio::test]
async fn the_name_inside_a_connection_must_be_the_approved_host() {
    let (authority, mock) = (Authority::new(), Mock::text("x").await);
    let (tls, port) = (authority.front("b.test", mock.port()).await, mock.port());
    let app = server(&format!("allow = ['a.test:*']\n{}", authority.setting)).start().await;
    let session = session(&app).await;
    let (fetch, other) = (format!("-sS http://a.test:{port}/"), "-H 'Host: b.test'");
    for (script, place, output) in [
        (format!("curl --connect-to ::a.test: https://b.test:{}/", tls.port), "TLS server name is b.test", ""),
        (format!("curl {other} {fetch} -o /dev/null -w '%{{http_code}}'"), "Host header is b.test", "403"),
        (format!("curl {fetch} --next {other} {fetch}"), "Host header is b.test", "x"),
    ] {
        let call = session.sh(&script).await;
        assert!(denial(&call).contains(place) && call.stdout().starts_with(output), "{}", call.0);
    }
    assert_eq!(mock.requests().len(), 1);

    let requests = r"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: x\r\n\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n";
    let call = session.sh(&format!("exec 3<>/dev/tcp/a.test/{port}; env printf '{requests}' >&3; cat <&3")).await;
    assert!(denial(&call).contains("Host header is b.test"), "{call}");
}

#[tokio::test]
async fn a_host_that_is_down_and_a_full_gate_are_told_apart_from_a_denial() {
    let (app, mock) =
        (server("allow = ['a.test:*']\nmax_session_connections = 2").start().await, Listener::echo("!").await);
    let unopened = tokio::net::TcpSocket::new_v4().unwrap();
    unopened.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let fetch = format!("{} -w '%{{http_code}}'", curl("a.test", unopened.local_addr().unwrap().port()));
    let output = session(&app).await.stdout(&fetch).await;
    assert!(output.contains("Connection refused") && output.ends_with("502"), "{output}");

    let script = format!("for fd in 3 4 5; do eval \"exec $fd<>/dev/tcp/a.test/{}\"; head -c1 <&$fd; done", mock.port);
    let call = session(&app).await.sh(&script).await;
    assert_eq!(call.stdout(), "!!");
    assert!(denial(&call).contains("network.max_session_connections"));
}
