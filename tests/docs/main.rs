//! The manual: its guide runs as it is shown, its references are current, and its links lead somewhere.
#![cfg(test)]

mod guide;
mod links;
mod reference;

use tollgate_testkit::repo_root;

/// A file of the repository.
fn read(path: impl AsRef<std::path::Path>) -> String {
    let path = repo_root().join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
