//! Standing policy for pushes, as the gate reads them: rules by repository and ref.

use serde::{Deserialize, Deserializer, Serialize};

use crate::hosts::{Host, split_authority};
use crate::{Decision, checked_table};

const MOST_PATTERNS: usize = 64;
const LONGEST_PATTERN: usize = 2048;

/// What a push does to one ref.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefChange {
    Create,
    FastForward,
    Force,
    Delete,
}

impl RefChange {
    pub const ALL: [Self; 4] = [Self::Create, Self::FastForward, Self::Force, Self::Delete];

    /// Whether the remote loses nothing by it.
    pub fn only_adds(self) -> bool {
        matches!(self, Self::Create | Self::FastForward)
    }

    /// The words that come before the name of a ref.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::FastForward => "update",
            Self::Force => "force-push",
            Self::Delete => "delete",
        }
    }
}

/// All that rules and grants see of a push.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    pub repository: String,
    pub refs: Vec<(String, RefChange)>,
    /// What `git push -o` sent. Forges act on these, and some merge a branch.
    pub options: Vec<String>,
}

/// A decision about the pushes to some refs of some repositories. In its patterns, `*` stands for any text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PushRule {
    /// A URL. A final `.git` does not matter. `ssh://git.example.com/*` is for port 22, and a rule for another port
    /// names it, as `ssh://git.example.com:2222/*` does.
    pub repository: String,
    /// Full names, such as `refs/heads/agent/*`. It covers all unless given.
    pub refs: Vec<String>,
    /// `allow`, `prompt` or `forbidden`. The strictest match for any ref of a push decides the whole push.
    pub decision: Decision,
    /// How many different reviewers a `prompt` rule needs: 1 unless given, or 2.
    pub reviewers: u8,
    /// Any of `create`, `fast_forward`, `force` and `delete`. With none, an `allow` rule covers the first two, and any
    /// other rule covers all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<RefChange>,
    /// The push options that an `allow` rule lets pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// Why, for reviewers and the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    repository: String,
    refs: Option<Vec<String>>,
    decision: Decision,
    reviewers: Option<u8>,
    changes: Option<Vec<RefChange>>,
    #[serde(default)]
    options: Vec<String>,
    justification: Option<String>,
}

impl<'de> Deserialize<'de> for PushRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        checked_table::<D, Unchecked, Self>(deserializer)
    }
}

impl TryFrom<Unchecked> for PushRule {
    type Error = String;

    fn try_from(rule: Unchecked) -> Result<Self, String> {
        let Unchecked { repository, refs, decision, reviewers, changes, options, justification } = rule;
        let (refs, reviewers) = (refs.unwrap_or_else(|| vec!["*".into()]), reviewers.unwrap_or(1));
        let is_too_long = |text: &String| text.len() > LONGEST_PATTERN;
        if refs.len() + options.len() > MOST_PATTERNS
            || refs.iter().chain(&options).chain([&repository]).any(is_too_long)
        {
            return Err(format!("a push rule has at most {MOST_PATTERNS} patterns, of {LONGEST_PATTERN} bytes each"));
        }
        check_repository(&repository)?;
        if refs.is_empty() || changes.as_ref().is_some_and(Vec::is_empty) {
            return Err("with empty `refs` or `changes` the rule can never apply; leave the key out instead".into());
        }
        let is_full =
            |name: &&String| (*name == "*" || name.starts_with("refs/")) && !name.contains(char::is_whitespace);
        if let Some(name) = refs.iter().find(|name| !is_full(name)) {
            return Err(format!("{name:?} is not the full name of a ref, such as \"refs/heads/main\""));
        }
        if reviewers != 1 && (reviewers, decision) != (2, Decision::Prompt) {
            return Err(crate::RuleError::Reviewers.to_string());
        }
        if !options.is_empty() && decision != Decision::Allow {
            return Err("`options` goes only with the decision \"allow\"".into());
        }
        Ok(Self { repository, refs, decision, reviewers, changes: changes.unwrap_or_default(), options, justification })
    }
}

fn check_repository(pattern: &str) -> Result<(), String> {
    let Address { scheme, authority, path } = Address::of(pattern);
    let is_url = ["http", "https", "ssh", "tcp", "*"].contains(&scheme.as_str()) && !authority.is_empty();
    if !is_url || path.is_empty() || authority.contains('@') || pattern.contains(['?', '#']) {
        return Err(format!(
            "repository: {pattern:?} is neither \"*\" nor a URL with a path and no user, such as \
             \"https://git.example.com/acme/*\""
        ));
    }
    Ok(())
}

/// A repository's URL, or a pattern for some, without the spellings that make no difference.
#[derive(PartialEq)]
struct Address<'a> {
    scheme: String,
    authority: String,
    path: &'a str,
}

impl<'a> Address<'a> {
    fn of(url: &'a str) -> Self {
        let (scheme, rest) = if url == "*" { ("*", "*/*") } else { url.split_once("://").unwrap_or(("", url)) };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (scheme, path) = (scheme.to_ascii_lowercase(), path.trim_end_matches('/'));
        let usual_port = match scheme.as_str() {
            "http" => ":80",
            "ssh" => ":22",
            _ => ":443",
        };
        let authority = authority.strip_suffix(usual_port).unwrap_or(authority).to_ascii_lowercase();
        Self { scheme, authority, path: path.strip_suffix(".git").unwrap_or(path) }
    }

    fn has_origin_of(&self, other: &Self) -> bool {
        fits(&self.scheme, &other.scheme) && fits(&self.authority, &other.authority)
    }
}

/// Whether two URLs name one repository.
pub fn same_repository(first: &str, second: &str) -> bool {
    Address::of(first) == Address::of(second)
}

