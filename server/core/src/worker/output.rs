//! A call's output beyond its result: events while it runs, and a copy in the spool that can be read by offset.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use tollgate_model::{Call, CallId, CallRef, NewEvent, OutputStream, ToolCallId, config::Config, events::CallOutput};
use tollgate_tools::complete_prefix;

use super::{LiveSession, Spool};
use crate::quota::{Buffer, Memory};

/// The length from which text is spooled. The result has all of anything shorter.
const SPOOL_FROM: usize = 8 << 10;

/// The most memory that one byte of output takes while it becomes an event and is stored.
const WORK_PER_BYTE: usize = 24;

/// The extension of a spool file that may not be read yet.
const HELD: &str = "held";

/// What a call has printed so far.
pub struct LiveOutput {
    config: Arc<Config>,
    call: CallId,
    call_id: ToolCallId,
    pub spool: Arc<Spool>,
    memory: Memory,
    state: Mutex<State>,
}

struct State {
    /// What may still be sent as events.
    budget: usize,
    /// Whether the output is shown only once it is released.
    is_withheld: bool,
    streams: [Stream; 2],
}

impl State {
    fn new(config: &Config, memory: &Memory, is_withheld: bool) -> Self {
        let stream = |_| Stream { total: 0, sent: 0, unsent: Buffer::new(memory), start: Vec::new(), path: None };
        Self { budget: config.limits.live_output_bytes, is_withheld, streams: std::array::from_fn(stream) }
    }
}

struct Stream {
    total: u64,
    /// Where `unsent` starts.
    sent: u64,
    unsent: Buffer,
    /// All of it, until it grows past `SPOOL_FROM`.
    start: Vec<u8>,
    /// Its file, once it is spooled.
    path: Option<PathBuf>,
}

impl LiveOutput {
    pub(super) fn new(session: &LiveSession, call: &Call, memory: &Memory) -> Self {
        let config = session.worker.config.get();
        let state = Mutex::new(State::new(&config, memory, false));
        let (spool, memory) = (session.spool.clone(), memory.clone());
        Self { call: call.id, call_id: call.call_id.clone(), spool, memory, config, state }
    }

    /// Keeps what the call prints out of its events, and from being read by offset, until [`Self::release`].
    pub fn withhold(&self) {
        self.state.lock().is_withheld = true;
    }

    pub fn is_withheld(&self) -> bool {
        self.state.lock().is_withheld
    }

    /// Lets an attempt that has ended be read, and returns its events. A later attempt is held again.
    pub fn release(&self) -> Vec<NewEvent> {
        for which in OutputStream::ALL {
            let path = self.spool.path(self.call, *which);
            self.spool.rename(path.with_added_extension(HELD), path);
        }
        self.events(&mut self.state.lock())
    }

    /// Takes the next bytes of a stream. Whoever pushes without end must also wait for [`Spool::catch_up`].
    pub fn push(&self, which: OutputStream, bytes: &[u8]) {
        let state = &mut *self.state.lock();
        let stream = &mut state.streams[which as usize];
        let live = bytes.len().min(state.budget);
        state.budget -= live;
        if stream.unsent.push(&bytes[..live]).is_err() {
            state.budget = 0;
        }

        let before = stream.total;
        stream.total += bytes.len() as u64;
        let limits = &self.config.limits;
        let is_short = stream.total <= SPOOL_FROM.min(limits.result_bytes) as u64;
        if stream.path.is_none() && is_short && str::from_utf8(bytes).is_ok() {
            return stream.start.extend_from_slice(bytes);
        }
        let path = stream.path.get_or_insert_with(|| {
            let mut path = self.spool.path(self.call, which);
            if state.is_withheld {
                path.add_extension(HELD);
            }
            self.spool.create(path.clone(), std::mem::take(&mut stream.start));
            path
        });
        let room = usize::try_from(limits.output_bytes.saturating_sub(before)).unwrap_or(usize::MAX);
        if room > 0 {
            self.spool.append(path.clone(), bytes[..bytes.len().min(room)].to_vec());
        }
    }

    /// Waits until the spool has written what the call printed.
    pub async fn flush(&self) {
        if self.state.lock().streams.iter().any(|stream| stream.path.is_some()) {
            self.spool.flush().await;
        }
    }

    /// Forgets all that was printed.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        *state = State::new(&self.config, &self.memory, state.is_withheld);
        // Files may exist that this process has not written, if the attempt was before a restart.
        for which in OutputStream::ALL {
            let path = self.spool.path(self.call, *which);
            self.spool.remove(path.with_added_extension(HELD));
            self.spool.remove(path);
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        let state = self.state.lock();
        let has_text = |stream: &Stream| stream.unsent.in_memory().is_none_or(|bytes| complete_prefix(bytes) > 0);
        !state.is_withheld && state.streams.iter().any(has_text)
    }

    /// The memory that it takes to store what is unsent.
    pub fn work_bytes(&self) -> usize {
        WORK_PER_BYTE * self.state.lock().streams.iter().map(|stream| stream.unsent.len()).sum::<usize>()
    }

    pub(super) fn take_events(&self) -> Vec<NewEvent> {
        let mut state = self.state.lock();
        if state.is_withheld { Vec::new() } else { self.events(&mut state) }
    }

    /// The unsent output as events. An unfinished character stays behind until its end comes.
    fn events(&self, state: &mut State) -> Vec<NewEvent> {
        let streams = OutputStream::ALL.iter().zip(&mut state.streams);
        let events = streams.filter_map(|(which, stream)| {
            let unsent = stream.unsent.take().ok()?;
            let length = complete_prefix(&unsent);
            let text = String::from_utf8_lossy(&unsent[..length]).into_owned();
            let call = CallRef { call: Some(self.call), call_id: self.call_id.clone() };
            let output = CallOutput { call, stream: *which, offset: stream.sent, text };
            stream.sent += length as u64;
            stream.unsent.push(&unsent[length..]).ok()?;
            (length > 0).then(|| NewEvent::new(&output))
        });
        events.collect()
    }

    /// The output so far, while it is too short to be spooled.
    pub fn unspooled(&self, which: OutputStream) -> Vec<u8> {
        let state = self.state.lock();
        if state.is_withheld { Vec::new() } else { state.streams[which as usize].start.clone() }
    }
}
