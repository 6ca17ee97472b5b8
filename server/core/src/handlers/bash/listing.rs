//! Reads what bash prints of itself: `declare -p`, and `ulimit -Sa` with `umask -p`.

use std::collections::BTreeMap;

/// The options of `set -o` that carry over.
const KEPT_OPTIONS: [&str; 3] = ["pipefail", "noclobber", "noglob"];

/// The variables that bash keeps up by itself, besides those whose names start with `BASH_`.
const DYNAMIC: &str = "_ BASH BASHOPTS BASHPID COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS FUNCNAME GROUPS \
                       HISTCMD LINENO PIPESTATUS PWD RANDOM SECONDS SHELLOPTS SRANDOM";

/// A shell's variables and limits at one moment.
pub(super) struct Listing<'a> {
    /// Each variable's declaration, which ends with a newline.
    declarations: BTreeMap<&'a [u8], &'a [u8]>,
    limits: &'a [u8],
}

impl<'a> Listing<'a> {
    pub fn read(mut variables: &'a [u8], limits: &'a [u8]) -> Option<Self> {
        let mut declarations = BTreeMap::new();
        while !variables.is_empty() {
            let declaration;
            (declaration, variables) = variables.split_at(statement_length(variables)?);
            declarations.insert(parts(declaration)?.name, declaration);
        }
        Some(Self { declarations, limits })
    }

    /// The names and declarations of the variables that `other` lacks, or has otherwise.
    pub fn beyond(&self, other: &Self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let all = self.declarations.iter().map(|(name, declaration)| (*name, *declaration));
        all.filter(|(name, declaration)| other.declarations.get(name) != Some(declaration) && carries_over(name))
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.declarations.contains_key(name)
    }

    /// The script that gives the shell `new` this one's options, limits and `umask`.
    pub fn options_for(&self, new: &Self) -> String {
        let mut script = String::new();
        for (from, to, switch, set) in [(self, new, "-s", "-o"), (new, self, "-u", "+o")] {
            for name in from.options_beyond(to, b"BASHOPTS") {
                script.push_str(&format!("builtin shopt {switch} {name}\n"));
            }
            for name in
                from.options_beyond(to, b"SHELLOPTS").iter().filter(|name| KEPT_OPTIONS.contains(&name.as_str()))
            {
                script.push_str(&format!("builtin set {set} {name}\n"));
            }
        }
        let (own, initial) = (String::from_utf8_lossy(self.limits), String::from_utf8_lossy(new.limits));
        let initial: Vec<String> = initial.lines().filter_map(limit_command).collect();
        script.extend(own.lines().filter_map(limit_command).filter(|command| !initial.contains(command)));
        script
    }

    /// The options that a variable such as `BASHOPTS` lists here, and not in `other`.
    fn options_beyond(&self, other: &Self, variable: &[u8]) -> Vec<String> {
        let listed = |listing: &Self| {
            let value = listing.declarations.get(variable).and_then(|declaration| parts(declaration)?.value);
            String::from_utf8_lossy(&unquote(value.unwrap_or_default())).into_owned()
        };
        let (own, others) = (listed(self), listed(other));
        let is_new = |name: &&str| !name.is_empty() && others.split(':').all(|known| known != *name);
        own.split(':').filter(is_new).map(str::to_owned).collect()
    }
}

/// The value that programs find in their environment, if the declaration gives them one.
pub(super) fn exported_value(declaration: &[u8]) -> Option<Vec<u8>> {
    let Parts { flags, value, .. } = parts(declaration)?;
    let is_array = flags.contains(&b'a') || flags.contains(&b'A');
    value.filter(|_| flags.contains(&b'x') && !is_array).map(unquote)
}

fn carries_over(name: &[u8]) -> bool {
    let is_bashs_own = name.starts_with(b"BASH_") && name != b"BASH_ENV";
    !is_bashs_own && !name.starts_with(b"__tollgate") && DYNAMIC.split(' ').all(|dynamic| dynamic.as_bytes() != name)
}

/// The command that sets what a line such as `open files (-n) 1024` or `umask 0022` shows.
fn limit_command(line: &str) -> Option<String> {
    let (described, value) = line.rsplit_once(' ')?;
    if described == "umask" {
        return Some(format!("builtin umask {value}\n"));
    }
    let flag = described.strip_suffix(')')?.rsplit_once('-')?.1;
    Some(format!("builtin ulimit -S{flag} {value}\n"))
}

/// The pieces of `declare -FLAGS NAME=VALUE`. The value is still quoted.
struct Parts<'a> {
    flags: &'a [u8],
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

fn parts(declaration: &[u8]) -> Option<Parts<'_>> {
    let mut words = declaration.strip_prefix(b"declare -")?.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b' ');
    let (flags, mut assignment) = (words.next()?, words.next()?.splitn(2, |byte| *byte == b'='));
    Some(Parts { flags, name: assignment.next()?, value: assignment.next() })
}

/// The length of the first statement, with its newline. Before bash 5.2, a quoted value may hold newlines too.
fn statement_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut open_quote, mut has_escapes) = (0, None, true);
    loop {
        match (*text.get(at)?, open_quote) {
            (b'\\', _) if has_escapes => at += 1,
            (b'\n', None) => return Some(at + 1),
            (quote @ (b'"' | b'\''), None) => {
                open_quote = Some(quote);
                has_escapes = quote == b'"' || text[..at].ends_with(b"$");
            }
            (byte, Some(quote)) if byte == quote => (open_quote, has_escapes) = (None, true),
            _ => {}
        }
        at += 1;
    }
}

/// The bytes that `"..."` or `$'...'` stands for, with the escapes that bash itself writes.
fn unquote(quoted: &[u8]) -> Vec<u8> {
    let ([b'"', inner @ .., _] | [b'$', b'\'', inner @ .., _] | inner) = quoted;
    let (mut rest, mut value) = (inner, Vec::with_capacity(inner.len()));
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return value,
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after)
            }
            [b'\\', letter, after @ ..] => (escaped(*letter), after),
            [byte, after @ ..] => (*byte, after),
        };
        value.push(byte);
    }
}

fn escaped(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        b'E' => 0x1b,
        other => other,
    }
}
