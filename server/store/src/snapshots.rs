//! Snapshots, their names, and the forks that begin with them.

use sqlx::{query, query_scalar};
use tollgate_model::{
    Error, NodeId, Permission, Principal, RESTORE_TURN, Result, Scope, SessionId, Snapshot, SnapshotDetails,
    SnapshotId, SnapshotOrigin, TeamName, Time,
    events::{SessionChange, SessionRestored, SnapshotCreated, SnapshotDeleted},
};

use super::{
    Page, Store, Transaction,
    documents::{Stored, decode, encode},
    layers,
};

/// How many of a session's restores can be undone.
const MOST_UNDOS: i64 = 10;

macro_rules! select_snapshots {
    ($condition:literal, $($argument:tt)+) => {
        sqlx::query_as!(
            Snapshot,
            r#"select id, name, bytes, origin as "origin: _", session_id, node_id, team as "team: _", principal, owner,
                      created_at, layers, details as "details: Stored<_>",
                      layers <@ array(select id from layers l where l.id = any(s.layers) and store is not null) as "saved!"
                 from snapshots s where "# + $condition,
            $($argument)+
        )
    };
}

pub struct NewSnapshot<'a> {
    pub id: SnapshotId,
    pub session: SessionId,
    pub node: NodeId,
    pub origin: SnapshotOrigin,
    pub name: Option<&'a str>,
    /// Who asked for it. Only a requested snapshot is theirs; the others belong to the session's principal.
    pub by: &'a Principal,
    /// Newest first.
    pub layers: &'a [String],
    /// What the first of those takes on the disk.
    pub new_bytes: u64,
    pub details: &'a SnapshotDetails,
}

pub struct PendingRestore {
    pub session_id: SessionId,
    pub snapshot_id: SnapshotId,
    pub previous_snapshot_id: SnapshotId,
    /// The layers and the protected paths that the session gets.
    pub layers: Vec<String>,
    pub protected: Vec<std::path::PathBuf>,
    pub by_name: String,
}

/// How a new session begins with a snapshot.
pub struct Fork<'a> {
    pub snapshot: &'a Snapshot,
    /// The starting point of its checkpoints, if its worker has `[storage]`.
    pub saved_start: Option<&'a [String]>,
}

impl Store {
    pub async fn snapshot_by_id(&self, id: SnapshotId) -> Result<Option<Snapshot>> {
        Ok(select_snapshots!("id = $1", id.0).fetch_optional(&self.pool).await?)
    }

    /// The team's snapshot with this id or name.
    pub async fn snapshot_of_team(&self, team: &TeamName, id_or_name: &str) -> Result<Option<Snapshot>> {
        let id: Option<SnapshotId> = id_or_name.parse().ok();
        let found = select_snapshots!("team = $1 and (id = $2 or name = $3)", team.as_str(), id as _, id_or_name);
        Ok(found.fetch_optional(&self.pool).await?)
    }

    /// A page of the snapshots in `scope` that `caller` may see, newest first.
    pub async fn snapshots(
        &self,
        (caller, scope): (&Principal, &Scope),
        session: Option<SessionId>,
        page: Page<SnapshotId>,
    ) -> Result<Vec<Snapshot>> {
        let administered = caller.teams().filter(|team| caller.may_in(team, Permission::Administer));
        let administered: Vec<&str> = administered.map(TeamName::as_str).collect();
        let found = select_snapshots! {
            "($1::text[] is null or team = any($1)) and (name is not null or principal = $2 or $3 or team = any($4))
               and ($5::uuid is null or session_id = $5) and ($6::uuid is null or id < $6) order by id desc limit $7",
            scope.teams(), caller.id, caller.is_operator(), administered as _, session as _, page.after as _, page.limit
        };
        Ok(found.fetch_all(&mut *self.snapshot().await?).await?)
    }

    /// Refuses a snapshot before it is taken, if the team has `most` of them or `by` may not take the name.
    pub async fn check_new_snapshot(
        &self,
        team: &TeamName,
        name: Option<&str>,
        by: &Principal,
        most: usize,
    ) -> Result<()> {
        let count = query_scalar! {
            r#"select count(*) as "count!" from snapshots where team = $1 and origin = 'requested'"#, team.as_str(),
        };
        if count.fetch_one(&self.pool).await?.cast_unsigned() >= most as u64 {
            return Err(Error::TooMany(format!(
                "the team has {most} snapshots (limits.snapshots_per_team); delete some"
            )));
        }
        match name {
            Some(name) => check_name_is_free(self.snapshot_of_team(team, name).await?, by),
            None => Ok(()),
        }
    }

