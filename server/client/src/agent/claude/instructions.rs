//! What Claude is told about its session, with the `CLAUDE.md` files that Claude Code would have read by itself.

use std::{collections::VecDeque, fs, path::Path};

use crate::{agent::bridge::Bridge, remote_client::is_not_found};

const MOST_FILES: usize = 32;

pub(super) async fn gather(bridge: &Bridge, home: &Path) -> anyhow::Result<String> {
    let cwd = bridge.session().cwd;
    let mut prompt = format!(
        "Your tools run in a Linux sandbox, not on the user's machine. The project is at {cwd} there, and that is your \
         working directory, whichever one you are told elsewhere. A call may take a while, since a person may have to \
         approve it. For a process that keeps running, use exec_command and write_stdin."
    );
    let mut add = |name: &str, content: &str| prompt += &format!("\n\nInstructions from {name}:\n\n{content}");
    if let Ok(content) = fs::read_to_string(home.join("CLAUDE.md")) {
        add("the user's own CLAUDE.md", &content);
    }
    let mut project = with_imports(bridge, &["CLAUDE.md", ".claude/CLAUDE.md"]).await?;
    if project.is_empty() {
        project = with_imports(bridge, &["AGENTS.md"]).await?;
    }
    project.iter().for_each(|(name, content)| add(name, content));
    // Git ignores this one, so the session lacks it. A link could lead to any file of the person's.
    let local = Path::new("CLAUDE.local.md");
    if let Some(content) = fs::read_to_string(local).ok().filter(|_| !local.is_symlink()) {
        add("CLAUDE.local.md", &content);
    }
    Ok(prompt)
}

/// Those of the session's files that exist, and the Markdown files that they name as `@path`.
async fn with_imports(bridge: &Bridge, names: &[&str]) -> anyhow::Result<Vec<(String, String)>> {
    let mut pending: VecDeque<String> = names.iter().map(|name| (*name).to_owned()).collect();
    let mut found: Vec<(String, String)> = Vec::new();
    for _ in 0..MOST_FILES {
        let Some(name) = pending.pop_front() else { break };
        let content = match bridge.read(&name).await {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if is_not_found(&error) || !names.contains(&name.as_str()) => continue,
            Err(error) => return Err(error.context(format!("cannot read {name} in the session"))),
        };
        if found.iter().any(|(_, known)| *known == content) {
            continue;
        }
        let imports = content.split_whitespace().filter_map(|word| word.trim_end_matches(['.', ',']).strip_prefix('@'));
        let folder = Path::new(&name).parent().unwrap_or(Path::new(""));
        pending
            .extend(imports.filter(|path| path.ends_with(".md")).map(|path| folder.join(path).display().to_string()));
        found.push((name, content));
    }
    Ok(found)
}
