//! Writes connections to the session's events, in batches, so that a busy install does not cost a commit each.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::{
    gate::{ConnectionRecord, RefusalKind},
    model::{CallId, NewEvent},
    store::persistently,
    worker::LiveSession,
};

const GATHERING: Duration = Duration::from_millis(200);
/// More than this can pile up only while the database is away.
const MOST_UNWRITTEN: usize = 16_384;

#[derive(Default)]
struct Unwritten {
    events: Mutex<Vec<NewEvent>>,
    writing: tokio::sync::Mutex<()>,
}

pub fn verdict_name(kind: RefusalKind) -> &'static str {
    match kind {
        RefusalKind::Denied => "denied",
        RefusalKind::Unreachable => "unreachable",
    }
}

pub fn record(session: &LiveSession, call: &CallId, record: &ConnectionRecord) {
    let verdict = match (&record.refusal, record.basis) {
        (Some(refusal), _) => verdict_name(refusal.kind),
        (None, Some(_)) => "allowed",
        (None, None) => "abandoned",
    };
    let data = json!({
        "call_id": call,
        "host_key": record.key,
        "verdict": verdict,
        "allowed": record.basis.is_some(),
        "basis": record.basis,
        "reason": record.refusal.as_ref().map(|refusal| &refusal.reason),
        "bytes_sent": record.bytes_sent,
        "bytes_received": record.bytes_received,
        "duration_ms": record.duration.as_millis() as u64,
    });
    let (id, unwritten) = (session.id, session.slots.get::<Unwritten>());
    let mut events = unwritten.events.lock();
    if events.len() == MOST_UNWRITTEN || record.basis.is_none() && session.worker.check_disk().is_err() {
        return tracing::warn!(session = %id, %data, "a connection is missing from the session's events");
    }
    events.push(NewEvent::new("network.connection", data));
    if events.len() == 1 {
        let (store, unwritten) = (session.worker.store.clone(), unwritten.clone());
        // A worker that is asked to stop waits for these tasks.
        session.worker.lease.attempts.spawn(async move {
            tokio::time::sleep(GATHERING).await;
            let _turn = unwritten.writing.lock().await;
            let batch = std::mem::take(&mut *unwritten.events.lock());
            if let Err(error) = persistently(|| store.append(id, &batch)).await {
                tracing::error!(session = %id, %error, "cannot log connections");
            }
        });
    }
}
