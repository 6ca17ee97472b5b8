//! `[effects]`: checkpoints and rehearsals.

use serde::Deserialize;
use tollgate_workspace::{Limits, Scratch};

/// The default scratch patterns: what build tools and package managers write, in the workspace and in `HOME`.
const SCRATCH: &str = "
    target/ /build/ /dist/ node_modules/ .next/ .turbo/ .parcel-cache/ .gradle/ .cache/ .npm/
    __pycache__/ *.pyc .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .tox/ .venv/ .coverage
    /.cargo/registry/ /.cargo/git/ /.cargo/.global-cache* /.cargo/.package-cache*
    /.m2/repository/ /go/pkg/ /.config/go/telemetry/";

/// Checkpoints and rehearsals. See `docs/effects.md`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EffectsConfig {
    /// Whether turns can be diffed and undone.
    pub checkpoints: bool,
    /// Patterns, as in `.gitignore`, for what tools can make again. Setting it replaces the default list, and a folder
    /// that no pattern covers is source. `.venv/` stands for a virtual environment of any name. In `HOME` the patterns
    /// alone decide. Scratch can hold code: if you run it outside the sandbox, take its pattern out.
    pub scratch: ScratchPatterns,
    /// How many of a session's latest turns that changed something are kept. An older one answers 404.
    pub keep_turns: usize,
    /// The most paths in one checkpoint or rehearsal.
    pub max_files: u64,
    /// The size of the largest file whose bytes a checkpoint keeps.
    pub max_file_mb: u64,
    /// The most space for one session's checkpoints, and for one rehearsal's changes. Files that git ignores get at
    /// most half of it. Checkpoints also count towards the session's `limits.disk_mb`, and take at most a quarter of
    /// that.
    pub max_store_mb: u64,
    /// The longest diff that an approval or the console shows. A file that does not fit is named, and the console can
    /// open it alone. A diff for git has no limit.
    pub max_diff_kb: u64,
}

impl Default for EffectsConfig {
    fn default() -> Self {
        Self {
            checkpoints: true,
            scratch: ScratchPatterns(SCRATCH.split_whitespace().map(str::to_owned).collect()),
            keep_turns: 100,
            max_files: 500_000,
            max_file_mb: 64,
            max_store_mb: 4096,
            max_diff_kb: 1024,
        }
    }
}

impl EffectsConfig {
    /// A session's limits. Checkpoints get at most a quarter of its `disk_mb`, since it cannot delete them.
    pub fn limits(&self, disk_mb: u64) -> Limits {
        let max_layer_bytes = self.max_store_mb.saturating_mul(1 << 20);
        Limits {
            max_files: self.max_files,
            max_file_bytes: self.max_file_mb.saturating_mul(1 << 20),
            max_store_bytes: max_layer_bytes.min(disk_mb.saturating_mul(1 << 20) / 4),
            max_layer_bytes,
            keep_turns: self.keep_turns,
        }
    }

    pub fn max_diff_bytes(&self) -> u64 {
        self.max_diff_kb.saturating_mul(1 << 10)
    }
}

/// Valid patterns in `.gitignore` syntax.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct ScratchPatterns(pub Vec<String>);

impl TryFrom<Vec<String>> for ScratchPatterns {
    type Error = tollgate_files::JobError;

    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        Scratch::compile(&patterns).map(|_| Self(patterns))
    }
}
