//! An index that tells a search which stretches of the log it can pass over.
//!
//! The log is compressed, so PostgreSQL cannot look into it. Each stretch of a few hundred rows therefore gets a Bloom
//! filter of all the runs of two to four bytes in its text. A stretch that lacks one run of the wanted text cannot
//! hold it. Filters are made in the background, so no call waits for one, and whatever has none yet is simply read.

use std::ops::RangeInclusive;

use sqlx::{PgConnection, query, query_scalar};
use tollgate_model::{Error, Result, SessionId};

use crate::{
    Store, Transaction,
    audit::Order,
    documents::as_in_json,
    letter_case::folded,
    rows::{Row, row_from},
};

/// A stretch ends at either of these, with the last row of that position.
const STRETCH_ROWS: i64 = 256;
const STRETCH_BYTES: i64 = 1 << 20;
/// The lengths of the runs in a filter.
const RUNS: RangeInclusive<usize> = 2..=4;
/// How many runs of the wanted text a search asks each filter for.
const PROBES: usize = 8;
/// How many stretches a search looks up at a time.
const LOOKED_UP: i64 = 8;
/// The advisory lock that is held from reading a stretch to storing its filter, and while erasing.
const LOCK: i64 = 0x746f_6c6c_7365_6172;

/// A Bloom filter in which the bits of one run lie in one word, so that one small read tests a run.
/// Filters are stored, so how bits are chosen can change only together with emptying the table.
struct Filter(Vec<u64>);

/// One run, as the number of its word and its bits there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Probe {
    word: u16,
    bits: u64,
}

impl Probe {
    fn of(run: u64) -> Self {
        let hash = run.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let bit = |shift: u32| 1u64 << (hash >> shift & 63);
        Self { word: (hash >> 48) as u16, bits: bit(24) | bit(30) | bit(36) | bit(42) }
    }

    /// The probe of each run of `length` bytes in a folded text.
    fn each_in(text: &str, length: usize) -> impl Iterator<Item = Self> {
        let packed = move |run: &[u8]| run.iter().fold(length as u64, |packed, byte| packed << 8 | u64::from(*byte));
        text.as_bytes().windows(length).map(packed).map(Self::of)
    }
}

impl Filter {
    /// The filter of these texts. It is halved for as long as under a third of its bits are then set.
    fn of(texts: impl Iterator<Item = String>) -> Self {
        let mut words = vec![0u64; 1 << u16::BITS];
        for text in texts {
            for length in RUNS {
                Probe::each_in(&text, length).for_each(|probe| words[usize::from(probe.word)] |= probe.bits);
            }
        }
        while words.len() > 1 {
            let (low, high) = words.split_at(words.len() / 2);
            let halved: Vec<u64> = low.iter().zip(high).map(|(low, high)| low | high).collect();
            if halved.iter().map(|word| word.count_ones() as usize).sum::<usize>() * 3 > halved.len() * 64 {
                break;
            }
            words = halved;
        }
        Self(words)
    }

    fn read(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks::<8>().0.iter().map(|word| u64::from_be_bytes(*word)).collect())
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_be_bytes()).collect()
    }

    fn may_have(&self, probe: Probe) -> bool {
        let word = usize::from(probe.word).checked_rem(self.0.len()).map_or(0, |place| self.0[place]);
        word & probe.bits == probe.bits
    }
}

/// What a search for text looks into: the data of a row's events and the name of their session, as JSON spells it.
pub(crate) fn searched_text(row: &Row, session_name: Option<&str>) -> String {
    folded(&format!("{}\n{}", row.texts().join("\n"), session_name.map(as_in_json).unwrap_or_default()))
}

/// The stretches of some part of the log that may hold a text, in a search's order.
pub(crate) struct Candidates {
    probes: Vec<Probe>,
    order: Order,
    /// The positions that have a stretch, and have not been looked up yet.
    indexed: RangeInclusive<i64>,
    /// The positions after the last stretch, until they have been handed out.
    newest: Option<RangeInclusive<i64>>,
    /// The next comes last.
    found: Vec<RangeInclusive<i64>>,
}

impl Candidates {
    /// With no `text`, all of `within` is one candidate.
    pub async fn new(
        sql: &mut PgConnection,
        text: Option<&str>,
        within: RangeInclusive<i64>,
        order: Order,
    ) -> Result<Self> {
        let (text, (low, high), mut last) = (text.unwrap_or_default(), within.into_inner(), i64::MIN);
        // The longest runs are the rarest.
        let mut probes = Vec::from_iter(Probe::each_in(text, text.len().clamp(*RUNS.start(), *RUNS.end())));
        if !probes.is_empty() {
            let latest = query!("select last_position, filter from search_index order by last_position desc limit 1");
            if let Some(latest) = latest.fetch_optional(sql).await? {
                // A run that one stretch lacks is likely rare, and so rules out most others at the first read.
                let sample = Filter::read(&latest.filter.unwrap_or_default());
                probes.sort_by_key(|probe| (sample.may_have(*probe), *probe));
                probes.dedup();
                probes.truncate(PROBES);
                last = latest.last_position;
            }
        }
        let (indexed, newest) = (low..=high.min(last), low.max(last + 1)..=high);
        Ok(Self { probes, order, indexed, newest: Some(newest).filter(|it| !it.is_empty()), found: Vec::new() })
    }

