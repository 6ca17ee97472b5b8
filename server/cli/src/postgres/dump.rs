//! Writes a database to a file with `pg_dump`, and fills another from that with `pg_restore`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{DATABASE, PORT, PrivateCluster, Programs, ROLE};
use crate::trees::complaints;

#[derive(Clone, Copy)]
pub enum Database<'a> {
    /// The running private cluster in this folder.
    Private(&'a Path),
    External(&'a str),
}

impl Database<'_> {
    /// One of PostgreSQL's client programs, set up to connect.
    fn client(self, programs: &Programs, name: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(programs.folder.join(name));
        command.arg("--no-password").stdin(Stdio::null());
        match self {
            Self::Private(folder) => {
                // The folder's own path may be too long for a socket address.
                command.env_clear().current_dir(folder).args(["--host=/proc/self/cwd", "--port", &PORT.to_string()]);
                command.args(["--username", ROLE, "--dbname", DATABASE]);
            }
            Self::External(url) => {
                let mut url = Url::parse(url).context("the database URL is not a PostgreSQL URL")?;
                // Anyone on the host can read a program's arguments.
                if let Some(password) = url.password() {
                    command.env("PGPASSWORD", &*percent_decode_str(password).decode_utf8_lossy());
                    let _ = url.set_password(None);
                }
                command.args(["--dbname", url.as_str()]);
            }
        }
        Ok(command)
    }

    /// Writes the database as it is at one moment, uncompressed.
    pub fn dump(self, programs: &Programs, file: File) -> anyhow::Result<()> {
        run(self.client(programs, "pg_dump")?.args(["--format=custom", "--compress=0"]).stdout(file))
    }

    /// Fills an empty database from a dump, whole or not at all.
    pub fn load(self, programs: &Programs, dump: File) -> anyhow::Result<()> {
        let log = tempfile::tempfile()?;
        // The script begins and commits its own transaction, so one that is cut short leaves nothing.
        let mut writer = Command::new(programs.folder.join("pg_restore"));
        writer.args(["--no-owner", "--no-privileges", "--single-transaction", "--file=-"]);
        writer.stdin(dump).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut runner = self.client(programs, "psql")?;
        runner.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]);
        runner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.try_clone()?);

        let mut runner = runner.spawn().context("cannot run psql")?;
        let mut writer = writer.spawn().context("cannot run pg_restore")?;
        let script = writer.stdout.take().context("pg_restore has no output")?;
        let copied = copy_for_any_version(BufReader::new(script), runner.stdin.take().context("psql has no input")?);
        let (written, ran) = (writer.wait()?, runner.wait()?);
        ensure!(written.success() && ran.success(), "cannot load the dump: {}", complaints(log)?.trim());
        copied?;
        // A dump has no statistics, and the first queries would be planned blind. Autovacuum makes up for a failure.
        let _ = run(self.client(programs, "psql")?.args(["--no-psqlrc", "--command=analyze"]));
        Ok(())
    }
}

/// Copies a script of `pg_restore`, without the setting that it has begun with since version 17, which older servers refuse.
fn copy_for_any_version(mut script: impl BufRead, mut to: impl Write) -> io::Result<()> {
    const PREAMBLE_LINES: usize = 30;
    for _ in 0..PREAMBLE_LINES {
        let mut line = Vec::new();
        script.read_until(b'\n', &mut line)?;
        if line != b"SET transaction_timeout = 0;\n" {
            to.write_all(&line)?;
        }
    }
    io::copy(&mut script, &mut to).map(drop)
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Runs the private cluster in `folder`, which is made if it is missing, for as long as `work` takes.
pub async fn with_cluster(
    folder: &Path,
    programs: &Programs,
    work: impl FnOnce(Database) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let cluster = PrivateCluster::start(folder.to_owned(), programs.clone()).await?;
    let done = work(Database::Private(folder));
    cluster.stop().await;
    done
}
