//! The known-safe list: commands that only read, and the options that make them do more.
//!
//! The list decides what is not worth a question. The read-only view is what makes it true.

mod git;
mod programs;
mod python;

use crate::listed;
use crate::shell::{Part, Role, Shape, Word, variables, wrappers};

pub(crate) const READERS: &str = ": true false exit return break continue shift wait sleep cd pushd popd dirs pwd echo type which \
    whereis ls dir cat tac nl head tail wc cut paste tr rev fold fmt expand unexpand column comm join cmp diff grep \
    egrep fgrep zcat zgrep jq od hexdump strings stat du df readlink realpath basename dirname seq expr numfmt factor \
    md5sum sha1sum sha224sum sha256sum sha384sum sha512sum b2sum cksum id whoami groups uname arch nproc date cal uptime \
    free printenv locale getconf ps pgrep lscpu";

/// Programs that only read, each with the short and the long options that make it do more.
const UNSAFE_OPTIONS: &[(&str, &str, &str)] = &[
    ("base64", "o", "output"),
    ("base32", "o", "output"),
    ("fd", "xX", "exec exec-batch"),
    ("file", "C", "compile"),
    ("iconv", "o", "output"),
    ("rg", "z", "pre hostname-bin search-zip"),
    ("shuf", "o", "output"),
    ("sort", "o", "output compress-program"),
    ("tree", "oR", ""),
    ("yq", "is", "inplace in-place split-exp split-exp-file"),
];

const FIND_WRITES: &str = "-delete -fls -fprint -fprint0 -fprintf -writable";
/// Programs that only read when their one argument is `--version`.
const VERSIONED: &str = "bash black cargo cc clang cmake curl g++ gcc gh git java javac make mypy ninja node npm perl php pip \
    pip3 python python3 ruby ruff rustc uv";

/// How sure it is that a command only reads, ordered from the safest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Safety {
    /// It reads, wherever it runs.
    Reads,
    /// It reads, but the project's configuration can make it run a program.
    Configurable,
    /// It reads unless a value that is not known yet turns out to be an option or code.
    Unproven,
    Unsafe,
}

impl Safety {
    fn reads_if(condition: bool) -> Self {
        if condition { Self::Reads } else { Self::Unsafe }
    }

    fn proven_if(condition: bool) -> Self {
        if condition { Self::Reads } else { Self::Unproven }
    }

    /// The safety of a program that some option makes unsafe. `safe` says that no such option is given, and no word may
    /// be hiding one.
    fn guarded(safe: bool, args: &[Word]) -> Self {
        Self::reads_if(safe).max(Self::proven_if(!before_dashes(args).any(Word::may_hide_option)))
    }
}

pub(crate) fn safety(part: &Part) -> Safety {
    match part.innermost() {
        _ if part.role == Role::Evaluation => Safety::Unproven,
        _ if part.obstacle.is_some() || part.writes.is_some() => Safety::Unsafe,
        [program, args @ ..] if program.is_literal() => of_command(part.program(), args),
        _ => Safety::Unsafe,
    }
}

/// Whether the words of a git command are those of one that reads, whatever its redirections do.
pub(crate) fn git_only_reads(part: &Part) -> bool {
    git::safety(part.innermost().get(1..).unwrap_or_default()) != Safety::Unsafe
}

/// Whether a program is known-safe with at least some arguments.
pub(crate) fn is_listed(program: &str) -> bool {
    listed(READERS, program)
        || listed("find sed awk gawk mawk printf test uniq xxd", program)
        || UNSAFE_OPTIONS.iter().any(|(name, ..)| *name == program)
}

