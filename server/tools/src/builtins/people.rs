//! Specs of the tools that speak to a person.

use serde_json::json;

use super::{BuiltIn, Offer, ToolHandlerKind as Kind, choice, object, permission_profile, string};

const UPDATE_PLAN: &str = "Shows the user your plan and how far you have got. Send the whole plan each time, with at \
most one step in progress.";

const REQUEST_USER_INPUT: &str = "Asks the user one to three questions, and waits for the answers. Offer two or three \
options for each; the user can also answer in their own words.";

const REQUEST_PERMISSIONS: &str = "Asks a reviewer for more rights than the sandbox gives, and returns what was \
granted. Later commands and patches have those rights for the rest of the turn or the session. Ask for the narrowest \
paths that will do.";

pub(super) fn tools() -> Vec<BuiltIn> {
    let step = json!({
        "step": string("What is to be done."),
        "status": choice(&["pending", "in_progress", "completed"], "How far it is."),
    });
    let plan = json!({
        "explanation": string("What changed, and why."),
        "plan": {"type": "array", "items": object(step, &["step", "status"]).declared()},
    });
    let option = json!({"label": string("A few words."), "description": string("What choosing it means.")});
    let question = json!({
        "id": string("The key of this question's answer."),
        "header": string("A title of up to 12 characters."),
        "question": string("The question, in one sentence."),
        "options": {"type": "array", "items": object(option, &["label", "description"]).declared()},
    });
    let question = object(question, &["id", "header", "question", "options"]);
    let questions = json!({"questions": {"type": "array", "minItems": 1, "items": question.declared()}});
    let permissions = json!({
        "permissions": permission_profile("The rights that you need."),
        "reason": string("Why you need them, for the reviewer."),
    });
    vec![
        BuiltIn::new("update_plan", Kind::UpdatePlan, Offer::Always, UPDATE_PLAN, object(plan, &["plan"])),
        BuiltIn::new(
            "request_user_input",
            Kind::RequestUserInput,
            Offer::Always,
            REQUEST_USER_INPUT,
            object(questions, &["questions"]),
        ),
        BuiltIn::new(
            "request_permissions",
            Kind::RequestPermissions,
            Offer::Always,
            REQUEST_PERMISSIONS,
            object(permissions, &["permissions"]),
        ),
    ]
}
