//! Hosts as the gate sees them: one normal form, the key that approvals use, and patterns over keys.

mod address;
mod groups;
mod host;
mod pattern;
#[cfg(test)]
mod tests;

pub use address::is_public;
pub use groups::{HostEntry, HostGroups};
pub use host::{Host, HostApprovalKey, Protocol, split_authority};
pub use pattern::HostPattern;

/// Why a text is not a host, a pattern or a group.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {reason}")]
pub struct HostError {
    text: String,
    reason: &'static str,
}

impl HostError {
    fn new(text: &str, reason: &'static str) -> Self {
        Self { text: text.chars().take(300).collect(), reason }
    }
}

/// Makes serde write a type with `Display` and read it with `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;
