//! `tollgate upgrade-database`: moves the private cluster to a newer major version of PostgreSQL.
//!
//! It dumps and restores, since `pg_upgrade` refuses two builds that were configured differently. The new cluster is
//! made beside the old one and takes its place in one rename, so a failure or a kill leaves one of them whole.

use std::{
    fs,
    io::Seek,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{
    data_dir::{DataDir, become_owner},
    default_data_dir,
    postgres::{CLUSTER, Choice, Programs, version_of, with_cluster},
    remote_client::print_line,
    staging::{OTHER_CLUSTER, remove_other_cluster},
};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a server that is stopped
    #[arg(long, env = "TOLLGATE_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    data_dir: PathBuf,
    /// The folder with the programs of the database's present version [default: found among those installed]
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    #[command(flatten)]
    to: Choice,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let path = std::path::absolute(&args.data_dir)?;
    let made_by = version_of(&path)?.with_context(|| format!("{} has no private database", path.display()))?;
    let new = args.to.newest()?;
    if new.major == made_by {
        return print_line(format!("The database is on PostgreSQL {made_by} already."));
    }
    ensure!(new.major > made_by, "the database is on PostgreSQL {made_by}, and cannot go back to {}", new.major);
    let old = match &args.from {
        Some(folder) => Programs::at(folder)?,
        None => Programs::installed_of(made_by).with_context(|| {
            format!("only PostgreSQL {made_by} can read the database: install it, or name its programs with --from")
        })?,
    };
    ensure!(old.major == made_by, "--from names PostgreSQL {}, and the database is on {made_by}", old.major);

    become_owner(&path.join("lock"))?;
    let data_dir = DataDir::open(&path).await?;
    let replaced = replace_cluster(&data_dir.path, &old, &new).await;
    let removed = remove_other_cluster(&data_dir.path);
    replaced.with_context(|| format!("the database is still on PostgreSQL {made_by}, as it was"))?;
    removed?;
    print_line(format!("The database is now on PostgreSQL {}.", new.major))
}

async fn replace_cluster(data_dir: &Path, old: &Programs, new: &Programs) -> anyhow::Result<()> {
    let (present, other) = (data_dir.join(CLUSTER), data_dir.join(OTHER_CLUSTER));
    let mut dump = tempfile::tempfile_in(data_dir)?;
    // A dump is made with the programs that will read it.
    with_cluster(&present, old, |database| database.dump(new, dump.try_clone()?)).await?;
    dump.rewind()?;
    let owner = fs::metadata(&present)?;
    fs::create_dir(&other)?;
    fs::set_permissions(&other, owner.permissions())?;
    std::os::unix::fs::chown(&other, Some(owner.uid()), Some(owner.gid()))?;
    with_cluster(&other, new, |database| database.load(new, dump)).await?;
    renameat_with(CWD, &other, CWD, &present, RenameFlags::EXCHANGE).context("cannot exchange the two clusters")
}
