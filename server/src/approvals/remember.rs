//! What a decision leaves behind: grants for the session, or a rule for the team.

use tollgate_policy::{CommandGrant, ReviewDecision, Rule, Script, validate_prefix};

use crate::model::{
    Approval, CommandAction, Covers, Decision, Error, GrantScope, Question, Remembered, Result, RuleBody,
};

pub fn remembered(approval: &Approval, decision: &Decision) -> Result<Remembered> {
    let question = &approval.question;
    let misfit = || {
        let (decision, kind) = (decision.decision.as_str(), question.kind());
        Error::Invalid(format!("{decision} does not apply to an approval of kind {kind}"))
    };
    let scope = decision.scope.unwrap_or(GrantScope::Session);
    let rule = |rule| Ok(Remembered { grants: Vec::new(), rule: Some(rule) });
    match (decision.decision, question) {
        (ReviewDecision::Denied | ReviewDecision::Abort, _) => Ok(Remembered::default()),
        (ReviewDecision::Approved, Question::Permissions(_)) => {
            let scope = decision.scope.unwrap_or(GrantScope::Turn);
            Ok(Remembered {
                grants: covers(question, decision)?.into_iter().map(|it| (scope, it)).collect(),
                rule: None,
            })
        }
        (ReviewDecision::Approved, _) => Ok(Remembered::default()),
        _ if approval.reviewers > 1 => {
            Err(Error::Invalid("this needs two reviewers every time, so it can only be approved once".into()))
        }
        (ReviewDecision::ApprovedForSession, _) => {
            let covers = covers(question, decision)?.ok_or_else(misfit)?;
            Ok(Remembered { grants: vec![(scope, covers)], rule: None })
        }
        (ReviewDecision::ApprovedExecpolicyAmendment, Question::Command(asked)) => {
            if asked.prompted {
                return Err(Error::Invalid("a prompt rule asks for this, and it would win over an allow rule".into()));
            }
            let prefix = decision.prefix.as_ref().or(asked.suggested_prefix.as_ref());
            let prefix = prefix.ok_or_else(|| Error::Invalid("prefix: say which commands the rule allows".into()))?;
            check_prefix(&asked.action, prefix)?;
            let allow = Rule::new(prefix.clone(), tollgate_policy::Decision::Allow);
            rule(RuleBody::Command { rule: allow.map_err(|error| Error::Invalid(error.to_string()))? })
        }
        (ReviewDecision::NetworkPolicyAmendment, Question::Network(asked)) => {
            let action = decision.action.ok_or_else(|| Error::Invalid("action must be allow or deny".into()))?;
            rule(RuleBody::Host { hosts: asked.hosts.clone(), action })
        }
        _ => Err(misfit()),
    }
}

fn covers(question: &Question, decision: &Decision) -> Result<Option<Covers>> {
    if let (Some(rights), None) = (question.rights(), question.command()) {
        return Ok(Some(Covers::Paths { rights: rights.clone() }));
    }
    Ok(match question {
        Question::Escalation(asked) if !asked.action.rights.unsandboxed => {
            Some(Covers::Paths { rights: asked.action.rights.clone() })
        }
        Question::Tool(asked) => Some(Covers::Tool { tool: asked.tool.clone() }),
        Question::Network(asked) => Some(Covers::Host { hosts: asked.hosts.clone() }),
        _ => match question.command() {
            Some(action) => Some(Covers::Command { command: command_grant(action, decision)? }),
            None => None,
        },
    })
}

fn script(action: &CommandAction) -> Script {
    Script::parse(&action.command).with_env(&action.env)
}

fn check_prefix(action: &CommandAction, prefix: &[String]) -> Result<()> {
    validate_prefix(&script(action), prefix).map_err(|error| Error::Invalid(format!("prefix: {error}")))
}

fn command_grant(action: &CommandAction, decision: &Decision) -> Result<CommandGrant> {
    match &decision.prefix {
        Some(prefix) => check_prefix(action, prefix).map(|()| CommandGrant::Prefix { prefix: prefix.clone() }),
        None => Ok(CommandGrant::Exact {
            command: script(action).canonical().to_owned(),
            cwd: action.cwd.to_string_lossy().into_owned(),
        }),
    }
}
