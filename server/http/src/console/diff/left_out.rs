//! The files that a diff has no room for, each of which can be opened by itself.

use askama::Template;
use tollgate_model::Error;
use tollgate_workspace::{FileChange, Summary};

use super::{address, part};
use crate::console::{
    page::{Fields, Page},
    text,
};

/// With more files than this, their list starts folded.
const LONGEST_OPEN: usize = 5;

#[derive(Template)]
#[template(path = "diff/left_out.html")]
pub struct LeftOut {
    /// Each path, with the address of its own diff.
    files: Vec<(String, Option<String>)>,
    total: u64,
}

impl LeftOut {
    /// `source` is an address whose handler answers [`only_path`] with [`alone`], if the files can still be read.
    pub fn new(files: &[FileChange], total: u64, source: Option<String>) -> Self {
        // A name may begin or end with a space, which a field loses, so it stands between slashes.
        let link =
            |path| source.as_ref().map(|source| address(source, Fields::default().with("only", format!("/{path}/"))));
        let omitted = files.iter().filter(|file| file.omitted);
        Self { files: omitted.map(|file| (file.path.clone(), link(&file.path))).collect(), total }
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }
}

/// The path that a link of [`LeftOut`] asks for.
pub fn only_path(query: &Fields) -> Option<String> {
    Some(query.get("only")?.strip_prefix('/')?.strip_suffix('/')?.to_owned())
}

/// Shows the diff of one file on a page of its own.
pub fn alone(diff: &str, summary: &Summary, source: String, query: &Fields) -> Page {
    if summary.omitted > 0 {
        let why =
            "this file is too large to compare, or its bytes were not kept (effects.max_file_mb, effects.max_store_mb)";
        return Err(Error::Conflict(why.into()).into());
    }
    if summary.total == 0 {
        return Err(Error::NotFound("this file is not among the changes".into()).into());
    }
    part(diff, source, query)
}
