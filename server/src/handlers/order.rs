//! Calls run in parallel, but a model that sends two edits or two commands to one shell means them in order.

use super::ToolInvocation;
use crate::model::CallStatus;

/// Waits until each of the session's earlier calls to one of `tools` is final, or has a status that it may be passed in.
pub(super) async fn after_earlier(invocation: &ToolInvocation, tools: &[&str], may_pass: fn(CallStatus) -> bool) {
    let mut earlier = invocation.session.calls();
    earlier
        .retain(|other| other.origin.tag < invocation.call.origin.tag && tools.contains(&other.request.name.as_str()));
    for mut progress in earlier.into_iter().map(|other| other.progress.subscribe()).collect::<Vec<_>>() {
        // An error means that the call has been dropped, which is an end too.
        let _ = progress
            .wait_for(|now| now.refused.is_some() || now.call.status.is_final() || may_pass(now.call.status))
            .await;
    }
}
