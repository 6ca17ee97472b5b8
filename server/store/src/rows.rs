//! How events are kept in the rows of the log.
//!
//! An event that has only facts is a plain row, whose hash covers its data. So is every event of the first release.
//! Any other is sealed: its hash covers its facts and a salted digest of its data, so the data and the salt can be
//! erased. Sealed and erased events are packed, each as two documents: its data or else its digest, and its facts.

use serde_json::value::RawValue;
use tollgate_model::{CallId, CallScope, Error, Event, NewEvent, Result, SessionId, Time, ToolCallId};

use crate::{
    chain::{Entry, SALT_BYTES, content_digest},
    facts,
    packing::{Dictionary, pack, unpack},
};

/// How many events of one step of a call share a row. A row and its index entries outweigh a short event.
pub(crate) const MOST_IN_A_ROW: usize = 4;

/// The first byte of a row's `content`. That of a sealed row is followed by its salt.
const SEALED: u8 = b's';
const ERASED: u8 = b'e';

/// New rows, as the two arrays that the SQL function `chain_events` takes.
#[derive(Default)]
pub(crate) struct NewRows {
    pub types: Vec<String>,
    pub data: Vec<String>,
}

impl NewRows {
    pub fn of(events: &[NewEvent]) -> Self {
        let mut rows = Self::default();
        let of_a_call = |event: &NewEvent| event.kind.starts_with("call.");
        for run in events.chunk_by(|one, next| of_a_call(one) && of_a_call(next)) {
            for together in run.chunks(MOST_IN_A_ROW) {
                rows.types.push(together.iter().map(|event| event.kind).collect::<Vec<_>>().join(" "));
                rows.data.push(new_row(together));
            }
        }
        rows
    }

    /// The same events without their content, for a session that has been erased.
    pub fn of_facts(events: &[NewEvent]) -> Self {
        let (types, data) = events.iter().map(|event| (event.kind.to_owned(), facts_of(event))).unzip();
        Self { types, data }
    }
}

fn dictionary(kinds: &str) -> Dictionary {
    if kinds.starts_with("call.") { Dictionary::CallEvents } else { Dictionary::OtherEvents }
}

fn facts_of(event: &NewEvent) -> String {
    facts::apart_from_content(event.kind, &event.data).map_or_else(|| event.data.clone(), |facts| facts.to_string())
}

/// One row, as `chain_events` takes it.
pub(crate) fn new_row(events: &[NewEvent]) -> String {
    let facts: Vec<String> = events.iter().map(facts_of).collect();
    if let [event] = events
        && facts[0] == event.data
    {
        return event.data.clone();
    }
    let salt: [u8; SALT_BYTES] = rand::random();
    let documents: Vec<&str> = events.iter().zip(&facts).flat_map(|(event, facts)| [&*event.data, facts]).collect();
    let bytes: usize = documents.iter().map(|document| document.len()).sum();
    let packed = pack(dictionary(events.first().map_or("", |first| first.kind)), &documents);
    let mut row = format!("{bytes}\n{}", hex::encode([&[SEALED], &salt[..], &packed].concat()));
    for (event, facts) in events.iter().zip(&facts) {
        row.extend(["\n", &content_digest(&salt, &event.data), facts]);
    }
    row
}

/// The data of the events in a row's `content`. An erased row has none.
pub(crate) fn data_in(content: &[u8]) -> Result<Vec<String>> {
    let (salt, documents) = open(content)?;
    Ok(documents.into_iter().step_by(2).filter(|_| salt.is_some()).collect())
}

/// The salt, unless the row is erased, and the documents.
fn open(content: &[u8]) -> Result<(Option<&[u8]>, Vec<String>)> {
    match content {
        [SEALED, rest @ ..] if rest.len() > SALT_BYTES => Ok((Some(&rest[..SALT_BYTES]), unpack(&rest[SALT_BYTES..])?)),
        [ERASED, rest @ ..] => Ok((None, unpack(rest)?)),
        _ => Err(Error::internal("cannot read a row of the log: it is damaged, or a newer Tollgate wrote it")),
    }
}

fn raw(json: String) -> Result<Box<RawValue>> {
    RawValue::from_string(json).map_err(|error| Error::Internal(format!("cannot read a stored event: {error}")))
}

/// A row of the log.
pub(crate) struct Row {
    pub session_id: SessionId,
    pub seq: i64,
    pub position: i64,
    pub at: Time,
    /// The types of its events, with spaces between.
    pub kinds: String,
    pub data: Option<String>,
    pub content: Option<Vec<u8>>,
    pub hash: Vec<u8>,
}

/// Makes a [`Row`] of a query's record that has its fields among others.
macro_rules! row_from {
    ($found:ident) => {
        Row {
            session_id: $found.session_id.into(),
            seq: $found.seq,
            position: $found.position,
            at: $found.at,
            kinds: $found.kinds,
            data: $found.data,
            content: $found.content,
            hash: $found.hash,
        }
    };
}
pub(crate) use row_from;

