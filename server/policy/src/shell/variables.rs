//! Which variables may be set without changing what a command is.

use super::word::Word;
use crate::listed;

/// Variables that choose a program, load code or point at configuration. So do those that start or end as in the next
/// two lists.
const SENSITIVE: &str = "ENV IFS HOME SHELL PS0 PS1 PS2 PS4 PROMPT_COMMAND GLOBIGNORE EXECIGNORE ZDOTDIR POSIXLY_CORRECT \
    CC CXX CPP LD AR AS FC RM MAKE MAKEFILES RUSTC RUSTDOC VISUAL BROWSER LESSOPEN LESSCLOSE GOROOT GOENV GOPROXY \
    GOTOOLCHAIN NODE PERL RUBY JAVA GO CARGO NPM PIP RANDOM SRANDOM OPTIND HISTCMD SECONDS path";
const SENSITIVE_PREFIXES: &str = "LD_ BASH GIT_ PYTHON PERL5 NODE_ NPM_CONFIG_ npm_config_ YARN_ CARGO_ RUSTUP_ PIP_ UV_ \
    PYTEST_ BUNDLE_ GEM_ XDG_ SSH_ DOCKER_ AWS_ CLOUDSDK_";
const SENSITIVE_SUFFIXES: &str = "PATH OPTS OPT OPTIONS FLAGS PAGER EDITOR _WRAPPER _HOME CONFIG _COMMAND _CMD _RUNNER \
    ASKPASS _PROXY _proxy _ARGS LIB";

/// Variables that only adjust output or behaviour, whatever their value.
const HARMLESS: &str = "CI TZ TERM LANG LANGUAGE NO_COLOR FORCE_COLOR COLUMNS DEBUG NODE_ENV NODE_NO_WARNINGS RUST_LOG \
    RUST_BACKTRACE PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONIOENCODING PYTHONUTF8 \
    CARGO_TERM_COLOR CARGO_INCREMENTAL CARGO_BUILD_JOBS CARGO_NET_OFFLINE GIT_TERMINAL_PROMPT GIT_OPTIONAL_LOCKS \
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_AUTHOR_DATE GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL GIT_COMMITTER_DATE";

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The name and value of `NAME=value`.
pub(crate) fn assignment(word: &Word) -> Option<(&str, &str)> {
    let (name, value) = word.text.split_once('=')?;
    Some((name.strip_suffix('+').unwrap_or(name), value)).filter(|(name, _)| is_name(name))
}

/// Whether a script may keep anything it likes in the shell variable `name`.
pub(crate) fn is_free(name: &str) -> bool {
    // Only zsh ties `path` to `PATH`, and scripts for bash use the name all the time.
    is_name(name) && (name == "path" || !is_sensitive(name))
}

/// Whether a known-safe command could openly set the variable `name`. `exported` is its value, if programs get it.
pub fn may_be_set_unasked(name: &str, exported: Option<&str>) -> bool {
    is_free(name) || exported.is_some_and(|value| objection(&Word::literal(&format!("{name}={value}"))).is_none())
}

fn is_sensitive(name: &str) -> bool {
    !listed(HARMLESS, name)
        && (listed(SENSITIVE, name)
            || SENSITIVE_PREFIXES.split_ascii_whitespace().any(|start| name.starts_with(start))
            || SENSITIVE_SUFFIXES.split_ascii_whitespace().any(|end| name.ends_with(end)))
}

/// Why `NAME=value`, put in a program's environment, makes it a different command.
///
/// No list names every variable that some program obeys, so an unknown one is harmless only with a value that is
/// neither a path, an option nor a command line.
pub(crate) fn objection(word: &Word) -> Option<String> {
    let Some((name, value)) = assignment(word) else {
        return Some("it sets a variable whose name is not plain".to_owned());
    };
    let inert = word.is_literal() && matches!(value, "" | "cat" | "true");
    if listed(HARMLESS, name) || inert && (name.ends_with("PAGER") || name.ends_with("EDITOR")) {
        return None;
    }
    let simple = word.is_literal()
        && !value.starts_with('-')
        && (!value.contains('/') || value.contains("://"))
        && value.chars().all(|c| c.is_alphanumeric() || "_-.,:@/+=%?*".contains(c));
    if is_sensitive(name) || !simple { Some(why_sensitive(name)) } else { None }
}

/// The reason for asking about a command that sets the variable `name`.
pub(crate) fn why_sensitive(name: &str) -> String {
    format!("it sets {name}, which can change which program or code runs")
}
