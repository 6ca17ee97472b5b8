//! Keeps the bodies of requests and answers within the node's budget of memory, and ends requests that stall.

use std::{future::poll_fn, ops::Deref, pin::pin, time::Duration};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::Request,
    http::header::CONTENT_LENGTH,
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout};
use tollgate_core::{
    ops::{Node, Ops},
    quota::{Buffer, Memory, Work},
};
use tollgate_model::{Error, Permission, Principal, Result};
use tollgate_tools::check_value_count;

/// Parsing a body of this size takes about a millisecond.
const LARGE_BODY_BYTES: usize = 256 << 10;
/// How many copies of a body exist while it is parsed and its calls are started.
const COPIES: usize = 5;
/// What a body must bring in each `limits.body_stall_seconds`.
const LEAST_PROGRESS: usize = 1 << 10;
/// The size up to which an answer takes no more than the buffers of its connection.
const SMALL_ANSWER: u64 = 256 << 10;

/// A request's whole body, with the room to parse it. Drop it before waiting for anything slow.
pub struct Received {
    bytes: Bytes,
    _work: Work,
}

impl Received {
    /// Gives up the room.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

impl Deref for Received {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads the body of a new call or session, unless the caller may not submit one, and so should not cost us a parse.
pub async fn read_submission(ops: &Ops, body: Body) -> Result<Received> {
    ops.caller.require(Permission::Submit)?;
    read_body(&ops.node, &ops.caller, body).await
}

/// Reads a whole body, up to `limits.body_bytes`.
pub async fn read_body(node: &Node, caller: &Principal, body: Body) -> Result<Received> {
    let (most, memory) = (node.config.get().limits.body_bytes, node.memory_of(caller));
    let (mut chunks, mut whole) = (body.into_data_stream(), Buffer::new(&memory));
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| why_cut_short(&error))?;
        if whole.len() + chunk.len() > most {
            return Err(Error::TooLarge(format!("the body is larger than {most} bytes (limits.body_bytes)")));
        }
        whole.push(&chunk)?;
    }
    let _work = memory.work(whole.len() * COPIES).await;
    let bytes = Bytes::from(whole.take()?);
    off_runtime_if_large(&bytes, async { check_value_count(&bytes).map_err(Error::TooLarge) }).await?;
    Ok(Received { bytes, _work })
}

/// Runs `work`, which parses `body`. If the body is large, the thread first hands its other tasks to another.
/// Unlike `spawn_blocking`, this lets the work borrow, and wait without holding a thread.
pub async fn off_runtime_if_large<T>(body: &[u8], work: impl Future<Output = T>) -> T {
    if body.len() < LARGE_BODY_BYTES {
        return work.await;
    }
    let mut work = pin!(work);
    poll_fn(|context| tokio::task::block_in_place(|| work.as_mut().poll(context))).await
}

/// Why a body did not arrive: a refusal of our own, or else the client's fault.
fn why_cut_short(error: &axum::Error) -> Error {
    let mut causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<Error>()).cloned();
    ours.unwrap_or_else(|| Error::Invalid(format!("the body was cut short: {error}")))
}

/// Makes a request's body fail once it has all but stopped arriving.
pub(super) fn end_if_stalled(node: &Node, request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    let patience = Duration::from_secs(node.config.get().limits.body_stall_seconds.into());
    request.map(|body| {
        let arriving = Arriving { chunks: body.into_data_stream(), patience, waited: Duration::ZERO, bytes: 0 };
        Body::from_stream(stream::try_unfold(arriving, async |mut arriving| {
            Ok::<_, axum::Error>(arriving.next().await?.map(|chunk| (chunk, arriving)))
        }))
    })
}

/// A body, and how it has fared since it last made progress. Only the time spent waiting for the client counts.
struct Arriving {
    chunks: BodyDataStream,
    patience: Duration,
    waited: Duration,
    bytes: usize,
}

impl Arriving {
    async fn next(&mut self) -> Result<Option<Bytes>, axum::Error> {
        let started = Instant::now();
        let Ok(chunk) = timeout(self.patience.saturating_sub(self.waited), self.chunks.try_next()).await else {
            let seconds = self.patience.as_secs();
            let why = format!("the body stopped arriving: under 1 kB came in {seconds} s (limits.body_stall_seconds)");
            return Err(axum::Error::new(Error::Invalid(why)));
        };
        let chunk = chunk?;
        self.waited += started.elapsed();
        self.bytes += chunk.as_ref().map_or(0, Bytes::len);
        if self.bytes >= LEAST_PROGRESS {
            (self.waited, self.bytes) = (Duration::ZERO, 0);
        }
        Ok(chunk)
    }
}

/// Keeps a large answer within the budget while its client reads it.
pub(super) fn bound_answer(memory: Memory, mut response: Response) -> Response {
    let Some(length) = response.body().size_hint().exact().filter(|&length| length > SMALL_ANSWER) else {
        return response;
    };
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response.map(|body| {
        let keep = move |bytes| memory.until_sent(bytes).map_err(axum::Error::new);
        Body::from_stream(body.into_data_stream().map_ok(keep).try_flatten())
    })
}
