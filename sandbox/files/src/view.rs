//! `read` and the text editor's `view`: numbered lines of a file, or two levels of a folder.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tollgate_patch::{open_file, resolve, wide_encoding};

use crate::list::Walk;
use crate::{Job, JobError};

/// How far a file is read in search of a line. A sparse file can be of any size.
const MAX_SCANNED_BYTES: u64 = 4 << 30;
const MAX_LINE_BYTES: usize = 2000;

/// The job that shows a file or a folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ViewText {
    pub cwd: PathBuf,
    pub path: String,
    /// The first and last line, from 1. A last line of -1 is the end of the file.
    pub range: Option<(i64, i64)>,
    pub max_bytes: usize,
    pub style: ViewStyle,
}

/// Which tool's words frame the lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViewStyle {
    Editor,
    Read,
}

impl Job for ViewText {
    const NAME: &'static str = "view_text";
    type Output = String;

    fn run(self, _: Vec<OwnedFd>) -> Result<String, JobError> {
        let path = resolve(&self.cwd, self.path.as_ref()).map_err(|error| self.failed(&error))?;
        match (path.is_dir(), self.range) {
            (true, None) => self.folder(&path),
            (true, Some(_)) if self.style == ViewStyle::Read => self.folder(&path),
            (true, Some(_)) => Err(JobError::invalid("`view_range` is not allowed when `path` is a directory.")),
            (false, None) => self.file(&path, 1, i64::MAX),
            (false, Some((first @ 1.., -1))) => self.file(&path, first, i64::MAX),
            (false, Some((first @ 1.., last))) if last >= first => self.file(&path, first, last),
            (false, Some((first, last))) => Err(JobError::invalid(format!(
                "Invalid `view_range`: [{first}, {last}]. Lines count from 1, and the second is -1 or not before the first."
            ))),
        }
    }
}

impl ViewText {
    fn failed(&self, error: &io::Error) -> JobError {
        JobError::io(format_args!("Cannot view {}", self.path), error).offering_near(&self.cwd, &self.path)
    }

    fn folder(&self, path: &Path) -> Result<String, JobError> {
        let mut text = format!("Files and directories up to 2 levels deep in {}, without hidden ones:\n", self.path);
        for entry in Walk::new(path, 2, |entry| !entry.label.starts_with('.')).map_err(|error| self.failed(&error))? {
            if text.len() >= self.max_bytes {
                return Ok(text + "[There are more. View a subdirectory to see them.]\n");
            }
            text += &format!("{}\n", entry.path.with_file_name(entry.label).display());
        }
        Ok(text)
    }

    fn file(&self, path: &Path, first: i64, last: i64) -> Result<String, JobError> {
        let failed = |error| self.failed(&error);
        let mut reader = BufReader::with_capacity(64 << 10, open_file(path).map_err(failed)?.take(MAX_SCANNED_BYTES));
        let start = reader.fill_buf().map_err(failed)?;
        let binary = if start.contains(&0) { Some("binary") } else { None };
        if let Some(kind) = wide_encoding(start).or(binary) {
            return Err(JobError::invalid(format!("Cannot view {}: it is {kind}, not UTF-8 text.", self.path)));
        }
        if start.starts_with("\u{feff}".as_bytes()) {
            reader.consume(3);
        }
        let (mut text, parameter) = match self.style {
            ViewStyle::Editor => (format!("Here's the result of running `cat -n` on {}:\n", self.path), "view_range"),
            ViewStyle::Read => (String::new(), "offset"),
        };
        for number in 1.. {
            if reader.fill_buf().map_err(failed)?.is_empty() {
                if number > first || first == 1 {
                    break;
                }
                return Err(JobError::invalid(format!("Invalid `{parameter}`: the file has {} lines.", number - 1)));
            }
            if number < first {
                reader.skip_until(b'\n').map_err(failed)?;
                continue;
            }
            if number > last && self.style == ViewStyle::Editor {
                break;
            }
            // One line that is asked for by itself may take all the room.
            let longest = if first == last { self.max_bytes } else { MAX_LINE_BYTES.min(self.max_bytes) };
            let line = format!("{number:6}\t{}\n", shortened_line(&mut reader, longest).map_err(failed)?);
            if number > last || (number > first && text.len() + line.len() > self.max_bytes) {
                return Ok(text + &format!("[Cut short at line {number}. Use {parameter} to see more.]\n"));
            }
            text += &line;
        }
        Ok(if text.is_empty() { "[The file is empty.]\n".to_owned() } else { text })
    }
}

/// Reads a whole line, and gives its first `longest` bytes without its ending.
fn shortened_line(reader: &mut impl BufRead, longest: usize) -> io::Result<String> {
    let mut start = Vec::new();
    reader.by_ref().take(longest as u64 + 2).read_until(b'\n', &mut start)?;
    let rest = if start.ends_with(b"\n") { 0 } else { reader.skip_until(b'\n')? };
    let text = String::from_utf8_lossy(&start);
    let line = text.lines().next().unwrap_or_default();
    if rest == 0 {
        return Ok(line.to_owned());
    }
    Ok(format!("{}… [shortened from {} bytes]", &line[..line.floor_char_boundary(longest)], start.len() + rest))
}
