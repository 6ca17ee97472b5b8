//! Gathers a plan's preview, file by file, in git's format.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::edit::preview;
use crate::edit::text::{Splice, Text};

/// A patch need not spell out what it deletes or overwrites, so that part of the preview has its own bound.
const MAX_OLD_BYTES: u64 = 1 << 20;

pub(super) struct Diff {
    root: PathBuf,
    pub text: String,
    old_bytes_left: u64,
}

/// What a file held before it was deleted or overwritten.
pub(super) enum Old {
    Nothing,
    Shown(Vec<u8>),
    Unshown { size: u64 },
}

impl Diff {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), text: String::new(), old_bytes_left: MAX_OLD_BYTES }
    }

    /// Takes room for `size` bytes of old content, if there is any left.
    pub fn admit(&mut self, size: u64) -> bool {
        self.old_bytes_left.checked_sub(size).map(|left| self.old_bytes_left = left).is_some()
    }

    /// A file that is added, deleted (`new` is `None`) or overwritten.
    pub fn whole(&mut self, path: &Path, old: &Old, new: Option<&[u8]>, mode: u32) {
        let existed = !matches!(old, Old::Nothing);
        self.open(path, path);
        if !existed || new.is_none() {
            self.line(format_args!("{} file mode {mode:o}", if existed { "deleted" } else { "new" }));
        }
        self.sides(existed.then_some(path), new.map(|_| path));
        let old = match old {
            Old::Shown(bytes) => bytes.as_slice(),
            Old::Nothing => &[],
            Old::Unshown { size } => {
                self.line(format_args!("(the old content, {size} bytes, is not shown)"));
                &[]
            }
        };
        let new = new.unwrap_or_default();
        if !(old.is_empty() && new.is_empty()) {
            preview::write_whole(&mut self.text, old, new);
        }
    }

    /// A file whose content is replaced, shown as the lines that differ.
    pub fn overwritten(&mut self, path: &Path, old: &[u8], new: &[u8]) {
        self.open(path, path);
        self.sides(Some(path), Some(path));
        preview::write_differences(&mut self.text, old, new);
    }

    pub fn renamed(&mut self, from: &Path, to: &Path) {
        self.open(from, to);
        let (from, to) = (self.name("", from), self.name("", to));
        self.line(format_args!("rename from {from}\nrename to {to}"));
    }

    pub fn mode_changed(&mut self, path: &Path, executable: bool) {
        self.open(path, path);
        let (old, new) = if executable { (644, 755) } else { (755, 644) };
        self.line(format_args!("old mode 100{old}\nnew mode 100{new}"));
    }

    pub fn edited(&mut self, path: &Path, text: &Text, splices: &[Splice]) {
        if !splices.is_empty() {
            self.open(path, path);
            self.sides(Some(path), Some(path));
            preview::write_hunks(&mut self.text, text, splices);
        }
    }

    fn open(&mut self, from: &Path, to: &Path) {
        let (from, to) = (self.name("a/", from), self.name("b/", to));
        self.line(format_args!("diff --git {from} {to}"));
    }

    fn sides(&mut self, from: Option<&Path>, to: Option<&Path>) {
        let side = |prefix, path: Option<&Path>| path.map_or("/dev/null".into(), |path| self.name(prefix, path));
        let (from, to) = (side("a/", from), side("b/", to));
        self.line(format_args!("--- {from}\n+++ {to}"));
    }

    fn line(&mut self, line: std::fmt::Arguments) {
        let _ = writeln!(self.text, "{line}");
    }

    /// A path outside the root stays absolute, so that it stands out. Quoting keeps a name from forging lines.
    fn name(&self, prefix: &str, path: &Path) -> String {
        let name = path.strip_prefix(&self.root).map_or(path.to_owned(), |inside| Path::new(prefix).join(inside));
        if let Some(plain) = name.to_str().filter(|name| !name.contains(|c: char| c.is_control() || c == '"')) {
            return plain.to_owned();
        }
        let escape = |byte: &u8| match byte {
            b'"' | b'\\' | ..b' ' | 0x7F.. => format!("\\{byte:03o}"),
            _ => char::from(*byte).to_string(),
        };
        format!("\"{}\"", name.as_os_str().as_bytes().iter().map(escape).collect::<String>())
    }
}