/// Whether `text` is what `pattern` spells, in which `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1))).is_some()
}

impl PushRule {
    /// A rule for exactly these refs of one repository.
    pub fn exactly(push: &Push, decision: Decision) -> Result<Self, String> {
        Self::try_from(Unchecked {
            repository: push.repository.clone(),
            refs: Some(push.refs.iter().map(|(name, _)| name.clone()).collect()),
            decision,
            reviewers: None,
            changes: None,
            options: if decision == Decision::Allow { push.options.clone() } else { Vec::new() },
            justification: None,
        })
    }

    /// The repository and the refs on one line.
    pub fn pattern(&self) -> String {
        format!("{} {}", self.repository, self.refs.join(" "))
    }

    fn covers(&self, change: RefChange) -> bool {
        if self.changes.is_empty() {
            return self.decision != Decision::Allow || change.only_adds();
        }
        self.changes.contains(&change)
    }

    /// An `allow` rule matches as it is written. The others match in any case, since many forges ignore that, and by
    /// either of HTTP and HTTPS.
    fn matches(&self, push: &Push, name: &str, change: RefChange) -> bool {
        let (ours, theirs) = (Address::of(&self.repository), Address::of(&push.repository));
        let is_repository = if self.decision == Decision::Allow {
            let allows = |option: &String| self.options.iter().any(|pattern| fits(pattern, option));
            ours.has_origin_of(&theirs) && fits(ours.path, theirs.path) && push.options.iter().all(allows)
        } else {
            let lowered = push.repository.to_lowercase();
            fits(&ours.authority, &theirs.authority) && fits(&ours.path.to_lowercase(), Address::of(&lowered).path)
        };
        is_repository && self.covers(change) && self.refs.iter().any(|pattern| fits(pattern, name))
    }

    /// Whether it matches every push to the hosts that it names.
    fn covers_whole_hosts(&self) -> bool {
        Address::of(&self.repository).path == "*"
            && self.refs.iter().any(|name| name == "*" || name == "refs/*")
            && RefChange::ALL.into_iter().all(|change| self.covers(change))
    }

    fn explain(&self, verb: &str, what: &str) -> String {
        let why = self.justification.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        format!("the rule for {} {verb} {what}{why}", self.pattern())
    }
}

/// What policy says of a push or of another write, ordered from the most lenient to the strictest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteVerdict {
    ByRule,
    ByGrant,
    Ask { reviewers: u8, prompted: bool, reason: String },
    Forbidden(String),
}

impl WriteVerdict {
    pub fn ask(reason: String) -> Self {
        Self::Ask { reviewers: 1, prompted: false, reason }
    }
}

/// Judges each ref of a push, and gives the strictest verdict. `is_granted` says whether a grant covers a ref.
pub fn judge_push(push: &Push, rules: &[&PushRule], is_granted: impl Fn(&str) -> bool) -> WriteVerdict {
    let judge = |(name, change): &(String, RefChange)| {
        let matching = rules.iter().filter(|rule| rule.matches(push, name, *change));
        let strictest = matching.max_by_key(|rule| (rule.decision, rule.reviewers));
        let what = format!("a push that would {} {name}", change.verb());
        match strictest {
            Some(rule) if rule.decision == Decision::Forbidden => {
                WriteVerdict::Forbidden(rule.explain("forbids", &what))
            }
            Some(rule) if rule.decision == Decision::Allow => WriteVerdict::ByRule,
            _ if strictest.is_none_or(|rule| rule.reviewers == 1) && change.only_adds() && is_granted(name) => {
                WriteVerdict::ByGrant
            }
            Some(rule) => WriteVerdict::Ask {
                reviewers: rule.reviewers,
                prompted: true,
                reason: rule.explain("asks about", &what),
            },
            None => WriteVerdict::ask(format!("no rule or grant covers {what}")),
        }
    };
    push.refs.iter().map(judge).max().unwrap_or_else(|| WriteVerdict::Forbidden("it names no ref".into()))
}

/// Judges a push of which only the host is known. `origin` is that host's URL, with no path.
pub fn judge_unseen_push(origin: &str, host: &Host, rules: &[&PushRule]) -> WriteVerdict {
    const WHAT: &str = "pushes to this host";
    let may_match = |rule: &&&PushRule| {
        rule.decision != Decision::Allow
            && fits(split_authority(&Address::of(&rule.repository).authority).0, &host.in_url())
    };
    let forbids = |rule: &PushRule| rule.decision == Decision::Forbidden && rule.covers_whole_hosts();
    // On any port but 22, the gate knows ssh only as TCP.
    let spellings = [origin.to_owned(), origin.replacen("tcp://", "ssh://", 1)];
    let allows = |rule: &&PushRule| {
        let ours = Address::of(&rule.repository);
        rule.covers_whole_hosts() && spellings.iter().any(|origin| ours.has_origin_of(&Address::of(origin)))
    };
    match rules.iter().filter(may_match).max_by_key(|rule| (forbids(rule), rule.reviewers, rule.decision)) {
        Some(rule) if forbids(rule) => WriteVerdict::Forbidden(rule.explain("forbids", WHAT)),
        Some(rule) => {
            let verb = if rule.decision == Decision::Prompt { "asks about some" } else { "forbids some" };
            let reason = format!("the gate cannot read this push, and {}", rule.explain(verb, WHAT));
            WriteVerdict::Ask { reviewers: rule.reviewers, prompted: true, reason }
        }
        None if rules.iter().any(|rule| rule.decision == Decision::Allow && allows(rule)) => WriteVerdict::ByRule,
        None => WriteVerdict::ask("the command pushes, and the gate cannot read this connection".into()),
    }
}
