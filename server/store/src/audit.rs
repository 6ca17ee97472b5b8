//! Searches and verifies the event log.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use sqlx::{PgConnection, query, query_scalar};
use tollgate_model::{Error, Result, Scope, SessionId, Time};
use uuid::Uuid;

use crate::{
    Store,
    chain::{Entry, Verification, Verifier},
    documents::as_in_json,
    events::Position,
    letter_case::folded,
    page::{PAGE_BYTES, cut_to_size},
    rows::{MOST_IN_A_ROW, Row, row_from},
    search_index::{Candidates, searched_text},
};

/// After this time a search answers with what it has found, and after the longer one even if that is nothing.
const PROMPT: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
/// How many rows a search reads between two looks at the clock.
const SCANNED: i64 = 1000;
/// How many rows are unpacked at a time.
const UNPACKED: usize = 200;

#[derive(Debug, Default, Clone)]
pub struct AuditFilter {
    pub session: Option<SessionId>,
    /// A whole type, or the part before its dot.
    pub kind: Option<String>,
    /// Text that the event's data or its session's name must contain, in upper or lower case.
    pub text: Option<String>,
    pub since: Option<Time>,
    pub before: Option<Time>,
    /// The last position to read. Without one from [`Store::settled_end_of_log`], reading oldest first may skip events.
    pub through: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// One page of a search.
pub struct Matches {
    pub entries: Vec<Entry>,
    /// Where to go on. There may be more to search even if nothing was found.
    pub next: Option<Position>,
}

impl AuditFilter {
    /// Whether it may leave out some events of a chain, and not only whole chains.
    fn is_selection(&self) -> bool {
        self.kind.is_some() || self.text.is_some() || self.since.is_some() || self.before.is_some()
    }

    /// The positions at which its events can be, from `after` on.
    async fn positions(
        &self,
        sql: &mut PgConnection,
        order: Order,
        after: Option<Position>,
    ) -> Result<RangeInclusive<i64>> {
        let bounds = query! {
            "select case when $1::timestamptz is not null then position_at($1 - interval '1 minute') end as low,
                    case when $2::timestamptz is not null then position_at($2 + interval '1 minute') - 1 end as high",
            self.since, self.before,
        };
        let bounds = bounds.fetch_one(sql).await?;
        let (low, high) = (bounds.low.unwrap_or(i64::MIN), bounds.high.unwrap_or(i64::MAX));
        let high = high.min(self.through.unwrap_or(i64::MAX));
        Ok(match (after, order) {
            (Some(after), Order::OldestFirst) => low.max(after.position)..=high,
            (Some(after), Order::NewestFirst) => low..=high.min(after.position),
            (None, _) => low..=high,
        })
    }
}

/// One page of a search, while it is being filled.
struct Search<'a> {
    scope: &'a Scope,
    filter: &'a AuditFilter,
    /// The filter's text, as JSON spells it, folded.
    text: Option<String>,
    order: Order,
    limit: usize,
    entries: Vec<Entry>,
    started: Instant,
}

