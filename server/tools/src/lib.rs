//! Tool specs, schemas, the registry plan and provider dialects, with no I/O.
