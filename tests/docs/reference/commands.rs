//! The reference of the command line, from the binary's own `--help`.

use std::process::Command;

use tollgate_testkit::binary;

use super::{assert_current, blocks, table};
use crate::anchor;

/// The group of options that every command has which talks to a server.
const CONNECTION: &str = "Connection";
/// How far clap indents a meaning that it puts below its option.
const MEANING_INDENT: &str = "          ";

/// What `--help` prints for one command.
struct Help {
    about: String,
    usage: String,
    entries: Vec<Entry>,
}

/// A subcommand, an argument or an option.
struct Entry {
    group: String,
    name: String,
    meaning: String,
}

impl Help {
    fn of(command: &str) -> Self {
        // With no variables, neither their values nor this user's home folder is in the text.
        let output = Command::new(binary()).args(command.split(' ').skip(1)).arg("--help").env_clear().output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        let (about, rest) = text.split_once("Usage: ").unwrap_or_else(|| panic!("{command} has no help"));
        let (usage, rest) = rest.split_once("\n\n").unwrap();
        let (mut entries, mut group) = (Vec::<Entry>::new(), "");
        for line in rest.lines().filter(|line| !line.trim().is_empty()) {
            if let Some(more) = line.strip_prefix(MEANING_INDENT) {
                entries.last_mut().unwrap().meaning += &format!(" {more}");
            } else if line.starts_with(' ') {
                let (name, meaning) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push(Entry { group: group.into(), name: name.into(), meaning: meaning.into() });
            } else {
                group = line.trim_end_matches(':');
            }
        }
        entries.retain(|entry| !["help", "-h, --help"].contains(&entry.name.as_str()));
        Self { about: about.into(), usage: usage.into(), entries }
    }

    fn in_groups<'a>(&'a self, groups: &'a [&str]) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| groups.contains(&entry.group.as_str()))
    }

    fn options(&self, groups: &[&str]) -> String {
        let row = |entry: &Entry| [format!("`{}`", entry.name), entry.meaning.replace("=]", "]")];
        table(["Argument", "Meaning"], &self.in_groups(groups).map(row).collect::<Vec<_>>())
    }
}

/// The sections of a command and of all those beneath it.
fn render(command: &str) -> String {
    let help = Help::of(command);
    let inner: Vec<_> = help.in_groups(&["Commands"]).map(|it| (format!("{command} {}", it.name), it)).collect();
    let link =
        |(name, entry): &(String, &Entry)| [format!("[`{}`](#{})", entry.name, anchor(name)), entry.meaning.clone()];
    let commands = table(["Command", "Does"], &inner.iter().map(link).collect::<Vec<_>>());
    let is_client = inner.is_empty() && help.in_groups(&[CONNECTION]).next().is_some();
    let connection = if is_client { "It takes [the options for reaching a server](#reaching-a-server)." } else { "" };
    let groups: Vec<_> = help.entries.iter().map(|entry| entry.group.as_str()).collect();
    let own: Vec<_> = groups.into_iter().filter(|group| !["Commands", CONNECTION].contains(group)).collect();
    let usage = format!("```\n{}\n```", help.usage);
    let section = blocks([&format!("## `{command}`"), &help.about, &usage, &commands, &help.options(&own), connection]);
    inner.iter().fold(section, |page, (name, _)| page + &render(name))
}

#[test]
fn the_page_is_current() {
    let connection = Help::of("tollgate reload").options(&[CONNECTION]);
    assert_current(
        "commands.md",
        "Command line reference",
        &blocks([&render("tollgate"), "## Reaching a server", &connection]),
    );
}