impl Search<'_> {
    fn should_answer(&self) -> bool {
        let bytes: usize = self.entries.iter().map(|entry| entry.data.get().len()).sum();
        self.entries.len() == self.limit
            || bytes as i64 >= PAGE_BYTES / 2
            || self.started.elapsed() > if self.entries.is_empty() { LONGEST } else { PROMPT }
    }

    /// Whether an event is wanted, given that its row may be.
    fn admits(&self, entry: &Entry, session_name: Option<&str>) -> bool {
        let family = entry.kind.split('.').next();
        let is_in_name = |text: &str| session_name.is_some_and(|name| folded(&as_in_json(name)).contains(text));
        self.filter.kind.as_deref().is_none_or(|kind| kind == entry.kind || Some(kind) == family)
            && self.text.as_deref().is_none_or(|text| folded(entry.data.get()).contains(text) || is_in_name(text))
    }

    /// Takes the wanted events of these rows. If that fills the page, returns the place of the last.
    async fn take(
        &mut self,
        sql: &mut PgConnection,
        keys: Vec<(Uuid, i64)>,
        after: Option<Position>,
    ) -> Result<Option<Position>> {
        let (sessions, seqs): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let rows = query! {
            "select e.session_id, e.seq, position, at, type as kinds, data, content, hash,
                    (select name from sessions where id = e.session_id) as session_name
             from unnest($1::uuid[], $2::bigint[]) with ordinality keys (session_id, seq, place)
             join events e using (session_id, seq) order by place",
            &sessions, &seqs,
        };
        let mut rows = rows.map(|found| (row_from!(found), found.session_name)).fetch_all(&mut *sql).await?;
        if let Some(text) = &self.text {
            rows.retain(|(row, name)| searched_text(row, name.as_deref()).contains(text.as_str()));
        }
        for ((row, name), previous) in rows.iter().zip(hashes_before(sql, &rows).await?) {
            let mut in_row = row.entries_for(&previous, self.filter.is_selection());
            if self.order == Order::NewestFirst {
                in_row.reverse();
            }
            for entry in in_row {
                let place = Position { position: row.position, session_id: row.session_id, seq: entry.seq };
                let is_new = after.is_none_or(|after| match self.order {
                    Order::OldestFirst => place > after,
                    Order::NewestFirst => place < after,
                });
                if is_new && self.admits(&entry, name.as_deref()) {
                    self.entries.push(entry);
                }
                if self.entries.len() == self.limit {
                    return Ok(Some(place));
                }
            }
        }
        Ok(None)
    }

    /// Reads the next rows at these positions. Returns where to go on, unless there are no more.
    async fn read(
        &mut self,
        sql: &mut PgConnection,
        within: &RangeInclusive<i64>,
        after: Option<Position>,
    ) -> Result<Option<Position>> {
        let (filter, order) = (self.filter, self.order);
        let besides_calls = filter.kind.as_ref().is_some_and(|kind| kind.split('.').next() != Some("call"));
        // Only this side can look into a packed row, so a search for text does not know how many rows it needs.
        let most_rows = if filter.text.is_some() { SCANNED as usize } else { self.limit - self.entries.len() };
        // The innermost query takes the next events that an index can narrow the search to. Its `case`s depend only
        // on arguments, so planning resolves them.
        let keys = query! {
            r#"select position, session_id, seq, seq + 1 - events_in(type) as "first_seq!", bytes as "bytes!",
                      is_match as "is_match!", is_last as "is_last!"
               from (
                   select position, session_id, seq, type, coalesce(bytes, octet_length(data)) as bytes,
                          row_number() over () = $11 as is_last,
                          ($9::text is null or $9 = split_part(type, '.', 1) or $9 = any(string_to_array(type, ' ')))
                              and ($6::timestamptz is null or at >= $6) and ($7::timestamptz is null or at < $7) as is_match
                     from (select * from events
                            where case when $1::uuid is not null then session_id = $1
                                       else (not $8 or not starts_with(type, 'call.'))
                                        and position between $10 and $15 end
                              and ($13::text[] is null
                                   or session_id in (select session_id from heads where team = any($13)))
                              and case when $3::bigint is null then true
                                       when $1 is not null then case when $2 then seq > $5
                                            else seq < $14 and seq + 1 - events_in(type) < $5 end
                                       when $2 then position >= $3 and (position, session_id, seq) > ($3, $4, $5)
                                       else position <= $3
                                        and (position, session_id, seq + 1 - events_in(type)) < ($3, $4, $5) end
                            order by case when $2 and $1 is null then position end,
                                     case when $2 then session_id end, case when $2 then seq end,
                                     case when $1 is null then position end desc, session_id desc, seq desc
                            limit $11) candidates) checked
                where is_match or is_last limit $12"#,
            filter.session as _, order == Order::OldestFirst,
            after.map(|at| at.position), after.map(|at| at.session_id.0), after.map(|at| at.seq),
            filter.since, filter.before, besides_calls, filter.kind, within.start(),
            SCANNED, most_rows as i64, self.scope.teams(), after.map(|at| at.seq.saturating_add(MOST_IN_A_ROW as i64)),
            within.end(),
        };
        let mut keys = keys.fetch_all(&mut *sql).await?;
        let is_full = cut_to_size(&mut keys, |key| key.bytes) || keys.len() == most_rows;
        let next = keys.last().filter(|key| is_full || key.is_last).map(|key| {
            let seq = if order == Order::OldestFirst { key.seq } else { key.first_seq };
            Position { position: key.position, session_id: key.session_id.into(), seq }
        });
        keys.retain(|key| key.is_match);

        for keys in keys.chunks(UNPACKED) {
            let keys = keys.iter().map(|key| (key.session_id, key.seq)).collect();
            if let Some(last) = self.take(sql, keys, after).await? {
                return Ok(Some(last));
            }
        }
        Ok(next)
    }
}

