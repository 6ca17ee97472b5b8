//! Drives a headless Chromium that can reach only loopback.

use std::{ffi::OsStr, process::Stdio};

use fantoccini::{
    ClientBuilder, Locator,
    actions::{InputSource, KeyAction, KeyActions, MouseActions, PointerAction},
    elements::Element,
};
use hyper_util::client::legacy::connect::HttpConnector;
use tollgate_testkit::*;

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// A program that says which port it listens on. It ends, with all that it started, when its input is closed: by
/// dropping this, or by the tests' own end, however that comes.
pub struct Helper {
    _shell: tokio::process::Child,
    pub port: u16,
}

impl Helper {
    pub async fn start(command: &[&str], env: &[(&str, &OsStr)], announcement: &str) -> Self {
        let folder = host_dir();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", r#""$@" & read -r _; kill -9 0"#, "sh"]).args(command).process_group(0);
        shell.env("TMPDIR", &folder).env("HOME", &folder).envs(env.iter().copied());
        let shell = shell.stdin(Stdio::piped()).stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap();
        let port = async || {
            let log = std::fs::read_to_string(folder.join("log")).ok()?;
            log.split_once(announcement)?.1.split_once('.')?.0.parse().ok()
        };
        Self { _shell: shell, port: eventually(&format!("{} to start", command[0]), port).await }
    }
}

pub struct Browser {
    pub page: fantoccini::Client,
    base: String,
    _driver: Helper,
}

impl Browser {
    pub async fn start(app: &TestApp, flags: &[&str]) -> Self {
        let driver = Helper::start(&["chromedriver", "--port=0"], &[], "started successfully on port ").await;
        let always = [
            "--headless",
            // Chromium's own sandbox does not start as root.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1400,1000",
            "--no-proxy-server",
            "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // A mouse, which a headless browser otherwise lacks.
            "--blink-settings=primaryHoverType=2,availableHoverTypes=2",
        ];
        let prefs = json!({"profile.default_content_setting_values.notifications": 1});
        let chrome = json!({"args": ([&always, flags].concat()), "prefs": prefs});
        // On a busy machine, axe-core takes longer over a large diff than the default allows.
        let options = json!({"goog:chromeOptions": chrome, "timeouts": {"script": 180_000}});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let builder = builder.capabilities(options.as_object().unwrap().clone());
        let page = builder.connect(&format!("http://127.0.0.1:{}", driver.port)).await.unwrap();
        Self { page, base: app.url(), _driver: driver }
    }

    /// Signed in with the link that the server printed, on the inbox.
    pub async fn admin(app: &TestApp) -> Self {
        let browser = Self::start(app, &[]).await;
        browser.page.goto(&app.sign_in_url()).await.unwrap();
        browser.connected().await;
        browser
    }

    /// Signed in with a new reviewer's token, on the inbox.
    pub async fn reviewer(app: &TestApp, name: &str) -> Self {
        let browser = Self::start(app, &[]).await;
        browser.sign_in(&app.client(name, "reviewer").await).await;
        browser.connected().await;
        browser
    }

    pub async fn sign_in(&self, client: &Client) {
        self.go("/").await;
        self.fill("[name=token]", &format!("{}{ENTER}", client.token())).await;
        self.find("#inbox").await;
    }

    pub async fn go(&self, path: &str) {
        self.page.goto(&format!("{}{path}", self.base)).await.unwrap();
    }

    /// Opens a page and waits for its script.
    pub async fn open(&self, path: &str) {
        self.go(path).await;
        self.connected().await;
    }

    pub async fn connected(&self) {
        self.find("[data-live=on]").await;
    }

    pub async fn find(&self, css: &str) -> Element {
        eventually(css, async || self.page.find(Locator::Css(css)).await.ok()).await
    }

    pub async fn count(&self, css: &str) -> usize {
        self.page.find_all(Locator::Css(css)).await.unwrap().len()
    }

    pub async fn gone(&self, css: &str) {
        wait_until(&format!("no {css}"), async || self.count(css).await == 0).await;
    }

