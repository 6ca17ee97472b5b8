//! Runs real processes under each limit, with the host's cgroups where it offers them, and without.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::hierarchy::{Controller, Hierarchy, Version, locate};
use super::*;

/// A script that stands in for a cell's init, view and runner: three shells, each waiting for the next.
const NESTING: &str = r#"read go; ( ( sh -c "$1"; exit $? ); exit $? ); exit $?"#;

struct Ran {
    code: Option<i32>,
    stdout: String,
    breach: Option<Breach>,
}

#[expect(unsafe_code)]
fn run(cell: &CellLimits, limits: Limits, folder: &Path, script: &str) -> Ran {
    let mut entry = cell.entry().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", NESTING, "sh", script]).current_dir(folder);
    // SAFETY: `enter` makes only system calls, and frees a vector, which glibc allows after `fork`.
    unsafe { command.pre_exec(move || enter(std::mem::take(&mut entry), &limits)) };
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    cell.watch(child.id()).unwrap();
    let running = cell.begin();
    let output = child.wait_with_output().unwrap();
    Ran { code: output.status.code(), stdout: String::from_utf8(output.stdout).unwrap(), breach: running.breach() }
}

/// Calls `test` with a way to run scripts in one cell, once for each way of keeping limits.
fn in_cells(limits: Limits, min_free_disk_mb: u64, test: impl Fn(&dyn Fn(&str) -> Ran)) {
    for cgroups in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let limiter = Limiter::new(&NodeLimits { cgroups, min_free_disk_mb, ..NodeLimits::default() }, folder.path());
        let cell = limiter.cell(&limits, vec![folder.path().to_owned()], Shares::default()).unwrap();
        test(&|script| run(&cell, limits, folder.path(), script));
    }
}

