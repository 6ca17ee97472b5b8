//! Reading changes and files, and moving about in a card.

use tollgate_testkit::*;

use crate::browser::{Browser, ENTER, ESCAPE, id, page_of, row};

const PAGE_DOWN: &str = "\u{e00f}";

fn patch_of(folder: &str, files: usize) -> Value {
    let added = (0..files)
        .map(|number| format!("*** Add File: {folder}/part_{number}.py\n+def part():\n+    return {number}\n"));
    custom_tool_call("apply_patch", &format!("*** Begin Patch\n{}*** End Patch", added.collect::<String>()))
}

/// Opens a card on a phone and then on a laptop, where it leaves the browser.
pub async fn assert_two_thirds_are_diff(browser: &Browser, approval: &Value) {
    // The share of the card's pane, from top to bottom, at which a diff is the topmost thing.
    let share = "(() => {
        const pane = document.querySelector('#detail').getBoundingClientRect();
        const files = [...document.querySelectorAll('.diff-list, .diff')].map((file) => file.getBoundingClientRect());
        const footer = document.querySelector('.card > footer').getBoundingClientRect();
        return (Math.min(pane.bottom, footer.top, files.at(-1).bottom) - Math.max(pane.top, files[0].top)) / pane.height
    })()";
    for (width, height) in [(390, 800), (1366, 768)] {
        browser.resize(width, height).await;
        browser.open(&format!("/approvals/{}", id(approval))).await;
        browser.ready(approval).await;
        let at_first = browser.eval(share).await.as_f64().unwrap();
        assert!(at_first >= 2.0 / 3.0, "{at_first} of {} at {width}×{height}", approval["kind"]);
    }
}

#[tokio::test]
async fn a_card_of_300_files_gives_two_thirds_of_its_height_to_the_diff_and_takes_keys() {
    let app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "on_change", "name": "a long name ".repeat(15)})).await;
    let (_, fewer) = session.ask(patch_of("old", 30)).await;
    let (_, approval) = session.ask(patch_of("src", 300)).await;
    let other = app.session(json!({"approval_mode": "on_change"})).await;
    let (_, effect) = other.ask(sh("seq 300 | split -l1")).await;
    let browser = Browser::admin(&app).await;
    for approval in [&fewer, &effect, &approval] {
        assert_two_thirds_are_diff(&browser, approval).await;
    }

    browser.press(PAGE_DOWN).await;
    browser.holds("document.querySelector('#detail').scrollTop > 300").await;
    browser.press("f").await;
    browser.find(".diff-list[open]").await;
    browser.find(".diff-list li:nth-child(200) a").await.send_keys(ENTER).await.unwrap();
    for (keys, file) in [("]]", "file-201"), ("[", "file-200")] {
        browser.press(keys).await;
        assert_eq!(browser.eval("document.activeElement.parentElement.id").await, file);
    }
    assert_eq!(session.pending().await.len(), 2);
}

#[tokio::test]
async fn a_diff_has_real_names_colours_and_changed_words_and_a_long_file_opens_by_itself() {
    let app = TestApp::builder().config("effects.max_diff_kb = 4").start().await;
    let session = app.session(json!({"approval_mode": "on_change"})).await.in_turn("1");
    session.write("%C3%A9t%C3%A9.py", "def price(order):\n    return order.total * 2  # \"doubled\"\n").await;
    let (call, approval) =
        session.ask(sh("sed -i s/total/net/ été.py; ln -s été.py link; mkdir empty; seq 4000 > long")).await;
    let browser = Browser::admin(&app).await;
    browser.ready(&approval).await;
    let check = async || {
        assert_eq!(browser.texts(".diff > summary code").await, ["empty", "link", "été.py"]);
        assert_eq!(browser.texts(".diff > summary .label").await, ["new folder", "new symbolic link"]);
        assert_eq!(browser.texts(".diff mark").await, ["total", "net"]);
        assert_eq!(browser.texts(".added :is(.keyword, .number, .comment)").await, ["return", "2", "# \"doubled\""]);
        browser.assert_accessible().await;
        browser.go(&browser.find(".left-out a").await.attr("href").await.unwrap().unwrap()).await;
        browser.find(".added").await;
        let last = "[...document.querySelectorAll('.added')].at(-1).lastChild.textContent";
        browser.holds(&format!("(scrollTo(0, 1e6), {last} === '4000')")).await;
    };
    check().await;
    session.decide(&approval, "approved").await;
    session.finish(&call).await;
    browser.open(&format!("{}/diff?turn=1", page_of(&session))).await;
    check().await;
}

#[tokio::test]
async fn the_workspace_can_be_browsed_but_not_left() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    session.stdout("mkdir 'a b '; echo 'let x = \"<b>\";' > 'a b /é?.rs'; printf '\\0' > bin; ln -s /etc out").await;
    let browser = Browser::reviewer(&app, "dana").await;
    browser.open(&page_of(&session)).await;
    browser.click("a[href$='/files']").await;
    browser.sees("#files", "out links to /etc").await;
    assert_eq!(browser.texts("#files a").await, ["a b /", "bin", "out"]);
    browser.assert_accessible().await;
    browser.click("#files a").await;
    browser.click("#files a[href*='.rs']").await;
    browser.sees(".source .string", "\"<b>\"").await;
    browser.assert_accessible().await;
    for (path, css, shown) in
        [("bin", "#files", "binary"), ("out", "#problem", "outside"), ("..", "#problem", "outside")]
    {
        browser.go(&format!("{}/files?path={path}", page_of(&session))).await;
        browser.sees(css, shown).await;
    }
    browser.open(&format!("{}/files?skip=500", page_of(&session))).await;
    browser.sees("#files", "no more entries").await;
    browser.open(&page_of(&session)).await;
    browser.sees("#timeline", "dana downloaded a b /é?.rs").await;
}

#[tokio::test]
async fn a_card_keeps_its_note_takes_back_an_option_and_says_what_was_answered() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, command) = session.ask(sh("git push origin main && mkdir -p out")).await;
    let options = json!([{"label": "Yes", "description": "Go on"}, {"label": "No", "description": "Stop"}]);
    let questions = json!({"questions": [{"id": "go", "header": "Plan", "question": "Go on?", "options": options}]});
    let (_, question) = session.ask(function_call("request_user_input", questions)).await;
    let browser = Browser::admin(&app).await;
    browser.ready(&command).await;
    assert!(!browser.texts(".facts").await[0].contains('`'));
    browser.press(&format!("nkept{ESCAPE}")).await;
    browser.click(&row(&command)).await;
    assert_eq!(browser.eval("document.querySelector('[name=reason]').value").await, "kept");

    browser.resize(390, 800).await;
    browser.open(&format!("/approvals/{}", id(&command))).await;
    browser.answer(&command, "deny").await;
    browser.sees("#toast", "Denied: git push origin main").await;
    browser.ready(&question).await;
    for chosen in [1, 0, 1] {
        browser.click(".option b").await;
        assert_eq!(browser.count(".option :checked").await, chosen);
    }

    let (_, prefixed) =
        session.ask(function_call("shell", json!({"command": ["mkdir", "x"], "prefix_rule": ["mkdir"]}))).await;
    browser.open(&format!("/approvals/{}", id(&prefixed))).await;
    browser.ready(&prefixed).await;
    browser.press("e x").await;
    assert_eq!(browser.eval("document.querySelector('#prefix').value").await, "mkdir x");
}
