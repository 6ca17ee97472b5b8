//! The `[retention]` table: how long content and the audit log are kept.

use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;

const DAY_SECONDS: f64 = 86_400.0;
const MOST_DAYS: f64 = 36_500.0;

/// How long content and the audit log are kept, in days, which may have a fraction. Without these, everything is kept.
/// See `docs/retention.md`.
///
/// Every node sweeps once an hour, or twenty times in `content_days` if that is sooner. A sweep reads only what has
/// come of age, and works in transactions of at most 500 calls or 2,000 rows of the log, each of which locks one
/// session. It must not hold up calls, so a scrub follows it only in a private database of under 128 MB, and at most
/// once an hour. In a larger one, the old bytes stay in its files until they are overwritten or the next erasure scrubs
/// it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionConfig {
    /// The age at which events, calls, ended approvals and grants, and spooled output lose their content, also in a
    /// session that is in use. A call ages from its end. It then keeps its ids and status, has a null `item` and
    /// `result`, and a repeat of it is a 409. A session that has been unused for this long is deleted and erased, and
    /// so is a snapshot with no name. A session in use keeps its settings, files, checkpoints, grants in force and
    /// unread messages.
    pub content_days: Option<f64>,
    /// The age at which events and calls are dropped, also those about tokens and rules. Alone, it sets `content_days`
    /// too. A stream that resumes before dropped events goes on after them, the `call_id` of a dropped call counts as
    /// new, and an erased session is forgotten with its last event.
    pub audit_days: Option<f64>,
}

fn age(days: f64) -> Duration {
    Duration::from_secs_f64(days * DAY_SECONDS)
}

impl RetentionConfig {
    /// The age at which content is erased. It never outlives the facts.
    pub fn content_age(&self) -> Option<Duration> {
        self.content_days.or(self.audit_days).map(age)
    }

    /// The age at which events are dropped altogether.
    pub fn audit_age(&self) -> Option<Duration> {
        self.audit_days.map(age)
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        for (key, days) in [("content_days", self.content_days), ("audit_days", self.audit_days)] {
            let is_valid = days.is_none_or(|days| (1.0 / DAY_SECONDS..=MOST_DAYS).contains(&days));
            ensure!(
                is_valid,
                "retention.{key} must be from a second to {MOST_DAYS} days; leave it out to keep everything"
            );
        }
        ensure!(
            self.audit_days.is_none() || self.content_days <= self.audit_days,
            "retention.audit_days must be at least retention.content_days, since content cannot outlive its events"
        );
        Ok(())
    }
}
