//! Host names, patterns and approval keys.
