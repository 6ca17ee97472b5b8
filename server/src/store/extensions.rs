//! Dynamic tools, their results and enabled connectors.