    pub async fn add_snapshot(&self, new: &NewSnapshot<'_>) -> Result<Snapshot> {
        let mut tx = self.begin().await?;
        tx.lock(new.session).await?;
        if let Some(name) = new.name {
            tx.free_name(new.session, name, new.by).await?;
        }
        let maker = Some(new.by).filter(|_| new.origin == SnapshotOrigin::Requested);
        let insert = query! {
            "with top as (update layers set bytes = $10 where id = ($8::text[])[1]),
                  uses as (insert into layer_uses select $1, unnest($8::text[]) on conflict do nothing),
                  old as (delete from snapshots where $5 = 'before_restore' and id in (
                              select id from snapshots where session_id = $2 and origin = $5 order by id desc offset $11))
             insert into snapshots (id, session_id, node_id, name, origin, team, principal, owner, layers, details, bytes)
             select $1, $2, $3, $4, $5, team, coalesce($6, principal), coalesce($7, owner), $8, $9,
                    $10 + (select coalesce(sum(bytes), 0) from layers where id = any(($8::text[])[2:]))
               from sessions where id = $2",
            new.id.0, new.session.0, new.node.0, new.name, new.origin.as_str(), maker.map(|it| &it.id),
            maker.map(|it| &it.name), new.layers, encode(new.details), new.new_bytes.cast_signed(), MOST_UNDOS - 1,
        };
        insert.execute(&mut *tx.sql).await?;
        let snapshot = select_snapshots!("id = $1", new.id.0).fetch_one(&mut *tx.sql).await?;
        let (name, origin, by) = (new.name, new.origin, &*new.by.name);
        tx.log(new.session, SnapshotCreated { snapshot_id: new.id, name, bytes: snapshot.bytes, origin, by }).await?;
        tx.commit().await.map(|()| snapshot)
    }

    /// Gives a snapshot other layers that show the same files, unless it has been deleted.
    pub async fn replace_snapshot_layers(&self, id: SnapshotId, layers: &[String]) -> Result<()> {
        let mut tx = self.begin().await?;
        let update = query! {
            "update snapshots set layers = $2, bytes = (select coalesce(sum(bytes), 0) from layers where id = any($2))
              where id = $1",
            id.0, layers,
        };
        if update.execute(&mut *tx.sql).await?.rows_affected() > 0 {
            layers::hold(&mut *tx.sql, id.0, layers).await?;
            layers::hold_only(&mut *tx.sql, id.0, layers).await?;
        }
        tx.commit().await
    }

    pub async fn delete_snapshot(&self, snapshot: &Snapshot, by: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        let has_session = match tx.lock(snapshot.session_id).await {
            Err(Error::NotFound(_)) => false,
            locked => locked.map(|()| true)?,
        };
        if query!("delete from snapshots where id = $1", snapshot.id.0).execute(&mut *tx.sql).await?.rows_affected()
            == 0
        {
            return Err(Error::no_such("snapshot", snapshot.id));
        }
        let event = SnapshotDeleted { snapshot_id: snapshot.id, session_id: snapshot.session_id, by };
        if has_session {
            tx.log(snapshot.session_id, event).await?;
        } else {
            tx.log_for(Some(&snapshot.team), event).await?;
        }
        tx.commit().await
    }

