//! The operator's hooks, before and after a tool runs.

use tollgate_tools::ToolOutput;

use super::drive::{Drive, Stop};
use crate::handlers::ToolInvocation;

pub(super) async fn before(_drive: &mut Drive, _invocation: &ToolInvocation) -> Result<(), Stop> {
    Ok(())
}

pub(super) async fn after(
    _drive: &mut Drive,
    _invocation: &ToolInvocation,
    output: ToolOutput,
) -> Result<ToolOutput, Stop> {
    Ok(output)
}
