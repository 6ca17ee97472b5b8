//! Finds out which call a process belongs to, and whether it works for a `git push`.
//!
//! The runner above each command carries the call's tag as its process name, so no table has to be kept in step. A
//! command can give itself such a name, but cannot rename the processes above it, and the topmost name wins.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

/// The start of a tagged process's name. With 13 digits of base 32, it fills the 15 bytes that a name can have.
const PREFIX: &str = "t:";
const RADIX: u32 = 32;
const MAX_DEPTH: usize = 256;
const MAX_ARGUMENT_BYTES: u64 = 64 << 10;

/// Attributes the connections of this process's descendants to `tag`.
pub fn mark(tag: u64) -> io::Result<()> {
    let digits = (0..13).rev().filter_map(|place| char::from_digit((tag >> (5 * place)) as u32 % RADIX, RADIX));
    let name: String = PREFIX.chars().chain(digits).collect();
    Ok(nix::sys::prctl::set_name(&CString::new(name)?)?)
}

/// The tag that a process of this name was marked with.
pub fn tag_of_name(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix(PREFIX)?, RADIX).ok()
}

/// What `/proc` says of one thread.
pub struct Caller {
    pub process: Pid,
    parent: Pid,
    mark: Option<u64>,
    is_git: bool,
}

/// What a thread and its ancestors show, beneath the process that asks.
#[derive(Default)]
pub struct Lineage {
    /// The tag of the topmost marked ancestor.
    pub tag: Option<u64>,
    /// Whether one of them is a `git push`.
    pub by_git_push: bool,
}

impl Caller {
    pub fn of(proc_dir: BorrowedFd, thread: Pid) -> nix::Result<Self> {
        let file = openat(proc_dir, format!("{thread}/status").as_str(), OFlag::O_CLOEXEC, Mode::empty())?;
        let mut buffer = [0; 256];
        let length = nix::unistd::read(file, &mut buffer)?;
        // The kernel escapes line breaks in a name, so a name cannot pose as a later field.
        let status = String::from_utf8_lossy(&buffer[..length]);
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name));
        let pid = |name| field(name).and_then(|id| id.parse().ok()).map(Pid::from_raw).ok_or(Errno::ESRCH);
        let name = field("Name:\t");
        let (mark, is_git) = (name.and_then(tag_of_name), name == Some("git"));
        Ok(Self { process: pid("Tgid:\t")?, parent: pid("PPid:\t")?, mark, is_git })
    }

    pub fn lineage(&self, proc_dir: BorrowedFd) -> Lineage {
        let (mut tag, mut next, own) = (None, self.parent, Pid::this());
        let mut by_git_push = self.is_git_push(proc_dir);
        for _ in 0..MAX_DEPTH {
            if next == own || next.as_raw() <= 1 {
                return Lineage { tag, by_git_push };
            }
            if let Ok(ancestor) = Self::of(proc_dir, next) {
                by_git_push = by_git_push || ancestor.is_git_push(proc_dir);
                (tag, next) = (ancestor.mark.or(tag), ancestor.parent);
            } else {
                // An ancestor has just exited, and its children have moved up: start again.
                let Ok(moved) = Self::of(proc_dir, self.process) else { break };
                (tag, next) = (None, moved.parent);
            }
        }
        Lineage::default()
    }

    /// A git whose arguments cannot all be read counts as one.
    fn is_git_push(&self, proc_dir: BorrowedFd) -> bool {
        self.is_git && self.arguments(proc_dir).is_none_or(|words| words.iter().any(|word| word == b"push"))
    }

    /// Whether it is a `git clone` that copies the objects which it cannot link. With `--local`, it gives up instead.
    pub fn is_git_clone_that_may_copy(&self, proc_dir: BorrowedFd) -> bool {
        if !self.is_git {
            return false;
        }
        let words = self.arguments(proc_dir).unwrap_or_default();
        let has = |wanted: &[u8]| words.iter().any(|word| word == wanted);
        has(b"clone") && !has(b"--local") && !has(b"-l")
    }

    /// The words of its command line, if they can all be read.
    fn arguments(&self, proc_dir: BorrowedFd) -> Option<Vec<Vec<u8>>> {
        let path = format!("{}/cmdline", self.process);
        let (file, mut line) = (openat(proc_dir, path.as_str(), OFlag::O_CLOEXEC, Mode::empty()).ok()?, Vec::new());
        let length = File::from(file).take(MAX_ARGUMENT_BYTES).read_to_end(&mut line).ok()? as u64;
        (length < MAX_ARGUMENT_BYTES).then(|| line.split(|byte| *byte == 0).map(Vec::from).collect())
    }
}
