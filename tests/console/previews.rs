//! Previews in Chromium: a real development server, and what a hostile page can and cannot do.

use tollgate_testkit::*;

use crate::browser::Browser;

const NAMES: &str =
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

async fn signed_in(app: &TestApp) -> Browser {
    let browser = Browser::start(app, &[NAMES]).await;
    browser.sign_in(&app.admin()).await;
    browser
}

#[tokio::test]
async fn a_vite_app_opens_from_the_sessions_page_and_reloads_after_a_patch() {
    let app = TestApp::builder().config(format!("[sandbox]\nreadable_roots = [{:?}]", node_modules())).start().await;
    let session = app.unasked_session().await;
    session.write("index.html", "<h1></h1><script type=module src=/main.js></script>").await;
    session.write("main.js", "document.querySelector('h1').append(' one');\nimport.meta.hot.accept();\n").await;
    let browser = signed_in(&app).await;
    browser.open(&format!("/sessions/{}", session.id)).await;
    session.serve(&format!("node {}/vite/bin/vite.js", node_modules().display()), 5173).await;
    browser.sees("#ports", "5173").await;
    browser.assert_accessible().await;

    let console = browser.page.window().await.unwrap();
    browser.click("#ports button").await;
    let other = async || browser.page.windows().await.unwrap().into_iter().find(|window| *window != console);
    browser.page.switch_to_window(eventually("a new tab", other).await).await.unwrap();
    browser.sees("h1", "one").await;
    assert_eq!(browser.eval("[window.opener, document.cookie]").await, json!([null, ""]));

    let lines = "-document.querySelector('h1').append(' one');\n+document.querySelector('h1').append(' two');";
    let patch = format!("*** Begin Patch\n*** Update File: main.js\n@@\n{lines}\n*** End Patch\n");
    session.call(custom_tool_call("apply_patch", &patch)).await.assert_success();
    // Both words, so the module was replaced and the page was not loaded again.
    browser.sees("h1", "one two").await;
    browser.page.switch_to_window(console).await.unwrap();
    browser.sees("#timeline", "opened a preview of port 5173").await;
}

/// Tries each way to send a request to `arguments[0]`, and says whether a fetch got through.
const TRY: &str = "const [url, done] = arguments;
    const loaded = (element) => new Promise((end) => { element.onload = element.onerror = end; document.body.append(element); });
    const made = (tag) => Object.assign(document.createElement(tag), { src: url });
    const socket = new Promise((end) => { new WebSocket(url.replace('http', 'ws')).onclose = end; setTimeout(end, 500); });
    const worker = new Worker(URL.createObjectURL(new Blob([`fetch('${url}').catch(() => {}).then(() => postMessage(0))`])));
    const others = [socket, new Promise((end) => { worker.onmessage = end; }), ...['img', 'script', 'iframe'].map(made).map(loaded)];
    navigator.sendBeacon(url);
    const fetched = fetch(url, { mode: 'no-cors', credentials: 'include' }).then(() => true, () => false);
    Promise.allSettled(others).then(() => fetched).then(done);";

#[tokio::test]
async fn a_previews_script_reaches_only_itself_and_its_sessions_hosts() {
    let (allowed, forbidden) = (Mock::text("").await, Mock::text("").await);
    let app = TestApp::builder().config(format!("[network]\nallow = [\"ok.test:{}\"]", allowed.port())).start().await;
    let (session, neighbour) = (app.unasked_session().await, app.unasked_session().await);
    for session in [&session, &neighbour] {
        session.serve("python3 -m http.server 8000", 8000).await;
    }
    let (browser, own) = (signed_in(&app).await, session.preview(8000).await);
    browser.page.goto(&own).await.unwrap();
    let reaches = async |url: String| browser.page.execute_async(TRY, vec![json!(url)]).await.unwrap();

    assert_eq!(reaches(own).await, true);
    assert_eq!(reaches(format!("http://ok.test:{}/", allowed.port())).await, true);
    assert!(allowed.requests().iter().all(|request| !request.headers.contains_key("referer")));
    let others =
        [app.url(), neighbour.preview(8000).await, forbidden.url(), format!("http://no.test:{}/", forbidden.port())];
    for url in others {
        assert_eq!(reaches(url.clone()).await, false, "{url}");
    }
    assert_eq!(forbidden.requests().len(), 0);
    assert!(!neighbour.stdout("cat /tmp/served.log").await.contains("HTTP/1.1"));

    // The console does not let a form act, and a window that shows it cannot be read.
    let stop = format!("{}/sessions/{}/stop", app.url(), neighbour.id);
    let post = "const [action, done] = arguments;
        document.addEventListener('securitypolicyviolation', (event) => event.violatedDirective == 'form-action' && done(true));
        document.body.appendChild(Object.assign(document.createElement('form'), { method: 'post', action })).submit();";
    assert_eq!(browser.page.execute_async(post, vec![json!(stop)]).await.unwrap(), true);
    browser.eval(&format!("void (window.opened = window.open('{}'))", app.url())).await;
    wait_until("the window to be cut off", async || browser.eval("opened.closed").await == true).await;
    assert_eq!(neighbour.agent.list(&neighbour.path("/ports")).await.len(), 1);
}
