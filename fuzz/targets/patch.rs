//! Any text parses or is refused, and what parses plans or is refused. Nothing is applied.
#![no_main]

use std::sync::LazyLock;

use tollgate_patch::{Patch, Plan};

const FILES: [(&str, &[u8]); 4] =
    [("f", b"a\nb\n\na\n  a\nc\n"), ("g", b"\xEF\xBB\xBFa\r\nb\n\xF1\r\nc"), ("h", b"a"), ("e", b"")];

static ROOT: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let root = tempfile::tempdir().expect("a temporary folder");
    for (name, bytes) in FILES {
        std::fs::write(root.path().join(name), bytes).expect("a writable folder");
    }
    root
});

fn plan(text: &str) {
    let Ok(patch) = Patch::parse(text) else { return };
    // Keeps every path that the input can name inside the temporary folder.
    if text.contains("..")
        || text.replace("/dev/null", "").replace(" a/", " a").replace(" b/", " b").contains(['/', '"'])
    {
        return;
    }
    let mut plan = Plan::new(ROOT.path(), ROOT.path());
    if plan.patch(patch).is_ok() {
        assert!(plan.paths().next().is_some() || plan.diff().is_empty());
        assert!(plan.diff().is_empty() || plan.diff().ends_with('\n'));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    plan(text);
    for (name, _) in FILES {
        plan(&format!("*** Begin Patch\n*** Update File: {name}\n{text}\n*** End Patch"));
        plan(&format!("--- {name}\n+++ {name}\n@@{text}"));
        if let Some((old, new)) = text.split_once('|') {
            let _ = Plan::new(ROOT.path(), ROOT.path()).replace(name, old, new);
            let _ = Plan::new(ROOT.path(), ROOT.path()).insert(name, old.len(), new);
        }
    }
});