/// The hash before each row.
async fn hashes_before(sql: &mut PgConnection, rows: &[(Row, Option<String>)]) -> Result<Vec<Vec<u8>>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let (sessions, (seqs, kinds)): (Vec<Uuid>, (Vec<i64>, Vec<String>)) =
        rows.iter().map(|(row, _)| (row.session_id.0, (row.seq, row.kinds.clone()))).unzip();
    let hashes = query_scalar! {
        r#"select hash_before(session_id, seq, type) as "hash!"
           from unnest($1::uuid[], $2::bigint[], $3::text[]) with ordinality keys (session_id, seq, type, place)
           order by place"#,
        &sessions, &seqs, &kinds,
    };
    Ok(hashes.fetch_all(sql).await?)
}

impl Store {
    /// Searches the events that follow `after` in this order.
    pub async fn audit(
        &self,
        scope: &Scope,
        filter: &AuditFilter,
        order: Order,
        mut after: Option<Position>,
        limit: usize,
    ) -> Result<Matches> {
        if filter.text.as_ref().is_some_and(|text| text.contains('\0')) {
            return Err(Error::Invalid("names and filters must not contain NUL".into()));
        }
        let text = filter.text.as_deref().map(|text| folded(&as_in_json(text)));
        let mut search = Search { scope, filter, text, order, limit, entries: Vec::new(), started: Instant::now() };
        let mut sql = self.snapshot().await?;
        // One session's events are read through its own index.
        let (indexed, within) = match filter.session {
            Some(_) => (None, i64::MIN..=i64::MAX),
            None => (search.text.clone(), filter.positions(&mut sql, order, after).await?),
        };
        let mut candidates = Candidates::new(&mut sql, indexed.as_deref(), within, order).await?;
        while let Some(stretch) = candidates.next(&mut sql).await? {
            if after.is_some() && search.should_answer() {
                return Ok(Matches { entries: search.entries, next: after });
            }
            while let Some(reached) = search.read(&mut sql, &stretch, after).await? {
                after = Some(reached);
                if search.should_answer() {
                    return Ok(Matches { entries: search.entries, next: after });
                }
            }
            after = Some(match order {
                Order::OldestFirst => Position { position: *stretch.end(), session_id: Uuid::max().into(), seq: 0 },
                Order::NewestFirst => Position { position: *stretch.start(), ..Position::START },
            });
        }
        Ok(Matches { entries: search.entries, next: None })
    }

    /// Checks every chain in scope, or one. It reads the log as a stream, and holds one chain at a time.
    pub async fn verify_log(&self, scope: &Scope, only: Option<SessionId>) -> Result<Verification> {
        let mut sql = self.snapshot().await?;
        // Each session's rows are followed by its head.
        let rows = query!(
            r#"select session_id as "session_id!", seq as "seq!", position as "position!", at as "at!", type as "kinds!",
                      data, content, hash as "hash!", is_head as "is_head!",
                      case when events_in(type) > 1 then hash_before(session_id, seq, type) end as previous
                 from (select session_id, seq, position, at, type, data, content, hash, false as is_head from events
                       union all select session_id, seq, position, active_at, '', null, null, hash, true from heads) log
                where ($1::uuid is null or session_id = $1)
                  and ($2::text[] is null or session_id in (select session_id from heads where team = any($2)))
                order by session_id, is_head, seq"#,
            only as _,
            scope.teams()
        );
        let (mut rows, mut verifier) = (rows.fetch(&mut *sql), Verifier::default());
        while let Some(found) = rows.try_next().await? {
            if found.is_head {
                verifier.finish(found.session_id.into(), found.seq, &found.hash);
            } else {
                row_from!(found).entries(&found.previous.unwrap_or_default()).iter().for_each(|it| verifier.check(it));
            }
        }
        Ok(verifier.into_found())
    }
}
