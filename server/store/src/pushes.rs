//! Pushes: the diffs of those that were asked about, and a record of each that the gate has judged.

use std::os::unix::fs::FileExt;

use futures_util::TryStreamExt;
use sqlx::{query, query_as, query_scalar};
use tollgate_model::{
    Approval, ApprovalId, Error, Question, Result, Scope, SessionId, events::NetworkPush, network::ConnectionBasis,
    outgoing::PushDiffs,
};
use tollgate_policy::Push;
use uuid::Uuid;

use super::{
    Store, Transaction,
    documents::{Stored, encode},
};

/// How many pieces of a diff one statement stores.
const PIECES_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: usize = 512 << 10;

pub struct PastPush {
    pub session_id: SessionId,
    pub push: Push,
    pub by_grant: bool,
    pub denied_by_reviewer: bool,
}

impl Store {
    /// An approval's whole diff or, of a push, that of the one commit or tag whose id starts with `object`.
    pub async fn approval_diff(&self, approval: &Approval, object: Option<&str>) -> Result<String> {
        let no_diff = || Error::NotFound("this approval has no such diff".into());
        let object = match (&approval.question, object) {
            (Question::Push(push), None) if !push.diff_complete => "",
            (Question::Push(push), Some(start)) if !start.is_empty() => {
                let ids = push.commits.iter().map(|commit| &commit.id).chain(&push.tags);
                let mut matching = ids.filter(|id| id.starts_with(start));
                match (matching.next(), matching.next()) {
                    (Some(_), Some(_)) => {
                        return Err(Error::Invalid(format!("more than one of this push's ids starts with {start}")));
                    }
                    // A tree or a blob that a ref names is in neither list.
                    (only, _) => only.map_or(start, String::as_str),
                }
            }
            (question, None) => return question.diff().map(str::to_owned).ok_or_else(no_diff),
            (_, Some(_)) => return Err(no_diff()),
        };
        let pieces = query_scalar!(
            "select text from push_diffs where approval_id = $1 and object = $2 order by position",
            approval.id.0,
            object
        );
        let (mut pieces, mut diff) = (pieces.fetch(&self.pool), String::new());
        while let Some(piece) = pieces.try_next().await? {
            diff.push_str(&String::from_utf8_lossy(&piece));
        }
        Some(diff).filter(|diff| !diff.is_empty()).ok_or_else(no_diff)
    }

    /// Records a push and logs its event. Repeating it with the same `id` changes nothing.
    pub async fn record_push(
        &self,
        id: Uuid,
        session: SessionId,
        push: &Push,
        denied_by_reviewer: bool,
        event: NetworkPush<'_>,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        let insert = query! {
            "insert into pushes (id, session_id, push, by_grant, denied_by_reviewer) values ($1, $2, $3, $4, $5)
             on conflict do nothing",
            id, session.0, encode(push), event.basis == Some(ConnectionBasis::Grant), denied_by_reviewer,
        };
        if insert.execute(&mut *tx.sql).await?.rows_affected() == 1 {
            tx.log(session, event).await?;
        }
        tx.commit().await
    }

    /// The latest pushes of the teams in scope.
    pub async fn past_pushes(&self, scope: &Scope, limit: i64) -> Result<Vec<PastPush>> {
        let pushes = query_as! {
            PastPush,
            r#"select session_id, push as "push: Stored<_>", by_grant, denied_by_reviewer
                 from pushes p join sessions s on s.id = session_id
                where $1::text[] is null or team = any($1) order by p.id desc limit $2"#,
            scope.teams(), limit,
        };
        Ok(pushes.fetch_all(&self.pool).await?)
    }
}

impl Transaction<'_> {
    /// Copies a push's diffs from their file, a little at a time.
    pub(super) async fn store_diffs(&mut self, approval: ApprovalId, diffs: &PushDiffs) -> Result<()> {
        let (mut pieces, mut offset) = (diffs.pieces.iter().zip(0..).peekable(), 0);
        while pieces.peek().is_some() {
            let (mut positions, mut objects, mut texts, mut bytes) = (Vec::<i32>::new(), Vec::new(), Vec::new(), 0);
            while bytes < BYTES_AT_ONCE
                && texts.len() < PIECES_AT_ONCE
                && let Some((piece, position)) = pieces.next()
            {
                let mut text = vec![0; piece.length];
                diffs.file.read_exact_at(&mut text, offset).map_err(Error::internal)?;
                (offset, bytes) = (offset + piece.length as u64, bytes + piece.length);
                positions.push(position);
                objects.push(piece.object.clone());
                texts.push(text);
            }
            let insert = query! {
                "insert into push_diffs select $1, * from unnest($2::integer[], $3::text[], $4::bytea[])",
                approval.0, &positions, &objects, &texts,
            };
            insert.execute(&mut *self.sql).await?;
        }
        Ok(())
    }
}
