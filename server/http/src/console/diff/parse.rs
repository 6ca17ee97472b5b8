//! Reads a unified diff into files and numbered lines. What it does not understand, it still shows.

const BINARY: &str = "binary file";

#[derive(Default)]
pub struct File<'a> {
    pub path: String,
    /// Such as a changed mode, a rename or "binary".
    pub notes: Vec<String>,
    pub added: usize,
    pub removed: usize,
    pub lines: Vec<Line<'a>>,
}

pub struct Line<'a> {
    pub class: &'static str,
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub text: &'a str,
}

/// One side of a hunk: the next line's number, and how many lines are left.
#[derive(Default, Clone, Copy)]
struct Side {
    next: u64,
    left: u64,
}

impl Side {
    fn parse(range: &str) -> Option<Self> {
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        Some(Self { next: start.parse().ok()?, left: count.parse().ok()? })
    }

    fn take(&mut self) -> Option<u64> {
        self.left = self.left.saturating_sub(1);
        self.next = self.next.saturating_add(1);
        Some(self.next - 1)
    }
}

fn hunk(header: &str) -> Option<(Side, Side)> {
    let (old, rest) = header.strip_prefix("@@ -")?.split_once(" +")?;
    Some((Side::parse(old)?, Side::parse(rest.split(' ').next()?)?))
}

/// A file's real name, from one that git may have quoted and prefixed with `side`.
fn path(name: &str, side: &str) -> String {
    let name = name.trim_end_matches('\t');
    let name = unquoted(name).unwrap_or_else(|| name.to_owned());
    name.strip_prefix(side).unwrap_or(&name).to_owned()
}

/// Undoes C's quoting. A name that is no text, or has a line break or a tab, is clearer as it is.
fn unquoted(name: &str) -> Option<String> {
    let (mut rest, mut bytes) = (name.strip_prefix('"')?.strip_suffix('"')?, Vec::new());
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (byte, length) = match escape.bytes().next()? {
            byte @ (b'"' | b'\\') => (byte, 1),
            _ => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
        };
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend(rest.as_bytes());
    String::from_utf8(bytes).ok().filter(|name| !name.contains(['\n', '\t']))
}

/// What a mode such as `100644` says that a path is, and its permissions if they are not the usual ones.
fn kind(mode: &str) -> String {
    match mode.split_at_checked(2).unwrap_or_default() {
        ("10", "0644") => "file".into(),
        ("10", "0755") => "executable file".into(),
        ("12", _) => "symbolic link".into(),
        ("16", _) => "submodule".into(),
        ("04", "0000" | "0755") => "folder".into(),
        ("04", permissions) => format!("folder with mode {}", permissions.strip_prefix('0').unwrap_or(permissions)),
        ("10", permissions) => format!("file with mode {}", permissions.strip_prefix('0').unwrap_or(permissions)),
        _ => format!("file with mode {mode}"),
    }
}

/// A line of a file's header in plain words, unless it says nothing to a reader.
fn note(line: &str) -> Option<String> {
    let modes =
        [("new file mode ", "new"), ("deleted file mode ", "deleted"), ("old mode ", "was:"), ("new mode ", "now:")];
    if let Some((mode, word)) = modes.iter().find_map(|(start, word)| Some((line.strip_prefix(start)?, word))) {
        return Some(format!("{word} {}", kind(mode)));
    }
    if let Some(name) = line.strip_prefix("rename from ") {
        return Some(format!("renamed from {}", path(name, "")));
    }
    if let Some(sizes) = line.strip_prefix("Binary files ").and_then(|rest| rest.rsplit_once(" differ")) {
        return Some(format!("{BINARY}{}", sizes.1.replace("->", "→")));
    }
    if line.starts_with("index ") || line.starts_with("similarity index ") {
        return line.ends_with(" 120000").then(|| kind("120000"));
    }
    Some(line.strip_prefix("# ").unwrap_or(line).to_owned())
}

pub fn files(diff: &str) -> Vec<File<'_>> {
    let mut files = Vec::new();
    let (mut file, mut is_encoded) = (File::default(), false);
    let (mut old, mut new) = (Side::default(), Side::default());
    for line in diff.split_terminator('\n') {
        // Only the counts tell a removed "-- x" from the next file's header.
        let in_hunk = old.left > 0 || new.left > 0;
        let text = line.get(1..).unwrap_or(line);
        if line == "GIT binary patch" {
            file.notes.push(BINARY.into());
            is_encoded = true;
        } else if is_encoded && !line.starts_with("diff --git ") {
            // Its encoded contents say nothing to a reader.
        } else if line.starts_with('\\') {
            file.lines.push(Line { class: "hunk", old: None, new: None, text: line });
        } else if in_hunk && line.starts_with('+') {
            file.added += 1;
            file.lines.push(Line { class: "added", old: None, new: new.take(), text });
        } else if in_hunk && line.starts_with('-') {
            file.removed += 1;
            file.lines.push(Line { class: "removed", old: old.take(), new: None, text });
        } else if in_hunk && line.starts_with(' ') {
            file.lines.push(Line { class: "same", old: old.take(), new: new.take(), text });
        } else if let Some(sides) = hunk(line) {
            (old, new) = sides;
            file.lines.push(Line { class: "hunk", old: None, new: None, text: line });
        } else if let Some(names) = line.strip_prefix("diff --git ") {
            (old, new, is_encoded) = Default::default();
            // The two names are the same unless a later line says otherwise.
            let name = names.get(names.len() / 2 + 1..).unwrap_or(names);
            files.push(std::mem::replace(&mut file, File { path: path(name, "b/"), ..File::default() }));
        } else if let Some(name) = line.strip_prefix("--- ") {
            if !file.lines.is_empty() {
                files.push(std::mem::take(&mut file));
            }
            file.path = path(name, "a/");
        } else if let Some(name) = line.strip_prefix("+++ ") {
            file.path = if name == "/dev/null" { file.path } else { path(name, "b/") };
        } else if let Some(name) = line.strip_prefix("rename to ") {
            file.path = path(name, "");
        } else {
            file.notes.extend(note(line));
        }
    }
    files.push(file);
    files.retain(|file| !(file.path.is_empty() && file.notes.is_empty() && file.lines.is_empty()));
    files
}
