//! Sessions' secrets and the log of connections.
