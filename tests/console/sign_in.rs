//! The ways in and out: links, tokens and an identity provider.

use std::{ffi::OsStr, fs};

use tollgate_testkit::*;

use crate::{
    browser::{Browser, ENTER, Helper, id},
    visitor::Visitor,
};

#[tokio::test]
async fn the_printed_link_works_once_and_its_cookie_is_guarded() {
    let app = TestApp::start().await;
    let reply = Visitor::new(&app).get(&app.sign_in_url()).await;
    let cookie = reply.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    Visitor::new(&app).get(&app.sign_in_url()).await.expect(401);

    let visitor = Visitor::new(&app).keeping(&reply).await;
    visitor.get("/team").await.expect(200);
    visitor.post("/sign-out", &[]).await.expect(303);
    visitor.get("/team").await.expect(303);
}

#[tokio::test]
async fn behind_https_the_cookie_is_secure_and_sign_in_leads_only_to_this_site() {
    let app = TestApp::builder().config("public_url = 'https://tollgate.example.com'").start().await;
    for (next, location) in
        [("/rules?a=b", "/rules?a=b"), ("//example.com", "/"), ("/\\example.com", "/"), ("https://example.com", "/")]
    {
        let reply = Visitor::new(&app).post("/sign-in", &[("token", app.admin().token()), ("next", next)]).await;
        assert_eq!(reply.headers["location"], location);
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.starts_with("__Host-") && cookie.contains("Secure"), "{cookie}");
    }
}

#[tokio::test]
async fn an_admin_invites_a_named_reviewer_and_can_throw_them_out() {
    let app = TestApp::start().await;
    let admin = Browser::admin(&app).await;
    admin.open("/team").await;
    admin.fill("#people [name=name]", &format!("dana{ENTER}")).await;
    let link = admin.find("#secret").await.text().await.unwrap();
    // As a chat program does, for its preview.
    assert!(!Visitor::new(&app).get(&link).await.headers.contains_key("set-cookie"));

    let session = app.session(json!({})).await;
    let (call, approval) = session.ask(sh("touch x")).await;
    let dana = Browser::start(&app, &[]).await;
    dana.page.goto(&link).await.unwrap();
    dana.assert_accessible().await;
    dana.click("button").await;
    dana.connected().await;
    dana.answer(&approval, "once").await;
    session.finish(&call).await;
    assert_eq!(session.approvals().await[0]["decided_by"], "dana");
    Visitor::new(&app).post(&link, &[]).await.expect(401);

    admin.open("/team").await;
    admin.click("#people tr:last-child .actions > form .danger").await;
    admin.click("#confirm .danger").await;
    dana.find("[name=token]").await;
}

#[tokio::test]
async fn links_expire_and_sessions_end_with_their_token() {
    let app = TestApp::start().await;
    let invitation = json!({"name": "dana", "role": "reviewer"});
    app.reviewer().await.post("/v1/sign-ins", invitation.clone()).await.expect(403);
    let link = app.admin().post("/v1/sign-ins", invitation).await.expect(201);
    assert!(app.admin().list("/v1/sign-ins").await.iter().any(|listed| listed["id"] == link["id"]));
    app.sql("update sign_ins set expires_at = now()");
    Visitor::new(&app).post(link["url"].as_str().unwrap(), &[]).await.expect(401);

    let token = app.admin().post("/v1/tokens", json!({"name": "omar", "role": "reviewer"})).await.expect(201);
    let reply =
        Visitor::new(&app).post("/sign-in", &[("token", &format!(" {}\n", token["token"].as_str().unwrap()))]).await;
    let visitor = Visitor::new(&app).keeping(&reply).await;
    visitor.get("/v1/approvals").await.expect(200);
    let admin = Visitor::with_token(&app, &app.admin()).await;
    admin.post(&format!("/team/tokens/{}/revoke", id(&token)), &[]).await.expect(303);
    visitor.get("/v1/approvals").await.expect(401);
}

async fn provider_with(more: &[(&str, &OsStr)]) -> Helper {
    let (script, modules) = (repo_root().join("tests/console/provider.cjs"), node_modules());
    let env = [("NODE_PATH", modules.as_os_str()), ("CLIENT_SECRET", "the client's secret".as_ref())];
    Helper::start(&["node", script.to_str().unwrap()], &[&env, more].concat(), "listening on port ").await
}

async fn provider() -> Helper {
    provider_with(&[]).await
}

async fn relying_on(provider: &Helper, settings: &str) -> TestApp {
    let config = format!(
        "[console.oidc]\nissuer = 'http://127.0.0.1:{}'\nclient_id = 'tollgate'\nclient_secret_env = 'OIDC_SECRET'\n\
         {settings}",
        provider.port
    );
    TestApp::builder().config(config).env("OIDC_SECRET", "the client's secret").start().await
}

async fn sign_in_as(browser: &Browser, login: &str) {
    browser.click("#oidc").await;
    browser.fill("[name=login]", &format!("{login}{ENTER}")).await;
    browser.find(".me, #problem").await;
}

