//! What a rehearsal showed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CommandAction;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EffectQuestion {
    #[serde(flatten)]
    pub action: CommandAction,
    /// Unified.
    pub diff: String,
}

/// A rehearsal that a reviewer asked for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub diff: String,
}
