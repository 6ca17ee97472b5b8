//! Which paths a pull may change.

use std::{
    ffi::OsStr,
    path::{Component, Path},
};

use anyhow::ensure;

const SETTINGS: [&str; 3] = [".claude", ".codex", ".mcp.json"];

/// Whether some file system would take the name for `plain`. Those of macOS ignore case, and certain invisible characters.
fn passes_for(name: &OsStr, plain: &str) -> bool {
    let folded: String = name.to_string_lossy().to_uppercase().chars().filter(|it| !is_invisible(*it)).collect();
    folded.eq_ignore_ascii_case(plain)
}

fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}')
}

/// Refuses a name that is not plainly inside the folder, or is in a `.git`.
pub(super) fn check(name: &Path) -> anyhow::Result<()> {
    ensure!(name.components().all(|part| matches!(part, Component::Normal(_))), "{name:?} is outside this folder");
    ensure!(!name.iter().any(|part| passes_for(part, ".git")), "{name:?} is in .git");
    Ok(())
}

/// Refuses a new symlink that leads out of the folder, or into a `.git`. After a name, which may itself be a link,
/// there is no telling where `..` leads, so it may only come first.
pub(super) fn check_link(name: &Path, target: &Path) -> anyhow::Result<()> {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let levels_up = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    let is_inside = levels_up < name.components().count() && check(&parts.collect::<std::path::PathBuf>()).is_ok();
    ensure!(is_inside, "{name:?} is a link to {target:?}, which may be outside this folder or in .git");
    Ok(())
}

/// Whether an agent reads the file as its own settings, by its name or through a link of the folder's.
pub(super) fn is_setting(folder: &Path, name: &Path) -> bool {
    let is_linked = |path: &Path| path.canonicalize().is_ok_and(|real| folder.join(name).starts_with(real));
    SETTINGS.iter().any(|setting| {
        let mut inside = folder.join(setting).read_dir().into_iter().flatten().flatten();
        name.iter().any(|part| passes_for(part, setting))
            || is_linked(&folder.join(setting))
            || inside.any(|entry| is_linked(&entry.path()))
    })
}
