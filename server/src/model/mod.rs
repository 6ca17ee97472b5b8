//! Ids, states and events: the words that every layer shares. No I/O.

mod action;
mod agent;
mod approval;
mod call;
pub mod effect;
mod error;
mod event;
mod grant;
mod id;
pub mod network;
mod principal;
mod question;
mod session;
mod text_enum;

pub use action::*;
pub use agent::*;
pub use approval::*;
pub use call::*;
pub use error::*;
pub use event::*;
pub use grant::*;
pub use id::*;
pub use principal::*;
pub use question::*;
pub use session::*;
pub(crate) use text_enum::text_enum;

pub type Time = chrono::DateTime<chrono::Utc>;

/// As precise as Postgres keeps it, so that a thing reads the same before and after it is stored.
pub fn now() -> Time {
    chrono::SubsecRound::trunc_subsecs(chrono::Utc::now(), 6)
}
