//! Reads a patch, in Codex's format or as a unified diff, into one shape.

mod codex;
mod unified;

use std::borrow::Cow;

use crate::error::PatchError;

/// A parsed patch, borrowing from its text.
#[derive(Debug)]
pub struct Patch<'a> {
    pub(crate) sections: Vec<Section<'a>>,
}

#[derive(Debug)]
pub(crate) struct Section<'a> {
    pub path: Cow<'a, str>,
    pub change: Change<'a>,
}

#[derive(Debug)]
pub(crate) enum Change<'a> {
    Add {
        content: String,
        mode: Option<u32>,
    },
    /// A unified diff also says, as hunks, what it expects the file to hold.
    Delete {
        hunks: Vec<Hunk<'a>>,
    },
    Update {
        /// The file to change if the section's own is missing: the other one of `diff -u A B`.
        otherwise: Option<Cow<'a, str>>,
        move_to: Option<Cow<'a, str>>,
        hunks: Vec<Hunk<'a>>,
        executable: Option<bool>,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Hunk<'a> {
    /// Lines to find, one after the other, before the hunk itself.
    pub anchors: Vec<&'a str>,
    /// How many lines the patch says come before the hunk.
    pub offset: Option<usize>,
    /// What follows the line numbers: by git's custom, the line that opens the function around the hunk.
    pub heading: Option<&'a str>,
    pub lines: Vec<Line<'a>>,
    pub at_end: bool,
    /// Set only where the patch adds or removes the file's final newline on purpose.
    pub final_newline: Option<bool>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Line<'a> {
    pub role: Role,
    pub text: &'a str,
    /// The line ends in CRLF within a diff whose own lines end in LF.
    pub crlf: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Context,
    Removed,
    Added,
}

impl Patch<'_> {
    /// Every path that it names, as written.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.sections.iter().flat_map(|section| {
            let other = match &section.change {
                Change::Update { move_to, otherwise, .. } => move_to.as_deref().or(otherwise.as_deref()),
                Change::Add { .. } | Change::Delete { .. } => None,
            };
            [&*section.path].into_iter().chain(other)
        })
    }

    pub fn only_deletes(&self) -> bool {
        self.sections.iter().all(|section| matches!(section.change, Change::Delete { .. }))
    }
}

impl<'a> Line<'a> {
    /// Editors and models drop the space of an empty context line, so an empty line counts as one.
    fn parse(line: &'a str, crlf: bool) -> Option<Self> {
        let role = match line.as_bytes().first() {
            None | Some(b' ') => Role::Context,
            Some(b'-') => Role::Removed,
            Some(b'+') => Role::Added,
            Some(_) => return None,
        };
        Some(Self { role, text: line.get(1..).unwrap_or_default(), crlf })
    }
}

impl Hunk<'_> {
    /// Takes note of a `\ No newline at end of file`, which speaks of the line before it.
    fn mark_unterminated(&mut self) {
        self.at_end = true;
        match self.lines.last().map(|line| line.role) {
            Some(Role::Removed) => self.final_newline = self.final_newline.or(Some(true)),
            _ => self.final_newline = Some(false),
        }
    }
}

/// The numbers of a `@@ -start,old +start,new @@` line.
struct Ranges {
    offset: usize,
    old: usize,
    new: usize,
}

impl Ranges {
    fn parse(line: &str) -> Option<Self> {
        let range = |text: &str| -> Option<(usize, usize)> {
            let (start, count) = text.split_once(',').unwrap_or((text, "1"));
            Some((start.parse().ok()?, count.parse().ok()?))
        };
        let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
        let ((start, old), (_, new)) = (range(old)?, range(rest.split(' ').next()?)?);
        // An empty range names the line before it, and any other its own first line.
        Some(Self { offset: start.saturating_sub(usize::from(old > 0)), old, new })
    }

    fn heading(line: &str) -> Option<&str> {
        line.get(2..)?.split_once("@@ ").map(|(_, heading)| heading).filter(|heading| !heading.trim().is_empty())
    }
}

impl<'a> Patch<'a> {
    pub fn parse(text: &'a str) -> Result<Self, PatchError> {
        let text = without_wrapper(text.trim_start_matches('\u{feff}').trim_start());
        let sections = if !looks_like_patch(text) && unified::recognises(text) {
            unified::parse(text)?
        } else {
            codex::parse(text)?
        };
        if sections.is_empty() {
            return Err(PatchError::Invalid("it is empty; name at least one file to add, update or delete".into()));
        }
        Ok(Self { sections })
    }
}

/// Whether `text` opens as a patch in Codex's format.
pub fn looks_like_patch(text: &str) -> bool {
    text.trim_start().starts_with(codex::BEGIN)
}

/// Models sometimes pass the here-document or Markdown fence along with the patch inside it.
fn without_wrapper(text: &str) -> &str {
    let Some((first, rest)) = text.split_once('\n') else { return text };
    let closer = match first.trim_end() {
        "<<EOF" | "<<'EOF'" | "<<\"EOF\"" => "EOF",
        "```" | "```diff" | "```patch" => "```",
        _ => return text,
    };
    rest.trim_end().strip_suffix(closer).unwrap_or(text)
}
