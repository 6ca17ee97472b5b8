//! Writes the pages of `docs/reference` from the code, and checks that the committed ones are current.

mod commands;
mod events;
mod routes;
mod settings;
mod source;

use regex::Regex;
use tollgate_testkit::repo_root;

use crate::read;

/// Compares a page with `body`, or with `UPDATE_DOCS` writes it.
fn assert_current(name: &str, title: &str, body: &str) {
    // A doc comment names a page by its path in the repository.
    let body = Regex::new(r"`docs/([a-z-]+\.md)`").unwrap().replace_all(body, "[$1](../$1)");
    let note = "<!-- Generated from the code by scripts/regenerate. Change the doc comments, and run that. -->";
    let page = format!("# {title}\n\n{note}\n\n{}\n", body.trim());
    let path = format!("docs/reference/{name}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repo_root().join(&path), &page).unwrap();
    }
    assert!(read(&path) == page, "{path} is out of date: run scripts/regenerate, and review the diff");
}

/// A Markdown table. A cell's lines are joined.
fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let cell = |text: &String| text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let rows: String = rows.iter().map(|row| format!("| {} |\n", row.each_ref().map(cell).join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N))
}

/// Blocks of Markdown one after another, without the empty ones.
fn blocks<const N: usize>(parts: [&str; N]) -> String {
    parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).map(|part| format!("{part}\n\n")).collect()
}
