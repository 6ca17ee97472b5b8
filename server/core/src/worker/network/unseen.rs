//! What a call knows of its pushes over connections that the gate cannot read.

use std::collections::HashMap;

use parking_lot::Mutex;
use tollgate_gate::HostVerdict;
use tollgate_policy::hosts::{Host, HostApprovalKey};

#[derive(Default)]
pub struct UnseenPushes {
    /// The latest command typed into its shell, if that pushes.
    typed: Mutex<Option<String>>,
    /// The answers that hold for the rest of the command, by host and port.
    answers: Mutex<HashMap<(Host, u16), HostVerdict>>,
    /// Held while a connection asks, so that those beside it find its answer.
    pub(super) asking: tokio::sync::Mutex<()>,
}

impl UnseenPushes {
    /// Notes what has been typed. A push that `is_new` is asked about anew, even if its words are the same.
    pub fn set_typed(&self, push: Option<&str>, is_new: bool) {
        let mut typed = self.typed.lock();
        if push.is_some() && (is_new || typed.as_deref() != push) {
            self.answers.lock().clear();
        }
        *typed = push.map(str::to_owned);
    }

    pub(super) fn typed(&self) -> Option<String> {
        self.typed.lock().clone()
    }

    pub(super) fn answer(&self, key: &HostApprovalKey) -> Option<HostVerdict> {
        self.answers.lock().get(&(key.host.clone(), key.port)).cloned()
    }

    pub(super) fn set_answer(&self, key: &HostApprovalKey, verdict: HostVerdict) {
        self.answers.lock().insert((key.host.clone(), key.port), verdict);
    }
}
