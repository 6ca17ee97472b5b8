//! Calls run in parallel, but a model that sends two edits, or two commands to one shell, means them in order.

use tollgate_tools::ToolCall;

use super::ToolInvocation;
use crate::model::CallStatus;

/// Waits until each of the session's earlier calls that `is_alike` is final, or has a status that it may be passed in.
/// Returns whether there were any.
pub(super) async fn after_earlier(
    invocation: &ToolInvocation,
    is_alike: fn(&ToolCall) -> bool,
    may_pass: fn(CallStatus) -> bool,
) -> bool {
    let earlier = invocation.session.calls().into_iter();
    let earlier = earlier.filter(|other| other.origin.tag < invocation.call.origin.tag && is_alike(&other.request));
    let mut earlier: Vec<_> = earlier.map(|other| other.progress.subscribe()).collect();
    for progress in &mut earlier {
        // An error means that the call has been dropped, which is an end too.
        let _ = progress
            .wait_for(|now| now.refused.is_some() || now.call.status.is_final() || may_pass(now.call.status))
            .await;
    }
    !earlier.is_empty()
}
