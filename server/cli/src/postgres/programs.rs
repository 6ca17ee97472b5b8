//! Finds PostgreSQL's programs. A cluster runs only under those of the major version that made it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};

const NOT_INSTALLED: &str = "PostgreSQL's server programs are not installed: install the `postgresql` package, name \
    their folder with --postgres-bin, or pass --database-url";

/// The option that chooses the programs.
#[derive(clap::Args)]
pub struct Choice {
    /// The folder with PostgreSQL's programs, such as `initdb` [default: found among those installed]
    #[arg(long, env = "TOLLGATE_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
}

/// The programs of one installation.
#[derive(Clone)]
pub struct Programs {
    pub folder: PathBuf,
    pub major: u32,
}

impl Programs {
    pub fn at(folder: &Path) -> anyhow::Result<Self> {
        let read = || {
            let folder = folder.canonicalize()?;
            // It prints a line such as `pg_dump (PostgreSQL) 18beta1`.
            let printed = Command::new(folder.join("pg_dump")).arg("--version").output()?.stdout;
            let printed = String::from_utf8_lossy(&printed);
            let major = printed.split(|it: char| !it.is_ascii_digit()).find_map(|digits| digits.parse().ok());
            anyhow::Ok(Self { folder, major: major.context("it prints no version")? })
        };
        read().with_context(|| format!("cannot run PostgreSQL's pg_dump in {}", folder.display()))
    }

    pub fn installed_of(major: u32) -> Option<Self> {
        installed().find(|programs| programs.major == major)
    }
}

/// The installations of this host: the packaged ones from the newest down, which lie off `PATH`, and then those on it.
fn installed() -> impl Iterator<Item = Programs> {
    let mut packaged = Vec::new();
    for (parent, prefix) in [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")] {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let major = entry.file_name().to_str().and_then(|name| name.strip_prefix(prefix)?.parse().ok());
            packaged.extend(major.map(|major| Programs { folder: entry.path().join("bin"), major }));
        }
    }
    packaged.sort_by_key(|programs| std::cmp::Reverse(programs.major));
    let has_server = |folder: &Path| folder.join("initdb").is_file();
    packaged.retain(|programs| has_server(&programs.folder));
    let on_path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let on_path = on_path.into_iter().filter(move |folder| has_server(folder));
    packaged.into_iter().chain(on_path.filter_map(|folder| Programs::at(&folder).ok()))
}

/// The major version that made the private cluster of a data directory, if it has one.
pub fn version_of(data_dir: &Path) -> anyhow::Result<Option<u32>> {
    let path = data_dir.join(super::CLUSTER).join("data/PG_VERSION");
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => {
            let text = read.with_context(|| format!("cannot read {}", path.display()))?;
            text.trim().parse().map(Some).with_context(|| format!("{} is damaged", path.display()))
        }
    }
}

impl Choice {
    /// The programs for a new cluster.
    pub fn newest(&self) -> anyhow::Result<Programs> {
        match &self.postgres_bin {
            Some(folder) => Programs::at(folder),
            None => installed().next().context(NOT_INSTALLED),
        }
    }

    /// The programs that can run the private cluster of a data directory, or make it.
    pub fn for_cluster_in(&self, data_dir: &Path) -> anyhow::Result<Programs> {
        let Some(made_by) = version_of(data_dir)? else { return self.newest() };
        if self.postgres_bin.is_none()
            && let Some(programs) = Programs::installed_of(made_by)
        {
            return Ok(programs);
        }
        let programs = self.newest()?;
        if programs.major == made_by {
            return Ok(programs);
        }
        let (major, folder) = (programs.major, programs.folder.display());
        let cause = format!("PostgreSQL {made_by} made the private database, and {folder} has PostgreSQL {major}");
        if major < made_by {
            bail!("{cause}. Install version {made_by}, or name its programs with --postgres-bin");
        }
        bail!(
            "{cause}. To move the database to {major}, have both versions installed and run: \
             tollgate upgrade-database --data-dir {} --postgres-bin {folder}",
            data_dir.display()
        )
    }
}
