//! The rules page: list, try and save team rules.

use askama::Template;
use axum::extract::Path;
use tollgate_model::{Error, NewRule, Permission, Result, RuleBody, RuleId, TeamName, TeamRule, network::HostAction};
use tollgate_policy::{Decision, PushRule, Rule, RuleSet, hosts::HostPattern};

use super::{
    action::{self, Destroy, refusing},
    page::{Fields, Frame, Page, Posted, Viewer, parse, redirect, render},
    pattern, push,
    replay::{self, Replay},
    suggestions::{Suggestion, suggestions},
    text,
};
use crate::api::App;

/// A rule as its row shows it and its form holds it.
pub struct ShownRule {
    kind: &'static str,
    pub pattern: String,
    decision: &'static str,
    justification: String,
    exact: bool,
    /// What else narrows a rule for pushes.
    labels: Vec<String>,
}

fn decision_name(decision: Decision, reviewers: u8) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Prompt if reviewers > 1 => "two",
        Decision::Prompt => "prompt",
        Decision::Forbidden => "forbidden",
    }
}

impl ShownRule {
    pub fn command(rule: &Rule) -> Self {
        Self {
            kind: "command",
            pattern: pattern::write(&rule.prefix),
            decision: decision_name(rule.decision, rule.reviewers),
            justification: rule.justification.clone().unwrap_or_default(),
            exact: rule.exact,
            labels: Vec::new(),
        }
    }

    fn push(rule: &PushRule) -> Self {
        Self {
            kind: "push",
            pattern: rule.pattern(),
            decision: decision_name(rule.decision, rule.reviewers),
            justification: rule.justification.clone().unwrap_or_default(),
            exact: false,
            labels: push::narrowing(rule),
        }
    }

    fn of(body: &RuleBody) -> Self {
        match body {
            RuleBody::Command { rule } => Self::command(rule),
            RuleBody::Host { hosts, action, justification } => Self {
                kind: "host",
                pattern: hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
                decision: if *action == HostAction::Allow { "allow" } else { "forbidden" },
                justification: justification.clone().unwrap_or_default(),
                exact: false,
                labels: Vec::new(),
            },
            RuleBody::Push { rule } => Self::push(rule),
        }
    }

    fn fields(&self, saved: &TeamRule) -> Fields {
        let team = saved.team.as_ref().map_or("", TeamName::as_str);
        let fields = Fields::default()
            .with("replace", saved.id)
            .with("team", team)
            .with("kind", self.kind)
            .with("pattern", &self.pattern);
        let exact = if self.exact { "on" } else { "" };
        fields.with("decision", self.decision).with("justification", &self.justification).with("exact", exact)
    }

    pub fn decision_label(&self) -> &str {
        DECISIONS.iter().find(|(id, _)| *id == self.decision).map_or("", |(_, label)| label)
    }
}

const DECISIONS: [(&str, &str); 4] =
    [("allow", "Allow"), ("prompt", "Ask"), ("two", "Ask two reviewers"), ("forbidden", "Forbid")];

/// The rule that the form describes. It keeps the examples of the rule that it replaces.
fn rule_from(form: &Fields, replaced: Option<&TeamRule>) -> Result<RuleBody> {
    if form.is("kind", "push") {
        return push::rule_from(form, replaced);
    }
    if form.is("kind", "host") {
        let action = match form.text("decision") {
            "allow" => HostAction::Allow,
            "forbidden" => HostAction::Deny,
            _ => {
                return Err(Error::Invalid("a host rule allows or forbids; other hosts are asked about anyway".into()));
            }
        };
        let hosts = form.text("pattern").split([' ', ',']).filter(|host| !host.is_empty());
        let hosts: Result<Vec<HostPattern>> = hosts.map(|host| parse("host", host)).collect();
        return Ok(RuleBody::Host {
            hosts: hosts?,
            action,
            justification: form.get("justification").map(str::to_owned),
        });
    }
    let two = form.is("decision", "two");
    let mut rule = serde_json::json!({
        "prefix": pattern::read(form.text("pattern"))?,
        "decision": if two { "prompt" } else { form.text("decision") },
        "reviewers": if two { 2 } else { 1 },
        "exact": form.get("exact").is_some(),
        "justification": form.get("justification"),
    });
    if let Some(TeamRule { rule: RuleBody::Command { rule: old }, .. }) = replaced {
        (rule["match"], rule["not_match"]) = (serde_json::json!(old.r#match), serde_json::json!(old.not_match));
    }
    // Reading a rule is what validates it.
    Ok(RuleBody::Command { rule: serde_json::from_value(rule).map_err(|error| Error::Invalid(error.to_string()))? })
}

fn replaced<'a>(form: &Fields, rules: &'a [TeamRule]) -> Result<Option<&'a TeamRule>> {
    let find = |id: RuleId| rules.iter().find(|rule| rule.id == id).ok_or_else(|| Error::no_such("rule", id));
    form.parsed("replace")?.map(find).transpose()
}

