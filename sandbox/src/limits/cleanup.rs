//! Removes a server's cgroups: when it exits, or if it was killed, when the next one starts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::Duration;

use super::cell::lock;
use super::cgroup::read;
use super::processes::end;

pub(super) const TRUNK_PREFIX: &str = "tollgate-cells-";
const EXIT_ROUNDS: usize = 200;
const EXIT_PAUSE: Duration = Duration::from_millis(5);

static OURS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A server exits with cells still open, so destructors are not enough.
pub(super) fn remove_at_exit(trunk: &Path) {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler is a plain function that lives as long as the process, and uses no thread-local state.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
    let mut ours = lock(&OURS);
    ours.retain(|known| known.exists());
    ours.push(trunk.to_owned());
}

/// The cells would die with this process a moment later, when nobody could clean up after them.
extern "C" fn at_exit() {
    let mut trunks = std::mem::take(&mut *lock(&OURS));
    for _ in 0..EXIT_ROUNDS {
        trunks.retain(|trunk| !remove_trunk(trunk));
        if trunks.is_empty() {
            return;
        }
        for branch in trunks.iter().flat_map(|trunk| folders(trunk)) {
            let members = read(branch.join("cgroup.procs"));
            members.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).for_each(end);
        }
        std::thread::sleep(EXIT_PAUSE);
    }
}

/// Removes the trunks in `parent` whose owner no longer holds their lock.
pub(super) fn sweep(parent: &Path) {
    for folder in folders(parent) {
        let is_trunk = folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(TRUNK_PREFIX));
        if is_trunk && File::open(&folder).is_ok_and(|opened| opened.try_lock().is_ok()) {
            remove_trunk(&folder);
        }
    }
}

/// Returns whether it is gone. A cgroup that still holds a process stays.
pub(super) fn remove_trunk(trunk: &Path) -> bool {
    for folder in folders(trunk).chain([trunk.to_owned()]) {
        let _ = fs::remove_dir(folder);
    }
    !trunk.exists()
}

fn folders(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
