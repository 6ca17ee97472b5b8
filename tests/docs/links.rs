//! Every relative link in the Markdown pages leads to a file, and every anchor to a heading.

use std::path::{Path, PathBuf};

use regex::Regex;
use tollgate_testkit::repo_root;

use crate::{anchor, read};

/// The pages at the top of the repository, and those of the manual.
fn pages() -> Vec<PathBuf> {
    let files = ["", "docs", "docs/reference"].into_iter().flat_map(|it| repo_root().join(it).read_dir().unwrap());
    files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

fn has_anchor(page: &Path, wanted: &str) -> bool {
    let headings = Regex::new(r"(?m)^#+ (.+)$").unwrap();
    headings.captures_iter(&prose(page)).any(|heading| anchor(&heading[1]) == wanted)
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#\s]*)(?:#([^)\s]+))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        for found in link.captures_iter(&prose(&page)).filter(|found| !found[1].contains("://")) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has_anchor(&target, wanted.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
    }
    assert!(checked > 100, "the links were not found");
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
