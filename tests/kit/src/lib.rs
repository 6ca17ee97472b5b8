//! Starts a real Tollgate for tests and benchmarks.
