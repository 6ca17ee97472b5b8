//! The agents and frameworks that people use, as their real programs, against a scripted model.
#![cfg(test)]

mod agents;
mod frameworks;
mod model;
mod project;
mod pull;

use tollgate_testkit::repo_root;

/// The code blocks of one language in a page of the docs.
fn snippets(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repo_root().join("docs").join(page)).unwrap();
    let opening = format!("```{language}\n");
    page.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
