//! Tokens, and what each role may do.

use tollgate_testkit::*;

#[tokio::test]
async fn a_token_is_stored_hashed_and_works_until_it_is_revoked() {
    let app = TestApp::start().await;
    let admin = app.admin();
    let created = admin.post("/v1/tokens", json!({"name": "backend", "role": "agent"})).await.expect(201);
    let secret = created["token"].as_str().unwrap();
    let agent = Client::new(&app.url(), secret);
    agent.get("/v1/sessions").await.expect(200);

    let listed = json!(admin.list("/v1/tokens").await).to_string();
    assert!(listed.contains("backend") && !listed.contains(secret), "{listed}");
    let dump = run(tokio::process::Command::new(Postgres::program("pg_dump")).arg(app.database_url())).await;
    assert!(dump.contains("backend") && !dump.contains(secret) && !dump.contains(&hex::encode(secret)));

    admin.delete(&format!("/v1/tokens/{}", created["id"].as_str().unwrap())).await.expect(204);
    for client in [agent, app.anonymous(), Client::new(&app.url(), "made-up")] {
        let reply = client.get("/v1/sessions").await;
        assert_eq!(reply.expect(401)["status"], 401);
        assert!(reply.headers["www-authenticate"].to_str().unwrap().starts_with("Bearer"));
    }
}

#[tokio::test]
async fn each_role_can_do_only_its_part() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (call, approval) = session.ask(shell(&["touch", "x"])).await;
    let (stranger, observer, reviewer) = (app.agent().await, app.observer().await, app.reviewer().await);
    let decision = format!("/v1/approvals/{}/decision", approval["id"].as_str().unwrap());
    let call_path = session.path(&format!("/calls/{}", call.id()));
    let (owner, hidden, refused) = (&session.agent, &[404][..], &[403][..]);
    let either = &[403, 404][..];

    let requests = [
        (Method::GET, session.path(""), json!({}), vec![(&stranger, hidden), (&observer, &[200]), (&reviewer, &[200])]),
        (Method::GET, call_path.clone(), json!({}), vec![(&stranger, hidden), (&observer, &[202])]),
        (Method::GET, session.path("/events"), json!({}), vec![(&stranger, hidden)]),
        (Method::GET, session.path("/archive"), json!({}), vec![(&stranger, hidden)]),
        (Method::GET, session.path("/grants"), json!({}), vec![(&stranger, hidden), (&observer, &[200])]),
        (Method::POST, format!("{call_path}/cancel"), json!({}), vec![(&stranger, hidden), (&observer, refused)]),
        (Method::POST, "/v1/sessions".into(), json!({}), vec![(&observer, refused), (&reviewer, refused)]),
        (
            Method::POST,
            decision,
            json!({"decision": "approved"}),
            vec![(owner, refused), (&stranger, either), (&observer, refused)],
        ),
        (
            Method::POST,
            "/v1/tokens".into(),
            json!({"name": "mine", "role": "admin"}),
            vec![(owner, refused), (&observer, refused), (&reviewer, refused)],
        ),
    ];
    let changes = [
        (Method::POST, "/calls", shell(&["ls"])),
        (Method::PUT, "/files/x", json!({})),
        (Method::PATCH, "", json!({"approval_mode": "never"})),
        (Method::DELETE, "", json!({})),
    ];
    let outsiders = vec![(&stranger, hidden), (&observer, refused), (&reviewer, refused)];
    let changes = changes.map(|(method, rest, body)| (method, session.path(rest), body, outsiders.clone()));
    for (method, path, body, expectations) in requests.into_iter().chain(changes) {
        for (index, (client, statuses)) in expectations.into_iter().enumerate() {
            let reply = Reply::of(client.request(method.clone(), &path).json(&body)).await;
            assert!(statuses.contains(&reply.status), "{method} {path}, #{index}: {} {}", reply.status, reply.text());
        }
    }

    for list in ["/v1/sessions", "/v1/approvals?status=pending"] {
        assert_eq!((stranger.list(list).await.len(), observer.list(list).await.len()), (0, 1), "{list}");
    }
    assert_eq!(session.read("x").await, None);
}
