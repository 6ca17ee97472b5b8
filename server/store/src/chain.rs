//! Checks hash chains, with no help from the database that wrote them.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};
use tollgate_model::{
    EventData, SessionId,
    events::{AuditTrimmed, ContentErased, SessionErased},
};
use utoipa::ToSchema;

const MOST_BREAKS: usize = 1000;
pub(crate) const SALT_BYTES: usize = 16;

/// The start of the year 2000, from which PostgreSQL counts time.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// Where events of all types name their actor and their subject, as JSON pointers, best first.
const WHO: &str = "/by /approval/decided_by /grant/granted_by /decided_by/name /session/owner";
const WHAT: &str = "/approval/host_key/host /approval/command_line /approval/paths /approval/tool \
    /approval/questions/0/question /approval/reason /summary /text /host_key/host /grant/prefix /grant/command \
    /grant/hosts /grant/tool /grant/rights/write /rule/rule/prefix /rule/hosts /token/name /sign_in/name /session/name \
    /explanation /path /principal /call_id /turn_id /approval/kind /grant/kind /tool";
const OUTCOME: &str = "/approval/status /verdict /status";

/// An event as it is exported.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    pub session_id: SessionId,
    pub seq: i64,
    pub at: DateTime<Utc>,
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = Object)]
    pub data: Box<RawValue>,
    /// SHA-256, in hex, of the session's previous hash and this event.
    pub hash: String,
    /// Its content has been erased, and `data` has only its facts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    /// What erasure will leave of `data`. With these, the hash covers them and a digest of `salt` and `data`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub facts: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    /// That digest, once the salt and the content are erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The session's previous hash. It is given where a filter may have left out the event that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
}

/// Who acted, on what, and how that ended, as far as an event says.
pub struct Summary {
    pub by: String,
    pub subject: String,
    pub outcome: String,
}

/// The names of all who approved a request or a call so far, if the event is about one that people approved.
fn approvers(data: &Value) -> Option<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let (approval, decider) = (&data["approval"], &data["decided_by"]);
    let deciders: Vec<Value> = match approval["status"].as_str() {
        Some("pending" | "approved") => {
            items(&approval["votes"]).iter().chain([&approval["answer"]]).map(|answer| answer["by"].clone()).collect()
        }
        _ => items(&decider["also"]).into_iter().chain([decider.clone()]).collect(),
    };
    let people = deciders.iter().filter(|decider| decider["type"] == "reviewer");
    let names: Vec<&str> = people.filter_map(|person| person["name"].as_str()).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

/// The digest, in hex, that stands for an event's data in its hash.
pub(crate) fn content_digest(salt: &[u8], data: &str) -> String {
    hex::encode(Sha256::new().chain_update(salt).chain_update(data).finalize())
}

impl Entry {
    /// An entry that has no data and no hash yet.
    pub(crate) fn new(session_id: SessionId, seq: i64, at: DateTime<Utc>, kind: String) -> Self {
        let (data, hash) = (Box::default(), String::new());
        Self {
            session_id,
            seq,
            at,
            kind,
            data,
            hash,
            erased: false,
            facts: None,
            salt: None,
            digest: None,
            previous: None,
        }
    }

    pub fn summary(&self) -> Summary {
        let data: Value = serde_json::from_str(self.data.get()).unwrap_or_default();
        let first = |paths: &str| {
            let found = paths
                .split(' ')
                .find_map(|path| data.pointer(path).filter(|value| value.is_string() || value.is_array()));
            let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match found {
                Some(Value::Array(items)) => items.iter().map(words).collect::<Vec<_>>().join(" "),
                other => other.map(words).unwrap_or_default(),
            }
        };
        Summary { by: approvers(&data).unwrap_or_else(|| first(WHO)), subject: first(WHAT), outcome: first(OUTCOME) }
    }

    pub(crate) fn content_digest(&self) -> String {
        content_digest(&hex::decode(self.salt.as_deref().unwrap_or_default()).unwrap_or_default(), self.data.get())
    }

