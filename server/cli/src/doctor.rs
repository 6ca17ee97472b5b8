//! `tollgate doctor`: tries each ability of the sandbox for real, and names what blocks it.

use std::{path::PathBuf, process::ExitCode};

use tollgate_core::handlers::ToolRegistry;
use tollgate_model::config::Config;

use super::{data_dir::DataDir, default_data_dir};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory that `serve` would use
    #[arg(long, env = "TOLLGATE_DATA_DIR", value_name = "DIR", default_value_os_t = default_data_dir())]
    data_dir: PathBuf,
    /// A TOML file of settings
    #[arg(long, env = "TOLLGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Prints the findings. Fails exactly when `serve` would refuse to start for want of a sandbox.
pub async fn run(args: Args, registry: &ToolRegistry) -> anyhow::Result<ExitCode> {
    let config = Config::load(args.config.as_deref())?;
    registry.check_profiles(&config)?;
    // With no lock, so that it can run beside a server.
    let data_dir = DataDir::make(&args.data_dir)?;
    let diagnosis = tollgate_sandbox::doctor(config.sandbox_config(&data_dir)).await;
    for finding in &diagnosis.findings {
        let verdict = if finding.ok { "ok" } else { "BLOCKED" };
        println!("{verdict:8}{:20}{}", finding.name, finding.detail.replace('\n', &format!("\n{:28}", "")));
    }
    let Some(report) = diagnosis.report else {
        let wanted =
            config.sandbox.backend.map_or("no sandbox works".into(), |backend| format!("sandbox.backend is {backend}"));
        println!("\n`tollgate serve` will refuse to start here: {wanted}.");
        return Ok(ExitCode::FAILURE);
    };
    println!("\n`tollgate serve` will use the {} sandbox.", report.backend);
    for ability in report.lacks {
        println!("  It cannot {}.", ability.description());
    }
    Ok(ExitCode::SUCCESS)
}
