//! Git objects by their ids. What is read here has the hash that it was asked for by.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context as _, Result, bail, ensure};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// The longest commit, tag or tree that is read.
const LONGEST_OBJECT: u64 = 64 << 20;

/// A SHA-1 or a SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    bytes: [u8; 32],
    length: u8,
}

impl Id {
    pub fn new(raw: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes[..raw.len()].copy_from_slice(raw);
        Self { bytes, length: raw.len() as u8 }
    }

    /// `None` for all zeros too, which stand for no object.
    pub fn parse(text: &str) -> Option<Self> {
        let raw = hex::decode(text).ok().filter(|raw| matches!(raw.len(), 20 | 32))?;
        raw.iter().any(|byte| *byte != 0).then(|| Self::new(&raw))
    }

    pub fn raw(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.raw()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Commit,
    Tag,
    Tree,
    Blob,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: Kind,
    pub size: u64,
}

/// A running `git cat-file --batch`.
pub struct Reader {
    git: Child,
    output: BufReader<ChildStdout>,
}

impl Reader {
    pub fn start(mut git: Command) -> io::Result<Self> {
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::with_capacity(64 << 10, git.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Self { git, output })
    }

    /// Hands an object's bytes to `take`, piece by piece. With `None`, the object is missing or, if `verifies`, it was
    /// forged, and what `take` got means nothing.
    pub fn stream(&mut self, id: Id, verifies: bool, take: &mut dyn FnMut(&[u8])) -> Result<Option<Header>> {
        self.git.stdin.as_mut().context("git has no input")?.write_all(format!("{id}\n").as_bytes())?;
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        let (name, size) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "missing"] => return Ok(None),
            [_, name, size] => (name, size.parse::<u64>()?),
            _ => bail!("git cannot read object {id}"),
        };
        let kind = match name {
            "commit" => Kind::Commit,
            "tag" => Kind::Tag,
            "tree" => Kind::Tree,
            _ => Kind::Blob,
        };
        let mut hash = Context::new(if id.raw().len() == 20 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        hash.update(format!("{name} {size}\0").as_bytes());
        let mut left = size;
        while left > 0 {
            let buffered = self.output.fill_buf()?;
            ensure!(!buffered.is_empty(), "git cannot read object {id}");
            let length = left.min(buffered.len() as u64) as usize;
            if verifies {
                hash.update(&buffered[..length]);
            }
            take(&buffered[..length]);
            self.output.consume(length);
            left -= length as u64;
        }
        self.output.read_exact(&mut [0])?;
        Ok((!verifies || hash.finish().as_ref() == id.raw()).then_some(Header { kind, size }))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // It has nothing to finish.
        let _ = self.git.kill();
        let _ = self.git.wait();
    }
}

/// The objects of the push, and those of the session's repositories.
pub struct Objects {
    pushed: Reader,
    sessions: Reader,
}

impl Objects {
    pub fn new(pushed: Reader, sessions: Reader) -> Self {
        Self { pushed, sessions }
    }

    pub fn stream(&mut self, id: Id, take: &mut dyn FnMut(&[u8])) -> Result<Option<Header>> {
        match self.pushed.stream(id, false, take)? {
            Some(header) => Ok(Some(header)),
            None => self.sessions.stream(id, true, take),
        }
    }

    /// An object's kind and, unless it is a blob, its bytes.
    pub fn read(&mut self, id: Id) -> Result<Option<(Kind, Vec<u8>)>> {
        let mut bytes = Vec::new();
        let header = self.stream(id, &mut |piece| {
            if bytes.len() as u64 <= LONGEST_OBJECT {
                bytes.extend_from_slice(piece);
            }
        })?;
        match header {
            None => Ok(None),
            Some(Header { kind: Kind::Blob, .. }) => Ok(Some((Kind::Blob, Vec::new()))),
            Some(Header { size, .. }) if size > LONGEST_OBJECT => bail!("object {id} is too large to be read"),
            Some(Header { kind, .. }) => Ok(Some((kind, bytes))),
        }
    }

    /// The same for an object without which the push cannot be shown.
    pub fn need(&mut self, id: Id) -> Result<(Kind, Vec<u8>)> {
        self.read(id)?.with_context(|| lacking(id))
    }
}

pub fn lacking(id: Id) -> String {
    format!("object {id} is neither in the push nor whole in the workspace")
}
