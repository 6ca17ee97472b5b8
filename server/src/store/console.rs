//! What the console reads and keeps.
