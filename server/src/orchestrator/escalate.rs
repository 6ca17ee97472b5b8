//! After the sandbox stops a command: ask for the narrowest widening, and try once more.

use tollgate_tools::ToolOutput;

use super::drive::{Drive, Stop};
use crate::{
    handlers::{ToolHandler, ToolInvocation},
    model::Action,
};

pub(super) async fn if_denied(
    _drive: &mut Drive,
    _handler: &dyn ToolHandler,
    _invocation: &ToolInvocation,
    _action: Action,
    output: ToolOutput,
) -> Result<ToolOutput, Stop> {
    Ok(output)
}
