//! Specs of the file tools that take the parameters of Claude Code's own.

use serde_json::json;

use super::{BuiltIn, Offer, ToolHandlerKind as Kind, boolean, choice, integer, object, string};

const READ: &str = "Shows a file with line numbers, 2000 lines at a time, or shows you an image.
A very long line is shortened, unless you ask for it alone with limit 1.";

const WRITE: &str = "Creates a file, with any missing folders, or replaces all that a file holds.
To change part of a file, use edit.";

const EDIT: &str = "Replaces text in a file. old_string must match exactly, without the line numbers that read adds, \
and must occur only once unless replace_all is set.";

const GLOB: &str = "Lists the files whose paths match a pattern such as `src/**/*.ts`, the most recently changed first.
A pattern with no slash matches names at any depth. Folders that ignore files exclude are searched only if you name them.";

const GREP: &str = "Searches the contents of files for a regular expression, in ripgrep's syntax.
It passes over binary files, and what ignore files exclude.";

pub(super) fn tools() -> Vec<BuiltIn> {
    let file_path = string("An absolute path, or one relative to the workspace.");
    let read = json!({
        "file_path": file_path,
        "offset": integer(0, "The first line to show, counted from 1."),
        "limit": integer(1, "The most lines to show."),
    });
    let write = json!({"file_path": file_path, "content": string("All that the file is to hold.")});
    let edit = json!({
        "file_path": file_path,
        "old_string": string("The text to replace."),
        "new_string": string("The text to put in its place."),
        "replace_all": boolean("Replace every occurrence."),
    });
    let glob = json!({
        "pattern": string("The glob."),
        "path": string("The folder to search. Defaults to the workspace."),
        "limit": integer(1, "The most paths to return. Defaults to 100."),
    });
    let grep = json!({
        "pattern": string("The regular expression."),
        "path": string("The file or folder to search. Defaults to the workspace."),
        "glob": string("Search only files that match, such as `*.{ts,tsx}`. Spaces or commas separate several."),
        "type": string("Search only files of one of ripgrep's types, such as `py` or `rust`."),
        "output_mode": choice(
            &["files_with_matches", "content", "count"],
            "Paths (the default), matching lines, or the number of matches in each file.",
        ),
        "-i": boolean("Ignore case."),
        "-n": boolean("With content: number the lines. Defaults to true."),
        "-o": boolean("With content: show only the part that matches."),
        "-A": integer(0, "With content: lines to show after each match."),
        "-B": integer(0, "With content: lines to show before each match."),
        "-C": integer(0, "With content: lines to show on both sides."),
        "context": integer(0, "The same as -C."),
        "multiline": boolean("Let a match span lines, and `.` match a line break."),
        "head_limit": integer(0, "The most lines of output. Defaults to 250; 0 means as many as fit."),
        "offset": integer(0, "How many lines of output to pass over first."),
    });
    [
        ("read", Kind::Read, READ, object(read, &["file_path"])),
        ("write", Kind::Write, WRITE, object(write, &["file_path", "content"])),
        ("edit", Kind::Edit, EDIT, object(edit, &["file_path", "old_string", "new_string"])),
        ("glob", Kind::Glob, GLOB, object(glob, &["pattern"])),
        ("grep", Kind::Grep, GREP, object(grep, &["pattern"])),
    ]
    .map(|(name, kind, description, parameters)| BuiltIn::new(name, kind, Offer::OnRequest, description, parameters))
    .into()
}
