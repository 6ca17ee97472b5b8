//! Sub-agents and their mailboxes.
