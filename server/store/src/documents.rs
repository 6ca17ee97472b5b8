//! The JSON documents that columns hold, and the one place where they are encoded and decoded.
//!
//! A document begins with the version of its format, as in `v2:{...}`. JSON with no such mark is format 1, which is
//! the only one so far. `tests/formats.rs` has samples of it: a change to a type that alters them needs a new
//! format, and [`decode`] must go on reading the old one.

use std::{any::type_name, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use sqlx::{Decode, Postgres, ValueRef, error::BoxDynError, postgres::PgValueRef};
use tollgate_model::{
    Action, AgentStatus, Answer, Covers, Decider, Error, Labels, Question, Result, RuleBody, SessionSettings,
    config::extensions::DynamicToolSpec, to_json,
};
use tollgate_policy::{AskForApproval, Push};
use tollgate_tools::ToolOutput;

/// A type that is stored as a JSON document.
pub trait Document: Serialize + DeserializeOwned {}

impl<T: Document> Document for Option<T> {}

macro_rules! documents {
    ($($type:ty),+ $(,)?) => {$(
        impl Document for $type {}

        impl From<Stored<$type>> for $type {
            fn from(stored: Stored<$type>) -> Self {
                stored.0
            }
        }
    )+};
}

documents! {
    Action, AgentStatus, Answer, Vec<Answer>, Covers, Decider, DynamicToolSpec, Labels, Push, Question, RuleBody,
    SessionSettings, tollgate_model::SnapshotDetails, ToolOutput, Vec<PathBuf>, String, Value, Box<RawValue>,
}

pub fn encode(document: &impl Document) -> String {
    to_json(document)
}

pub fn decode<T: Document>(text: &str) -> Result<T> {
    let unreadable = |cause| Error::Internal(format!("cannot read a stored {}: {cause}", type_name::<T>()));
    if let Some((format, _)) = text.strip_prefix('v').and_then(|rest| rest.split_once(':')) {
        return Err(unreadable(format!("a newer Tollgate wrote it, in format {format}; upgrade this node")));
    }
    serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))
}

/// A document in a query's result. `column as "field: Stored<_>"` decodes it into the type of that field.
/// For a field that is an `Option`, write `"field!: Stored<_>"`, and SQL's null is `None`.
pub(crate) struct Stored<T>(T);

impl<T> From<Stored<Option<T>>> for Option<T> {
    fn from(stored: Stored<Option<T>>) -> Self {
        stored.0
    }
}

impl<T: Document> Decode<'_, Postgres> for Stored<T> {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(decode(if value.is_null() { "null" } else { value.as_str()? })?))
    }
}

/// An approval mode in a query's result. It is stored by name.
pub(crate) struct Mode(AskForApproval);

impl From<Mode> for AskForApproval {
    fn from(mode: Mode) -> Self {
        mode.0
    }
}

impl Decode<'_, Postgres> for Mode {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(serde_json::from_value(value.as_str()?.into())?))
    }
}

/// The fields of a call's result that also have columns. Only the results of commands have them.
#[derive(Default, Deserialize)]
pub(crate) struct CommandOutcome<'a> {
    pub outcome: Option<&'a str>,
    pub exit_code: Option<i32>,
}

impl<'a> CommandOutcome<'a> {
    pub fn of(result: &'a str) -> Self {
        serde_json::from_str(result).unwrap_or_default()
    }
}

/// Logs a row that cannot be decoded and gives `None` for it, so that the caller can go on with the others.
pub(crate) fn if_readable<T>(what: impl std::fmt::Display, found: sqlx::Result<T>) -> Result<Option<T>> {
    match found {
        Err(sqlx::Error::ColumnDecode { source, .. }) => {
            tracing::error!(error = %source, "cannot read {what}");
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

/// How `text` is spelled inside a document's string, for searches through whole documents.
pub(crate) fn as_in_json(text: &str) -> String {
    let quoted = to_json(text);
    quoted[1..quoted.len() - 1].to_owned()
}
