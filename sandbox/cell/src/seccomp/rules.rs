//! The rules of each group, as data, each with its reason.

// A table of system calls reads best under the kernel's own names.
#![allow(non_upper_case_globals)]

use libc::*;

use super::Group;
use Test::{AnyBit, NoneOf, NotNull, OneOf};

/// One rule of a filter: `action` is taken on any of `calls` for which every test in `when` holds.
pub struct Rule {
    pub calls: &'static [c_long],
    pub when: &'static [Test],
    pub action: Action,
}

/// A test of the argument with the given index. All but `NotNull` look at its low 32 bits, as the
/// kernel does for these arguments, so setting high bits evades nothing.
#[derive(PartialEq)]
pub enum Test {
    AnyBit(usize, u32),
    OneOf(usize, &'static [u32]),
    NoneOf(usize, &'static [u32]),
    NotNull(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Fail(c_int),
    Notify,
    Allow,
}

#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xC000_00B7;

/// The newest system call that these rules take into account. Newer ones look absent until someone has reviewed them.
pub const LAST_REVIEWED: c_long = SYS_file_setattr;

// Recent calls, which have one number on every architecture and are not in `libc` for all of them.
pub const SYS_fchmodat2: c_long = 452;
const SYS_setxattrat: c_long = 463;
const SYS_removexattrat: c_long = 466;
const SYS_open_tree_attr: c_long = 467;
const SYS_file_setattr: c_long = 469;
#[cfg(target_arch = "aarch64")]
const SYS_kexec_file_load: c_long = 294;

const NAMESPACES: u32 =
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) as u32;
const SET_ID: u32 = S_ISUID | S_ISGID;
const CREATING: u32 = (O_CREAT | (O_TMPFILE & !O_DIRECTORY)) as u32;
const FAMILIES: &[u32] = &[AF_UNIX as u32, AF_INET as u32, AF_INET6 as u32, AF_NETLINK as u32];
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const FS_IOC_FSSETXATTR: u32 = 0x401C_5820;
const IOPRIO_WHO_PROCESS: u32 = 1;

const fn refuse(calls: &'static [c_long]) -> Rule {
    refuse_if(calls, &[])
}

const fn refuse_if(calls: &'static [c_long], when: &'static [Test]) -> Rule {
    Rule { calls, when, action: Action::Fail(EPERM) }
}

/// Makes calls look absent, so that libraries take the path they have for older kernels.
const fn hide(calls: &'static [c_long]) -> Rule {
    fail(calls, ENOSYS)
}

const fn fail(calls: &'static [c_long], errno: c_int) -> Rule {
    Rule { calls, when: &[], action: Action::Fail(errno) }
}

pub fn of(group: Group) -> &'static [Rule] {
    match group {
        Group::Base => BASE,
        Group::Capture => &[Rule { calls: &[SYS_connect], when: &[], action: Action::Notify }],
        Group::Overlays => OVERLAYS,
        Group::Openat2 => &[Rule { calls: &[SYS_openat2], when: &[], action: Action::Allow }],
        Group::Emulated => EMULATED,
        Group::SudoIds => &[Rule { calls: &[SYS_getresuid, SYS_getresgid], when: &[], action: Action::Notify }],
        Group::OneOwner => ONE_OWNER,
        Group::Sudo => SUDO,
        Group::NoSockets => NO_SOCKETS,
        Group::NoOtherProcesses => NO_OTHER_PROCESSES,
        Group::NoSignals => NO_SIGNALS,
        Group::ChmodProxy => CHMOD_PROXY,
        Group::NoMetadata => NO_METADATA,
    }
}

const BASE: &[Rule] = &[
    // The mount table is the filesystem policy.
    refuse(&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_mount_setattr, SYS_move_mount]),
    refuse(&[SYS_open_tree, SYS_open_tree_attr, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick]),
    // A handle names a file without passing through the mounts above it.
    refuse(&[SYS_open_by_handle_at]),
    // A new user namespace gives back every capability, and the kernel code behind them.
    refuse(&[SYS_setns]),
    refuse_if(&[SYS_clone], &[AnyBit(0, NAMESPACES)]),
    refuse_if(&[SYS_unshare], &[AnyBit(0, NAMESPACES | CLONE_NEWTIME as u32)]),
    // These keep their flags and modes in memory, where a filter cannot look.
    hide(&[SYS_clone3, SYS_openat2]),
    // A ring opens and connects without making the system calls that are filtered here.
    hide(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register]),
    // Programs and probes that run in the kernel, and stalling it on a page fault.
    refuse(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init]),
    // Keyrings are shared by everything that runs under one user id.
    hide(&[SYS_add_key, SYS_request_key, SYS_keyctl]),
    // Changing the running kernel.
    refuse(&[SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load]),
    // Running the machine, and reading its log.
    refuse(&[SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_syslog, SYS_vhangup]),
    refuse(&[SYS_settimeofday, SYS_clock_settime]),
    // Port I/O and segment tables.
    #[cfg(target_arch = "x86_64")]
    refuse(&[SYS_iopl, SYS_ioperm, SYS_modify_ldt, SYS_uselib]),
    // Typing into a terminal that someone else reads.
    refuse_if(&[SYS_ioctl], &[OneOf(1, &[TIOCSTI as u32, TIOCLINUX as u32])]),
    // A network namespace does not confine vsock, and the rare families load rarely audited modules.
    Rule { calls: &[SYS_socket, SYS_socketpair], when: &[NoneOf(0, FAMILIES)], action: Action::Fail(EAFNOSUPPORT) },
    // In an attached folder, a setuid or setgid file would run as its owner on the host.
    refuse_if(&[SYS_fchmod], &[AnyBit(1, SET_ID)]),
    refuse_if(&[SYS_fchmodat, SYS_fchmodat2, SYS_mknodat], &[AnyBit(2, SET_ID)]),
    refuse_if(&[SYS_openat], &[AnyBit(2, CREATING), AnyBit(3, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    refuse_if(&[SYS_chmod, SYS_creat, SYS_mknod], &[AnyBit(1, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    refuse_if(&[SYS_open], &[AnyBit(1, CREATING), AnyBit(2, SET_ID)]),
];

const EMULATED: &[Rule] = &[
    // Runtimes size their heaps from the memory that this reports.
    Rule { calls: &[SYS_sysinfo], when: &[], action: Action::Notify },
    // A folder may be setgid, and a filter cannot tell one from a file.
    Rule { calls: &[SYS_fchmod], when: &[AnyBit(1, SET_ID)], action: Action::Notify },
    Rule { calls: &[SYS_fchmodat, SYS_fchmodat2], when: &[AnyBit(2, SET_ID)], action: Action::Notify },
    #[cfg(target_arch = "x86_64")]
    Rule { calls: &[SYS_chmod], when: &[AnyBit(1, SET_ID)], action: Action::Notify },
];

/// The cell's only user and group, and the id that means "as it is".
const OWN_IDS: &[u32] = &[crate::plan::INSIDE_ID, u32::MAX];
/// The calls that take the owner and the group as their second and third arguments.
const CHOWN: &[c_long] = &[
    SYS_fchown,
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
];

// The kernel would answer `EINVAL`, and programs such as `fakeroot` expect what an ordinary user gets.
const ONE_OWNER: &[Rule] = &[
    refuse_if(CHOWN, &[NoneOf(1, OWN_IDS)]),
    refuse_if(CHOWN, &[NoneOf(2, OWN_IDS)]),
    refuse_if(&[SYS_fchownat], &[NoneOf(2, OWN_IDS)]),
    refuse_if(&[SYS_fchownat], &[NoneOf(3, OWN_IDS)]),
];

/// Makes calls return 0 and do nothing.
const fn pretend(calls: &'static [c_long]) -> Rule {
    fail(calls, 0)
}

// Of two filters that both answer for the kernel, the later one's answer counts.
const SUDO: &[Rule] = &[
    pretend(&[SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid]),
    pretend(&[SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_capset]),
    pretend(&[SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setfsgid, SYS_setgroups]),
    pretend(CHOWN),
    pretend(&[SYS_fchownat]),
    // Both kinds of device have this bit. FIFOs, sockets and plain files do not, and are really made.
    Rule { calls: &[SYS_mknodat], when: &[AnyBit(2, S_IFCHR)], action: Action::Fail(0) },
    #[cfg(target_arch = "x86_64")]
    Rule { calls: &[SYS_mknod], when: &[AnyBit(1, S_IFCHR)], action: Action::Fail(0) },
];

/// The system calls that make a hard link.
pub const LINK_CALLS: &[c_long] = &[
    SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    SYS_link,
];

const OVERLAYS: &[Rule] = &[
    // An overlay cannot rename a folder of its lower layer, and a program may hide the failure.
    Rule { calls: &[SYS_renameat, SYS_renameat2], when: &[], action: Action::Notify },
    #[cfg(target_arch = "x86_64")]
    Rule { calls: &[SYS_rename], when: &[], action: Action::Notify },
    // Nor can it keep the inode number of such a layer's file in a new link.
    Rule { calls: LINK_CALLS, when: &[], action: Action::Notify },
];

const NO_SOCKETS: &[Rule] = &[
    // Refusing `connect` is not enough: `sendto` reaches a peer too, by datagram or TCP Fast Open.
    refuse(&[SYS_socket, SYS_connect]),
    // Event loops need pairs. A datagram pair could be aimed elsewhere; SOCK_RAW, its alias, shares this bit.
    refuse_if(&[SYS_socketpair], &[AnyBit(1, SOCK_DGRAM as u32)]),
];

const NO_OTHER_PROCESSES: &[Rule] = &[
    // These objects belong to the IPC namespace, so no rule on paths covers them.
    refuse(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]),
    refuse(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink]),
    // Any process may starve or, by a CPU limit, kill another of its user. Process 0 is the caller.
    refuse_if(&[SYS_prlimit64], &[NoneOf(0, &[0]), NotNull(2)]),
    refuse_if(&[SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam], &[NoneOf(0, &[0])]),
    refuse_if(&[SYS_sched_setattr, SYS_setpriority], &[NoneOf(0, &[0])]),
    refuse_if(&[SYS_ioprio_set], &[NoneOf(0, &[IOPRIO_WHO_PROCESS])]),
    refuse_if(&[SYS_setpriority, SYS_ioprio_set], &[NoneOf(1, &[0])]),
];

const NO_SIGNALS: &[Rule] = &[
    // Signal 0 only asks whether a process exists.
    refuse_if(&[SYS_kill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_pidfd_send_signal], &[NoneOf(1, &[0])]),
    refuse_if(&[SYS_tgkill, SYS_rt_tgsigqueueinfo], &[NoneOf(2, &[0])]),
    // The owner of a descriptor is signalled when it becomes ready.
    refuse_if(&[SYS_fcntl], &[OneOf(1, &[F_SETOWN as u32, F_SETOWN_EX])]),
    refuse_if(&[SYS_ioctl], &[OneOf(1, &[FIOSETOWN, SIOCSPGRP])]),
];

/// The calls that change a file's mode, owner or times. Without read-only mounts, they would reach any file that the
/// user owns.
const MODES_OWNERS_AND_TIMES: &[c_long] = &[
    SYS_fchmod,
    SYS_fchmodat,
    SYS_fchmodat2,
    SYS_fchown,
    SYS_fchownat,
    SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
];

const CHMOD_PROXY: &[Rule] = &[Rule { calls: MODES_OWNERS_AND_TIMES, when: &[], action: Action::Notify }];

const NO_METADATA: &[Rule] = &[
    refuse(MODES_OWNERS_AND_TIMES),
    #[cfg(target_arch = "x86_64")]
    refuse(&[SYS_utime, SYS_utimes, SYS_futimesat]),
    // `cp -p` and `tar` carry on without extended attributes only if the filesystem seems to have none.
    fail(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_setxattrat], EOPNOTSUPP),
    fail(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_removexattrat], EOPNOTSUPP),
    // Inode flags, as `chattr` sets them.
    refuse(&[SYS_file_setattr]),
    refuse_if(&[SYS_ioctl], &[OneOf(1, &[FS_IOC_SETFLAGS as u32, FS_IOC_FSSETXATTR])]),
];
