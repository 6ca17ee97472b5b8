//! `tollgate backup`, of a server that is running or stopped.
//!
//! The database is dumped first, so the files are never older than what it says of them. Meanwhile a running server
//! moves and removes no folder: see `backups.rs` in its worker.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tollgate_model::{now, to_json};

use super::{DUMP, FORMAT, MANIFEST, Manifest, Node};
use crate::{
    data_dir::{DATABASE_KIND, DataDir, ran_with_private_database},
    postgres::{CLUSTER, Database, version_of, with_cluster},
    remote_client::print_line,
    staging, trees,
};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    node: Node,
}

pub async fn run(Args { file, node }: Args) -> anyhow::Result<()> {
    let no_node = || format!("{} is not a server's data directory; pass --data-dir", node.data_dir.display());
    let data_dir = node.data_dir.canonicalize().with_context(no_node)?;
    let ran_as_root = fs::metadata(data_dir.join("node-id")).with_context(no_node)?.uid() == 0;
    ensure!(file.symlink_metadata().is_err(), "{} exists already", file.display());
    let cannot_write = || format!("cannot write {}", file.display());
    let folder = std::path::absolute(&file)?.with_file_name("").canonicalize().with_context(cannot_write)?;
    ensure!(!folder.starts_with(&data_dir), "a backup cannot be written into the data directory");
    let mut work = tempfile::Builder::new();
    work.prefix(".tollgate-backup-").permissions(Permissions::from_mode(0o700));
    let work = work.tempdir_in(&folder).with_context(cannot_write)?;

    let held_still = File::open(&data_dir)?;
    held_still.lock().with_context(|| format!("cannot lock {}", data_dir.display()))?;
    let stopped = DataDir::open_if_free(&data_dir)?;
    let taken_at = now();
    let postgres = dump(&node, &data_dir, stopped.is_some(), File::create(work.path().join(DUMP))?).await?;
    fs::write(work.path().join(MANIFEST), to_json(&Manifest { format: FORMAT, taken_at, postgres, ran_as_root }))?;

    let mut archive =
        zstd::Encoder::new(tempfile::NamedTempFile::new_in(work.path())?, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    archive.include_checksum(true)?;
    for name in [MANIFEST, DUMP] {
        trees::pack(work.path(), Path::new(name), &mut archive)?;
    }
    let changed = pack_files(&data_dir, &mut archive)?;
    drop((held_still, stopped));
    let archive = archive.finish().with_context(cannot_write)?;
    archive.as_file().sync_all().with_context(cannot_write)?;
    let bytes = archive.persist_noclobber(&file).with_context(cannot_write)?.metadata()?.len();
    File::open(&folder)?.sync_all()?;
    trees::warn("These changed while they were read", &changed);
    print_line(format!("Wrote {} ({} MB).", file.display(), bytes.div_ceil(1_000_000)))
}

/// Dumps the node's database, and returns the major version of the program that did.
async fn dump(node: &Node, data_dir: &Path, is_stopped: bool, file: File) -> anyhow::Result<u32> {
    let was_private = ran_with_private_database(data_dir);
    if let Some(url) = node.database_url() {
        ensure!(
            was_private != Some(true),
            "this server uses its private database; leave out --database-url and DATABASE_URL"
        );
        let programs = node.postgres.newest()?;
        return Database::External(url).dump(&programs, file).map(|()| programs.major);
    }
    ensure!(was_private != Some(false), "this server does not use a private database; pass --database-url");
    ensure!(version_of(data_dir)?.is_some(), "{} has no private database; pass --database-url", data_dir.display());
    let (programs, cluster) = (node.postgres.for_cluster_in(data_dir)?, data_dir.join(CLUSTER));
    if is_stopped {
        with_cluster(&cluster, &programs, |database| database.dump(&programs, file)).await?;
    } else {
        Database::Private(&cluster).dump(&programs, file)?;
    }
    Ok(programs.major)
}

/// Adds the data directory's files to the archive, and returns what tar said of those that changed meanwhile. Each
/// session is packed apart, so that no file of one can be stored as a link to another's.
fn pack_files(data_dir: &Path, archive: &mut impl Write) -> anyhow::Result<String> {
    let mut changed = String::new();
    for name in entries_to_keep(data_dir)? {
        let entry = Path::new(&name);
        let is_link = data_dir.join(entry).is_symlink();
        if is_link {
            eprintln!("{} is a link, and what it leads to is not in the backup.", data_dir.join(entry).display());
        }
        if name != "sessions" || is_link {
            changed += &trees::pack(data_dir, entry, archive)?;
            continue;
        }
        changed += &trees::pack_empty(data_dir, entry, archive)?;
        for session in fs::read_dir(data_dir.join(entry))?.collect::<Result<Vec<_>, _>>()? {
            changed += &trees::pack(data_dir, &entry.join(session.file_name()), archive)?;
        }
    }
    Ok(changed)
}

/// All but the cluster, which is dumped, its kind, which a restore may change, and the pushes and requests that wait
/// in `outgoing`, which no restart keeps.
fn entries_to_keep(data_dir: &Path) -> anyhow::Result<Vec<OsString>> {
    let mut names = staging::data_in(data_dir)?;
    names.retain(|name| name != CLUSTER && name != DATABASE_KIND && name != "outgoing");
    Ok(names)
}
