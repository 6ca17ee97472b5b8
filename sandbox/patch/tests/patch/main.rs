//! The parser, the planner and the applier, on real folders.
#![allow(clippy::unwrap_used)]

mod cases;
mod interrupted;
mod properties;
mod transactions;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tollgate_patch::{Patch, Plan, Transaction};

/// A workspace, and a journal folder outside it.
struct Site {
    root: PathBuf,
    journal: PathBuf,
    _folder: Option<tempfile::TempDir>,
}

#[derive(Debug, PartialEq)]
enum Entry {
    File(Vec<u8>, u32),
    Link(PathBuf),
    Folder(u32),
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        Self { _folder: Some(folder), ..Self::at(&path) }
    }

    fn at(folder: &Path) -> Self {
        fs::create_dir_all(folder.join("work")).unwrap();
        Self { root: folder.join("work"), journal: folder.join("journal"), _folder: None }
    }

    fn put(&self, path: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), bytes).unwrap();
        self
    }

    fn get(&self, path: &str) -> Vec<u8> {
        fs::read(self.root.join(path)).unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.root).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn plan(&self, patch: &str) -> Result<Plan, String> {
        let mut plan = Plan::new(&self.root, &self.root);
        Patch::parse(patch).and_then(|patch| plan.patch(patch)).map_err(|error| error.to_string())?;
        Ok(plan)
    }

    fn apply(&self, patch: &str) -> Result<String, String> {
        let transaction = Transaction::begin(&self.journal).map_err(|error| error.to_string())?;
        let plan = self.plan(patch)?;
        let summary = plan.summary();
        plan.apply(transaction).map_err(|error| error.to_string())?;
        Ok(summary)
    }

    fn snapshot(&self) -> BTreeMap<String, Entry> {
        let mut entries = BTreeMap::new();
        let mut folders = vec![self.root.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let found = path.symlink_metadata().unwrap();
                let mode = found.permissions().mode() & 0o7777;
                let entry = if found.is_symlink() {
                    Entry::Link(path.read_link().unwrap())
                } else if found.is_dir() {
                    folders.push(path.clone());
                    Entry::Folder(mode)
                } else {
                    Entry::File(fs::read(&path).unwrap(), mode)
                };
                entries.insert(path.strip_prefix(&self.root).unwrap().to_str().unwrap().to_owned(), entry);
            }
        }
        entries
    }
}

fn envelope(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch\n")
}
