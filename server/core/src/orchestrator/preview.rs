//! Rehearses a pending command because a reviewer wants to see its effect before deciding.

use std::{sync::Arc, time::Duration};

use tollgate_model::{
    Approval, ApprovalId, ApprovalStatus, Call, CallId, CommandAction, Error, Question, Result, effect::Preview,
};
use tollgate_sandbox::Io;
use tollgate_store::decisions::ApprovalChange;
use tollgate_tools::{Outcome, ToolOutput};

use crate::{
    effects::{self, Rehearsal},
    handlers::command::collect,
    orchestrator::hooks,
    worker::{LiveCall, LiveSession},
};

/// How long a preview may run, with a person waiting for it.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the approval with its preview. It goes on if the client hangs up.
pub async fn preview(session: &Arc<LiveSession>, id: ApprovalId) -> Result<Arc<Approval>> {
    let session = session.clone();
    tokio::spawn(async move { add_preview(&session, id).await }).await.map_err(Error::internal)?
}

async fn add_preview(session: &Arc<LiveSession>, id: ApprovalId) -> Result<Arc<Approval>> {
    let _turn =
        session.preview.try_lock().map_err(|_| Error::TooMany("this session is running a preview already".into()))?;
    let (store, settled) = (&session.worker.store, || Error::Conflict("this approval is no longer pending".into()));
    let approval = store.approval(id).await?;
    let mut question = match &approval.question {
        Question::Command(question) => question.clone(),
        Question::Patch(_)
        | Question::Tool(_)
        | Question::Permissions(_)
        | Question::Escalation(_)
        | Question::Network(_)
        | Question::Effect(_)
        | Question::Input(_)
        | Question::Push(_)
        | Question::Request(_) => {
            return Err(Error::Invalid(format!("an approval of kind {} has no preview", approval.question.kind())));
        }
    };
    let is_waiting = approval.session_id == session.id && approval.status == ApprovalStatus::Pending;
    let call = approval.call.and_then(|call| session.call(call)).filter(|_| is_waiting).ok_or_else(settled)?;
    question.preview = Some(rehearse(session, &call, &question.action).await?);
    let amended = Box::new(Question::Command(question));
    match store.change_approval(id, |_| Ok(Some(ApprovalChange::Amend(amended.clone())))).await? {
        (approval, true) => Ok(approval),
        (_, false) => Err(settled()),
    }
}

async fn rehearse(session: &Arc<LiveSession>, call: &LiveCall, action: &CommandAction) -> Result<Preview> {
    // A stand-in that is never stored takes the output, since the real call may start at any moment.
    let record = Call { id: CallId::generate(), ..call.progress.borrow().call.clone() };
    let (request, submitted_by) = (call.request.clone(), call.origin.submitted_by.clone());
    let stand_in =
        LiveCall::new(session, record, request, call.mode(), submitted_by, call.position, call.cancel.child_token());
    let run = async |view| {
        let process = session.spawn(view, &stand_in.origin, action, Io::Pipes { stdin: false }, Vec::new()).await?;
        let run = collect(&stand_in, process, TIMEOUT, session.worker.config.get().limits.result_bytes).await?.run;
        stand_in.step_aside();
        match run.outcome {
            Outcome::TimedOut => Err(Error::Conflict(format!("it runs for more than {} s", TIMEOUT.as_secs()))),
            Outcome::Cancelled => Err(Error::Conflict("the call was cancelled".into())),
            _ => Ok(ToolOutput::command(run)),
        }
    };
    Ok(match effects::rehearse(session, action, &stand_in.cancel, run).await {
        Rehearsal::Idle(report, _) => Preview::Shown(hooks::withhold_rehearsed(call, report)),
        Rehearsal::Changed(report, layer) => {
            layer.discard(session);
            Preview::Shown(hooks::withhold_rehearsed(call, report))
        }
        Rehearsal::Stale => Preview::Unavailable { unavailable: "its files changed while it was rehearsed".into() },
        Rehearsal::Unavailable(unavailable) => Preview::Unavailable { unavailable },
    })
}
