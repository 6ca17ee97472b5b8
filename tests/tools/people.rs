//! The tools that speak to people.

use tollgate_testkit::*;

#[tokio::test]
async fn a_plan_becomes_an_event() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let plan = json!([{"step": "read", "status": "completed"}, {"step": "fix", "status": "in_progress"}]);
    assert_eq!(session.tool("update_plan", json!({"plan": plan})).await.output(), "Plan updated");
    assert_eq!(session.events().await.until("plan.updated").await.data["data"]["plan"], plan);
}

#[tokio::test]
async fn a_question_returns_the_reviewers_answers() {
    let app = TestApp::start().await;
    let session = app.session(json!({})).await;
    let options = json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cool"}]);
    let questions = json!([{"id": "colour", "header": "Colour", "question": "Which?", "options": options}]);
    let answers = json!({"colour": {"answers": ["Blue"]}});
    let item = function_call("request_user_input", json!({"questions": questions}));
    let (call, approval) = session.call_deciding(item, json!({"decision": "approved", "answers": answers})).await;
    assert_eq!(approval["kind"], "input");
    assert_eq!(call.output(), json!({"answers": answers}).to_string());
}