/// A row without its content.
pub(crate) struct ErasedRow {
    pub content: Vec<u8>,
    pub bytes: i32,
    /// For a row that was plain, its event as it is now. The hash does not cover that, so a later event must.
    pub unsealed: Option<Entry>,
}

impl Row {
    /// Its events, with no data and no hash.
    fn outline(&self) -> Vec<Entry> {
        let first = self.seq + 1 - self.kinds.split(' ').count() as i64;
        let entry = |(seq, kind): (i64, &str)| Entry::new(self.session_id, seq, self.at, kind.to_owned());
        (first..).zip(self.kinds.split(' ')).map(entry).collect()
    }

    /// Its events, with no hash.
    fn read(&self) -> Result<Vec<Entry>> {
        let mut entries = self.outline();
        let Some(content) = &self.content else {
            entries[0].data = raw(self.data.clone().unwrap_or_default())?;
            return Ok(entries);
        };
        let (salt, documents) = open(content)?;
        if documents.len() != 2 * entries.len() {
            return Err(Error::internal("cannot read a row of the log: its types and its events differ in number"));
        }
        let mut documents = documents.into_iter();
        for entry in &mut entries {
            let (first, facts) = (documents.next().unwrap_or_default(), raw(documents.next().unwrap_or_default())?);
            match salt {
                Some(salt) => {
                    (entry.data, entry.facts, entry.salt) = (raw(first)?, Some(facts), Some(hex::encode(salt)))
                }
                None => {
                    (entry.data, entry.digest, entry.erased) = (facts, Some(first).filter(|it| !it.is_empty()), true)
                }
            }
        }
        Ok(entries)
    }

    /// The data of its events, or their facts once it is erased. A row that cannot be read has none.
    pub fn texts(&self) -> Vec<String> {
        match self.content.as_deref().map(open) {
            None => Vec::from_iter(self.data.clone()),
            Some(Ok((salt, documents))) => documents.into_iter().skip(usize::from(salt.is_none())).step_by(2).collect(),
            Some(Err(_)) => Vec::new(),
        }
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        let event = |Entry { kind, session_id, seq, at, data, erased, .. }| Event {
            kind,
            session_id,
            seq,
            at,
            data,
            erased,
            position: self.position,
        };
        Ok(self.read()?.into_iter().map(event).collect())
    }

    /// Its events as they are exported. `previous` is the hash before them, from which all but the last get theirs.
    pub fn entries(&self, previous: &[u8]) -> Vec<Entry> {
        self.entries_for(previous, false)
    }

    /// The same. Events that are picked for a selection each also name the hash before them.
    pub fn entries_for(&self, previous: &[u8], is_selection: bool) -> Vec<Entry> {
        // A row that cannot be read was tampered with, and must reach the verifier to be reported.
        let mut entries = self.read().unwrap_or_else(|_| self.outline());
        let mut previous = previous.to_vec();
        for entry in &mut entries {
            entry.previous = is_selection.then(|| hex::encode(&previous));
            previous = if entry.seq == self.seq { self.hash.clone() } else { entry.hash_after(&previous) };
            entry.hash = hex::encode(&previous);
        }
        entries
    }

    /// What is to replace the row's content, unless it has none.
    pub fn erased(&self) -> Option<ErasedRow> {
        let (mut documents, mut unsealed) = (Vec::new(), None);
        match (&self.content, &self.data) {
            (Some(content), _) if content.first() == Some(&ERASED) => return None,
            (Some(_), _) => {
                for entry in self.read().unwrap_or_else(|_| self.outline()) {
                    documents.extend([entry.content_digest(), entry.facts.unwrap_or_default().to_string()]);
                }
            }
            (None, data) => {
                let facts = self.facts_of_plain(data.as_deref().unwrap_or_default())?;
                documents.extend([String::new(), facts.to_string()]);
                let entry = self.outline().pop()?;
                unsealed = Some(Entry { data: facts, erased: true, hash: hex::encode(&self.hash), ..entry });
            }
        }
        let documents: Vec<&str> = documents.iter().map(String::as_str).collect();
        let bytes = documents.iter().map(|document| document.len() as i32).sum();
        Some(ErasedRow {
            content: [&[ERASED], &pack(dictionary(&self.kinds), &documents)[..]].concat(),
            bytes,
            unsealed,
        })
    }

    /// The first release named a call only by its `call_id`, which is content, so the facts get the call's id.
    fn facts_of_plain(&self, data: &str) -> Option<Box<RawValue>> {
        let mut facts = facts::apart_from_content(&self.kinds, data)?;
        let data: serde_json::Value = serde_json::from_str(data).unwrap_or_default();
        for place in ["", "/approval"] {
            let name = data.pointer(&format!("{place}/call_id")).and_then(|name| name.as_str());
            if let Some(Ok(name)) = name.map(|name| ToolCallId::try_from(name.to_owned()))
                && let Some(fields) = facts.pointer_mut(place).and_then(|fields| fields.as_object_mut())
            {
                fields
                    .entry("call")
                    .or_insert(CallId::derive(self.session_id, CallScope::Session, &name, 0).to_string().into());
            }
        }
        Some(serde_json::value::to_raw_value(&facts).unwrap_or_default())
    }
}
