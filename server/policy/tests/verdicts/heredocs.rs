//! Here-documents: valid ones are split like any other script, and nothing hides in one.

use tollgate_policy::{AskForApproval, PartStatus};

use crate::Outcome::{Asks, ReadOnly, Refused, Runs};
use crate::{policy, script};

#[test]
fn valid_ones_are_split_and_their_bodies_are_text() {
    let policy = policy().rule("allow", "git commit").rule("prompt", "git push");
    policy.expect(Runs, &["git commit -F - <<'EOF' 2>&1 | tail\nThen git push.\nEOF"]).expect(
        ReadOnly,
        &[
            "cat <<'EOF'; echo\ngit push\nEOF",
            "cat <<EOF\nEOF is not the end\ngit push\nEOF",
            "cat <<EOF\nIt is `date` in $(pwd), before git push\nEOF",
            "cat <<A <<-B && ls\na\nA\n\tb\n\tB",
            "if true; then cat <<EOF\ngit push\nEOF\nfi",
            "echo $((1 << 2)) '<<EOF' # <<EOF",
        ],
    );
}

#[test]
fn what_runs_in_or_after_one_is_seen() {
    policy().rule("forbidden", "git tag").mode(AskForApproval::Never).expect(
        Refused,
        &[
            "cat <<EOF\n`git tag v1`\nEOF",
            "cat <<EOF\n${x:-$(git tag v1)}\nEOF",
            "cat <<'EOF'; git tag v1\na\nEOF",
            "cat <<'EOF'\na\nEOF\ngit tag v1",
            "echo '<<EOF'\ngit tag v1\nEOF",
            "sh <<'EOF' 2>&1 | tail\ngit tag v1\nEOF",
        ],
    );
}

#[test]
fn pythons_tools_only_read_when_they_describe_an_environment() {
    let reading = ["pytest --version", "pip list", "pip show requests", "python3 -m pip freeze"];
    policy()
        .expect(ReadOnly, &reading)
        .expect(Asks, &["pytest", "pip install a", "pip list --outdated", "pip list --log f"]);
}

#[test]
fn only_parts_that_ask_in_this_mode_are_listed_as_asking() {
    let verdict =
        policy().mode(AskForApproval::OnEscalation).rule("prompt", "git tag").verdict(&script("make && git tag v1"));
    assert_eq!(
        verdict.parts.iter().map(|part| part.status).collect::<Vec<_>>(),
        [PartStatus::Covered, PartStatus::Prompt]
    );
}
