//! An answer reaches only the request that its reviewer selected and meant, whatever is typed, clicked or decided.
//!
//! `REVIEW_SEED` gives the two reviewers other things to do.

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tollgate_testkit::*;

use crate::browser::{Browser, ENTER, ESCAPE, id, row};

/// Longer than a new card stays locked, and than a key waits for another one.
const PAUSE: Duration = Duration::from_millis(700);

fn question() -> Value {
    let options = json!([{"label": "Postgres", "description": "Shared"}, {"label": "SQLite", "description": "Local"}]);
    let question = json!({"id": "db", "header": "Store", "question": "Which database?", "options": options});
    function_call("request_user_input", json!({"questions": [question]}))
}

/// Types as someone does who stops to think at each `|`, and at the end.
async fn type_haltingly(browser: &Browser, text: &str) {
    for stretch in text.split('|') {
        browser.press(stretch).await;
        tokio::time::sleep(PAUSE).await;
    }
}

async fn focused_text(browser: &Browser) -> Value {
    browser.eval("document.activeElement.value").await
}

async fn decided(app: &TestApp, approval: &Value) -> Value {
    let (admin, path) = (app.admin(), format!("/v1/approvals/{}", id(approval)));
    let current = async || Some(admin.get(&path).await.expect(200)).filter(|found| found["status"] != "pending");
    eventually("a decision", current).await
}

#[tokio::test]
async fn text_with_no_field_to_take_it_stays_in_sight_and_decides_nothing() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, first) = session.ask(sh("mkdir first")).await;
    let (_, second) = session.ask(sh("mkdir second")).await;
    let (_, no_prefix) = session.ask(question()).await;
    session.ask(sh("rm -rf src")).await;
    let browser = Browser::reviewer(&app, "dana").await;

    browser.ready(&first).await;
    session.decide(&first, "denied").await;
    browser.find("#outcome").await;
    type_haltingly(&browser, "|nj|a").await;
    assert_eq!(session.pending().await.len(), 3);
    assert_eq!(focused_text(&browser).await, "ja");
    browser.sees("#spare", "not sent").await;
    browser.assert_accessible().await;

    browser.press(&format!("{ESCAPE}j")).await;
    browser.ready(&second).await;
    browser.press("nhalf ").await;
    session.decide(&second, "denied").await;
    browser.find("#outcome").await;
    type_haltingly(&browser, "|||jj|a").await;
    assert_eq!(focused_text(&browser).await, "half jja");

    browser.press(&format!("{ENTER}j")).await;
    browser.ready(&no_prefix).await;
    assert_eq!(browser.eval("document.querySelector('[name=reason]').value").await, "");
    type_haltingly(&browser, "ed|j|a").await;
    assert_eq!(session.pending().await.len(), 2);

    // A word with no key before it. The page sends its letters itself, so that a busy machine cannot space them out.
    browser.press(ESCAPE).await;
    let stroke = "document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))";
    browser.eval(&format!("[...'do'].forEach(key => {stroke})")).await;
    type_haltingly(&browser, " not").await;
    assert_eq!(focused_text(&browser).await, "do not");
    assert_eq!(session.pending().await.len(), 2);
}

#[tokio::test]
async fn the_address_follows_the_selection() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, first) = session.ask(sh("rm -rf src")).await;
    let (_, second) = session.ask(sh("touch two")).await;
    let (_, third) = session.ask(sh("touch three")).await;
    let browser = Browser::reviewer(&app, "dana").await;
    let path = async || browser.page.current_url().await.unwrap().path().to_owned();

    browser.press("jj").await;
    browser.ready(&third).await;
    assert_eq!(path().await, format!("/approvals/{}", id(&third)));
    browser.press("o").await;
    browser.find("#session").await;
    browser.page.back().await.unwrap();
    browser.connected().await;
    browser.ready(&third).await;
    browser.press("a").await;
    assert_eq!(decided(&app, &third).await["status"], "approved");

    browser.ready(&second).await;
    assert_eq!(path().await, format!("/approvals/{}", id(&second)));
    assert_eq!(session.pending().await.iter().map(id).collect::<Vec<_>>(), [id(&first), id(&second)]);
}

#[tokio::test]
async fn a_card_that_came_up_by_itself_takes_a_key_only_once_it_is_selected() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let browser = Browser::reviewer(&app, "dana").await;
    let (_, approval) = session.ask(sh("rm -rf src")).await;
    browser.ready(&approval).await;
    type_haltingly(&browser, "a").await;
    assert_eq!(session.pending().await.len(), 1);

    browser.page.refresh().await.unwrap();
    browser.connected().await;
    browser.ready(&approval).await;
    type_haltingly(&browser, &format!("a|nno{ENTER}")).await;
    assert_eq!(session.pending().await.len(), 1);

    browser.press(&format!("{ENTER}d")).await;
    assert_eq!(decided(&app, &approval).await["status"], "denied");
}

