//! The git commands that only read.

use super::{Safety, has_option};
use crate::listed;
use crate::shell::{Word, after_git_options};

const READERS: &str = "status log diff show blame annotate shortlog describe grep ls-files ls-tree rev-parse rev-list \
    cat-file merge-base name-rev show-ref show-branch for-each-ref diff-tree diff-index diff-files check-ignore \
    check-attr count-objects cherry range-diff whatchanged version";
const RUNS_OR_WRITES: &str = "output ext-diff textconv exec filters open-files-in-pager paginate";

/// Options of `branch` and `tag` that make them list, so that operands are patterns or commits.
const LISTING: &str = "-l --list --contains --no-contains --merged --no-merged --points-at";
const DISPLAY: &str =
    "--show-current --all --remotes --verbose --format --sort --color --no-color --column --no-column";
const CONFIG_READS: &str = "--get --get-all --get-regexp --list -l get list";
const CONFIG_SCOPES: &str = "--global --local --system --worktree --show-origin --show-scope --name-only --bool --int";

pub(super) fn safety(args: &[Word]) -> Safety {
    let Some((subcommand, args)) = after_git_options(args).split_first() else { return Safety::Unsafe };
    let first = args.first().map(|word| word.text.as_str());
    let starts_with = |list| first.is_some_and(|word| listed(list, word));
    let reads = match subcommand.text.as_str() {
        "grep" => !has_option(args, "O", ""),
        name if listed(READERS, name) => true,
        "branch" => only_lists(args, "-a -r -v -vv -av -avv -rv"),
        "tag" => only_lists(args, "-n"),
        "config" => only_reads_config(args),
        "remote" => args.iter().all(|word| listed("-v --verbose", &word.text)) || starts_with("get-url"),
        "stash" => starts_with("list show"),
        "worktree" => starts_with("list"),
        "submodule" => starts_with("status"),
        "reflog" => first.is_none_or(|word| word == "show" || word.starts_with('-')),
        _ => false,
    };
    Safety::guarded(reads && !has_option(args, "", RUNS_OR_WRITES), args).max(Safety::Configurable)
}

fn only_lists(args: &[Word], short: &str) -> bool {
    let names = || args.iter().filter(|word| word.is_option()).filter_map(|word| word.text.split('=').next());
    names().all(|name| listed(LISTING, name) || listed(DISPLAY, name) || listed(short, name))
        && (args.iter().all(Word::is_option) || names().any(|name| listed(LISTING, name)))
}

fn only_reads_config(args: &[Word]) -> bool {
    let rest: Vec<&Word> = args.iter().filter(|word| !listed(CONFIG_SCOPES, &word.text)).collect();
    match rest.as_slice() {
        [action, operands @ ..] if listed(CONFIG_READS, &action.text) => !operands.iter().any(|word| word.is_option()),
        [key] => key.is_literal() && !key.is_option() && key.text.contains('.'),
        _ => false,
    }
}
