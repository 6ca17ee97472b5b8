//! One file's section of a diff, in git's format.

use std::io::{self, Write};

use sha1::{Digest, Sha1};

use super::{Item, Side, Version, binary, text};
use crate::{
    entry::{Content, Entry},
    path::RelPath,
    turns::DiffStyle,
};

/// Comparing lines takes memory in step with their number, so a longer file is treated as binary.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub(super) struct Section {
    pub text: Vec<u8>,
    pub binary: bool,
}

/// `None` if the bytes that it needs cannot be had.
pub(super) fn section(
    item: Item,
    prefix: &str,
    style: DiffStyle,
    mut load: impl FnMut(Side, &RelPath, Content) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<Option<Section>> {
    let (Some((old_path, entry)), Some((new_path, _))) = (item.old.or(item.new), item.new.or(item.old)) else {
        return Ok(None);
    };
    let name = |side: &str, path: &RelPath| quote(&[side.as_bytes(), prefix.as_bytes(), path.as_bytes()].concat());
    let (a, b) = (name("a/", old_path), name("b/", new_path));
    let modes = (item.old.map(|(_, old)| mode(old, style)), item.new.map(|(_, new)| mode(new, style)));
    let content = |version: Version| version?.1.content();
    let same_bytes = entry.is_folder() || content(item.old).is_some() && content(item.old) == content(item.new);
    let mut out = Vec::new();
    // git knows no folders, and of a file's mode only whether it is executable.
    if entry.is_folder() && style == DiffStyle::Patch || same_bytes && modes.0 == modes.1 && old_path == new_path {
        return Ok(Some(Section { text: out, binary: false }));
    }

    writeln!(out, "diff --git {a} {b}")?;
    match modes {
        (None, Some(new)) => writeln!(out, "new file mode {new:06o}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old:06o}")?,
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old:06o}\nnew mode {new:06o}")?,
        _ => {}
    }
    if old_path != new_path {
        writeln!(out, "similarity index 100%\nrename from {}\nrename to {}", name("", old_path), name("", new_path))?;
    }
    if same_bytes {
        return Ok(Some(Section { text: out, binary: false }));
    }

    let mut bytes = |side, version: Version| match version {
        Some((path, Entry::File { content, .. })) => load(side, path, *content),
        Some((_, Entry::Symlink { target })) => Ok(Some(target.clone())),
        _ => Ok(Some(Vec::new())),
    };
    let (Some(old), Some(new)) = (bytes(Side::Old, item.old)?, bytes(Side::New, item.new)?) else { return Ok(None) };
    write!(out, "index {}..{}", object_id(item.old.map(|_| &*old)), object_id(item.new.map(|_| &*new)))?;
    match modes {
        (Some(old), Some(new)) if old == new => writeln!(out, " {old:06o}")?,
        _ => writeln!(out)?,
    }
    let a = if item.old.is_some() { &a } else { "/dev/null" };
    let b = if item.new.is_some() { &b } else { "/dev/null" };
    let binary = is_binary(&old) || is_binary(&new);
    if binary && style == DiffStyle::Patch {
        writeln!(out, "GIT binary patch")?;
        binary::literal(&new, &mut out)?;
        binary::literal(&old, &mut out)?;
    } else if binary {
        writeln!(out, "Binary files {a} and {b} differ ({} -> {} bytes)", old.len(), new.len())?;
    } else if old != new {
        // A tab marks the end of a name that has spaces in it.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        writeln!(out, "--- {a}{}\n+++ {b}{}", end(a), end(b))?;
        text::hunks(&old, &new, &mut out)?;
    }
    Ok(Some(Section { text: out, binary }))
}

/// `git apply` passes over such a line.
pub(super) fn note_omission(item: Item, out: &mut impl Write) -> io::Result<()> {
    let Some((path, _)) = item.new.or(item.old) else { return Ok(()) };
    writeln!(out, "# {} changed too, but its bytes were not kept", quote(path.as_bytes()))
}

fn mode(entry: &Entry, style: DiffStyle) -> u32 {
    match (entry, style) {
        (Entry::Symlink { .. }, _) => 0o120000,
        (Entry::Folder { mode }, _) => 0o040000 | mode,
        (Entry::File { mode, .. }, DiffStyle::Review { .. }) => 0o100000 | mode,
        (Entry::File { mode, .. }, DiffStyle::Patch) if mode & 0o100 != 0 => 0o100755,
        (Entry::File { .. }, DiffStyle::Patch) => 0o100644,
    }
}

fn is_binary(bytes: &[u8]) -> bool {
    bytes.len() > MAX_TEXT_BYTES || bytes.contains(&0)
}

fn object_id(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "0".repeat(40) };
    let digest = Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize();
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Quotes a name as C would, if it holds anything but plain ASCII: no name can then pass for a line of the diff.
pub fn quote(name: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let escaped: String = name.iter().map(escape).collect();
    if escaped.len() == name.len() && !escaped.ends_with(' ') { escaped } else { format!("\"{escaped}\"") }
}
