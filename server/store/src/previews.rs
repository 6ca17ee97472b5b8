//! The links to previews.

use sqlx::{query, query_as, query_scalar};
use tollgate_model::{Result, SessionId, TeamName, Time, events::PortOpened};
use uuid::Uuid;

use crate::Store;

/// A link that is to be made.
pub struct NewLink<'a> {
    pub session: SessionId,
    pub port: u16,
    pub principal: &'a str,
    pub seed: Uuid,
    pub name_hash: &'a [u8],
    pub expires_at: Time,
}

/// Where a link that still works leads.
pub struct Link {
    pub session: SessionId,
    pub team: TeamName,
    /// The principal that owns the session.
    pub owner: String,
    pub port: i32,
    pub expires_at: Time,
}

impl Store {
    /// Stores and logs a link, and returns its seed. One that this principal has to this port already lasts longer
    /// instead, so that the page keeps its origin.
    pub async fn save_link(&self, link: &NewLink<'_>, opened: PortOpened<'_>) -> Result<Uuid> {
        let mut tx = self.begin().await?;
        tx.lock(link.session).await?;
        let seed = query_scalar! {
            "insert into previews as p values ($1, $2, $3, $4, $5, $6)
             on conflict (session_id, port, principal) do update set expires_at = $6,
                 seed = case when p.expires_at > now() then p.seed else $4 end,
                 name_hash = case when p.expires_at > now() then p.name_hash else $5 end
             returning seed",
            link.session.0, i32::from(link.port), link.principal, link.seed, link.name_hash, link.expires_at,
        };
        let seed = seed.fetch_one(&mut *tx.sql).await?;
        tx.log(link.session, opened).await?;
        tx.commit().await.map(|()| seed)
    }

    /// The link with this name, unless it has expired, its session is gone, or its maker could no longer make it.
    pub async fn link(&self, name_hash: &[u8]) -> Result<Option<Link>> {
        let link = query_as!(
            Link,
            r#"select s.id as session, s.team as "team: _", s.principal as owner, p.port, p.expires_at
                 from previews p join sessions s on s.id = p.session_id
                where name_hash = $1 and p.expires_at > now() and s.deleted_at is null and exists (
                      select from live_credentials c
                       where c.principal = p.principal and c.kind <> 'link' and coalesce(c.team = s.team, true)
                         and (c.role in ('reviewer', 'admin') or c.role = 'agent' and c.principal = s.principal))"#,
            name_hash
        );
        Ok(link.fetch_optional(&self.pool).await?)
    }

    pub async fn drop_expired_links(&self) -> Result<()> {
        query!("delete from previews where expires_at <= now()").execute(&self.pool).await?;
        Ok(())
    }
}
