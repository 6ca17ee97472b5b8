//! Writes connections to the session's events, in batches, so that a busy install does not cost a commit each.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tollgate_gate::{ConnectionRecord, RefusalKind};
use tollgate_model::{
    CallRef, Decider, NewEvent,
    events::{NetworkConnection, NetworkTotals},
    network::{ConnectionResult, ConnectionTotal},
};
use tollgate_policy::hosts::HostApprovalKey;
use tollgate_store::retry_while_unavailable;

use crate::worker::LiveSession;

const GATHERING: Duration = Duration::from_millis(200);
const TOTALLING: Duration = Duration::from_secs(60);
/// How many events may wait. So many pile up only while the database is away.
const MOST_UNWRITTEN: usize = 16_384;
const MOST_TOTALS: usize = 256;

/// A session's connections that have not been written yet.
pub struct ConnectionLog {
    /// How many are logged one by one, so that a loop in the sandbox cannot fill the database.
    quota: Mutex<(NonZeroU32, DefaultDirectRateLimiter)>,
    events: Mutex<Vec<NewEvent>>,
    /// The connections beyond the quota, by verdict and, if they were allowed, by host.
    totals: Mutex<HashMap<(ConnectionResult, Option<HostApprovalKey>), ConnectionTotal>>,
    writing: tokio::sync::Mutex<()>,
}

impl ConnectionLog {
    /// Counts a connection against the quota, which starts afresh when a reload has changed it.
    fn is_within(&self, per_hour: NonZeroU32) -> bool {
        let mut quota = self.quota.lock();
        if quota.0 != per_hour {
            *quota = (per_hour, RateLimiter::direct(Quota::per_hour(per_hour)));
        }
        quota.1.check().is_ok()
    }
}

pub fn result_of(kind: RefusalKind) -> ConnectionResult {
    match kind {
        RefusalKind::Denied => ConnectionResult::Denied,
        RefusalKind::Unreachable => ConnectionResult::Unreachable,
    }
}

pub fn record(
    session: &LiveSession,
    call: &CallRef,
    record: &ConnectionRecord,
    decided_by: Option<Decider>,
    asked: bool,
) {
    let verdict = match (&record.refusal, record.basis) {
        (Some(refusal), _) => result_of(refusal.kind),
        (None, Some(_)) => ConnectionResult::Allowed,
        (None, None) => ConnectionResult::Abandoned,
    };
    let per_hour = session.worker.config.get().network.logged_per_hour;
    let log = session.connection_log.get_or_init(|| {
        Arc::new(ConnectionLog {
            quota: Mutex::new((per_hour, RateLimiter::direct(Quota::per_hour(per_hour)))),
            events: Mutex::default(),
            totals: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        })
    });
    let mut events = log.events.lock();
    if events.len() == MOST_UNWRITTEN || !log.is_within(per_hour) {
        return add_to_total(session, log, verdict, record);
    }
    events.push(NewEvent::new(&NetworkConnection {
        call: call.clone(),
        host_key: record.key.clone(),
        verdict,
        allowed: record.basis.is_some(),
        basis: record.basis,
        reason: record.refusal.as_ref().map(|refusal| refusal.reason.clone()),
        bytes_sent: record.bytes_sent,
        bytes_received: record.bytes_received,
        duration_ms: record.duration.as_millis() as u64,
        decided_by,
        asked,
    }));
    if events.len() == 1 {
        write_later(session, log, GATHERING, |log| std::mem::take(&mut log.events.lock()));
    }
}

fn add_to_total(session: &LiveSession, log: &Arc<ConnectionLog>, verdict: ConnectionResult, record: &ConnectionRecord) {
    let mut totals = log.totals.lock();
    if totals.is_empty() {
        write_later(session, log, TOTALLING, |log| {
            let totals: Vec<_> = std::mem::take(&mut *log.totals.lock()).into_values().collect();
            vec![NewEvent::new(&NetworkTotals { totals })]
        });
    }
    let host_key = (record.basis.is_some() && totals.len() < MOST_TOTALS).then(|| record.key.clone());
    let empty =
        ConnectionTotal { verdict, host_key: host_key.clone(), connections: 0, bytes_sent: 0, bytes_received: 0 };
    let total = totals.entry((verdict, host_key)).or_insert(empty);
    total.connections += 1;
    total.bytes_sent += record.bytes_sent;
    total.bytes_received += record.bytes_received;
}

fn write_later(
    session: &LiveSession,
    log: &Arc<ConnectionLog>,
    pause: Duration,
    take: fn(&ConnectionLog) -> Vec<NewEvent>,
) {
    let (id, worker, log) = (session.id, session.worker.clone(), log.clone());
    // A worker that is asked to stop waits for these tasks.
    session.worker.lease.spawn_logging(async move {
        let _ = tokio::time::timeout(pause - GATHERING, worker.lease.draining.cancelled()).await;
        tokio::time::sleep(GATHERING).await;
        let _turn = log.writing.lock().await;
        let batch = take(&log);
        if let Err(error) = retry_while_unavailable(|| worker.store.append(id, &batch)).await {
            tracing::error!(session = %id, %error, "cannot log connections");
        }
    });
}
