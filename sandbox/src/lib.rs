//! Cells: the filesystem policy, the backends and the init inside.
#![allow(unsafe_code)]

pub mod limits;
pub mod net;
mod seccomp;