    /// Its hash, if the one before it is `previous`. Digits followed by JSON are no JSON, so a sealed event can never
    /// pass for a plain one.
    pub(crate) fn hash_after(&self, previous: &[u8]) -> Vec<u8> {
        let (digest, facts) = match (&self.facts, &self.digest) {
            (Some(facts), _) => (self.content_digest(), facts),
            (None, digest) => (digest.clone().unwrap_or_default(), &self.data),
        };
        let hash = Sha256::new()
            .chain_update(previous)
            .chain_update(self.session_id.0)
            .chain_update(self.seq.to_be_bytes())
            .chain_update((self.at.timestamp_micros() - EPOCH_MICROS).to_be_bytes())
            .chain_update(&self.kind)
            .chain_update("\n")
            .chain_update(digest)
            .chain_update(facts.get());
        hash.finalize().to_vec()
    }

    /// What an erasure commits to for an event whose hash covered the content: that hash, and all that remains.
    pub(crate) fn remains_digest(&self) -> String {
        hex::encode(self.hash_after(&hex::decode(&self.hash).unwrap_or_default()))
    }

    /// Whether it is an erased event of the first release, whose hash covered the content and cannot be computed now.
    fn is_erased_unsealed(&self) -> bool {
        self.erased && self.digest.is_none()
    }

    /// Whether its optional fields are those of a plain, a sealed or an erased event.
    fn is_well_formed(&self) -> bool {
        match (self.erased, &self.facts, &self.salt, &self.digest) {
            (_, None, None, None) => true,
            (false, Some(_), Some(salt), None) => salt.len() == 2 * SALT_BYTES && hex::decode(salt).is_ok(),
            (true, None, None, Some(digest)) => digest.len() == 2 * Sha256::output_size(),
            _ => false,
        }
    }