#[tokio::test]
async fn a_slow_double_click_does_not_answer_the_card_that_slid_under_it() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, first) = session.ask(sh("touch one")).await;
    let (_, second) = session.ask(sh("touch two")).await;
    let browser = Browser::reviewer(&app, "dana").await;
    browser.answer(&first, "once").await;
    browser.ready(&second).await;

    // The system's settings say how slow a double click may be, and the browser counts its clicks in `detail`.
    let second_click = "new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true})";
    browser.eval(&format!("document.querySelector('[value=once]').dispatchEvent({second_click})")).await;
    tokio::time::sleep(PAUSE).await;
    assert_eq!(session.pending().await.len(), 1);

    browser.point_at("[value=deny]").await;
    let click = MouseActions::new("mouse".into()).then(PointerAction::Down { button: MOUSE_BUTTON_LEFT });
    browser.page.perform_actions(click.then(PointerAction::Up { button: MOUSE_BUTTON_LEFT })).await.unwrap();
    assert_eq!(decided(&app, &second).await["status"], "denied");
}

#[tokio::test]
async fn a_note_is_sent_with_answers_and_with_an_approval() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let (_, asked) = session.ask(question()).await;
    let (_, command) = session.ask(sh("touch x")).await;
    let browser = Browser::reviewer(&app, "dana").await;

    browser.ready(&asked).await;
    browser.click("[name='option.0'][value='1']").await;
    browser.press(&format!("nkeep it small{ENTER}")).await;
    let answered = decided(&app, &asked).await;
    assert_eq!(answered["status"], "approved");
    assert_eq!(answered["answer"]["given"]["answers"], json!({"db": {"answers": ["SQLite"]}}));
    assert_eq!(answered["answer"]["given"]["reason"], "keep it small");

    browser.ready(&command).await;
    browser.press("njust this once").await;
    browser.click(&format!("{} a", row(&command))).await;
    browser.press("a").await;
    let approved = decided(&app, &command).await;
    assert_eq!(approved["status"], "approved");
    assert_eq!(approved["answer"]["given"]["reason"], "just this once");
}

/// Notes whose letters, taken as keys, would move to another card and answer it.
const NOTES: [&str; 4] = ["j|a bad idea", "k|d|a", "ask j|s first", "|||j|a"];
const ROUNDS: usize = 8;

/// One reviewer's work: picks among the oldest requests, and returns each answer that was meant as its request's id,
/// its status and its note. Meanwhile the admin decides some of those requests first.
async fn review(app: &TestApp, browser: &Browser, seed: u64) -> Vec<Value> {
    let (admin, mut random, mut meant) = (app.admin(), StdRng::seed_from_u64(seed), Vec::new());
    for _ in 0..ROUNDS {
        let pending = admin.list("/v1/approvals?status=pending").await;
        let approval = &pending[random.random_range(0..2)];
        let note = *NOTES.choose(&mut random).unwrap();
        let link = json!(format!("{} a", row(approval)));
        if browser.eval(&format!("[...document.querySelectorAll({link})].map(it => it.click())")).await == json!([]) {
            continue;
        }
        let shown = format!("#shown[data-id='{}']", id(approval));
        browser.find(&format!("{shown} :is(#answers:enabled, #outcome)")).await;
        let overtake = async || {
            admin.decide(approval, json!({"decision": "denied"})).await;
            browser.find(&format!("{shown} #outcome")).await;
        };
        match random.random_range(0..7) {
            0 => {
                meant.push(json!([id(approval), "approved", null]));
                type_haltingly(browser, "a").await;
            }
            1 => {
                meant.push(json!([id(approval), "denied", note.replace('|', "")]));
                type_haltingly(browser, &format!("n{note}{ENTER}")).await;
            }
            2 => {
                overtake().await;
                type_haltingly(browser, &format!("n{note}{ENTER}")).await;
            }
            3 => {
                browser.press("nnot ").await;
                overtake().await;
                type_haltingly(browser, &format!("{note}{ENTER}")).await;
            }
            4 => {
                overtake().await;
                type_haltingly(browser, "a|d").await;
            }
            5 => type_haltingly(browser, &format!("e{note}")).await,
            _ => type_haltingly(browser, &format!("why {note}")).await,
        }
        browser.press(ESCAPE).await;
    }
    meant
}

#[tokio::test]
async fn two_reviewers_decide_only_what_they_mean_while_cards_are_decided_under_them() {
    let seed = std::env::var("REVIEW_SEED").map_or(1, |seed| seed.parse().unwrap());
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    // Each round of each reviewer ends at most one request, so two are always left to pick from.
    for number in 0..2 * ROUNDS + 2 {
        session.ask(sh(&format!("rm -rf folder{number}"))).await;
    }
    let (dana, omar) = tokio::join!(Browser::reviewer(&app, "dana"), Browser::reviewer(&app, "omar"));
    let (by_dana, by_omar) = tokio::join!(review(&app, &dana, 2 * seed), review(&app, &omar, 2 * seed + 1));

    let approvals = session.approvals().await;
    for (name, meant) in [("dana", &by_dana), ("omar", &by_omar)] {
        for approval in approvals.iter().filter(|approval| approval["decided_by"] == name) {
            let given = json!([id(approval), approval["status"], approval["answer"]["given"]["reason"]]);
            assert!(meant.contains(&given), "with the seed {seed}, {name} gave {given} but meant {meant:?}");
        }
        for answer in meant {
            decided(&app, &json!({"id": answer[0]})).await;
        }
    }
}
