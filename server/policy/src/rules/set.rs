//! A set of rules, indexed so that a command is compared only with those that could match it.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::matching::Certainty;
use super::rule::{Decision, Rule, Token};
use crate::Basis;
use crate::shell::word::file_name;
use crate::shell::{Part, Word, literals, spellings};

/// The built-in `prompt` rules, for what no sandbox or checkpoint can undo. Any other rule that matches a command
/// replaces them.
const BUILT_IN: &[(&str, &str)] =
    &[("rm -r|-R|--recursive /|/*|~|~/|~/*|$HOME", "it deletes everything that the session can write")];

/// Where a set of rules comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    BuiltIn,
    #[default]
    Config,
    Profile,
    Team,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BuiltIn => "built-in",
            Self::Config => "configured",
            Self::Profile => "profile's",
            Self::Team => "team",
        })
    }
}

/// Positions of rules, by program and then by one more word that a match must contain (empty if there is none).
#[derive(Debug, Clone, Default)]
struct Index(HashMap<String, HashMap<String, Vec<usize>>>);

/// Rules from one origin, each with its id.
#[derive(Debug, Clone, Default)]
pub struct RuleSet {
    origin: Origin,
    rules: Vec<(String, Rule)>,
    allowing: Index,
    restricting: Index,
}

/// A rule that matched.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    origin: Origin,
    id: &'a str,
    pub rule: &'a Rule,
    pub certainty: Certainty,
}

impl Hit<'_> {
    pub fn basis(&self) -> Basis {
        Basis::Rule { origin: self.origin, id: self.id.to_owned(), pattern: self.rule.pattern() }
    }

    pub fn forbids(&self) -> bool {
        self.rule.decision == Decision::Forbidden && self.certainty == Certainty::Certain
    }

    /// Why the model's command is refused, in the words that models know.
    pub fn refusal(&self, command: &str) -> String {
        match &self.rule.justification {
            Some(justification) => format!("`{command}` rejected: {justification}"),
            None => format!("`{command}` rejected: policy forbids commands starting with `{}`", self.rule.pattern()),
        }
    }
}

impl Index {
    fn insert(&mut self, position: usize, rule: &Rule) {
        let Some((programs, rest)) = rule.prefix.split_first() else { return };
        // A restricting rule's options have other spellings, so they cannot be looked up.
        let key = rest.iter().rfind(|token| rule.decision == Decision::Allow || !token.is_option());
        for program in programs.alternatives() {
            let by_word = self.0.entry(file_name(program).to_owned()).or_default();
            for word in key.map_or(&[String::new()][..], Token::alternatives) {
                by_word.entry(word.clone()).or_default().push(position);
            }
        }
    }

    /// The positions of the rules that could match a command. With `guess`, a word that is not literal may be any word.
    fn candidates(&self, words: &[Word], guess: bool) -> Vec<usize> {
        let Some((program, args)) = words.split_first() else { return Vec::new() };
        let mut found: Vec<usize> = Vec::new();
        let mut look_up = |by_word: &HashMap<String, Vec<usize>>| {
            let mut keys: Vec<&str> = args.iter().map(|word| word.text.as_str()).chain([""]).collect();
            keys.sort_unstable();
            keys.dedup();
            found.extend(keys.into_iter().filter_map(|key| by_word.get(key)).flatten());
        };
        match self.0.get(file_name(&program.text)) {
            Some(by_word) if guess && !args.iter().all(Word::is_literal) => found.extend(by_word.values().flatten()),
            Some(by_word) => look_up(by_word),
            None if guess && !program.is_literal() => found.extend(self.0.values().flat_map(HashMap::values).flatten()),
            None => {}
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl RuleSet {
    pub fn new(origin: Origin, rules: impl IntoIterator<Item = (String, Rule)>) -> Self {
        let mut set = Self { origin, rules: rules.into_iter().collect(), ..Self::default() };
        for (position, (_, rule)) in set.rules.iter().enumerate() {
            let index = if rule.decision == Decision::Allow { &mut set.allowing } else { &mut set.restricting };
            index.insert(position, rule);
        }
        set
    }

    /// Makes a set whose rules' ids are their positions, from 1.
    pub fn numbered(origin: Origin, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self::new(origin, rules.into_iter().enumerate().map(|(at, rule)| ((at + 1).to_string(), rule)))
    }

    /// The rules that [`check`](crate::check) applies to a command that no other rule matches.
    pub fn built_in() -> &'static Self {
        static SET: LazyLock<RuleSet> = LazyLock::new(|| {
            let token = |text: &str| {
                if text.contains('|') {
                    Token::AnyOf(text.split('|').map(str::to_owned).collect())
                } else {
                    Token::Word(text.to_owned())
                }
            };
            let rules = BUILT_IN.iter().map(|(pattern, why)| Rule {
                justification: Some((*why).to_owned()),
                ..Rule::of_tokens(pattern.split(' ').map(token).collect(), Decision::Prompt)
            });
            RuleSet::numbered(Origin::BuiltIn, rules)
        });
        &SET
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Rule)> {
        self.rules.iter().map(|(id, rule)| (id.as_str(), rule))
    }

    /// A stricter rule of this set that matches whatever `rule` does, so that `rule` would never decide anything.
    pub fn overriding(&self, rule: &Rule) -> Option<&Rule> {
        let choices = rule.prefix.iter().map(|token| token.alternatives().len()).max()?;
        let samples: Vec<Vec<Word>> = (0..choices).map(|choice| literals(&rule.sample(choice))).collect();
        let stricter = self.restricting(samples.first()?).map(|hit| hit.rule);
        stricter
            .filter(|other| other.decision > rule.decision && (rule.exact || !other.exact))
            .find(|other| samples.iter().all(|sample| other.restricts(sample).is_some()))
    }

    /// Every `prompt` and `forbidden` rule that matches a layer of the part.
    pub(crate) fn restrictions<'a>(&'a self, part: &Part) -> impl Iterator<Item = Hit<'a>> {
        part.layers().flat_map(|words| self.restricting(words))
    }

    /// The first `allow` rule that covers the part.
    pub(crate) fn allowance(&self, part: &Part) -> Option<Hit<'_>> {
        self.allowances(part).next()
    }

    /// Whether an `allow` rule that names more than the program covers the part.
    pub(crate) fn allows_subcommand(&self, part: &Part) -> bool {
        self.allowances(part).any(|hit| hit.rule.prefix.len() > 1)
    }

    fn allowances<'a>(&'a self, part: &Part) -> impl Iterator<Item = Hit<'a>> {
        part.open_layers().flat_map(move |words| {
            let allows =
                move |at: &usize| spellings(words).any(|(known, whole)| self.rules[*at].1.allows(&known, whole));
            self.allowing
                .candidates(words, false)
                .into_iter()
                .filter(allows)
                .map(move |at| self.hit(at, Certainty::Certain))
        })
    }

    fn restricting<'a>(&'a self, words: &[Word]) -> impl Iterator<Item = Hit<'a>> {
        let candidates = self.restricting.candidates(words, true).into_iter();
        candidates.filter_map(move |at| Some(self.hit(at, self.rules[at].1.restricts(words)?)))
    }

    fn hit(&self, position: usize, certainty: Certainty) -> Hit<'_> {
        let (id, rule) = &self.rules[position];
        Hit { origin: self.origin, id, rule, certainty }
    }
}
