//! The patch parser and the journalled applier.
