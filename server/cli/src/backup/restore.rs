//! `tollgate restore`, into the data directory of a server that is stopped.

use std::{
    fs::{self, File},
    io::Seek,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use nix::unistd::geteuid;

use super::{DUMP, FORMAT, MANIFEST, Manifest, Node};
use crate::{
    data_dir::{DataDir, become_owner},
    postgres::{CLUSTER, Database, Programs, with_cluster},
    remote_client::print_line,
    staging, trees,
};

#[derive(clap::Args)]
pub struct Args {
    /// A file that `tollgate backup` wrote
    file: PathBuf,
    /// Go ahead though the data directory holds data, which is moved into a folder of its own there
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    node: Node,
}

pub async fn run(Args { file, replace, node }: Args) -> anyhow::Result<()> {
    let mut archive = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let manifest =
        read_manifest(&archive).with_context(|| format!("{} is not a backup of Tollgate", file.display()))?;
    ensure!(manifest.format <= FORMAT, "a newer Tollgate wrote {}", file.display());
    archive.rewind()?;
    let programs = node.postgres.newest()?;
    ensure!(
        programs.major >= manifest.postgres,
        "this backup needs PostgreSQL {} or later, and {} has {}; install that, or pass --postgres-bin",
        manifest.postgres,
        programs.folder.display(),
        programs.major
    );
    let path = std::path::absolute(&node.data_dir)?;
    if !manifest.ran_as_root {
        become_owner(&path)?;
        ensure!(
            !geteuid().is_root(),
            "the server of this backup did not run as root: make {} a folder of the account that it will run under",
            path.display()
        );
    }

    let data_dir = DataDir::open(&path).await?;
    ensure!(
        replace || staging::data_in(&data_dir.path)?.is_empty(),
        "{} holds data, and nothing was changed; restore into an empty folder, or pass --replace to set that data aside",
        path.display()
    );
    let staged = staging::begin(&data_dir.path)?;
    if let Err(error) = fill(&staged, archive, &programs, node.database_url()).await {
        // The next start removes whatever stays.
        let _ = trees::remove(&staged);
        return Err(error.context("nothing was restored"));
    }
    if let Some(aside) = staging::commit(&data_dir.path)? {
        print_line(format!("The earlier data is in {}. Delete it once you are sure.", aside.display()))?;
    }
    print_line(format!("Restored the backup of {}.", manifest.taken_at.format("%Y-%m-%d %H:%M:%S UTC")))
}

fn read_manifest(archive: &File) -> anyhow::Result<Manifest> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(archive)?);
    let first = archive.entries()?.next().context("it is empty")??;
    ensure!(first.path()?.ends_with(MANIFEST), "it does not begin with {MANIFEST}");
    Ok(serde_json::from_reader(first)?)
}

/// Makes a whole data directory in `staged`. An external database is filled last, once all else has worked.
async fn fill(staged: &Path, archive: File, programs: &Programs, database_url: Option<&str>) -> anyhow::Result<()> {
    let too_long = trees::unpack(&mut zstd::Decoder::new(archive)?, staged)?;
    trees::warn("These paths are too long to restore", &too_long);
    let dump = File::open(staged.join(DUMP)).context("the backup has no database")?;
    for name in [MANIFEST, DUMP] {
        fs::remove_file(staged.join(name))?;
    }
    match database_url {
        Some(url) => Database::External(url).load(programs, dump).context("cannot fill the database; it must be empty"),
        None => with_cluster(&staged.join(CLUSTER), programs, |database| database.load(programs, dump)).await,
    }
}
