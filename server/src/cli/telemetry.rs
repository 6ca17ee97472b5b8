//! Logs and traces.

use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// Flushes when dropped.
pub struct Telemetry;

pub fn start(_config: &Config) -> anyhow::Result<Telemetry> {
    let filter = EnvFilter::try_from_env("TOLLGATE_LOG").unwrap_or_else(|_| "warn,tollgate=info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    Ok(Telemetry)
}
