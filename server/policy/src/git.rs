//! What the git commands of a script do: which ones push, and which ones write the repository.

use std::sync::LazyLock;

use crate::shell::word::system_name;
use crate::shell::{Part, Role, Script, Word, after_git_options};
use crate::{Decision, Rule, RuleSet, listed, safe};

/// Subcommands that write the repository, unless they are in one of their listing forms.
const WRITERS: &str = "add am branch checkout cherry-pick commit config fetch gc merge mv notes pull rebase remote reset \
    revert rm stash submodule switch tag update-index update-ref worktree";
/// Options with which a push or a fetch runs a program of the caller's choice.
const RUNS_A_PROGRAM: &str = "upload-pack receive-pack exec repo";

/// Git's subcommand and its arguments, if this part is the system's git.
fn subcommand(part: &Part) -> Option<(&str, &[Word])> {
    let (program, args) = part.innermost().split_first()?;
    let (name, args) = after_git_options(args).split_first()?;
    (system_name(&program.text) == "git" && name.is_literal()).then_some((name.text.as_str(), args))
}

/// Whether a part does nothing but exchange commits with a remote, which the gate then judges.
pub(crate) fn only_exchanges(part: &Part) -> bool {
    let Some((name, args)) = subcommand(part).filter(|(name, _)| listed("push fetch ls-remote", name)) else {
        return false;
    };
    let is_local = |text: &str| text.starts_with(['.', '/', '~']) || text.starts_with("file:") || text.contains("::");
    let mut operands = args.iter().filter(|word| !word.is_option()).map(|word| word.text.as_str());
    let is_remote = !operands.next().is_some_and(is_local);
    // A fetch with a destination overwrites a branch of the workspace's.
    let overwrites = name == "fetch" && operands.any(|refspec| refspec.contains(':'));
    part.obstacle.is_none()
        && part.writes.is_none()
        && !args.iter().any(Word::may_hide_option)
        && !safe::has_option(args, "", RUNS_A_PROGRAM)
        && is_remote
        && !overwrites
}

impl Script {
    /// Whether it may run a `git push` that none of `rules` speaks of by name, and that is so left to the gate.
    pub fn leaves_a_push_to_the_gate(&self, rules: &[&RuleSet]) -> bool {
        static PUSH: LazyLock<Rule> =
            LazyLock::new(|| Rule::new(vec!["git".into(), "push".into()], Decision::Prompt).expect("a valid rule"));
        let is_ruled = |part: &Part| {
            rules.iter().any(|set| set.restrictions(part).next().is_some() || set.allows_subcommand(part))
        };
        self.parts.iter().any(|part| part.layers().any(|words| PUSH.restricts(words).is_some()) && !is_ruled(part))
    }

    /// Whether its words show that it writes the repository whose working tree is `top`, if it starts in that tree.
    pub fn writes_repository(&self, top: &str) -> bool {
        let stays = |folder: &Word| {
            let is_beneath = folder.text.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            folder.is_literal() && !folder.text.contains("..") && (is_beneath || !folder.text.starts_with('/'))
        };
        let goes_elsewhere = |part: &Part| match (part.program(), part.innermost()) {
            ("cd" | "pushd", [_, folder]) => !stays(folder),
            ("git", words) => {
                words.windows(2).any(|pair| pair[0].text == "-C" && !stays(&pair[1]))
                    || subcommand(part).is_some_and(|(name, _)| listed("init clone", name))
            }
            _ => part.changes_folder(),
        };
        let writes = |part: &Part| {
            let is_writer = |(name, args): (&str, &[Word])| {
                listed(WRITERS, name) && !args.iter().any(|word| listed("--global --help --dry-run", &word.text))
            };
            part.role == Role::Command && subcommand(part).is_some_and(is_writer) && !safe::git_only_reads(part)
        };
        self.parts.iter().any(writes) && !self.parts.iter().any(goes_elsewhere)
    }
}
