//! `tollgate rules`: import Codex's rules files, and explain a verdict.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tollgate_model::{
    RuleBody, TeamName,
    config::{check_can_apply, network::NetworkConfig},
    network::HostAction,
};
use tollgate_policy::{ExecApprovalRequirement, Imported, Origin, Rule, RuleSet, Verdict, import_rules};

use super::remote_client::{Connection, print_line, write_output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print Codex's .rules files as configuration, or save them as team rules
    ///
    /// It reads `prefix_rule` and `network_rule` calls and named values, but not Starlark's loops or functions. It
    /// leaves out, with a note, each entry that could never apply, and names on standard error what has no equivalent
    /// here. A mistake fails the whole file, with its line.
    Import {
        /// The .rules files
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Save them on the server instead of printing them
        #[arg(long)]
        save: bool,
        /// With --save: their team [default: yours, or every team for an admin of the installation]
        #[arg(long, requires = "save")]
        team: Option<TeamName>,
    },
    /// Explain what the server would do with a command, part by part
    Check {
        /// A shell script, as one argument
        script: String,
        /// Use this session's mode, profile and grants
        #[arg(long, conflicts_with = "profile")]
        session: Option<String>,
        /// Use this profile's mode and rules
        #[arg(long)]
        profile: Option<String>,
        /// Use this team's rules [default: yours]
        #[arg(long, conflicts_with = "session")]
        team: Option<TeamName>,
    },
}

#[derive(Serialize)]
struct Printed {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<Rule>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    network: BTreeMap<&'static str, Vec<String>>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Import { files, save: false, .. } => {
            let Imported { rules, allow_hosts, deny_hosts, .. } = without_the_overruled(read(&files)?)?;
            let lists =
                [("allow", allow_hosts), ("deny", deny_hosts)].into_iter().filter(|(_, hosts)| !hosts.is_empty());
            Ok(write_output(std::io::stdout(), &toml::to_string(&Printed { rules, network: lists.collect() })?)?)
        }
        Command::Import { files, save: true, team } => {
            let rules = team_rules(read(&files)?)?;
            args.connection.open()?.post("rules/import", &json!({"rules": rules, "team": team})).await?;
            print_line(format!("Saved {} team rules.", rules.len()))
        }
        Command::Check { script, session, profile, team } => {
            let request = json!({"command": script, "session_id": session, "profile": profile, "team": team});
            explain(&Verdict::deserialize(args.connection.open()?.post("policy/check", &request).await?)?)
        }
    }
}

fn read(files: &[PathBuf]) -> anyhow::Result<Imported> {
    let mut all = Imported::default();
    for file in files {
        let imported = || anyhow::Ok(import_rules(&std::fs::read_to_string(file)?)?);
        let imported = imported().with_context(|| format!("cannot import {}", file.display()))?;
        for note in &imported.notes {
            write_output(std::io::stderr(), format!("{}: {note}\n", file.display()))?;
        }
        all.rules.extend(imported.rules);
        all.allow_hosts.extend(imported.allow_hosts);
        all.deny_hosts.extend(imported.deny_hosts);
    }
    Ok(all)
}

/// Leaves out entries that never apply, which Codex's files may hold and a configuration may not. That allows nothing.
fn without_the_overruled(mut imported: Imported) -> anyhow::Result<Imported> {
    let rules = RuleSet::numbered(Origin::Config, imported.rules.iter().cloned());
    let deny = imported.deny_hosts.iter().map(|entry| entry.parse()).collect::<Result<_, _>>()?;
    let network = NetworkConfig { deny, ..NetworkConfig::default() };
    let mut notes = String::new();
    let mut keep = |check: Result<(), String>| check.map_err(|why| notes += &format!("left out: {why}\n")).is_ok();
    imported.rules.retain(|rule| keep(check_can_apply(rule, &rules)));
    imported.allow_hosts.retain(|entry| entry.parse().is_ok_and(|entry| keep(network.check_allowable(&entry))));
    write_output(std::io::stderr(), &notes)?;
    Ok(imported)
}

fn team_rules(imported: Imported) -> anyhow::Result<Vec<RuleBody>> {
    let mut rules: Vec<RuleBody> = imported.rules.into_iter().map(|rule| RuleBody::Command { rule }).collect();
    for (entries, action) in [(imported.allow_hosts, HostAction::Allow), (imported.deny_hosts, HostAction::Deny)] {
        for entry in entries {
            rules.push(RuleBody::Host { hosts: vec![entry.parse()?], action, justification: None });
        }
    }
    Ok(rules)
}

fn explain(verdict: &Verdict) -> anyhow::Result<()> {
    let outcome = match &verdict.requirement {
        ExecApprovalRequirement::Skip if verdict.known_safe => "It runs unasked, read-only",
        ExecApprovalRequirement::Skip => "It runs unasked",
        ExecApprovalRequirement::NeedsApproval { .. } if verdict.rehearse => "It asks if a rehearsal changes files",
        ExecApprovalRequirement::NeedsApproval { .. } => "It asks",
        ExecApprovalRequirement::Forbidden { .. } => "It is refused",
    };
    print_line(format!("{outcome}, by {}.", verdict.decided_by))?;
    verdict.parts.iter().try_for_each(|part| print_line(format!("  {}: {}", part.command, part.explanation)))
}
