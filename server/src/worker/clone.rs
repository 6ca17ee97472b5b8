//! Clones a session's workspace from its git URL.

use std::sync::Arc;

use super::LiveSession;
use crate::model::{Error, Result, network::GitSource};

pub(super) async fn run(_session: &Arc<LiveSession>, source: &GitSource) -> Result<()> {
    Err(Error::Forbidden(format!("{} cannot be reached", source.url)))
}
