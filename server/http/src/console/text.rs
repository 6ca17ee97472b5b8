//! Shows untrusted text as what it is: markup stays text, and characters that have no look get one.

use std::{
    fmt::{self, Display, Write},
    sync::LazyLock,
};

use askama::filters::{Escaper, Html, Safe};
use chrono::{SecondsFormat, Utc};
use regex::Regex;
pub use tollgate_core::text::*;
use tollgate_model::Time;
use tollgate_tools::{Style, on_screen};

static GAP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:[ \t]*\n){5,}|[ \t]{200,}").expect("a valid pattern"));

/// A quotation starts and ends with a word, so that a command's own backticks within it seldom end it.
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)(?:^|[ (])`(.+?)`(?:$|[ ,.:;)])").expect("a valid pattern"));

fn escaped<W: Write>(out: &mut W, text: &str) -> fmt::Result {
    Html.write_escaped_str(out, text)
}

/// The escaper of every template, so that no page can forget it.
#[derive(Clone, Copy)]
pub struct Visible;

impl Escaper for Visible {
    fn write_escaped_str<W: Write>(&self, mut out: W, text: &str) -> fmt::Result {
        reveal(&mut out, text, BRACKETS, escaped)
    }
}

/// Text whose unseen characters get a mark that no text can imitate.
pub struct Code<T>(T);

pub fn code<T: AsRef<str>>(text: T) -> Safe<Code<T>> {
    Safe(Code(text))
}

impl<T: AsRef<str>> Display for Code<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        reveal(f, self.0.as_ref(), ["<span class=\"unseen\">", "</span>"], escaped)
    }
}

/// A command, in which a gap that would push the rest out of sight gives way to a mark.
pub fn script(text: &str) -> Safe<String> {
    let (mut out, mut done) = (String::new(), 0);
    for gap in GAP.find_iter(text) {
        let (mark, end) = match gap.as_str().matches('\n').count() {
            0 => (counted(gap.len(), "space"), ""),
            lines => (counted(lines, "line break"), "\n"),
        };
        out += &format!("{}<span class=\"unseen\">{mark}</span>{end}", Code(&text[done..gap.start()]));
        done = gap.end();
    }
    Safe(format!("{out}{}", Code(&text[done..])))
}

/// What a command printed, as a terminal shows it. Its colours are for a dark ground: see `code.css`.
pub fn output(text: impl AsRef<str>) -> Safe<String> {
    let styled = |(style, stretch): (Style, String)| {
        let classes = [
            style.ink.map(|colour| format!("ink-{colour}")),
            style.ground.map(|colour| format!("ground-{colour}")),
            style.is_bold.then(|| "bold".into()),
            style.is_underlined.then(|| "underlined".into()),
        ];
        match classes.into_iter().flatten().collect::<Vec<_>>().join(" ").as_str() {
            "" => Code(stretch).to_string(),
            classes => format!("<span class=\"{classes}\">{}</span>", Code(stretch)),
        }
    };
    Safe(on_screen(text.as_ref()).into_iter().map(styled).collect())
}

/// A message whose parts in backticks are shown as code.
pub fn prose(message: impl AsRef<str>) -> Safe<String> {
    let (message, mut out, mut done) = (message.as_ref(), String::new(), 0);
    for quoted in QUOTED.captures_iter(message).filter_map(|found| found.get(1)) {
        out += &format!("{}<code>{}</code>", Code(&message[done..quoted.start() - 1]), Code(quoted.as_str()));
        done = quoted.end() + 1;
    }
    Safe(format!("{out}{}", Code(&message[done..])))
}

/// Words, as a shell would read them back.
pub fn words(words: &[String]) -> String {
    let quoted = words.iter().map(|word| shlex::try_quote(word).unwrap_or(word.into()));
    quoted.collect::<Vec<_>>().join(" ")
}

pub fn bytes(count: u64) -> String {
    let unit = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|(size, _)| count as f64 >= *size);
    unit.map_or(format!("{count} B"), |(size, unit)| format!("{:.1} {unit}", count as f64 / size))
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{:.0} ms", seconds * 1000.0),
        ..9.95 => format!("{seconds:.1} s"),
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A `time` element that says how long ago, or how soon. The page's script keeps it current.
pub struct When(Time);

pub fn when(time: &Time) -> Safe<When> {
    Safe(When(*time))
}

impl Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.0.to_rfc3339_opts(SecondsFormat::Secs, true);
        let seconds = (Utc::now() - self.0).num_seconds();
        let unit = [(86400, "d"), (3600, "h"), (60, "m")].into_iter().find(|(size, _)| seconds.abs() >= *size);
        let words = match unit {
            None => "now".to_owned(),
            Some((size, unit)) if seconds > 0 => format!("{}{unit} ago", seconds / size),
            Some((size, unit)) => format!("in {}{unit}", -seconds / size),
        };
        write!(f, "<time datetime=\"{exact}\" title=\"{exact}\" data-relative>{words}</time>")
    }
}
