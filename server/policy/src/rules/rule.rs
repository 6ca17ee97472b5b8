//! One rule, checked as it is loaded so that none is accepted that could never apply.

use serde::{Deserialize, Deserializer, Serialize};

use crate::shell::word::{is_option, quote};
use crate::shell::{Script, literals, shells, variables};
use crate::{checked_table, listed};

pub(crate) const MAX_WORDS: usize = 64;

/// What a rule does to the commands that it matches, ordered from the most lenient to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Prompt,
    Forbidden,
}

/// One word of a rule's prefix, or several alternatives for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a word, or a list of alternative words")]
pub enum Token {
    Word(String),
    AnyOf(Vec<String>),
}

/// A command that a rule must or must not match, which is checked when the rule is loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a command line, or a list of its words")]
pub enum Example {
    Line(String),
    Words(Vec<String>),
}

/// A decision about the commands that start with some words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Rule {
    /// The command's first words. An inner list gives alternatives. Each entry is one literal word: there are no
    /// wildcards, and `"tag -d"` is one word, not two.
    pub prefix: Vec<Token>,
    /// `allow`, `prompt` or `forbidden`. The strictest match wins.
    pub decision: Decision,
    /// Whether the command must have no further words.
    pub exact: bool,
    /// Why, for the reviewer, or for the model if the command is forbidden.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    /// How many different reviewers a `prompt` rule needs: 1 unless given, or 2. Neither of two may be the call's
    /// submitter, and one denial ends it. People are told apart by a token's principal, a link's name or the provider's
    /// subject, so someone who holds two of those counts as two.
    pub reviewers: u8,
    /// Commands that it must match, each a line or a list of words. They are checked when it is loaded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub r#match: Vec<Example>,
    /// Commands that it must not match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_match: Vec<Example>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    prefix: Vec<Token>,
    decision: Decision,
    #[serde(default)]
    exact: bool,
    justification: Option<String>,
    reviewers: Option<u8>,
    #[serde(default)]
    r#match: Vec<Example>,
    #[serde(default)]
    not_match: Vec<Example>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("a rule's prefix needs between 1 and {MAX_WORDS} words")]
    Length,
    #[error("a rule's prefix has an empty word or an empty list of alternatives")]
    Empty,
    #[error(
        "`{0}` is not a program's name, so the rule can never apply; give each word separately, as in [\"git\", \"push\"]"
    )]
    NotAProgram(String),
    #[error("`{0}` is several words, so the rule would not apply as it is meant; give each word separately")]
    SeveralWords(String),
    #[error(
        "the rule can never apply, because scripts are split at `{0}` before rules are matched; write a rule for each command"
    )]
    Operator(String),
    #[error(
        "the rule can never apply, because rules are matched against the commands inside a shell's script; name those"
    )]
    Shell,
    #[error("`reviewers` must be 1, or 2 on a rule whose decision is \"prompt\"")]
    Reviewers,
    #[error("the rule `{rule}` does not match `{example}`, which is listed under `match`")]
    Missed { rule: String, example: String },
    #[error("the rule `{rule}` matches `{example}`, which is listed under `not_match`")]
    Matched { rule: String, example: String },
}

impl Token {
    pub(crate) fn alternatives(&self) -> &[String] {
        match self {
            Self::Word(word) => std::slice::from_ref(word),
            Self::AnyOf(words) => words,
        }
    }

    pub(crate) fn any(&self, test: impl Fn(&str) -> bool) -> bool {
        self.alternatives().iter().any(|word| test(word))
    }

    pub(crate) fn is_option(&self) -> bool {
        !self.any(|word| !is_option(word))
    }
}

impl Example {
    fn script(&self) -> Script {
        match self {
            Self::Line(line) => Script::from_source(line),
            Self::Words(words) => Script::parse(words),
        }
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        checked_table::<D, Unchecked, Self>(deserializer)
    }
}

impl TryFrom<Unchecked> for Rule {
    type Error = RuleError;

