//! Turns a card's form into a decision, for one request or for several that are alike.

use std::collections::BTreeMap;

use axum::{extract::Path, response::IntoResponse};
use serde_json::{Value, json};
use tollgate_core::approvals::{
    decide::{Obstacle, session_grants},
    terms::Terms,
};
use tollgate_model::{
    Approval, CommandQuestion, Decision, Error, EscalationQuestion, GrantScope, InputAction, Question, Reply, Result,
    network::HostAction,
};
use tollgate_policy::ReviewDecision;

use super::{
    action::refusing,
    card::Refused,
    headline,
    inbox::{self, FILTERS, LISTED, load},
    page::{Fields, Page, Posted, Viewer, redirect},
    text,
};
use crate::api::{App, problem::status_of};

/// Tells a reviewer why the card has no button to approve.
pub fn explain(obstacle: &Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NeedsAdmin => "Only an admin of the whole installation can approve this.",
        Obstacle::HasVoted => "You have approved this. It waits for a second reviewer.",
        Obstacle::IsSubmitter => "You submitted this call, so two other reviewers must approve it.",
    }
}

/// What approving for the session would grant, in words.
fn granted(approval: &Approval, prefix: Option<Vec<String>>) -> Result<String> {
    Ok(headline::all_covered(&session_grants(approval, prefix)?))
}

pub fn split_words(field: &str, words: &str) -> Result<Vec<String>> {
    shlex::split(words).ok_or_else(|| Error::Invalid(format!("the {field} has a quote that is not closed")))
}

fn prefix(fields: &Fields) -> Result<Option<Vec<String>>> {
    fields.get("prefix").map(|prefix| split_words("prefix", prefix)).transpose()
}

/// Says, as plain text, what a prefix would cover or why it will not do.
pub async fn covers(app: App, viewer: Viewer, Path(id): Path<String>, query: Fields) -> Page {
    let approval = load(&app, &viewer, &id).await?;
    Ok(match prefix(&query).and_then(|prefix| granted(&approval, prefix)) {
        Ok(covers) => text::plain(&covers).into_response(),
        Err(error) => (status_of(&error), text::plain(&error.to_string())).into_response(),
    })
}

/// Everything that another approval must share with this one to ask the same.
fn identity(approval: &Approval) -> Option<Value> {
    let shared = match &approval.question {
        Question::Command(CommandQuestion { action, .. }) | Question::Escalation(EscalationQuestion { action, .. }) => {
            json!([action.command, action.cwd, action.env, action.interactive, action.rights])
        }
        Question::Network(network) => json!([network.host_key, network.hosts]),
        Question::Tool(tool) => json!([tool.tool, tool.server, tool.runs, tool.arguments]),
        Question::Permissions(asked) => json!(asked.rights),
        Question::Patch(_) | Question::Effect(_) | Question::Input(_) | Question::Push(_) | Question::Request(_) => {
            return None;
        }
    };
    Some(json!([shared, approval.reviewers, approval.needs_admin, granted(approval, None).ok()]))
}

/// The other pending approvals that ask exactly the same.
pub async fn identical(app: &App, approval: &Approval) -> Result<Vec<Approval>> {
    let Some(ours) = identity(approval) else { return Ok(Vec::new()) };
    let mut found = app.store.pending_like(approval, LISTED).await?;
    found.retain(|other| other.id != approval.id && identity(other).as_ref() == Some(&ours));
    if found.is_empty() {
        return Ok(found);
    }
    // The same words do something else with other variables or secrets.
    let ids: Vec<_> = found.iter().chain([approval]).map(|it| it.session_id).collect();
    let sessions = app.store.sessions_among(&ids).await?;
    let settings_of = |asked: &Approval| {
        let settings = &sessions.iter().find(|session| session.id == asked.session_id)?.settings;
        Some((&settings.env, &settings.secrets, &settings.environment))
    };
    found.retain(|other| settings_of(other) == settings_of(approval));
    Ok(found)
}

/// Reads a form's answers. Fields name questions and options by their place, so that they hold no text of the model's.
fn answers(input: &InputAction, form: &Fields) -> Result<BTreeMap<String, Reply>> {
    let mut answers = BTreeMap::new();
    for (index, question) in input.questions.iter().enumerate() {
        let option = form.parsed::<usize>(&format!("option.{index}"))?.and_then(|option| question.options.get(option));
        let given = option.map(|option| option.label.as_str()).into_iter().chain(form.get(&format!("other.{index}")));
        let reply = Reply { answers: given.map(str::to_owned).collect() };
        if reply.answers.is_empty() {
            return Err(Error::Invalid(format!("“{}” has no answer yet", question.question)));
        }
        answers.insert(question.id.clone(), reply);
    }
    Ok(answers)
}

fn decision(question: &Question, form: &Fields) -> Result<Decision> {
    use ReviewDecision::*;
    let plain = |decision| Decision::new(decision, form.get("reason").map(str::to_owned));
    let grant = |scope| Ok(Decision { prefix: prefix(form)?, scope: Some(scope), ..plain(ApprovedForSession) });
    let host = |action| Ok(Decision { action: Some(action), ..plain(NetworkPolicyAmendment) });
    match form.text("choice") {
        "once" => {
            let answers = Terms::of(question).input.map(|input| answers(input, form)).transpose()?;
            Ok(Decision { answers, ..plain(Approved) })
        }
        "turn" => grant(GrantScope::Turn),
        "session" => grant(GrantScope::Session),
        "rule" => {
            let prefix = prefix(form)?.ok_or_else(|| Error::Invalid("a team rule needs a prefix".into()))?;
            Ok(Decision { prefix: Some(prefix), ..plain(ApprovedExecpolicyAmendment) })
        }
        "allow_host" => host(HostAction::Allow),
        "deny_host" => host(HostAction::Deny),
        "deny" => Ok(plain(Denied)),
        "abort" => Ok(plain(Abort)),
        other => Err(Error::Invalid(format!("{other:?} is not an answer that a card offers"))),
    }
}

pub async fn post(app: App, Path(id): Path<String>, query: Fields, Posted(viewer, form): Posted) -> Page {
    let approval = load(&app, &viewer, &id).await?;
    let ops = viewer.ops(&app);
    let decide = async {
        let decision = decision(&approval.question, &form)?;
        ops.decide(approval.id, decision.clone()).await.map(|_| decision)
    };
    let decision = match decide.await {
        Err(Error::Invalid(why)) => {
            let refused = Refused { form, why: Some(why.clone()) };
            return refusing(Error::Invalid(why), inbox::page(app, viewer, query, Some(approval), refused)).await;
        }
        decided => decided?,
    };
    // Only those that the reviewer was shown, and that are still the same question.
    if let Some(shown) = form.get("like") {
        for other in identical(&app, &approval).await?.iter().filter(|other| shown.contains(&other.id.to_string())) {
            match ops.decide(other.id, decision.clone()).await {
                Ok(_) | Err(Error::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    redirect(&format!("/{}", query.only(FILTERS).with("decided", approval.id)))
}
