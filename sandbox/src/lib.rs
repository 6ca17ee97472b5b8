//! Cells: the filesystem policy, the backends and the init inside.
