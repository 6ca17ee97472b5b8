//! What a forbidding rule catches.

use tollgate_policy::AskForApproval::{Never, OnEscalation};
use tollgate_policy::{Origin, RuleSet, Script, TypedInput};

use crate::Outcome::*;
use crate::{policy, script, words};

#[test]
fn every_spelling_of_a_forbidden_command_is_refused() {
    policy().mode(OnEscalation).rule("forbidden", "git tag").expect(
        Refused,
        &[
            "git -C . tag v1",
            "git --no-pager -c a=b --git-dir .git tag v1",
            "cd . && git tag v1",
            "X=1 git tag v1",
            "/usr/bin/git tag v1",
            "echo $(git tag v1)",
            "x=`git tag v1`",
            "'git' t\"a\"g; true",
            "\\git $'\\x74\\141g'",
            "git $\"tag\"",
            "git t\\\nag",
            "{git,tag,v1}",
            "git 2>/dev/null tag",
            ">out git tag",
            "sudo -u me env -i A=1 nohup git tag",
            "env -S 'git tag v1'",
            "ls | xargs -n1 git tag",
            "find . -exec git tag v1 \\;",
            "eval 'git tag' v1",
            "trap 'git tag v1' EXIT",
            "bash -c \"git tag $version\"",
            "echo 'git tag v1' | sh",
            "sh <<'EOF'\ngit tag v1\nEOF",
            "cat <<'EOF' | bash\ngit tag v1\nEOF",
            "bash <<< 'git tag v1'",
            "cat <<EOF\n`git tag v1`\nEOF",
            "f() { git tag v1; }",
            "time { git tag v1; }",
            "coproc git tag v1",
            "git tag v1\necho 'open",
        ],
    );
}

#[test]
fn a_mention_of_a_forbidden_command_is_not_refused() {
    let policy = policy().mode(OnEscalation).rule("forbidden", "git tag");
    policy.expect(ReadOnly, &["echo 'git tag'", "echo git tag", "git --no-pager log tag", "ls # git tag"]);
    policy.expect(Runs, &["git commit -m tag", "cat >f <<'EOF'\ngit tag\nEOF", "\"$PYTHON\" x.py", "git add \"$f\""]);
}

#[test]
fn a_forbidden_option_is_found_anywhere_and_in_any_cluster() {
    policy()
        .mode(Never)
        .rule("forbidden", "rm -rf")
        .expect(Refused, &["rm -fr a", "rm -r -f a", "rm a -rvf"])
        .expect(Runs, &["rm -r a", "rm -- -rf", "rm \"$f\""]);
}

#[test]
fn a_word_that_may_turn_out_forbidden_asks() {
    let sources = ["git $verb v1", "$git tag v1", "echo tag | xargs git", "git ta? v1"];
    policy().mode(OnEscalation).rule("allow", "git").rule("forbidden", "git tag").expect(Asks, &sources);
    policy().mode(Never).rule("forbidden", "git tag").expect(Refused, &sources);
}

#[test]
fn nesting_beyond_the_limit_is_refused_and_length_is_not() {
    let nested = format!("{}ls{}", "echo $(".repeat(5000), ")".repeat(5000));
    policy().mode(Never).expect(Refused, &[&nested, &format!("{}ls", "env ".repeat(5000))]);
    policy().expect(ReadOnly, &[&format!("{}ls", "ls && ".repeat(5000))]);
}

#[test]
fn typing_a_forbidden_command_is_refused_however_it_is_split() {
    let rules = RuleSet::numbered(Origin::Team, policy().rule("forbidden", "git tag").rules);
    let accepted = |writes: &[&str]| {
        let mut input = TypedInput::new(true);
        writes.iter().all(|chars| input.feed(chars, &[&rules]).is_ok())
    };
    assert!(!accepted(&["git tag v1\n"]));
    assert!(!accepted(&["gi", "t t", "ag v1\r"]));
    assert!(!accepted(&["git \\\n", "tag\n"]));
    assert!(!accepted(&["git x\x7ftag\n"]));
    assert!(!accepted(&["if true; then\n", "git tag v1; fi\n"]));
    assert!(accepted(&["git ", "\x03", "tag\n", "echo 'git tag'\n"]));
    assert!(Script::parse(&words("bash -i")).reads_commands() && script("cd a && exec sh").reads_commands());
    assert!(!script("python3").reads_commands());
}
