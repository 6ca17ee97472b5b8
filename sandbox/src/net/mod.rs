//! Name resolution and connection capture inside a cell.
