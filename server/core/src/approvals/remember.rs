//! What a decision leaves behind: grants for the session, or a rule for the team.

use tollgate_model::{
    Approval, CommandAction, CommandQuestion, Covers, Decision, Error, EscalationQuestion, GrantScope, Question,
    Remembered, Result, RuleBody, TYPED_INPUT,
    network::HostAction,
    outgoing::{PushQuestion, RequestQuestion},
};
use tollgate_policy::{CommandGrant, PartStatus, PartVerdict, PushRule, ReviewDecision, Rule, Script, validate_prefix};

use super::terms::{CommandTerms, Terms};

/// The most files of a patch, or refs of a push, that can be remembered, since each is a grant of its own.
const MOST_FILES: usize = 100;

/// What `decision` leaves behind, or why it does not fit the approval.
pub fn remembered(approval: &Approval, decision: &Decision) -> Result<Remembered> {
    let (question, terms) = (&approval.question, Terms::of(&approval.question));
    let grants = |default| {
        let scope = decision.scope.unwrap_or(default);
        Ok(Remembered { grants: covers(question, decision)?.into_iter().map(|it| (scope, it)).collect(), rule: None })
    };
    let rule = |rule| Ok(Remembered { grants: Vec::new(), rule: Some(rule) });
    match decision.decision {
        ReviewDecision::Approved if terms.lasts_the_turn => grants(GrantScope::Turn),
        ReviewDecision::Approved | ReviewDecision::Denied | ReviewDecision::Abort => Ok(Remembered::default()),
        _ if approval.reviewers > 1 => Err(only_once("it needs two reviewers every time")),
        _ if question.rights().is_some_and(|rights| rights.unsandboxed) => Err(only_once("it leaves the sandbox")),
        ReviewDecision::ApprovedForSession => grants(GrantScope::Session),
        ReviewDecision::ApprovedExecpolicyAmendment => {
            let command = terms.command.ok_or_else(|| does_not_apply(question, decision))?;
            rule(RuleBody::Command { rule: allow_rule(&command, decision)? })
        }
        ReviewDecision::NetworkPolicyAmendment => {
            let action = || decision.action.ok_or_else(|| Error::Invalid("action must be allow or deny".into()));
            if let Some(push) = terms.push {
                return rule(RuleBody::Push { rule: push_rule(push, action()?)? });
            }
            let (hosts, action) = (terms.hosts.ok_or_else(|| does_not_apply(question, decision))?.to_vec(), action()?);
            rule(RuleBody::Host { hosts, action, justification: None })
        }
    }
}

fn only_once(why: &str) -> Error {
    Error::Invalid(format!("this can only be approved once, because {why}"))
}

fn does_not_apply(question: &Question, decision: &Decision) -> Error {
    let (decision, kind) = (decision.decision.as_str(), question.kind());
    Error::Invalid(format!("{decision} does not apply to an approval of kind {kind}"))
}

/// What the grants cover that remember an approval.
fn covers(question: &Question, decision: &Decision) -> Result<Vec<Covers>> {
    let terms = Terms::of(question);
    if decision.prefix.is_some() && terms.command.is_none() && terms.path_prefix.is_none() {
        return Err(Error::Invalid(format!("prefix does not apply to an approval of kind {}", question.kind())));
    }
    Ok(match question {
        Question::Command(asked) => commands(asked, decision)?,
        Question::Escalation(asked) => escalation(asked, decision)?,
        Question::Effect(asked) => vec![Covers::Command { command: command_grant(&asked.action, decision)? }],
        Question::Permissions(asked) if asked.rights.is_empty() => return Err(does_not_apply(question, decision)),
        Question::Permissions(asked) => vec![Covers::Paths { rights: asked.rights.clone() }],
        Question::Patch(asked) if !asked.rights.is_empty() => vec![Covers::Paths { rights: asked.rights.clone() }],
        Question::Patch(asked) if asked.paths.len() > MOST_FILES => return Err(only_once("it changes so many files")),
        Question::Patch(asked) => asked.paths.iter().map(|path| Covers::Patch { path: path.clone() }).collect(),
        Question::Tool(asked) if asked.server.is_none() && asked.tool == TYPED_INPUT => {
            return Err(only_once("the process has wider rights"));
        }
        Question::Tool(asked) => {
            vec![Covers::Tool { tool: asked.tool.clone(), server: asked.server.clone(), runs: asked.runs.clone() }]
        }
        Question::Network(asked) => vec![Covers::Host { hosts: asked.hosts.clone() }],
        Question::Push(asked) if asked.unseen => return Err(only_once("its content is unseen")),
        Question::Push(asked) if asked.updates.len() > MOST_FILES => return Err(only_once("it has so many refs")),
        Question::Push(PushQuestion { repository, updates, .. }) => {
            updates.iter().map(|it| Covers::Push { repository: repository.clone(), name: it.name.clone() }).collect()
        }
        Question::Request(asked) => vec![requests(asked, decision)?],
        Question::Input(_) => return Err(does_not_apply(question, decision)),
    })
}

