//! The gate, through the real server and sandbox. Every host here is a mock on loopback.
#![cfg(test)]

mod asking;
mod clients;
mod coding;
mod git;
mod interruptions;
mod lists;
mod mocks;
mod proxy;
mod push_rules;
mod pushes;
mod registries;
mod requests;
mod secrets;
mod streams;

use tollgate_testkit::*;

const HOSTS: [&str; 8] = ["a", "b", "db", "git", "pkg", "ok.pkg", "no.pkg", "repo"];

/// A server whose `[network]` table holds `network`, and to which the usual names mean loopback.
fn server(network: &str) -> Builder {
    let hosts = HOSTS.map(|name| format!("\"{name}.test\" = \"127.0.0.1\"\n")).concat();
    TestApp::builder().config(format!("[network]\n{network}\n[network.hosts]\n{hosts}"))
}

/// A session in which commands run unasked, and only hosts are asked about.
async fn session(app: &TestApp) -> Session {
    app.session(json!({"approval_mode": "on_escalation"})).await
}

fn curl(host: &str, port: u16) -> String {
    format!("curl -sS http://{host}:{port}/")
}

fn python(code: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\n{code}\nEND\n")
}

fn host_key(host: &str, protocol: &str, port: u16) -> Value {
    json!({"host": host, "protocol": protocol, "port": port})
}

/// Runs `script`, which must ask about one host, and answers with `decision`.
async fn deciding(session: &Session, script: &str, decision: &str) -> (Call, Value) {
    let (call, approval) = session.call_deciding(sh(script), json!({"decision": decision})).await;
    assert_eq!(approval["kind"], "network");
    (call, approval["host_key"].clone())
}

/// The reason of the call's only denial, which the model must have been told too.
fn denial(call: &Call) -> &str {
    let [denial] = &call["result"]["denials"].as_array().unwrap()[..] else { panic!("not one denial: {}", call.0) };
    let reason = denial["reason"].as_str().unwrap();
    assert!(call.output().contains(reason), "{}", call.output());
    reason
}
