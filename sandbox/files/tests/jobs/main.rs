//! Each job, run in this process on a real folder.
#![allow(clippy::unwrap_used)]

mod editing;
mod looking;
mod moving;

use std::path::PathBuf;
use std::process::Command;

use tollgate_files::{Job, JobError};

struct Site {
    workspace: PathBuf,
    journal: PathBuf,
    _folder: tempfile::TempDir,
}

impl Site {
    fn new(setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let site = Self { workspace: top.join("work"), journal: top.join("journal"), _folder: folder };
        std::fs::create_dir(&site.workspace).unwrap();
        site.sh(setup);
        site
    }

    #[track_caller]
    fn bytes(&self, script: &str) -> Vec<u8> {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.workspace).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        output.stdout
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        String::from_utf8(self.bytes(script)).unwrap()
    }
}

fn run<J: Job>(job: J) -> Result<J::Output, JobError> {
    job.run(Vec::new())
}
