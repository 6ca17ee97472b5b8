//! The `[operations]` table: logs, traces, rate limits and TLS.

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OperationsConfig {}