#[tokio::test]
async fn a_claim_that_the_provider_does_not_vouch_for_gives_no_role() {
    let provider = provider().await;
    let by_email = relying_on(&provider, "groups_claim = 'email'\nroles = { admin = ['admin@example.com'] }").await;
    let by_name = relying_on(&provider, "groups_claim = 'name'\nroles = { admin = ['web-verified'] }").await;
    let browser = Browser::start(&by_email, &[]).await;
    for (app, login, shown) in [
        (&by_email, "web-unverified", "has not verified the email"),
        (&by_email, "web-silent", "has not verified the email"),
        (&by_email, "web-verified", "admin"),
        (&by_name, "web-verified", "people choose their own"),
    ] {
        browser.page.goto(&app.url()).await.unwrap();
        sign_in_as(&browser, login).await;
        let texts = browser.texts(".me, #problem").await.concat();
        assert!(texts.to_lowercase().contains(shown), "{login}: {texts}");
        browser.page.delete_all_cookies().await.unwrap();
    }
}

#[tokio::test]
async fn single_sign_on_gives_the_role_of_a_persons_group() {
    let provider = provider().await;
    let app = relying_on(&provider, "scopes = ['groups']\nroles = { admin = ['platform'], reviewer = ['web'] }").await;
    let browser = Browser::start(&app, &[]).await;

    for (login, css, shown) in
        [("web-1", ".me", "reviewer"), ("platform-1", ".me", "admin"), ("sales-1", "#problem", "in no group")]
    {
        browser.go("/rules").await;
        sign_in_as(&browser, login).await;
        browser.sees(css, shown).await;
        assert_eq!(browser.page.current_url().await.unwrap().path() == "/rules", css == ".me");
        browser.page.delete_all_cookies().await.unwrap();
    }

    let begun = Visitor::new(&app).get("/sign-in/oidc").await;
    let mut visitor = Visitor::new(&app);
    visitor.cookie = begun.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
    assert!(visitor.get("/sign-in/oidc/callback?code=x&state=another").await.text().contains("another browser"));
    let state = crate::visitor::between(begun.headers["location"].to_str().unwrap(), "state=", "&");
    visitor.get(&format!("/sign-in/oidc/callback?code=x&state={state}")).await.expect(401);
}

#[tokio::test]
async fn single_sign_on_gives_a_role_in_each_team_that_lists_the_group() {
    let provider = provider().await;
    let teams =
        "[teams.site]\ngroups = { admin = ['web'] }\n[teams.shop]\ngroups = { observer = ['web'] }\n[teams.data]";
    let app = relying_on(&provider, &format!("scopes = ['groups']\n{teams}")).await;
    let mut approvals = Vec::new();
    for team in ["site", "shop", "data"] {
        approvals.push(app.admin().session(json!({"team": team})).await.ask(sh("touch x")).await.1);
    }
    let browser = Browser::start(&app, &[]).await;
    browser.go("/").await;
    sign_in_as(&browser, "web-1").await;
    browser.sees(".me", "observer in shop, admin in site").await;
    assert_eq!(browser.texts(".row .about b").await, ["site", "shop"]);
    for page in ["/", "/sessions", "/rules", "/audit", "/overview", "/team"] {
        browser.go(page).await;
        browser.assert_accessible().await;
    }
    browser.go(&format!("/approvals/{}", id(&approvals[1]))).await;
    browser.sees("#decision", "Observers can see requests").await;
}

#[tokio::test]
async fn single_sign_on_works_with_the_provider_and_the_console_behind_https() {
    let (folder, issued) = (host_dir(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    fs::write(folder.join("certificate.pem"), issued.cert.pem()).unwrap();
    fs::write(folder.join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    let provider = provider_with(&[("TLS_FOLDER", folder.as_os_str())]).await;
    let url = fs::read_to_string(folder.join("public_url")).unwrap();
    let config = format!(
        "public_url = '{url}'\n[console.oidc]\nissuer = 'https://127.0.0.1:{}'\nclient_id = 'tollgate'\n\
         client_secret_env = 'OIDC_SECRET'\nscopes = ['groups']\nroles = {{ admin = ['web'] }}",
        provider.port
    );
    let server = || TestApp::builder().config(&config).env("OIDC_SECRET", "the client's secret");
    let distrustful = server().start().await;
    let refused = Visitor::new(&distrustful).get("/sign-in/oidc").await;
    assert!(refused.status >= 400 && refused.text().contains("certificate"), "{}", refused.text());

    let app = server().env("SSL_CERT_FILE", folder.join("certificate.pem")).start().await;
    fs::write(folder.join("upstream"), app.port().to_string()).unwrap();
    let browser = Browser::start(&app, &["--ignore-certificate-errors"]).await;
    browser.page.goto(&url).await.unwrap();
    sign_in_as(&browser, "web-1").await;
    browser.connected().await;
    assert_eq!(browser.page.get_named_cookie("__Host-tollgate_session").await.unwrap().secure(), Some(true));
    let session = app.session(json!({})).await;
    let (call, approval) = session.ask(sh("touch x")).await;
    browser.answer(&approval, "once").await;
    assert_eq!(session.finish(&call).await["decided_by"]["name"], "web-1");

    browser.click("nav [href='/team']").await;
    browser.fill("#tokens [name=name]", &format!("deploy{ENTER}")).await;
    browser.find("#secret").await;
    browser.click(".me button").await;
    browser.find("#oidc").await;
}