fn of_command(program: &str, args: &[Word]) -> Safety {
    let texts = || args.iter().map(|word| word.text.as_str());
    match program {
        _ if listed(READERS, program) => Safety::Reads,
        _ if listed(VERSIONED, program) && texts().eq(["--version"]) => Safety::Reads,
        "git" => git::safety(args),
        "pip" | "pip3" | "pytest" => python::tool(program, args),
        "python" | "python3" => python::module(args),
        "sed" => programs::sed(args),
        "awk" | "gawk" | "mawk" => programs::awk(args),
        // What `-exec` runs is a part of its own.
        "find" => {
            let hidden = args.iter().any(Word::may_hide_option);
            Safety::reads_if(!texts().any(|text| listed(FIND_WRITES, text))).max(Safety::proven_if(!hidden))
        }
        "uniq" => with_one_operand(args, "-f -s -w"),
        "xxd" => with_one_operand(args, "-c -g -l -s -o -n"),
        "tar" => Safety::guarded(
            matches!(args, [mode, _] if listed("tf tvf tzf tzvf tvzf", mode.text.trim_start_matches('-'))),
            args,
        ),
        "unzip" => Safety::guarded(matches!(args, [mode, _] if mode.text == "-l"), args),
        "go" => Safety::reads_if(texts().eq(["version"])),
        "hostname" | "env" | "exec" | "umask" => Safety::reads_if(args.is_empty()),
        "command" => Safety::reads_if(texts().next().is_some_and(|option| listed("-v -V", option))),
        "test" | "[" | "[[" => test(program, args),
        "printf" => Safety::guarded(!has_option(&args[..args.len().min(1)], "v", ""), &args[..args.len().min(1)]),
        "set" => Safety::reads_if(texts().all(|text| match text.strip_prefix(['-', '+']) {
            Some(letters) => letters.chars().all(|letter| "euxvfEo".contains(letter)),
            None => listed("pipefail errexit nounset xtrace", text),
        })),
        "read" | "unset" => Safety::reads_if(texts().all(|text| text == "-r" || variables::is_free(text))),
        "export" => Safety::reads_if(args.iter().all(|word| variables::objection(word).is_none())),
        _ => match UNSAFE_OPTIONS.iter().find(|(name, ..)| *name == program) {
            Some((_, short, long)) => Safety::guarded(!has_option(args, short, long), args),
            None => Safety::Unsafe,
        },
    }
}

/// Whether allowing this part allows no more than a fixed, small change, unlike a build tool or a test runner.
pub(crate) fn is_simple_tool(part: &Part) -> bool {
    let program = part.program();
    !wrappers::runs_others(part.innermost())
        && (is_listed(program) || listed("touch mkdir rmdir rm cp mv ln chmod tee truncate kill curl wget", program))
}

fn before_dashes(args: &[Word]) -> impl Iterator<Item = &Word> {
    // After an option, `--` may be its value and end nothing.
    let ends = |at: &usize| args[*at].text == "--" && (*at == 0 || !args[at - 1].is_option());
    args[..(0..args.len()).find(ends).unwrap_or(args.len())].iter()
}

/// Whether one of the options is given, in a cluster or abbreviated.
pub(crate) fn has_option(args: &[Word], short: &str, long: &str) -> bool {
    before_dashes(args).filter(|word| word.is_option()).any(|word| match word.text.strip_prefix("--") {
        Some(option) => {
            let name = option.split('=').next().unwrap_or(option);
            long.split_ascii_whitespace().any(|unsafe_name| unsafe_name.starts_with(name))
        }
        None => word.text.contains(|letter| short.contains(letter)),
    })
}

/// The safety of a program whose second operand is a file to write. `valued` lists its options that take a value.
fn with_one_operand(args: &[Word], valued: &str) -> Safety {
    let is_operand = |at: &usize| !args[*at].is_option() && (*at == 0 || !listed(valued, &args[at - 1].text));
    let single = args.iter().all(|word| matches!(word.shape, Shape::Literal | Shape::OneWord));
    Safety::reads_if((0..args.len()).filter(is_operand).count() <= 1).max(Safety::proven_if(single))
}

/// The safety of `test`, `[` or `[[`. `-v` and the arithmetic of `[[` evaluate their operands, and `-w` would get a
/// wrong answer from the read-only view.
fn test(program: &str, args: &[Word]) -> Safety {
    let has = |list| args.iter().any(|word| listed(list, &word.text));
    let is_number = |word: &Word| word.text.parse::<i64>().is_ok() || listed("$? $#", &word.text);
    let plain = if program == "[[" {
        let comparisons = args.windows(3).filter(|three| listed("-eq -ne -lt -le -gt -ge", &three[1].text));
        comparisons.into_iter().all(|three| is_number(&three[0]) && is_number(&three[2]))
    } else {
        args.iter().all(|word| word.shape != Shape::AnyWords)
            && !args
                .windows(2)
                .any(|pair| !pair[0].is_literal() && (pair[1].is_expanded() || pair[1].text.contains('[')))
    };
    Safety::reads_if(!has("-w")).max(Safety::proven_if(plain && !has("-v")))
}
