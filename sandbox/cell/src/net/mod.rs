//! Name resolution and connection capture inside a cell.
//!
//! A cell has only loopback. Its resolver gives each name a synthetic address, and seccomp shows
//! every `connect` to [`Capture`]. One that aims outside is connected to a loopback listener
//! instead, and the other end goes to the worker through [`Connections`].
//!
//! Nothing here confines a command: the network namespace does. A call that evades capture, or
//! changes its arguments after they were read, finds no route.

mod caller;
mod capture;
mod channel;
mod links;
mod renames;
mod resolver;
#[cfg(test)]
mod tests;

pub use caller::{mark, tag_of_name};
pub use capture::Capture;
pub use channel::{Connection, Connections, Traces, channel};
pub(crate) use renames::FolderRename;
pub use resolver::RESOLV_CONF;
