//! Hourly counts of calls and decisions: those summed up already, and the last moments counted afresh.

use sqlx::{query, query_as};
use tollgate_model::{Result, Scope, Time, text_enum};

use crate::Store;

text_enum!(Measure {
    Calls = "calls",
    /// Calls that waited for a person.
    Asked = "asked",
    Approved = "approved",
    Denied = "denied",
    Expired = "expired",
    Withdrawn = "withdrawn",
});

/// How often one thing happened in one step of time.
pub struct ActivityCount {
    pub step: i32,
    pub measure: Measure,
    bucket: i32,
    pub count: i64,
}

impl ActivityCount {
    /// How long each of these approvals waited, to within 5%.
    pub fn seconds(&self) -> f64 {
        (f64::from(self.bucket) / 8.0).exp2() / 1000.0
    }
}

impl Store {
    /// The counts by steps of `hours` from `since`, shortest waits first.
    pub async fn activity(&self, scope: &Scope, since: Time, hours: i32) -> Result<Vec<ActivityCount>> {
        let mut sql = self.snapshot().await?;
        // The cursor is passed back as arguments, so that the plan knows how few rows of large tables lie beyond it.
        let cursor = query!("select call_number, decided_at::text from activity_cursor").fetch_one(&mut *sql).await?;
        let counts = query_as! {
            ActivityCount,
            r#"select (extract(epoch from hour - $1)::bigint / 3600 / $2::integer)::integer as "step!",
                      measure as "measure!: _", bucket as "bucket!", sum(count)::bigint as "count!"
                 from (select * from activity
                       union all select * from count_activity($3, 9223372036854775807,
                                                              $4::text::timestamptz, 'infinity')
                       union all select date_bin('1 hour', created_at, 'epoch'), 'asked', 0, count(*), team
                               from calls join heads using (session_id)
                               where approval_ids <> '{}' and not is_tallied and needed_a_person(approval_ids)
                               group by 1, team) counts
                where hour >= $1 and ($5::text[] is null or team = any($5)) group by 1, 2, 3 order by bucket"#,
            since, hours, cursor.call_number, cursor.decided_at, scope.teams(),
        };
        Ok(counts.fetch_all(&mut *sql).await?)
    }

    /// Sums up what is old enough that no running transaction can still add to it.
    pub async fn sum_up_activity(&self) -> Result<()> {
        let sum_up = query!(
            "with span as materialized (
                 select c.*, now() - interval '20 seconds' as last_time,
                        coalesce((select number from calls where number > c.call_number
                                     and created_at < now() - interval '20 seconds' order by number desc limit 1),
                                 c.call_number) as last_call
                   from activity_cursor c for update skip locked),
             moved as (update activity_cursor set call_number = last_call, decided_at = last_time from span)
             insert into activity
             select counts.* from span, count_activity(call_number, last_call, decided_at, last_time) counts
             on conflict (hour, team, measure, bucket) do update set count = activity.count + excluded.count"
        );
        sum_up.execute(&self.pool).await?;
        let tally = query!(
            "with ended as (
                 update calls set is_tallied = true
                 where (session_id, id) in (select session_id, id from calls
                                            where approval_ids <> '{}' and not is_tallied
                                              and finished_at < now() - interval '20 seconds'
                                            for no key update skip locked)
                 returning session_id, created_at, approval_ids)
             insert into activity
             select date_bin('1 hour', created_at, 'epoch'), 'asked', 0, count(*), team
             from ended join heads using (session_id) where needed_a_person(approval_ids) group by 1, team order by 1, team
             on conflict (hour, team, measure, bucket) do update set count = activity.count + excluded.count"
        );
        tally.execute(&self.pool).await?;
        Ok(())
    }
}
