//! Keeps requests and hand-overs apart, so that a request is carried out whole on one worker or the other.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedRwLockReadGuard;

use super::Volume;

/// A request's hold on a workspace. That is not handed over until the visit is ended, or its last clone is dropped.
#[derive(Clone, Default)]
pub struct Visit(Option<Arc<Mutex<Option<OwnedRwLockReadGuard<()>>>>>);

impl Visit {
    /// Lets the workspace go, for a request that only waits from here on.
    pub fn end(&self) {
        if let Some(hold) = &self.0 {
            hold.lock().take();
        }
    }
}

impl Volume {
    /// Begins a visit, once any hand-over that is under way has ended. `None` if the workspace has moved.
    pub async fn visit(&self) -> Option<Visit> {
        if self.fence.is_none() {
            return Some(Visit::default());
        }
        let hold = self.visits.clone().read_owned().await;
        if self.moved.is_cancelled() {
            return None;
        }
        Some(Visit(Some(Arc::new(Mutex::new(Some(hold))))))
    }
}
