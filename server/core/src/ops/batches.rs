//! Starts the calls of one model response, and waits for them. Their results may not fit in memory together.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;
use tollgate_model::{Call, CallId, Error, Permission::Submit, Result};
use tollgate_tools::calls_in;

use super::{CallGroup, SessionOps};
use crate::{
    orchestrator::{BatchMemory, BatchPlace, Submitted, memory_of_request},
    quota::{SMALL_BYTES, json_bytes},
    worker::{FoundCall, LiveCall},
};

/// One call of a batch.
pub struct BatchCall {
    replayed: bool,
    place: Place,
}

/// Where a call is to be read.
enum Place {
    Here(Box<Call>),
    Worker(Arc<LiveCall>),
    Store(CallId),
}

impl BatchCall {
    fn new(Submitted { call, replayed }: Submitted) -> Self {
        let place = match call {
            FoundCall::Live(call) => Place::Worker(call),
            FoundCall::Stored(call) if call.result_bytes() > SMALL_BYTES => Place::Store(call.id),
            FoundCall::Stored(call) => Place::Here(call),
        };
        Self { replayed, place }
    }

    /// Whether it has been read. After [`SessionOps::wait_for_batch`], the others are final and have large results.
    pub fn is_at_hand(&self) -> bool {
        matches!(self.place, Place::Here(_))
    }

    /// Whether it was final when [`SessionOps::wait_for_batch`] ended.
    pub fn is_final(&self) -> bool {
        match &self.place {
            Place::Here(call) => call.status.is_final(),
            Place::Worker(_) | Place::Store(_) => true,
        }
    }
}

/// What each call of a batch counts as in memory. Together they count as half of the pool at most, so that the largest
/// batch fits a default share and leaves room for other teams.
fn charges(held: Vec<usize>, pool: usize) -> Vec<usize> {
    let (total, most) = (held.iter().sum::<usize>(), pool / 2);
    if total <= most {
        return held;
    }
    held.into_iter().map(|bytes| (bytes as u128 * most as u128 / total as u128) as usize).collect()
}

impl SessionOps {
    /// Starts all the calls of one model response, in order. A bad batch starts none.
    pub async fn submit_batch(&self, body: &Value, group: &CallGroup) -> Result<Vec<BatchCall>> {
        self.ops.caller.require(Submit)?;
        let requests = calls_in(body).map_err(|error| Error::Invalid(error.to_string()))?;
        let most = self.ops.node.config.get().limits.calls_per_session;
        if requests.len() > most {
            return Err(Error::TooLarge(format!("a batch has at most {most} calls (limits.calls_per_session)")));
        }
        let mut ids = HashSet::new();
        for (request, _) in &requests {
            if !request.call_id.is_empty() && !ids.insert(&request.call_id) {
                return Err(Error::Invalid(format!("the batch has the call_id {} twice", request.call_id)));
            }
        }
        let (mut all, mut first_unfinished) = (Vec::with_capacity(requests.len()), None);
        let pool = self.ops.node.config.get().limits.buffer_bytes();
        let charges = charges(requests.iter().map(|(_, body)| memory_of_request(json_bytes(body))).collect(), pool);
        let mut to_find: usize = charges.iter().sum();
        for (position, (request, own)) in requests.into_iter().zip(charges).enumerate() {
            let memory = Some(BatchMemory { own, to_find });
            let place = BatchPlace { position, follows: first_unfinished.as_deref(), memory };
            let submitted = self.submit(request, group, place).await?;
            to_find = if submitted.replayed { to_find.saturating_sub(own) } else { 0 };
            if let (None, FoundCall::Live(call)) = (&first_unfinished, &submitted.call) {
                first_unfinished = Some(call.clone());
            }
            all.push(BatchCall::new(submitted));
        }
        Ok(all)
    }

    /// Waits until all the calls are final, or until `deadline`, and reads those that have no large result.
    pub async fn wait_for_batch(&self, batch: &mut [BatchCall], deadline: Instant) -> Result<()> {
        self.visit().end();
        for BatchCall { place, .. } in batch {
            if let Place::Worker(call) = place {
                call.wait_for_end(self.ops.node.sleep_until(deadline)).await?;
                if !call.has_large_result() {
                    *place = Place::Here(Box::new(call.read().await?));
                }
            }
        }
        Ok(())
    }

    pub async fn read_batch_call(&self, BatchCall { replayed, place }: BatchCall) -> Result<Call> {
        let call = match place {
            Place::Here(call) => *call,
            Place::Worker(call) => call.read().await?,
            Place::Store(id) => self.ops.node.store.call(self.id, id).await?,
        };
        Ok(Call { replayed, ..call })
    }
}