    fn try_from(rule: Unchecked) -> Result<Self, RuleError> {
        let Unchecked { prefix, decision, exact, justification, reviewers, r#match, not_match } = rule;
        Self { prefix, decision, exact, justification, reviewers: reviewers.unwrap_or(1), r#match, not_match }
            .checked_as_typed()
    }
}

impl Rule {
    /// Checks a rule that a person wrote. It is stricter than [`Self::checked`], since a real command's operand may
    /// well look like several words.
    pub(super) fn checked_as_typed(self) -> Result<Self, RuleError> {
        if self.decision != Decision::Allow
            && let Some(subcommand) = self.prefix.get(1)
            && let Some(words) = subcommand.alternatives().iter().find(|word| word.contains(" -"))
        {
            return Err(RuleError::SeveralWords(words.clone()));
        }
        self.checked()
    }

    pub fn new(prefix: Vec<String>, decision: Decision) -> Result<Self, RuleError> {
        Self::of_tokens(prefix.into_iter().map(Token::Word).collect(), decision).checked()
    }

    pub(crate) fn of_tokens(prefix: Vec<Token>, decision: Decision) -> Self {
        let (r#match, not_match) = Default::default();
        Self { prefix, decision, exact: false, justification: None, reviewers: 1, r#match, not_match }
    }

    /// The prefix on one line, with `|` between alternatives.
    pub fn pattern(&self) -> String {
        let spell =
            |token: &Token| token.alternatives().iter().map(|word| quote(word, false)).collect::<Vec<_>>().join("|");
        self.prefix.iter().map(spell).collect::<Vec<_>>().join(" ")
    }

    /// The command made of each token's `choice`th alternative, or its last.
    pub(crate) fn sample(&self, choice: usize) -> Vec<String> {
        let pick = |token: &Token| token.alternatives().iter().take(choice + 1).next_back().cloned();
        self.prefix.iter().filter_map(pick).collect()
    }

    pub(crate) fn checked(self) -> Result<Self, RuleError> {
        self.check_prefix()?;
        if self.reviewers != 1 && (self.reviewers, self.decision) != (2, Decision::Prompt) {
            return Err(RuleError::Reviewers);
        }
        let first_wrong = |examples: &[Example], expected: bool| {
            let mut scripts = examples.iter().map(Example::script);
            scripts.find(|script| self.matches_script(script) != expected).map(|script| script.text().to_owned())
        };
        if let Some(example) = first_wrong(&self.r#match, true) {
            return Err(RuleError::Missed { rule: self.pattern(), example });
        }
        if let Some(example) = first_wrong(&self.not_match, false) {
            return Err(RuleError::Matched { rule: self.pattern(), example });
        }
        Ok(self)
    }

    fn check_prefix(&self) -> Result<(), RuleError> {
        if !(1..=MAX_WORDS).contains(&self.prefix.len()) {
            return Err(RuleError::Length);
        }
        if self.prefix.iter().any(|token| token.alternatives().is_empty() || token.any(|word| word.trim().is_empty())) {
            return Err(RuleError::Empty);
        }
        let malformed = |word: &&crate::shell::Word| {
            let spaced = word.text.contains(char::is_whitespace) && !word.text.starts_with(['/', '.']);
            spaced || word.is_option() || word.text.contains('*') || variables::assignment(word).is_some()
        };
        if let Some(word) = literals(self.prefix[0].alternatives()).iter().find(malformed) {
            return Err(RuleError::NotAProgram(word.text.clone()));
        }
        let mut words = self.prefix.iter().flat_map(Token::alternatives);
        if let Some(operator) = words.find(|word| listed("&& || | & > >> < 2>&1", word)) {
            return Err(RuleError::Operator(operator.clone()));
        }
        match shells::spelled_script(&literals(&self.sample(0))) {
            Some(_) => Err(RuleError::Shell),
            None => Ok(()),
        }
    }
}