fn requests(asked: &RequestQuestion, decision: &Decision) -> Result<Covers> {
    let url_prefix = match &decision.prefix.as_ref().unwrap_or(&asked.suggested_prefix)[..] {
        [path] if path.starts_with('/') => Some(format!("{}{path}", asked.origin())),
        _ => None,
    };
    let unrelated = || Error::Invalid("prefix: give one word, which is whole segments of the request's path".into());
    let url_prefix = url_prefix.filter(|prefix| asked.is_beneath(prefix)).ok_or_else(unrelated)?;
    Ok(Covers::Request { secret: asked.secret.clone(), method: asked.whole_method(), url_prefix })
}

fn push_rule(asked: &PushQuestion, action: HostAction) -> Result<PushRule> {
    let decision = match action {
        HostAction::Allow if asked.prompted => return Err(prompt_would_win()),
        HostAction::Allow => tollgate_policy::Decision::Allow,
        HostAction::Deny => tollgate_policy::Decision::Forbidden,
    };
    PushRule::exactly(&asked.push(), decision).map_err(Error::Invalid)
}

fn prompt_would_win() -> Error {
    Error::Invalid("a prompt rule asks for this, and it would win over an allow rule".into())
}

/// The grants for a command. If a prefix leaves parts of a script uncovered, the whole script gets one too.
fn commands(asked: &CommandQuestion, decision: &Decision) -> Result<Vec<Covers>> {
    let action = &asked.action;
    let is_left = |part: &PartVerdict, prefix| {
        let source = action.command_line.get(part.span.clone()).unwrap_or_default();
        part.status != PartStatus::Covered && validate_prefix(&Script::from_source(source), prefix).is_err()
    };
    let leaves_parts = asked.parts.len() > 1
        && decision.prefix.as_deref().is_some_and(|prefix| asked.parts.iter().any(|part| is_left(part, prefix)));
    let grants =
        [command_grant(action, decision)?].into_iter().chain(leaves_parts.then(|| exactly(action, &action.script())));
    Ok(grants.map(|command| Covers::Command { command }).collect())
}

/// The grants for an escalation. Either the session gets the paths, or this command or prefix does. A command that
/// would ask in any case is remembered too, so that the same request does not come back as another question.
fn escalation(asked: &EscalationQuestion, decision: &Decision) -> Result<Vec<Covers>> {
    let (command, rights) = (command_grant(&asked.action, decision)?, asked.action.rights.clone());
    let for_paths = asked.remembers_paths && decision.prefix.is_none();
    let needs_command = if for_paths { !asked.covered } else { asked.prompted };
    let widening = match decision.prefix {
        _ if for_paths => Covers::Paths { rights },
        Some(_) => Covers::Escalation { command: command.clone(), rights },
        None => {
            Covers::Escalation { command: exactly(&asked.action, &asked.action.script_with_all_variables()), rights }
        }
    };
    Ok([widening].into_iter().chain(needs_command.then_some(Covers::Command { command })).collect())
}

fn allow_rule(command: &CommandTerms, decision: &Decision) -> Result<Rule> {
    if command.prompted {
        return Err(prompt_would_win());
    }
    let prefix = decision.prefix.as_deref().or(command.suggested_prefix);
    let prefix = prefix.ok_or_else(|| Error::Invalid("prefix: say which commands the rule allows".into()))?;
    check_prefix(command.action, prefix)?;
    Rule::new(prefix.to_vec(), tollgate_policy::Decision::Allow).map_err(|error| Error::Invalid(error.to_string()))
}

fn check_prefix(action: &CommandAction, prefix: &[String]) -> Result<()> {
    validate_prefix(&action.script(), prefix).map_err(|error| Error::Invalid(format!("prefix: {error}")))
}

fn command_grant(action: &CommandAction, decision: &Decision) -> Result<CommandGrant> {
    match &decision.prefix {
        Some(prefix) => check_prefix(action, prefix).map(|()| CommandGrant::Prefix { prefix: prefix.clone() }),
        None => Ok(exactly(action, &action.script())),
    }
}

fn exactly(action: &CommandAction, script: &Script) -> CommandGrant {
    let (command, cwd) = (script.canonical().to_owned(), action.cwd.to_string_lossy().into_owned());
    CommandGrant::Exact { command, cwd, interactive: action.interactive }
}