    pub async fn next(&mut self, sql: &mut PgConnection) -> Result<Option<RangeInclusive<i64>>> {
        if self.order == Order::NewestFirst && self.newest.is_some() {
            return Ok(self.newest.take());
        }
        if self.found.is_empty() && !self.probes.is_empty() && !self.indexed.is_empty() {
            self.look_up(sql).await?;
        }
        Ok(self.found.pop().or_else(|| self.newest.take()))
    }

    async fn look_up(&mut self, sql: &mut PgConnection) -> Result<()> {
        let (words, bits): (Vec<i32>, Vec<i64>) =
            self.probes.iter().map(|probe| (i32::from(probe.word), probe.bits.cast_signed())).unzip();
        let (low, high) = self.indexed.clone().into_inner();
        let stretches = query! {
            "select first_position, last_position from search_index
             where last_position >= $1 and first_position <= $2
               and last_position <= coalesce((select min(last_position) from search_index where last_position >= $2), $2)
               and (filter is null or not exists (
                   select from unnest($3::integer[], $4::bigint[]) probe (word, bits)
                   where ('x' || encode(substr(filter, word % (length(filter) / 8) * 8 + 1, 8), 'hex'))::bit(64)::bigint
                         & bits <> bits))
             order by case when $5 then last_position end, last_position desc limit $6",
            low, high, &words, &bits, self.order == Order::OldestFirst, LOOKED_UP,
        };
        let stretches = stretches.fetch_all(sql).await?;
        self.indexed = match (stretches.get(LOOKED_UP as usize - 1), self.order) {
            (Some(last), Order::OldestFirst) => last.last_position + 1..=high,
            (Some(last), Order::NewestFirst) => low..=last.first_position - 1,
            (None, _) => RangeInclusive::new(1, 0),
        };
        self.found = stretches.iter().rev().map(|it| it.first_position.max(low)..=it.last_position.min(high)).collect();
        Ok(())
    }
}

impl Store {
    /// Makes the filter of one stretch that has none. Returns false if there is none, or another node is at it.
    pub async fn index_a_stretch(&self) -> Result<bool> {
        let mut tx = self.begin().await?;
        let lock = query_scalar!(r#"select pg_try_advisory_xact_lock($1) as "is_held!""#, LOCK);
        if !lock.fetch_one(&mut *tx.sql).await? {
            return Ok(false);
        }
        let stretch = query! {
            r#"with start as (select coalesce(max(last_position) + 1, (select min(position) from events)) as position
                              from search_index),
                    next as (select position, row_number() over in_order as rows, sum(size) over in_order as bytes
                             from (select position, coalesce(bytes, octet_length(data)) as size from events
                                   where position >= (select position from start)
                                     and position < (select settled_position())
                                   order by position limit $1) settled
                             window in_order as (order by position rows unbounded preceding))
               select first_position as "first!", last_position as "last!"
               from ((select first_position, last_position from search_index where filter is null limit 1)
                     union all
                     (select (select position from start), position from next where rows = $1 or bytes >= $2
                      order by next.position limit 1)) due
               limit 1"#,
            STRETCH_ROWS, STRETCH_BYTES,
        };
        let Some(stretch) = stretch.fetch_optional(&mut *tx.sql).await? else { return Ok(false) };
        let rows = query! {
            "select session_id, seq, position, at, type as kinds, data, content, hash,
                    (select name from sessions where id = session_id) as session_name
             from events where position between $1 and $2",
            stretch.first, stretch.last,
        };
        let rows = rows.map(|found| (row_from!(found), found.session_name)).fetch_all(&mut *tx.sql).await?;
        let make = move || Filter::of(rows.iter().map(|(row, name)| searched_text(row, name.as_deref()))).bytes();
        let filter = tokio::task::spawn_blocking(make).await.map_err(Error::internal)?;
        let store = query! {
            "with gone as (delete from search_index
                           where last_position < (select min(position) from events) and last_position <> $2)
             insert into search_index (first_position, last_position, filter) values ($1, $2, $3)
             on conflict (last_position) do update set filter = excluded.filter",
            stretch.first, stretch.last, filter,
        };
        store.execute(&mut *tx.sql).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// The position of the newest event, which tells whether the log is being written.
    pub async fn end_of_log(&self) -> Result<Option<i64>> {
        Ok(query_scalar!("select max(position) from events").fetch_one(&self.pool).await?)
    }
}

impl Transaction<'_> {
    /// Drops the filters that were made from some of a session's events, since a filter betrays what it was made from.
    pub(crate) async fn drop_filters(&mut self, session: SessionId, seqs: RangeInclusive<i64>) -> Result<()> {
        query!("select from pg_advisory_xact_lock($1)", LOCK).execute(&mut *self.sql).await?;
        let drop = query! {
            "update search_index set filter = null where filter is not null and last_position = any(array(
                 select distinct (select min(last_position) from search_index where last_position >= position)
                 from events where session_id = $1 and seq between $2 and $3))",
            session.0, seqs.start(), seqs.end(),
        };
        drop.execute(&mut *self.sql).await?;
        Ok(())
    }
}
