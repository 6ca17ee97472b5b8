//! Webhook deliveries. They are queued from the event log, so no call or decision waits for them.

use std::time::Duration;

use sqlx::{query, query_as};
use tollgate_model::{Event, Result, Scope};
use uuid::Uuid;

use crate::{Store, storable};

/// An event on its way to a webhook.
pub struct Delivery {
    /// The id that every attempt to deliver it has.
    pub id: Uuid,
    /// The number of attempts, this one included.
    pub attempts: i32,
    pub event: Event,
}

/// How long a receiver has asked to be sent nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pause {
    For(Duration),
    /// Until someone retries the webhook, or its URL changes.
    Indefinitely,
}

/// What a webhook has not received.
#[derive(Default)]
pub struct Backlog {
    pub waiting: i64,
    pub given_up: i64,
    /// Why the latest attempt failed, if it did.
    pub last_error: Option<String>,
}

impl Store {
    /// Makes a webhook known. A new one gets the events from now on.
    pub async fn register_webhook(&self, name: &str) -> Result<()> {
        let insert = query!(
            "insert into webhooks select $1, coalesce(max(position) + 1, 0) from events on conflict do nothing",
            name
        );
        insert.execute(&self.pool).await?;
        Ok(())
    }

    /// Queues the webhook's new events. It stops short of the oldest running transaction, as every reader of the whole
    /// log must. An idle log costs no write.
    pub async fn fill_outbox(&self, name: &str, scope: &Scope, types: &[String]) -> Result<()> {
        let fill = query! {
            "with span as (
                 select w.position as first, e.last from webhooks w, lateral (
                     select max(position) as last from (
                         select position from events
                          where position >= w.position and position < (select settled_position())
                          order by position limit 50000) settled) e
                  where name = $1 and e.last is not null),
             moved as (update webhooks set position = last + 1 from span
                        where name = $1 and position = first returning span.*)
             insert into outbox (webhook, session_id, seq, position)
             select $1, session_id, seq - events_in(type) + place, position
               from events e, unnest(string_to_array(type, ' ')) with ordinality kinds (kind, place)
              where position between (select first from moved) and (select last from moved)
                and string_to_array(type, ' ') && $2 and kind = any($2)
                and ($3::text[] is null or (select team from heads where session_id = e.session_id) = any($3))",
            name, types, scope.teams(),
        };
        fill.execute(&self.pool).await?;
        Ok(())
    }

    /// Takes the delivery that has been due longest. If its outcome is never recorded, it is due again after `timeout`.
    /// One whose event is gone, or belongs to a team that is no longer in `scope`, is dropped.
    pub async fn claim_delivery(&self, name: &str, scope: &Scope, timeout: Duration) -> Result<Option<Delivery>> {
        loop {
            let claimed = query! {
                "update outbox set attempts = attempts + 1, due_at = now() + $2 * interval '1 second'
                  where id = (select id from outbox where webhook = $1 and due_at <= now()
                               order by due_at, position, seq limit 1 for update skip locked)
                 returning id, attempts, session_id, seq,
                           (select team from heads where heads.session_id = outbox.session_id) = any($3) as is_listed",
                name, timeout.as_secs_f64(), scope.teams(),
            };
            let Some(row) = claimed.fetch_optional(&self.pool).await? else { return Ok(None) };
            if (scope.teams().is_none() || row.is_listed == Some(true))
                && let Some(event) = self.event(row.session_id.into(), row.seq).await?
            {
                return Ok(Some(Delivery { id: row.id, attempts: row.attempts, event }));
            }
            query!("delete from outbox where id = $1", row.id).execute(&self.pool).await?;
        }
    }

    /// Holds back all of a webhook's deliveries to the URL with this digest. It never shortens a pause.
    pub async fn pause_webhook(&self, name: &str, url_digest: &[u8], pause: Pause) -> Result<()> {
        let seconds = match pause {
            Pause::For(length) => Some(length.as_secs_f64()),
            Pause::Indefinitely => None,
        };
        let update = query! {
            "update webhooks set paused_url = $2, paused_until = greatest(
                        coalesce(now() + $3 * interval '1 second', 'infinity'),
                        case when paused_url = $2 then paused_until end)
              where name = $1",
            name, url_digest, seconds,
        };
        update.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn is_webhook_paused(&self, name: &str, url_digest: &[u8]) -> Result<bool> {
        let paused = query!(
            "select from webhooks where name = $1 and paused_url = $2 and paused_until > now()",
            name,
            url_digest
        );
        Ok(paused.fetch_optional(&self.pool).await?.is_some())
    }

    pub async fn delivered(&self, id: Uuid) -> Result<()> {
        let record = query!(
            "with sent as (delete from outbox where id = $1 returning webhook)
             update webhooks set last_error = null where name = (select webhook from sent) and last_error is not null",
            id
        );
        record.execute(&self.pool).await?;
        Ok(())
    }

    /// Records a failed attempt. With no `retry_seconds` the delivery is given up.
    pub async fn delivery_failed(&self, id: Uuid, error: &str, retry_seconds: Option<u32>) -> Result<()> {
        let update = query! {
            "with failed as (update outbox set error = $2, due_at = now() + $3 * interval '1 second' where id = $1
                             returning webhook)
             update webhooks set last_error = $2 where name = (select webhook from failed)",
            id, storable(error), retry_seconds.map(f64::from),
        };
        update.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn backlog(&self, name: &str) -> Result<Backlog> {
        let backlog = query_as!(
            Backlog,
            r#"select count(due_at) as "waiting!", count(*) - count(due_at) as "given_up!",
                      (select last_error from webhooks where name = $1) as last_error
                 from outbox where webhook = $1"#,
            name
        );
        Ok(backlog.fetch_one(&self.pool).await?)
    }

    /// Makes the failed deliveries of the teams in scope due now, with all their retries ahead, and ends the webhook's
    /// pause. Returns how many.
    pub async fn retry_deliveries(&self, name: &str, scope: &Scope) -> Result<u64> {
        let retry = query! {
            "with resumed as (update webhooks set paused_url = null, paused_until = null where name = $1)
             update outbox set due_at = now(), attempts = 0, error = null
             where webhook = $1 and error is not null
               and ($2::text[] is null or (select team from heads where session_id = outbox.session_id) = any($2))",
            name, scope.teams(),
        };
        let mut tx = self.begin().await?;
        let retried = retry.execute(&mut *tx.sql).await?.rows_affected();
        tx.commit().await.map(|()| retried)
    }

    pub async fn drop_old_deliveries(&self) -> Result<()> {
        query!("delete from outbox where created_at < now() - interval '7 days'").execute(&self.pool).await?;
        Ok(())
    }
}
