//! Random file operations as shell scripts, and a folder's contents as a value to compare.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

/// What random operations start from.
pub const START: &str = "mkdir -p a/b c empty; seq 40 > a/a; printf 'x\\r\\ny' > a/b/c; printf '\\0\\1\\2' > b
    echo same > c/a; echo same > c/b; chmod 755 c/b; ln -s a/a c/c; : > 'd e'";

/// Few names, so that operations meet. The last two are the awkward ones.
const NAMES: &[&str] = &["a", "a", "b", "b", "c", "c", "'d e'", r#"$'q"\t\xff\n'"#];

const OPERATIONS: &[&str] = &[
    "echo @N > @1",
    "echo @N >> @1",
    "printf 'no newline @N' > @1",
    "printf '\\0\\377@N' > @1",
    "seq @N > @1",
    ": > @1",
    ": >> @1",
    "sed -i 's/1$/@N/' @1",
    "mkdir -p @1",
    "mkdir -p @1 && echo @N > @1/b",
    "rm -rf @1",
    "rm -rf @1 && mkdir @1",
    "rm -rf @1 && echo @N > @1",
    "mv -T @1 @2",
    "cp -aT @1 @2",
    "ln -sfT b @1",
    "ln -T @1 @2",
    "chmod 755 @1",
    "chmod 700 @1",
    "test -f @1 && chmod 640 @1",
    "touch @1",
];

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(8), failure_persistence: None, max_shrink_iters: 200, ..Config::default() }
}

/// A script for bash. It prints each operation's exit code, and succeeds whatever they are.
pub fn script() -> impl Strategy<Value = String> {
    let path = || prop::collection::vec(select(NAMES), 1..=3).prop_map(|names| names.join("/"));
    let operation = (select(OPERATIONS), path(), path(), 0..60_u8).prop_map(|(operation, first, second, number)| {
        let line = operation.replace("@N", &number.to_string()).replace("@1", &first).replace("@2", &second);
        format!("{{ {line}; }} 2>/dev/null; echo $?\n")
    });
    prop::collection::vec(operation, 1..10).prop_map(|lines| lines.concat())
}

/// Returns what the script printed.
pub fn bash(folder: &Path, script: &str) -> String {
    let script = format!("umask 022; {script}");
    let output = Command::new("bash").args(["-c", &script]).current_dir(folder).output().expect("bash runs");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    Folder(u32),
    File(u32, Vec<u8>),
    Symlink(Vec<u8>),
}

pub type Contents = BTreeMap<PathBuf, Node>;

pub fn contents(root: &Path) -> Contents {
    let mut found = Contents::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).expect("a folder").flatten() {
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata().expect("metadata"));
            let mode = metadata.permissions().mode() & 0o7777;
            let node = if metadata.is_dir() {
                folders.push(path.clone());
                Node::Folder(mode)
            } else if metadata.is_symlink() {
                Node::Symlink(fs::read_link(entry.path()).expect("a link").into_os_string().into_vec())
            } else {
                Node::File(mode, fs::read(entry.path()).expect("a file"))
            };
            found.insert(path, node);
        }
    }
    found
}

/// Asserts that `git apply` turns what `start` makes into `expected`, as far as git knows folders and modes.
pub fn assert_git_applies(start: &str, diff: &[u8], expected: &Contents) {
    let as_git_sees = |contents: &Contents| -> Contents {
        let see = |(path, node): (&PathBuf, &Node)| match node {
            Node::Folder(_) => None,
            Node::File(mode, bytes) => Some((path.clone(), Node::File(mode & 0o100, bytes.clone()))),
            Node::Symlink(_) => Some((path.clone(), node.clone())),
        };
        contents.iter().filter_map(see).collect()
    };
    let folder = tempfile::tempdir().expect("a folder");
    fs::write(folder.path().join("diff"), diff).expect("a file");
    bash(folder.path(), &format!("mkdir copy; cd copy; {start}\n git apply --allow-empty ../diff"));
    let applied = contents(&folder.path().join("copy"));
    assert_eq!(as_git_sees(&applied), as_git_sees(expected), "{}", String::from_utf8_lossy(diff));
}