    /// The ids of the snapshots that were taken on a worker.
    pub async fn snapshots_taken_on(&self, node: NodeId) -> Result<Vec<SnapshotId>> {
        Ok(query_scalar!(r#"select id as "id: _" from snapshots where node_id = $1"#, node.0)
            .fetch_all(&self.pool)
            .await?)
    }

    /// Deletes all that were taken of a session, and returns them.
    pub async fn delete_snapshots_of(&self, session: SessionId) -> Result<Vec<SnapshotId>> {
        let ids = query_scalar! {
            r#"with copies as (delete from layer_uses where holder in (select id from left_copies where session_id = $1))
               delete from snapshots where session_id = $1 returning id as "id: _""#,
            session.0,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Deletes the snapshots from before `cutoff` that have no name.
    pub async fn delete_aged_snapshots(&self, cutoff: Time) -> Result<()> {
        query!("delete from snapshots where name is null and created_at < $1", cutoff).execute(&self.pool).await?;
        Ok(())
    }

    /// The live sessions that began with a session's files, directly or through other forks.
    pub async fn forks_of(&self, session: SessionId) -> Result<Vec<SessionId>> {
        let ids = query_scalar! {
            r#"with recursive forks as (
                   select id, deleted_at from sessions where forked_from = $1
                   union select s.id, s.deleted_at from sessions s join forks on s.forked_from = forks.id)
               select id as "id!: _" from forks where deleted_at is null order by 1"#,
            session.0,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Notes a restore before it takes effect, so that its worker can still record it after a kill.
    pub async fn begin_restore(&self, restore: &PendingRestore) -> Result<()> {
        let insert = query! {
            "insert into pending_restores values ($1, $2, $3, $4, $5, $6) on conflict (session_id) do update
                set snapshot_id = $2, previous_snapshot_id = $3, layers = $4, protected = $5, by_name = $6",
            restore.session_id.0, restore.snapshot_id.0, restore.previous_snapshot_id.0, &restore.layers,
            encode(&restore.protected), restore.by_name,
        };
        insert.execute(&self.pool).await?;
        Ok(())
    }

    /// The restores on a node that have not been recorded, by session. One that cannot be read is an error by itself.
    pub async fn pending_restores(&self, node: NodeId) -> Result<Vec<(SessionId, Result<PendingRestore>)>> {
        let rows = query! {
            r#"select session_id as "session_id: SessionId", snapshot_id, previous_snapshot_id, layers, r.protected, by_name
                 from pending_restores r join sessions on id = session_id where node_id = $1 and deleted_at is null"#,
            node.0,
        };
        let restores = rows.fetch_all(&self.pool).await?.into_iter().map(|row| {
            let restore = decode(&row.protected).map(|protected| PendingRestore {
                session_id: row.session_id,
                snapshot_id: row.snapshot_id.into(),
                previous_snapshot_id: row.previous_snapshot_id.into(),
                layers: row.layers,
                protected,
                by_name: row.by_name,
            });
            (row.session_id, restore)
        });
        Ok(restores.collect())
    }

    /// Records a restore that `took_effect`, with the protected paths that come with it. It can be repeated.
    pub async fn end_restore(&self, restore: &PendingRestore, took_effect: bool) -> Result<()> {
        let PendingRestore { session_id: id, snapshot_id, previous_snapshot_id, .. } = *restore;
        let (mut tx, by) = (self.begin().await?, &*restore.by_name);
        tx.lock(id).await?;
        let ended = query!("delete from pending_restores where session_id = $1", id.0).execute(&mut *tx.sql).await?;
        if took_effect && ended.rows_affected() > 0 {
            let change =
                SessionChange { protected: Some(&restore.protected), by: Some(by), ..SessionChange::default() };
            tx.change_session(id, &change).await?;
            let turn_id = &format!("{RESTORE_TURN}{previous_snapshot_id}");
            let name = query_scalar!("select name from snapshots where id = $1", snapshot_id.0);
            let name = name.fetch_optional(&mut *tx.sql).await?.flatten();
            tx.log(id, SessionRestored { snapshot_id, name: name.as_deref(), previous_snapshot_id, turn_id, by })
                .await?;
            tx.notify_family(
                id,
                "Someone restored this session's files from a snapshot, and its processes have ended.",
            )
            .await?;
        }
        tx.commit().await
    }
}

fn check_name_is_free(holder: Option<Snapshot>, by: &Principal) -> Result<()> {
    match holder.filter(|holder| !holder.is_managed_by(by)) {
        Some(Snapshot { name, owner, .. }) => Err(Error::Forbidden(format!(
            "the name {:?} is that of a snapshot by {owner}; only its maker or an admin may move it",
            name.unwrap_or_default()
        ))),
        None => Ok(()),
    }
}

impl Transaction<'_> {
    /// Takes a name from the snapshot that has it in a session's team. Nobody else can give it until the commit.
    async fn free_name(&mut self, session: SessionId, name: &str, by: &Principal) -> Result<()> {
        let team = query_scalar! {
            "select team from heads, pg_advisory_xact_lock(hashtextextended('snapshot ' || team || ' ' || $2, 0))
              where session_id = $1",
            session.0, name,
        };
        let team = team.fetch_one(&mut *self.sql).await?;
        let holder = select_snapshots!("team = $1 and name = $2", team, name).fetch_optional(&mut *self.sql).await?;
        check_name_is_free(holder, by)?;
        query!("update snapshots set name = null where team = $1 and name = $2", team, name)
            .execute(&mut *self.sql)
            .await?;
        Ok(())
    }

    pub(super) async fn record_fork(&mut self, session: SessionId, fork: &Fork<'_>) -> Result<()> {
        layers::hold(&mut *self.sql, session.0, &fork.snapshot.layers).await?;
        let record = query! {
            "with save as (insert into saves (session_id, layers, start) select $1, $3, $4 where $4::text[] is not null)
             update sessions set forked_from = $2 where id = $1",
            session.0, fork.snapshot.session_id.0, &fork.snapshot.layers, fork.saved_start,
        };
        record.execute(&mut *self.sql).await?;
        Ok(())
    }
}
