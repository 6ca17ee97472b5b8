//! Calls run in parallel, but a model that sends two edits, or two commands to one shell, means them in order.

use tollgate_tools::ToolCall;

use super::ToolInvocation;
use crate::{model::CallStatus, worker::Progress};

/// What to do about an earlier call that waits for a person, or for a call that does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stalled {
    Pass,
    Await,
}

fn has_ended(now: &Progress) -> bool {
    now.refused.is_some() || now.call.status.is_final()
}

fn is_stalled(now: &Progress) -> bool {
    !has_ended(now) && (now.is_behind_a_question || now.call.status == CallStatus::AwaitingApproval)
}

/// Waits for each of the session's earlier calls that `is_alike`. Returns whether there were any.
pub(super) async fn after_earlier(
    invocation: &ToolInvocation,
    is_alike: fn(&ToolCall) -> bool,
    stalled: Stalled,
) -> bool {
    let earlier = invocation.session.calls().into_iter();
    let earlier = earlier.filter(|other| other.origin.tag < invocation.call.origin.tag && is_alike(&other.request));
    let mut earlier: Vec<_> = earlier.map(|other| other.progress.subscribe()).collect();
    let mark = |is_behind| invocation.call.progress.send_modify(|now| now.is_behind_a_question = is_behind);
    for progress in &mut earlier {
        // An error means that the call has been dropped, which is an end too.
        while progress.wait_for(|now| has_ended(now) || is_stalled(now)).await.is_ok_and(|now| !has_ended(&now))
            && stalled == Stalled::Await
        {
            mark(true);
            let is_dropped = progress.wait_for(|now| !is_stalled(now)).await.is_err();
            mark(false);
            if is_dropped {
                break;
            }
        }
    }
    !earlier.is_empty()
}
