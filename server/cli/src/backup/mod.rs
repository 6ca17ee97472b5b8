//! Backups of a single node. One is a series of tar archives, compressed together with Zstandard, of a [`Manifest`], a
//! dump of the database, and the rest of the data directory. `tar --ignore-zeros` reads it.

pub mod create;
pub mod restore;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tollgate_model::Time;

use crate::{default_data_dir, postgres::Choice};

/// The first two members of the archive.
const MANIFEST: &str = "tollgate-backup.json";
const DUMP: &str = "tollgate-backup.dump";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    taken_at: Time,
    /// The major version of the `pg_dump` that wrote the dump.
    postgres: u32,
    /// Whether the server ran as root. Otherwise all its files had one owner.
    ran_as_root: bool,
}

/// Where a node keeps its data, as `serve` is told.
#[derive(clap::Args)]
struct Node {
    /// The server's data directory
    #[arg(long, env = "TOLLGATE_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    data_dir: PathBuf,
    /// The server's database, if it is not the private one
    #[arg(long, env = "DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    postgres: Choice,
}

impl Node {
    fn database_url(&self) -> Option<&str> {
        self.database_url.as_deref().filter(|url| !url.is_empty())
    }
}