#[derive(Template)]
#[template(path = "rules.html")]
struct RulesPage<'a> {
    frame: Frame,
    form: &'a Fields,
    /// The team that the form's rule is for. `None` is every team.
    target: Option<TeamName>,
    team: Vec<(&'a TeamRule, ShownRule)>,
    configured: Vec<ShownRule>,
    built_in: Vec<ShownRule>,
    /// What the form's rule would have done, or what is wrong with it.
    trial: Option<Result<Vec<Replay>>>,
    suggestions: Vec<Suggestion>,
}

impl RulesPage<'_> {
    /// What choosing no team is called. Only an operator is offered that.
    fn no_team(&self) -> &str {
        if self.frame.viewer.principal.is_operator() { "All teams" } else { "" }
    }

    /// Whether the viewer may change the rules of this team, or with none those that bind all.
    fn administers(&self, team: &Option<TeamName>) -> bool {
        let principal = &self.frame.viewer.principal;
        team.as_ref().map_or(principal.is_operator(), |team| principal.may_in(team, Permission::Administer))
    }
}

/// The team that a form's rule is for. An operator who has several and chooses none means them all.
fn target(frame: &Frame, form: &Fields) -> Result<Option<TeamName>> {
    let (principal, chosen) = (&frame.viewer.principal, form.parsed("team")?);
    if chosen.is_some() || (principal.is_operator() && !frame.teams.is_empty()) {
        return Ok(chosen);
    }
    let administered = principal.teams().find(|team| principal.may_in(team, Permission::Administer));
    Ok(Some(administered.or(principal.teams().next()).cloned().unwrap_or_default()))
}

/// The page with a rule in its form. That is tried, unless saving it has just met a `refusal`.
async fn page(app: &App, viewer: Viewer, form: Fields, refusal: Option<Error>) -> Page {
    let seen = viewer.principal.scope();
    let (frame, (_, rules)) = tokio::try_join!(Frame::new(app, viewer, "rules"), app.store.rules(&seen))?;
    if let Some(id) = form.parsed::<RuleId>("show")?
        && !rules.iter().any(|rule| rule.id == id)
    {
        // It has been edited or deleted, and the log has it as it was.
        return redirect(&format!("/audit?type=rule&q={id}"));
    }
    let target = target(&frame, &form)?;
    let form = match &target {
        Some(team) if !frame.teams.is_empty() => form.with("team", team),
        _ => form,
    };
    let scope = seen.only(target.as_ref())?;
    let trial = async {
        let replaced = replaced(&form, &rules)?;
        replay::replay(app, &scope, &rules, replaced, &rule_from(&form, replaced)?).await
    };
    let (trial, suggestions) = match (refusal, form.get("pattern"), &target) {
        (Some(refusal), ..) => (Some(Err(refusal)), Vec::new()),
        (None, Some(_), _) => (Some(trial.await), Vec::new()),
        (None, None, Some(team)) => (None, suggestions(app, &scope, replay::rules_of(team, &rules, None)).await?),
        // What one team keeps approving is no reason to allow it to all.
        (None, None, None) => (None, Vec::new()),
    };
    let config = app.config.get();
    render(RulesPage {
        frame,
        form: &form,
        target,
        team: rules.iter().map(|rule| (rule, ShownRule::of(&rule.rule))).collect(),
        configured: config
            .rules
            .iter()
            .map(ShownRule::command)
            .chain(config.network.pushes.iter().map(ShownRule::push))
            .collect(),
        built_in: RuleSet::built_in().iter().map(|(_, rule)| ShownRule::command(rule)).collect(),
        trial,
        suggestions,
    })
}

pub async fn show(app: App, viewer: Viewer, form: Fields) -> Page {
    page(&app, viewer, form, None).await
}

pub async fn save(app: App, Posted(viewer, form): Posted) -> Page {
    let save = async {
        let (_, rules) = app.store.rules(&viewer.principal.scope()).await?;
        let replaced = replaced(&form, &rules)?;
        let remove = Vec::from_iter(replaced.map(|rule| rule.id));
        let new = NewRule { team: form.parsed("team")?, rule: rule_from(&form, replaced)? };
        viewer.ops(&app).change_rules(remove, vec![new]).await
    };
    match save.await {
        Ok(_) => action::done(&app, &viewer, "/rules", format!("Saved the rule {}.", form.text("pattern"))),
        Err(error) => refusing(error.clone(), page(&app, viewer, form, Some(error))).await,
    }
}

pub async fn delete(app: App, Path(id): Path<String>, Posted(viewer, form): Posted) -> Page {
    viewer.ops(&app).change_rules(vec![parse("the rule's id", &id)?], Vec::new()).await?;
    action::destroyed(&app, &viewer, "/rules", "Deleted", &form)
}
