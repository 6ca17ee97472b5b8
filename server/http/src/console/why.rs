//! Why a call or a connection ran or was stopped: all who had a say, as they were then, each with a link.

use askama::Template;
use tollgate_model::{Approval, Decider, DeciderKind, Grant, GrantId, Result, RuleId, SessionId};

use super::{headline, text};
use crate::api::App;

/// One sentence, such as "Allowed by dana and the team rule `make`."
#[derive(Template)]
#[template(path = "session/why.html")]
pub struct Why {
    lead: &'static str,
    grounds: Vec<Ground>,
}

struct Ground {
    /// The text of the link.
    name: String,
    link: String,
    /// What it said or covered.
    remark: Option<String>,
}

/// What the deciders of one session refer to.
pub struct Sources<'a> {
    session: SessionId,
    grants: Vec<Grant>,
    /// The questions that the people among them may have answered.
    approvals: &'a [Approval],
}

impl<'a> Sources<'a> {
    pub async fn of(app: &App, session: SessionId, deciders: &[&Decider], approvals: &'a [Approval]) -> Result<Self> {
        let granted = deciders.iter().flat_map(|by| by.all()).filter(|by| by.kind == DeciderKind::Grant);
        let ids: Vec<GrantId> = granted.filter_map(|by| by.id.as_ref()?.parse().ok()).collect();
        let grants = if ids.is_empty() { Vec::new() } else { app.store.grants_among(&ids).await? };
        Ok(Self { session, grants, approvals })
    }

    pub fn why(&self, is_allowed: bool, by: &Decider) -> Why {
        let mut all: Vec<&Decider> = by.all().collect();
        // People are named in the order in which they answered, and the one who decided came last.
        let people = all.iter().take_while(|by| by.kind == DeciderKind::Reviewer).count();
        all[..people].rotate_left(people.min(1));
        let grounds = all.into_iter().map(|by| self.ground(by)).collect();
        Why { lead: if is_allowed { "Allowed" } else { "Stopped" }, grounds }
    }

    /// The card that `by` answered, or else the session's answers in the log.
    fn card_of(&self, by: &Decider) -> String {
        let has_answered = |approval: &&Approval| {
            let mut answers = approval.votes.iter().chain(&approval.answer);
            answers.any(|answer| (answer.by.kind, &answer.by.id) == (by.kind, &by.id))
        };
        match self.approvals.iter().rfind(has_answered).or(self.approvals.last()) {
            Some(approval) => format!("/approvals/{}", approval.id),
            None => format!("/audit?session={}&type=approval", self.session),
        }
    }

    fn ground(&self, by: &Decider) -> Ground {
        let (why, id) = (by.why.as_deref().unwrap_or(&by.name), by.id.as_deref().unwrap_or_default());
        let settings = format!("/sessions/{}#settings", self.session);
        let named = |name: &str, link: String| Ground { name: name.to_owned(), link, remark: None };
        let explained = |name: &str, link| Ground {
            remark: by.why.as_deref().map(|why| text::shortened(why, 400)),
            ..named(name, link)
        };
        // Some reasons are names, such as "the known-safe list", and the others are sentences.
        let either = |name: &str, link| if is_a_name(why) { named(why, link) } else { explained(name, link) };
        match by.kind {
            DeciderKind::Reviewer => explained(&by.name, self.card_of(by)),
            DeciderKind::Guardian => explained("the guardian", self.card_of(by)),
            DeciderKind::Expiry => explained("the time limit", self.card_of(by)),
            DeciderKind::Grant => match self.grants.iter().find(|grant| grant.id.to_string() == id) {
                Some(grant) => Ground {
                    remark: Some(headline::covered_in_full(&grant.covers)),
                    ..named(&format!("a grant from {}", grant.granted_by), format!("/approvals/{}", grant.approval_id))
                },
                None => explained("a grant", format!("/audit?session={}&type=grant", self.session)),
            },
            DeciderKind::Rule if id.parse::<RuleId>().is_ok() => {
                either("a rule", format!("/rules?show={id}#rule-{id}"))
            }
            DeciderKind::Rule if why.starts_with("the built-in") => named(why, "/rules?open=built-in#built-in".into()),
            DeciderKind::Rule if why.starts_with("the configured") => named(why, "/rules#configured".into()),
            DeciderKind::Rule => either("a rule", settings),
            DeciderKind::KnownSafe => named(why, "/rules#known-safe".into()),
            DeciderKind::Mode => either("the approval mode", settings),
            DeciderKind::Rehearsal => explained("the approval mode", settings),
            DeciderKind::Policy => either("the session's policy", settings),
            DeciderKind::Hook if by.id.is_some() => explained(&by.name, settings),
            DeciderKind::Hook => explained("a hook", settings),
        }
    }
}

fn is_a_name(why: &str) -> bool {
    let starts = ["the approval mode", "the limit on", "the rule that", "the team rule", "the profile's rule", "`"];
    starts.iter().any(|start| why.starts_with(start))
}
