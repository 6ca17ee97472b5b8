//! Picks out what a reviewer should not miss: credentials, and files that make a forge or a developer's git run code.

use std::{collections::HashSet, sync::LazyLock};

use regex::bytes::Regex;

use crate::{Flag, FlagKind};

/// The most flags of one kind.
const MOST_FLAGS: usize = 50;

/// How much of a long file's end is searched again with what follows it. No pattern needs more to match.
pub const OVERLAP: usize = 512;

/// Paths from the top of a repository. One that ends in a slash is a folder.
const WORKFLOWS: &str = ".github/workflows/ .github/actions/ .gitea/workflows/ .forgejo/workflows/ .gitlab/ci/ .circleci/ \
    .buildkite/ .woodpecker/ .tekton/ .teamcity/ .ci/ .travis.yml .drone.yml .woodpecker.yml .cirrus.yml appveyor.yml \
    .appveyor.yml bitbucket-pipelines.yml";
/// The ends of the names of files, in any folder.
const WORKFLOW_NAMES: &str =
    ".gitlab-ci.yml jenkinsfile azure-pipelines.yml azure-pipelines.yaml cloudbuild.yaml buildspec.yml";
const HOOK_FOLDERS: &str = ".git .githooks .git-hooks .hooks .husky .lefthook";
const HOOK_NAMES: &str = ".pre-commit-config.yaml lefthook.yml lefthook.yaml .lefthook.yml .overcommit.yml \
    pre-commit pre-push pre-receive post-checkout post-merge post-commit commit-msg prepare-commit-msg";
const CREDENTIAL_NAMES: &str =
    ".env .env.local .env.production .netrc .pgpass .git-credentials id_rsa id_ecdsa id_ed25519";

/// Forms that issuers give their credentials, and last the way that one of any form is written down.
const CREDENTIALS: [(&str, &str); 13] = [
    ("a private key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY"),
    ("an AWS access key", r"(?:AKIA|ASIA)[A-Z0-9]{16}"),
    ("a GitHub token", r"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}"),
    ("a GitLab token", r"glpat-[\w-]{20}"),
    ("a Slack token", r"xox[abeprs]-[0-9][\w-]{10}"),
    ("a Stripe key", r"[sr]k_live_\w{16}"),
    ("a Google API key", r"AIza[\w-]{35}"),
    ("a model provider's key", r"\bsk-(?:ant-|proj-)[\w-]{20}|\bsk-[A-Za-z0-9]{32}|\bhf_[A-Za-z]{34}"),
    ("a package registry's token", r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{20}"),
    ("a JSON web token", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8}"),
    ("a password in a URL", r"://[\w.-]+:[\w!%+=~-]{8,}@[\w.-]"),
    (
        "a password or key",
        r#"(?i:password|passwd|secret|token|api_?key|access_key)["']? *[:=] *["'][\w!#%&*+/=@^~-]{16,}["']"#,
    ),
    ("a password or key", r"(?:PASSWORD|SECRET|TOKEN|API_KEY|ACCESS_KEY)=[\w+/=-]{16}"),
];

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern")
}

/// What the credentials in some text look like.
pub fn credentials_in(bytes: &[u8]) -> Vec<&'static str> {
    static ANY: LazyLock<Regex> = LazyLock::new(|| compile(&CREDENTIALS.map(|(_, pattern)| pattern).join("|")));
    static EACH: LazyLock<[Regex; 13]> = LazyLock::new(|| CREDENTIALS.map(|(_, pattern)| compile(pattern)));
    if !ANY.is_match(bytes) {
        return Vec::new();
    }
    let found = CREDENTIALS.iter().zip(EACH.iter()).filter(|(_, pattern)| pattern.is_match(bytes));
    found.map(|((what, _), _)| *what).collect()
}

#[derive(Default)]
pub struct Flags {
    flags: Vec<Flag>,
    seen: HashSet<(FlagKind, String, String)>,
}

impl Flags {
    pub fn add(&mut self, kind: FlagKind, path: &str, commit: Option<&str>, detail: &str) {
        let has_room = self.flags.iter().filter(|flag| flag.kind == kind).count() < MOST_FLAGS;
        if has_room && self.seen.insert((kind, path.to_owned(), detail.to_owned())) {
            self.flags.push(Flag { kind, path: path.into(), commit: commit.map(Into::into), detail: detail.into() });
        }
    }

    pub fn add_credentials(&mut self, found: &[&str], path: &str, commit: Option<&str>) {
        for what in found {
            self.add(FlagKind::Credential, path, commit, &format!("it looks like {what}"));
        }
    }

    /// Flags a changed file by its path alone. Some checkouts ignore case, so this does too.
    pub fn check_path(&mut self, path: &str, commit: Option<&str>, is_deleted: bool) {
        let lowered = path.to_lowercase();
        let (folders, name) = lowered.rsplit_once('/').unwrap_or(("", &lowered));
        let is_among = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
        let is_beneath = |start: &str| if start.ends_with('/') { lowered.starts_with(start) } else { lowered == start };
        if WORKFLOWS.split_whitespace().any(is_beneath)
            || WORKFLOW_NAMES.split_whitespace().any(|end| name.ends_with(end))
        {
            self.add(FlagKind::Workflow, path, commit, "it changes what CI runs");
        }
        if is_among(HOOK_NAMES, name) || folders.split('/').any(|folder| is_among(HOOK_FOLDERS, folder)) {
            self.add(FlagKind::Hook, path, commit, "it changes what git runs on a developer's machine");
        }
        if is_among(CREDENTIAL_NAMES, name) && !is_deleted {
            self.add(FlagKind::Credential, path, commit, "a file of this name usually holds credentials");
        }
    }

    /// The most pressing first.
    pub fn finish(mut self) -> Vec<Flag> {
        self.flags.sort_by_key(|flag| flag.kind);
        self.flags
    }
}
