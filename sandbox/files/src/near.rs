//! Finds the file that a model meant, when the name that it gave looks the same as the real one.
//!
//! macOS puts U+202F in the names of screenshots and decomposes accents, and a model sees neither.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::{JobError, JobErrorKind};

const MAX_SCANNED_NAMES: usize = 100_000;

impl JobError {
    /// If this says that `path` is missing, adds the name of a file that looks like it.
    pub(crate) fn offering_near(mut self, cwd: &Path, path: impl AsRef<Path>) -> Self {
        if self.kind == JobErrorKind::NotFound
            && let Some(near) = near(cwd, path.as_ref()).filter(|near| near != path.as_ref())
        {
            let near = near.to_string_lossy();
            let escaped: String = near.chars().map(json_escape).collect();
            self.message += &format!(
                "\nDid you mean {near}? It differs only in Unicode spaces or normal form. In JSON it is \"{escaped}\"."
            );
        }
        self
    }
}

fn near(cwd: &Path, path: &Path) -> Option<PathBuf> {
    let mut found = PathBuf::new();
    for part in path {
        if cwd.join(&found).join(part).exists() {
            found.push(part);
            continue;
        }
        let wanted = part.to_str()?;
        let names = cwd.join(&found).read_dir().ok()?.flatten().take(MAX_SCANNED_NAMES).map(|entry| entry.file_name());
        // The compatibility form also turns every kind of space into a plain one.
        found.push(names.filter_map(|name| name.into_string().ok()).find(|name| name.nfkc().eq(wanted.nfkc()))?);
    }
    Some(found)
}

fn json_escape(character: char) -> String {
    match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    }
}
