//! Tests of the crate through its public interface.

mod allowing;
mod forbidding;
mod granting;
mod heredocs;
mod loading;
mod properties;
mod pushing;
mod reading;
mod recognising;

use serde_json::{Value, json};
use tollgate_policy::{
    AskForApproval, CommandGrant, CommandGrants, Context, ExecApprovalRequirement, Origin, Rule, RuleSet, Script,
    Verdict, check,
};

const CWD: &str = "/workspace";

/// Ordered from the most lenient to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    ReadOnly,
    Runs,
    Asks,
    Refused,
}

#[derive(Default)]
struct Policy {
    mode: AskForApproval,
    rules: Vec<Rule>,
    grants: CommandGrants,
    prefix_rule: Option<Vec<String>>,
}

impl Policy {
    fn mode(self, mode: AskForApproval) -> Self {
        Self { mode, ..self }
    }

    fn rule(self, decision: &str, prefix: &str) -> Self {
        self.json(json!({"prefix": words(prefix), "decision": decision}))
    }

    fn json(mut self, rule: Value) -> Self {
        self.rules.push(serde_json::from_value(rule).expect("a valid rule"));
        self
    }

    fn grant_prefix(mut self, prefix: &str) -> Self {
        self.grants.insert(prefix.to_owned(), CommandGrant::Prefix { prefix: words(prefix) });
        self
    }

    fn grant_exact(mut self, source: &str) -> Self {
        let command = script(source).canonical().to_owned();
        self.grants.insert(source.to_owned(), CommandGrant::Exact { command, cwd: CWD.to_owned(), interactive: false });
        self
    }

    fn verdict(&self, script: &Script) -> Verdict {
        let rules = RuleSet::numbered(Origin::Config, self.rules.clone());
        let prefix_rule = self.prefix_rule.as_deref();
        check(
            script,
            &Context {
                mode: self.mode,
                rules: &[&rules],
                grants: &self.grants,
                cwd: CWD,
                interactive: false,
                prefix_rule,
            },
        )
    }

    fn outcome(&self, script: &Script) -> Outcome {
        let verdict = self.verdict(script);
        match verdict.requirement {
            ExecApprovalRequirement::Skip if verdict.known_safe => Outcome::ReadOnly,
            ExecApprovalRequirement::Skip => Outcome::Runs,
            ExecApprovalRequirement::NeedsApproval { .. } => Outcome::Asks,
            ExecApprovalRequirement::Forbidden { .. } => Outcome::Refused,
        }
    }

    #[track_caller]
    fn expect(&self, expected: Outcome, sources: &[&str]) -> &Self {
        let wrong: Vec<String> = sources
            .iter()
            .filter(|source| self.outcome(&script(source)) != expected)
            .map(|source| format!("{source:?}: {:?}", self.verdict(&script(source)).requirement))
            .collect();
        assert!(wrong.is_empty(), "expected {expected:?} for\n{}", wrong.join("\n"));
        self
    }
}

fn policy() -> Policy {
    Policy::default()
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

fn bash(source: &str) -> Vec<String> {
    ["bash", "-lc", source].map(str::to_owned).into()
}

fn script(source: &str) -> Script {
    Script::parse(&bash(source))
}
