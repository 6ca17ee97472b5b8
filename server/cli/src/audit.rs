//! `tollgate audit verify`: checks the hash chains of a server's log, or of an export.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tollgate_model::SessionId;
use tollgate_store::chain::{Entry, Verification, Verifier};

use super::remote_client::{Connection, print_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check that no event was changed or removed
    ///
    /// It names the first changed or missing event of each chain, and then exits with status 1. It counts erased
    /// events, and reports one whose erasure no later event records. An export that is filtered is checked event by
    /// event, and cannot show that nothing was left out. No export can show that events were cut off its end.
    Verify {
        /// A JSON Lines export, to check in place of the server's log
        file: Option<PathBuf>,
        /// Check only this session
        #[arg(long)]
        session: Option<SessionId>,
    },
}

pub async fn run(Args { action: Action::Verify { file, session }, connection }: Args) -> anyhow::Result<()> {
    let found: Verification = match file {
        Some(file) => verify_export(&file, session).with_context(|| format!("cannot check {}", file.display()))?,
        None => {
            let query = session.map(|id| format!("?session_id={id}")).unwrap_or_default();
            serde_json::from_value(connection.open()?.get(&format!("audit/verify{query}")).await?)?
        }
    };
    for broken in &found.breaks {
        print_line(format!("session {}: event {} {}", broken.session_id, broken.seq, broken.problem))?;
    }
    ensure!(found.breaks.is_empty(), "broken chains: {} of {}", found.breaks.len(), found.sessions);
    let mut erased = if found.erased > 0 { format!(" Erased events: {}.", found.erased) } else { String::new() };
    if found.erased_unsealed > 0 {
        erased += &format!(" Of those, from the first release and so with no digest: {}.", found.erased_unsealed);
    }
    if found.selected > 0 {
        return print_line(format!(
            "This is a selection. Each of its events matches its hash, but it cannot show that none was left out. \
             Events: {}. Chains: {}.{erased}",
            found.events, found.sessions
        ));
    }
    print_line(format!("The log is intact. Events: {}. Chains: {}.{erased}", found.events, found.sessions))
}

fn verify_export(file: &Path, only: Option<SessionId>) -> anyhow::Result<Verification> {
    let mut verifier = Verifier::default();
    for (index, line) in BufReader::new(File::open(file)?).lines().enumerate() {
        let line = line?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let entry: Entry =
            serde_json::from_str(line).with_context(|| format!("line {} is not an exported event", index + 1))?;
        if only.is_none_or(|session| session == entry.session_id) {
            verifier.check(&entry);
        }
    }
    let found = verifier.into_found();
    ensure!(found.events > 0, "it has no events to check");
    Ok(found)
}