#[test]
fn running_out_of_memory_kills_the_command_and_is_not_blamed_on_the_next() {
    in_cells(Limits { memory_mb: 32, ..Limits::default() }, 0, |run| {
        let ran = run(r#"exec perl -e '$x = "a" x shift; sleep 30' 100000000"#);
        assert_eq!((ran.code, ran.breach), (Some(137), Some(Breach::Memory)));
        assert_eq!(run("exit 1").breach, None);
    });
}

#[test]
fn too_many_processes_are_reported() {
    in_cells(Limits { processes: 16, ..Limits::default() }, 0, |run| {
        let ran = run(
            "exec perl -e 'for (1..40) { $p = fork // last; $p or sleep 30, exit; push @p, $p } sleep 30 if @p == 40; kill 9, @p'",
        );
        assert_eq!(ran.breach, Some(Breach::Processes));
    });
}

#[test]
fn a_command_that_fills_the_disk_is_killed_and_the_next_may_clean_up() {
    in_cells(Limits { disk_mb: 8, ..Limits::default() }, 0, |run| {
        let ran = run("for f in a b c d; do head -c 6000000 /dev/zero >$f; done; exec sleep 60");
        assert_eq!((ran.code, ran.breach), (Some(137), Some(Breach::Disk)));
        assert_eq!(run("rm -f a b c d; sleep 0.3").code, Some(0));
    });
}

#[test]
fn under_the_floor_writers_are_killed_and_others_are_not() {
    in_cells(Limits::default(), u64::MAX, |run| {
        assert_eq!(run("sleep 0.3").code, Some(0));
        assert_eq!(run("head -c 6000000 /dev/zero >f; exec sleep 60").breach, Some(Breach::DiskFloor));
    });
}

#[test]
fn under_the_floor_a_writer_to_a_folder_that_is_not_measured_is_killed() {
    // Beside the build, since `/tmp` may be memory, and writes to that are not counted as the disk's.
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let limiter = Limiter::new(&NodeLimits { min_free_disk_mb: u64::MAX, ..NodeLimits::default() }, folder.path());
    let cell = limiter.cell(&Limits::default(), Vec::new(), Shares::default()).unwrap();
    let script = "for f in $(seq 50); do head -c 4000000 /dev/zero >$f; sleep 0.1; done";
    assert_eq!(run(&cell, Limits::default(), folder.path(), script).breach, Some(Breach::DiskFloor));
}

#[test]
fn the_nodes_limits_hold_though_the_sessions_are_higher() {
    for cgroups in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let limiter =
            Limiter::new(&NodeLimits { cgroups, memory_mb: Some(48), ..NodeLimits::default() }, folder.path());
        let cell = limiter.cell(&Limits::default(), Vec::new(), Shares::default()).unwrap();
        let ran =
            run(&cell, Limits::default(), folder.path(), r#"exec perl -e '$x = "a" x shift; sleep 30' 100000000"#);
        assert_eq!((ran.code, ran.breach), (Some(137), Some(Breach::Memory)));
    }
}

#[test]
fn open_files_and_file_size_are_capped() {
    in_cells(Limits { open_files: 64, disk_mb: 1, ..Limits::default() }, 0, |run| {
        assert_eq!(run("ulimit -Hn; head -c 3000000 /dev/zero >f; wc -c <f").stdout, "64\n1048576\n");
    });
}

#[test]
fn cgroups_are_made_beneath_our_own_and_go_with_the_limiter() {
    let folder = tempfile::tempdir().unwrap();
    let limiter = Limiter::new(&NodeLimits::default(), folder.path());
    let cell = limiter.cell(&Limits::default(), Vec::new(), Shares::default()).unwrap();
    let mounts = cgroup::read("/proc/self/mountinfo");
    let ours = locate(&cgroup::read("/proc/self/cgroup"), &mounts);
    let theirs = locate(&run(&cell, Limits::default(), folder.path(), "cat /proc/self/cgroup").stdout, &mounts);
    let made: Vec<&Hierarchy> = theirs.iter().filter(|hierarchy| !ours.contains(hierarchy)).collect();
    assert_eq!(made.len(), cell.entry().unwrap().len());
    assert_eq!(made.is_empty(), limiter.shortfalls().len() == Controller::ALL.len());
    drop((cell, limiter));
    for hierarchy in made {
        let server_cgroup = hierarchy.own.parent().unwrap();
        assert!(
            ours.iter().any(|own| own.own.starts_with(server_cgroup.parent().unwrap())) && !server_cgroup.exists(),
            "{hierarchy:?}"
        );
    }
}

#[test]
fn our_cgroup_is_found_under_either_version() {
    let found = |version, own: &str, controllers: &[Controller]| Hierarchy {
        version,
        own: own.into(),
        controllers: controllers.into(),
    };
    assert_eq!(
        locate(
            "0::/system.slice/t.service\n",
            "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
        ),
        [found(Version::V2, "/sys/fs/cgroup/system.slice/t.service", &Controller::ALL)]
    );
    let container = "40 36 0:33 /docker/c /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
    assert_eq!(
        locate("3:cpuset:/x\n2:cpu,cpuacct:/docker/c/app\n", container),
        [found(Version::V1, "/sys/fs/cgroup/cpu,cpuacct/app", &[Controller::Cpu])]
    );
}

#[test]
fn a_limit_out_of_range_or_over_its_ceiling_is_named() {
    let limits = Limits { processes: 0, disk_mb: 1 << 30, ..Limits::default() };
    assert_eq!(limits.validate().unwrap_err().to_string(), "limits.processes must be between 8 and 4194304");
    assert_eq!(limits.exceeding(&Limits::default()), Some("disk_mb"));
}

#[test]
fn a_cells_limits_are_lowered_to_the_nodes() {
    let folder = tempfile::tempdir().unwrap();
    let node = NodeLimits { memory_mb: Some(400), processes: Some(100), cgroups: false, ..NodeLimits::default() };
    let asked = Limits { processes: 50, ..Limits::default() };
    assert_eq!(Limiter::new(&node, folder.path()).within_node(asked), Limits { memory_mb: 400, ..asked });
}

#[test]
fn a_containers_caches_do_not_count_as_memory_in_use() {
    let v1 = "rss 7\ntotal_cache 9000\ntotal_rss 100\ntotal_rss_huge 50\ntotal_shmem 20\n";
    let v2 = "anon 100\nfile 9000\nshmem 20\nanon_thp 50\nslab_reclaimable 800\nslab_unreclaimable 3\n";
    assert_eq!(container::unreclaimable_bytes(v1, Version::V1), 120);
    assert_eq!(container::unreclaimable_bytes(v2, Version::V2), 123);
}
