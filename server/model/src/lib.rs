//! Ids, states, events and settings: the words that every other part of the server shares.

mod action;
mod agent;
mod approval;
mod call;
pub mod config;
pub mod effect;
mod error;
mod event;
pub mod events;
mod grant;
mod id;
pub mod image;
pub mod network;
mod node;
pub mod outgoing;
mod principal;
pub mod problem;
mod question;
mod reload;
mod session;
mod sign_in;
mod snapshot;
mod team;
mod text_enum;

pub use action::*;
pub use agent::*;
pub use approval::*;
pub use call::*;
pub use error::*;
pub use event::*;
pub use grant::*;
pub use id::*;
pub use node::*;
pub use principal::*;
pub use question::*;
pub use reload::*;
pub use session::*;
pub use sign_in::*;
pub use snapshot::*;
pub use team::*;

pub type Time = chrono::DateTime<chrono::Utc>;

/// The time, as precise as Postgres keeps it, so that a thing reads the same before and after it is stored.
pub fn now() -> Time {
    chrono::SubsecRound::trunc_subsecs(chrono::Utc::now(), 6)
}
