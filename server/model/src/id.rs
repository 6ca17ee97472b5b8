//! Ids: Tollgate's own, which are UUIDs, and those that a model or a backend chose, which are text.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tollgate_tools::MAX_CALL_ID_BYTES;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Error, check_text};

macro_rules! uuid_id {
    ($($name:ident),+) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type)]
        #[serde(transparent)]
        #[sqlx(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl From<Uuid> for $name {
            fn from(id: Uuid) -> Self {
                Self(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )+};
}

uuid_id!(SessionId, ApprovalId, GrantId, TokenId, RuleId, NodeId, MessageId, CallId, SnapshotId);

impl SessionId {
    /// The chain of the team `default` and of the installation, for events such as changes to tokens and rules.
    pub const TEAM: Self = Self(Uuid::nil());
}

/// What tells a call from others of its session that have the same `call_id`.
#[derive(Debug, Clone, Copy)]
pub enum CallScope<'a> {
    /// Nothing does, so the `call_id` must be unique in the session.
    Session,
    Response(&'a ResponseId),
    /// The call whose script made this one.
    Parent(CallId),
}

impl CallId {
    /// The id of a posted call. A repeat of the call gives the same id, which is how it is recognised.
    /// `position` is the call's place in its batch, and counts only if `call_id` is empty.
    pub fn derive(session: SessionId, scope: CallScope<'_>, call_id: &ToolCallId, position: usize) -> Self {
        // No id holds a control character, so line breaks keep the parts apart.
        let mut name = Sha256::new();
        match scope {
            CallScope::Session => {}
            CallScope::Response(response) => name.update(format!("response\n{response}\n")),
            CallScope::Parent(parent) => name.update(format!("parent\n{parent}\n")),
        }
        name.update(call_id.as_str());
        if call_id.as_str().is_empty() {
            name.update(format!("\n{position}"));
        }
        Self::from_name_digest(session, &name.finalize())
    }

    /// The second half of [`Self::derive`]. Stored format 1 named a call's output files by this digest.
    pub fn from_name_digest(session: SessionId, digest: &[u8]) -> Self {
        let hash = Sha256::new().chain_update(session.0).chain_update(digest).finalize();
        Self(uuid::Builder::from_custom_bytes(std::array::from_fn(|index| hash[index])).into_uuid())
    }
}

macro_rules! given_id {
    ($(#[$meta:meta])* $name:ident, $check:expr) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type)]
        #[serde(try_from = "String")]
        #[sqlx(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                $check(text.as_str())?;
                Ok(Self(text))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

given_id!(
    /// The id that a model gave its call. Some models repeat these, or leave them empty.
    ToolCallId,
    |text: &str| if text.is_empty() { Ok(()) } else { check_text("call_id", text, MAX_CALL_ID_BYTES) }
);
given_id!(
    /// The id of the model response that a call came from.
    ResponseId,
    |text| check_text("response_id", text, MAX_CALL_ID_BYTES)
);
given_id!(TurnId, |text| check_text("turn_id", text, 256));

/// How an event, a process or a question names the call that it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CallRef {
    /// The call's unique `id`. Null for Tollgate's own work, such as a clone, which `call_id` then names.
    pub call: Option<CallId>,
    pub call_id: ToolCallId,
}

impl CallRef {
    /// A stand-in for a call, for work that no call started.
    pub fn own_work(name: &'static str) -> Self {
        Self { call: None, call_id: ToolCallId(name.to_owned()) }
    }
}