    fn read<T: DeserializeOwned>(&self, kinds: &[&str]) -> Option<T> {
        let is_whole = kinds.contains(&self.kind.as_str()) && !self.erased;
        is_whole.then(|| serde_json::from_str(self.data.get()).ok())?
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Break {
    pub session_id: SessionId,
    pub seq: i64,
    pub problem: String,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    pub sessions: u64,
    pub events: u64,
    /// How many of the events have had their content erased.
    #[serde(default)]
    pub erased: u64,
    /// How many of those the first release wrote. Their facts rest on the erasure's record, and not on their own hashes.
    #[serde(default)]
    pub erased_unsealed: u64,
    /// How many of the events were picked by a filter. Each was checked by itself, so a missing one does not show.
    #[serde(skip)]
    pub selected: u64,
    /// The first break of each broken chain, up to 1,000. Empty when all is well.
    pub breaks: Vec<Break>,
}

const MISSING: &str = "is missing";
const CHANGED: &str = "does not match its hash";

#[derive(Default)]
struct Chain {
    seq: i64,
    hash: Vec<u8>,
    /// The earliest event that is known to be wrong, and how.
    broken: Option<(i64, &'static str)>,
    /// Its first event, if that is not the session's first, until a later one says what came before it.
    start: Option<Entry>,
    /// Whether it has had an event with a salt or a digest, and so is past those of the first release.
    has_sealed: bool,
    /// The last erased event, until a later one records that erasure.
    unrecorded: Option<i64>,
    /// The erased events whose hashes covered their content, until a later one commits to what remains of them.
    remains: BTreeMap<i64, String>,
}

impl Chain {
    fn report(&mut self, seq: i64, problem: &'static str) {
        if self.broken.is_none_or(|(earlier, _)| seq < earlier) {
            self.broken = Some((seq, problem));
        }
    }

    fn check(&mut self, entry: &Entry) {
        if self.seq == 0 && entry.seq > 1 {
            self.start = Some(entry.clone());
        } else if entry.seq != self.seq + 1 {
            self.report(self.seq + 1, MISSING);
        } else if !follows(entry, &self.hash) {
            self.report(entry.seq, CHANGED);
        }
        (self.seq, self.hash) = (entry.seq, hex::decode(&entry.hash).unwrap_or_default());

        if entry.erased {
            self.unrecorded = Some(entry.seq);
        }
        if entry.is_erased_unsealed() {
            self.remains.insert(entry.seq, entry.remains_digest());
            // Otherwise dropping its digest would free any event from its hash.
            if self.has_sealed {
                self.report(entry.seq, "lacks the digest of its content");
            }
        }
        self.has_sealed |= entry.salt.is_some() || entry.digest.is_some();
        if let Some(erasure) = entry.read::<ContentErased>(&[ContentErased::KIND, SessionErased::KIND]) {
            self.unrecorded.take_if(|seq| *seq <= erasure.through);
            for (seq, digest) in erasure.remains {
                if self.remains.remove(&seq).is_some_and(|found| found != digest) {
                    self.report(seq, "does not match what its erasure left");
                }
            }
            for seq in erasure.broken {
                self.report(seq, "did not match its hash when it was erased");
            }
        }
        if let Some(trimmed) = entry.read::<AuditTrimmed>(&[AuditTrimmed::KIND])
            && let Some(start) = self.start.take_if(|start| start.seq == trimmed.through + 1)
            && !follows(&start, &hex::decode(trimmed.hash).unwrap_or_default())
        {
            self.report(start.seq, CHANGED);
        }
    }

    /// Checks an event of a selection against the hash that it names, and that against its neighbour if it has one.
    fn check_selected(&mut self, entry: &Entry, previous: &[u8]) {
        if entry.seq <= self.seq {
            self.report(entry.seq, "is out of order");
        } else if !follows(entry, previous) || (entry.seq == self.seq + 1 && previous != self.hash) {
            self.report(entry.seq, CHANGED);
        }
        (self.seq, self.hash) = (entry.seq, hex::decode(&entry.hash).unwrap_or_default());
    }

    /// Reports what only a later event could have put right.
    fn end(&mut self) {
        if let Some(start) = self.start.take() {
            self.report(start.seq - 1, MISSING);
        }
        if let Some(seq) = self.remains.keys().next().copied().or(self.unrecorded) {
            self.report(seq, "was erased, and the log does not say by whom");
        }
    }
}

/// Whether the entry's hash is right, as far as it can be computed.
fn follows(entry: &Entry, previous: &[u8]) -> bool {
    entry.is_well_formed() && (entry.is_erased_unsealed() || hex::encode(entry.hash_after(previous)) == entry.hash)
}

/// A checker that takes each session's events in order. Sessions may be interleaved.
#[derive(Default)]
pub struct Verifier {
    chains: HashMap<SessionId, Chain>,
    found: Verification,
}

impl Verifier {
    pub fn check(&mut self, entry: &Entry) {
        self.found.events += 1;
        self.found.erased += u64::from(entry.erased);
        self.found.erased_unsealed += u64::from(entry.is_erased_unsealed());
        match &entry.previous {
            Some(previous) => {
                self.found.selected += 1;
                self.chain(entry.session_id).check_selected(entry, &hex::decode(previous).unwrap_or_default());
            }
            None => self.chain(entry.session_id).check(entry),
        }
    }

    /// Checks that the session's chain ends where its head says, and forgets it.
    pub fn finish(&mut self, session: SessionId, head_seq: i64, head_hash: &[u8]) {
        let chain = self.chain(session);
        if chain.seq < head_seq {
            chain.report(chain.seq + 1, MISSING);
        } else if chain.hash != head_hash {
            chain.report(chain.seq, "is not the last one that was written");
        }
        self.close(session);
    }

    /// What was found, once every event has been checked.
    pub fn into_found(mut self) -> Verification {
        let mut open: Vec<SessionId> = self.chains.keys().copied().collect();
        open.sort();
        open.into_iter().for_each(|session| self.close(session));
        self.found
    }

    fn chain(&mut self, session: SessionId) -> &mut Chain {
        self.chains.entry(session).or_insert_with(|| {
            self.found.sessions += 1;
            Chain::default()
        })
    }

    fn close(&mut self, session_id: SessionId) {
        let Some(mut chain) = self.chains.remove(&session_id) else { return };
        chain.end();
        if let Some((seq, problem)) = chain.broken
            && self.found.breaks.len() < MOST_BREAKS
        {
            self.found.breaks.push(Break { session_id, seq, problem: problem.to_owned() });
        }
    }
}
