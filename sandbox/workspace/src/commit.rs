//! A git commit, read from the bytes of its object.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How many bytes of a subject or an author a list shows.
const LONGEST_LINE: usize = 200;

/// A commit, as one line of a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CommitLine {
    pub id: String,
    pub subject: String,
    /// `Name <address>`, as the commit claims.
    pub author: String,
}

/// Ids are in hex.
pub struct Commit {
    pub tree: String,
    pub parents: Vec<String>,
    /// When it was committed, in seconds.
    pub time: i64,
    pub line: CommitLine,
}

impl Commit {
    /// Like git, it takes as parents only the lines that come right after the tree's.
    pub fn parse(id: &str, bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let (head, message) = text.split_once("\n\n").unwrap_or((&text, ""));
        let mut lines = head.split('\n');
        let tree = lines.next()?.strip_prefix("tree ")?.to_owned();
        let parents = lines.map_while(|line| Some(line.strip_prefix("parent ")?.to_owned())).collect();
        let person = |role| head.split('\n').find_map(|line| line.strip_prefix(role)?.rsplit_once('>'));
        let time = person("committer ").and_then(|(_, when)| when.split_whitespace().next()?.parse().ok());
        let author = person("author ").map(|(who, _)| format!("{who}>")).unwrap_or_default();
        let subject = message.trim_start().lines().next().unwrap_or_default();
        let line = CommitLine { id: id.to_owned(), subject: shortened(subject), author: shortened(&author) };
        Some(Self { tree, parents, time: time.unwrap_or_default(), line })
    }
}

fn shortened(text: &str) -> String {
    if text.len() <= LONGEST_LINE {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(LONGEST_LINE)])
}
