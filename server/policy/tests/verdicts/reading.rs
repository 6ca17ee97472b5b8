//! The known-safe list, and the modes.

use tollgate_policy::AskForApproval::{self, Never, OnChange};

use crate::Outcome::*;
use crate::{policy, script};

#[test]
fn ordinary_reading_never_asks() {
    policy().expect(
        ReadOnly,
        &[
            "rg -n x src | head",
            "sed -n 1,80p f",
            "sed -n '/^fn /,/^}/p;$=' f | sed -e 's|a/b|c|g' -e 1d",
            "git log -3",
            "git -C sub --no-pager diff --stat HEAD~1 -- src",
            "git show HEAD@{1}:a.txt; git log --format=%h main..HEAD",
            "git branch -a --contains HEAD; git tag -l 'v*'; git remote -v; git config user.name; git stash list",
            "ls src 2>/dev/null",
            "ls -la ~ >/dev/null 2>&1 || echo missing >&2",
            "wc -l *.rs",
            "wc -l < f",
            "cat a/{b,c}.txt",
            "nl -ba f | sed -n '10,20p'",
            "cd src && grep -rn \"TODO\\|FIXME\" . | sort | uniq -c",
            "grep -c 'a$' f; grep \"b$\" f",
            "rg -g '*.rs' --pretty 'fn main' src/*.rs",
            "find . -name '*.rs' -not -path './target/*' -exec wc -l {} +",
            "find . \\( -name a -o -name b \\) -print0 | xargs -0 grep -l x",
            "for f in *.rs; do echo \"== $f\"; head -3 \"$f\"; done",
            "while read -r line; do echo \"${line%.rs}\"; done < list",
            "if [ -f a ] && [[ -d b || $x == c* ]]; then cat a; else echo no; fi",
            "case $x in a) echo 1;; *) echo 2;; esac",
            "root=$(git rev-parse --show-toplevel); ls \"$root\"",
            "echo \"now `date` in $(pwd) $((1 + 2))\"",
            "diff <(sort a) <(sort b)",
            "awk -F: '$3 > 10 {print $1}' f",
            "cat <<'EOF'\n$(touch a) `touch b`\nEOF",
            "cat <<EOF | wc -l\nin $HOME\nEOF\n",
            "set -euo pipefail\n# look around\nls \\\n  -l # long\n",
            "LC_ALL=C timeout 5 /usr/bin/grep x f",
            "GIT_PAGER=cat git log",
            "command -v cargo && python3 --version",
            "bash -c 'ls | wc -l'",
            "printf '%s\\n' größe",
            "",
        ],
    );
}

#[test]
fn a_reader_with_a_writing_option_asks() {
    policy().expect(
        Asks,
        &[
            "git branch -D tmp",
            "git branch new",
            "git tag v1",
            "git diff --output=f",
            "git diff --outp f",
            "git -c core.pager=x log",
            "git config user.name x",
            "git stash",
            "git grep -Ovim x",
            "sort -o f f",
            "sort -ro f f",
            "sort '--out'=f f",
            "sort \\-o f f",
            "sort {-o,f} f",
            "uniq in out",
            "sed -i s/a/b/ f",
            "sed -n 'w out' f",
            "sed 's/a/b/e' f",
            "sed -f program f",
            "awk '{print > \"out\"}' f",
            "awk 'BEGIN {system(\"id\")}'",
            "find . -delete",
            "find . -exec rm {} \\;",
            "rg --pre ./x y",
            "ls | xargs rm",
            "test -w f",
        ],
    );
}

#[test]
fn a_readers_name_is_not_enough() {
    policy().expect(
        Asks,
        &[
            "./ls",
            "bin/cat f",
            "./env ls",
            "./bash -c ls",
            "PATH=. ls",
            "PATH=.; ls",
            "export PATH=.; ls",
            "for PATH in .; do ls; done",
            "env LD_PRELOAD=x.so ls",
            "ls() { :; }; ls",
            "$LS",
            "echo a > f",
            "> f",
            "{ ls; } >> f",
            "ls | cat >& f",
            "cat <<EOF > f\na\nEOF",
            "cat < /dev/tcp/example.com/80",
            "echo $(touch f)",
            "cat <<EOF\n$(touch f)\nEOF",
            "echo 'open",
        ],
    );
}

#[test]
fn each_mode_treats_an_uncovered_command_its_own_way() {
    for (mode, uncovered, prompted) in AskForApproval::ALL
        .into_iter()
        .zip([Asks, Runs, Asks, Runs, Refused])
        .zip([Asks, Asks, Asks, Refused, Refused])
        .map(|((mode, uncovered), prompted)| (mode, uncovered, prompted))
    {
        let policy = policy().mode(mode).rule("allow", "make").rule("prompt", "git push").rule("forbidden", "git tag");
        policy.expect(ReadOnly, &["ls"]).expect(Runs, &["make"]).expect(Refused, &["git tag v1"]);
        policy.expect(uncovered, &["touch f"]).expect(prompted, &["git push"]);
        assert_eq!(policy.verdict(&script("touch f")).rehearse, mode == OnChange);
        assert!(!policy.verdict(&script("touch f; git push")).rehearse);
    }
}

#[test]
fn a_command_that_might_write_is_confined_only_to_save_a_question() {
    policy().expect(ReadOnly, &["sort $options f"]);
    policy().mode(Never).expect(Runs, &["sort $options f"]);
}
