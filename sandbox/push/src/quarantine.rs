//! The empty repository that a pack is unpacked into, and the only one whose settings git reads here.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Request,
    objects::{Id, Reader},
    repositories,
};

const SETTINGS: &str = "[core]\nrepositoryformatversion = 1\nbare = true\nbigFileThreshold = 8m\nfsync = none\n\
    commitGraph = false\nmultiPackIndex = false\n[pack]\nwriteReverseIndex = false\n[extensions]\nobjectFormat = ";

/// It is deleted when this is dropped.
pub struct Quarantine {
    folder: PathBuf,
    format: &'static str,
}

impl Quarantine {
    pub fn new(request: &Request) -> Result<Self> {
        let is_sha256 = request.updates.iter().any(|update| update.new.len() == 64);
        let quarantine = Self { folder: request.folder.clone(), format: if is_sha256 { "sha256" } else { "sha1" } };
        // A reader that was killed leaves its own behind.
        let _ = fs::remove_dir_all(&quarantine.folder);
        for name in ["objects/pack", "refs"] {
            fs::create_dir_all(quarantine.folder.join(name))?;
        }
        fs::write(quarantine.folder.join("HEAD"), "ref: refs/heads/main\n")?;
        fs::write(quarantine.folder.join("config"), format!("{SETTINGS}{}\n", quarantine.format))?;
        Ok(quarantine)
    }

    /// Git in this repository, with the objects of the git folders `sources` beside its own.
    fn git(&self, sources: &[PathBuf], arguments: &[&str]) -> Command {
        let quoted = |folder: &PathBuf| match tollgate_workspace::quote(folder.join("objects").as_os_str().as_bytes()) {
            quoted if quoted.starts_with('"') => quoted,
            plain => format!("\"{plain}\""),
        };
        let mut git = Command::new("git");
        git.args(arguments).current_dir(&self.folder).env_clear().envs([
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("GIT_DIR", "."),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", &sources.iter().map(quoted).collect::<Vec<_>>().join(":")),
        ]);
        git
    }

    pub fn reader(&self, sources: &[PathBuf]) -> Result<Reader> {
        Reader::start(self.git(sources, &["cat-file", "--batch"])).context("the worker cannot run git")
    }

    /// The git folders that the push may come from, and a reader of their objects. That is the workspace's own if it
    /// has the pushed object, and otherwise all that can be found.
    pub fn find_sources(&self, roots: &[PathBuf], pushed: Option<&Id>) -> Result<(Vec<PathBuf>, Reader)> {
        let mut sources: Vec<_> = roots.iter().take(1).map(|top| repositories::of_working_tree(top)).collect();
        sources.retain(|folder| folder.is_dir());
        let mut reader = self.reader(&sources)?;
        if let Some(id) = pushed
            && reader.stream(*id, true, &mut |_| {})?.is_none()
        {
            sources.extend(repositories::search(roots));
            reader = self.reader(&sources)?;
        }
        Ok((sources, reader))
    }

    /// Takes in the pack that starts at the file's position, and returns the ids of the objects that it brought.
    /// Git works out each id from the object's bytes, and checks each base that it takes from `sources`.
    pub fn index(&self, mut pack: File, sources: &[PathBuf]) -> Result<HashSet<Id>> {
        let (mut header, start) = ([0; 12], pack.stream_position()?);
        ensure!(
            pack.read_exact_at(&mut header, start).is_ok() && header.starts_with(b"PACK"),
            "its pack has no header"
        );
        let count = u32::from_be_bytes([header[8], header[9], header[10], header[11]]) as usize;
        let printed = output(self.git(sources, &["index-pack", "--stdin", "--fix-thin"]).stdin(pack))?;
        let name = printed.split_whitespace().nth(1).context("git did not name the pack")?;
        let index = File::open(self.folder.join(format!("objects/pack/pack-{name}.idx")))?;
        let listing = output(self.git(&[], &["show-index", &format!("--object-format={}", self.format)]).stdin(index))?;
        let entry = |line: &str| {
            let mut fields = line.split(' ');
            Some((fields.next()?.parse::<u64>().ok()?, Id::parse(fields.next()?)?))
        };
        let mut entries: Vec<_> =
            listing.lines().map(entry).collect::<Option<_>>().context("git's index is garbled")?;
        // The bases of a thin pack have been added at its end.
        entries.sort_unstable();
        Ok(entries.into_iter().take(count).map(|(_, id)| id).collect())
    }

    /// Takes in the remote's answer to a fetch: some acknowledgements, and then a pack.
    pub fn index_history(&self, mut answer: File) -> Result<()> {
        loop {
            let mut length = [0; 4];
            answer.read_exact(&mut length)?;
            if &length == b"PACK" {
                answer.seek(SeekFrom::Current(-4))?;
                return output(self.git(&[], &["index-pack", "--stdin"]).stdin(answer)).map(drop);
            }
            let length = u16::from_str_radix(str::from_utf8(&length)?, 16)?;
            answer.seek(SeekFrom::Current(length.saturating_sub(4).into()))?;
        }
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        // The next reader tries again.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn output(git: &mut Command) -> Result<String> {
    let output = git.stdout(Stdio::piped()).stderr(Stdio::piped()).output().context("the worker cannot run git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next_back().map_or_else(|| output.status.to_string(), str::to_owned);
    ensure!(output.status.success(), "git cannot read its pack: {}", complaint.trim_start_matches("fatal: "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
