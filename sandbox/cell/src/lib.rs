//! Cells: the filesystem policy, the backends and the init inside.
//!
//! `host` runs in the server and `inside` in the re-executed binary. They share `plan` (what to mount) and `wire` (what
//! they say to each other), and nothing else.

mod backend;
mod blocker;
mod emulation;
mod error;
mod filesystem;
mod host;
mod inside;
pub mod limits;
pub mod net;
mod plan;
mod seccomp;
mod spec;
mod stack;
#[expect(unsafe_code)]
mod sys;
mod toolchains;
mod wire;

pub use backend::{Ability, SandboxReport, SandboxType};
pub use error::{Error, Result};
pub use filesystem::{Access, FileSystemPolicy, Preset, normalize};
pub use host::{
    Cell, Child, Control, Diagnosis, Finding, Sandbox, Stream, View, ViewCloser, doctor, pipe, why_moves_fail,
};
pub use inside::{Service, run_if_helper};
pub use plan::FILES_DIR;
pub use spec::{
    CellPaths, CellSpec, Command, Config, Exit, Io, ListeningPort, Outcome, ProcessInfo, ViewKind, ViewSpec, Workspace,
};
pub use stack::{LAYERED, LAYERS_DIR, Stack};
pub use sys::{return_free_pages, return_large_blocks};
pub use wire::MAX_MESSAGE;

/// Locks a mutex and ignores poisoning, since nothing in this crate leaves a value half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Does what [`run_if_helper`] does, for a test binary whose `main` belongs to the test harness.
#[macro_export]
macro_rules! helper_before_main {
    ($service:expr) => {
        #[used]
        #[allow(unsafe_code)]
        // SAFETY: the section holds C function pointers, and the standard library's own entry is sorted before this.
        #[unsafe(link_section = ".init_array")]
        static TOLLGATE_HELPER: extern "C" fn() = {
            extern "C" fn enter() {
                $crate::run_if_helper($service)
            }
            enter
        };
    };
}
