//! `on_change`: rehearse a command, and ask about its effect instead of its command line.

use tollgate_tools::ToolOutput;

use super::drive::{Drive, Stop};
use crate::{
    handlers::{ToolHandler, ToolInvocation},
    model::Action,
};

#[allow(dead_code)]
pub(super) enum Rehearsed {
    Done(ToolOutput),
    /// It takes the usual course, with the reason if a rehearsal was called for.
    No(Option<String>),
}

pub(super) async fn instead(
    _drive: &mut Drive,
    _handler: &dyn ToolHandler,
    _invocation: &ToolInvocation,
    _action: &Action,
) -> Result<Rehearsed, Stop> {
    Ok(Rehearsed::No(None))
}