    pub async fn eval(&self, expression: &str) -> Value {
        self.page.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    pub async fn texts(&self, css: &str) -> Vec<String> {
        let script = format!("[...document.querySelectorAll({})].map(it => it.innerText.trim())", json!(css));
        serde_json::from_value(self.eval(&script).await).unwrap()
    }

    /// Waits until an element shows this text.
    pub async fn sees(&self, css: &str, text: &str) {
        let shown = async || Some(self.page.find(Locator::Css(css)).await.ok()?.text().await.ok()?.contains(text));
        wait_until(&format!("{text:?} in {css}"), async || shown().await == Some(true)).await;
    }

    /// Waits until the element can be pressed.
    pub async fn click(&self, css: &str) {
        let enabled = format!("{css}:not(:disabled)");
        eventually(&enabled, async || self.page.find(Locator::Css(&enabled)).await.ok()?.click().await.ok()).await;
    }

    /// Presses the button within `css` that destroys something, and confirms.
    pub async fn destroy(&self, css: &str) {
        self.click(&format!("{css} .asks")).await;
        self.click(":popover-open .confirms").await;
    }

    pub async fn fill(&self, css: &str, text: &str) {
        let field = self.find(&format!("{css}:enabled")).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn choose(&self, css: &str, value: &str) {
        self.find(css).await.select_by_value(value).await.unwrap();
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.page.perform_actions(strokes.fold(KeyActions::new("keys".into()), KeyActions::then)).await.unwrap();
    }

    pub async fn double_click(&self, css: &str) {
        self.point_at(css).await;
        let clicks = [0; 2].map(|button| [PointerAction::Down { button }, PointerAction::Up { button }]);
        let mouse = clicks.into_iter().flatten().fold(MouseActions::new("mouse".into()), MouseActions::then);
        self.page.perform_actions(mouse).await.unwrap();
    }

    /// Makes the page, and not its window, this large.
    pub async fn resize(&self, width: u32, height: u32) {
        self.page.set_window_size(width, height).await.unwrap();
        let lost = height - self.eval("innerHeight").await.as_u64().unwrap() as u32;
        self.page.set_window_size(width, height + lost).await.unwrap();
        self.holds(&format!("innerWidth === {width} && innerHeight === {height}")).await;
    }

    /// Waits until an expression is true.
    pub async fn holds(&self, expression: &str) {
        wait_until(expression, async || self.eval(expression).await == true).await;
    }

    pub async fn point_at(&self, css: &str) {
        let to = PointerAction::MoveToElement { element: self.find(css).await, duration: None, x: 0.0, y: 0.0 };
        self.page.perform_actions(MouseActions::new("mouse".into()).then(to)).await.unwrap();
    }

    /// Waits until the approval's card is on show and takes answers.
    pub async fn ready(&self, approval: &Value) {
        self.find(&format!("#shown[data-id='{}'] #answers:enabled", id(approval))).await;
    }

    pub async fn answer(&self, approval: &Value, choice: &str) {
        self.ready(approval).await;
        self.click(&format!("button[value={choice}]")).await;
    }

    /// Photographs the page in light and in dark, if `CONSOLE_SHOTS` names a folder for that.
    async fn photograph(&self) {
        let Ok(folder) = std::env::var("CONSOLE_SHOTS") else { return };
        let name = unique(&std::thread::current().name().unwrap().replace("::", "-"));
        for scheme in ["light", "dark"] {
            self.eval(&format!("document.documentElement.style.colorScheme = '{scheme}'")).await;
            std::fs::write(format!("{folder}/{name}-{scheme}.png"), self.page.screenshot().await.unwrap()).unwrap();
        }
        self.eval("document.documentElement.style.colorScheme = ''").await;
    }

    /// Fails on any violation that axe-core finds, and on a page that is wider than the window.
    pub async fn assert_accessible(&self) {
        self.photograph().await;
        let axe = std::fs::read_to_string(node_modules().join("axe-core/axe.min.js")).unwrap();
        let report = "axe.run({preload: false}).then(result => arguments[0](result.violations.map(violation =>
            [violation.impact, violation.id, violation.nodes.map(node => node.html + node.failureSummary)])))";
        let violations = self.page.execute_async(&format!("{axe};{report}"), Vec::new()).await.unwrap();
        let url = self.page.current_url().await.unwrap();
        assert_eq!(violations, json!([]), "{url}: {violations:#}");
        let overflows =
            "[...document.querySelectorAll('html, main, .detail')].some(it => it.scrollWidth > it.clientWidth)";
        assert_eq!(self.eval(overflows).await, false, "{url} scrolls sideways");
    }
}

pub fn id(value: &Value) -> &str {
    value["id"].as_str().unwrap()
}

pub fn row(approval: &Value) -> String {
    format!(".row[data-id='{}']", id(approval))
}

pub fn page_of(session: &Session) -> String {
    format!("/sessions/{}", session.id)
}
