//! The optional automatic reviewer that sees a question before people do.

use super::Approvals;
use crate::store::approvals::NewApproval;

/// Sets `new.answer` if the guardian settles the question.
pub(super) async fn review(_approvals: &Approvals, _new: &mut NewApproval) {}
