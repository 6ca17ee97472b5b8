//! The `tools` object of a session.

use serde::{Deserialize, Serialize};

use crate::builtins;

const MAX_OUTPUT_TOKENS: usize = 250_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    /// Tools to advertise besides the usual ones: names, the groups `agents` and `code_mode`, or `mcp__SERVER`.
    pub enable: Vec<String>,
    /// Tools that are neither advertised nor callable. This wins over `enable`. `shell` covers `container.exec`,
    /// `local_shell` and `shell_call`, but not `shell_command`, `exec_command` or `bash`. `apply_patch` covers `write`
    /// and `edit`, unless they are enabled.
    pub disable: Vec<String>,
    /// `function`, or `freeform`, which also frames the output of `shell` and `apply_patch` as text instead of JSON.
    pub apply_patch: PatchForm,
    /// Who answers `tool_search`: `server`, or `client`, for which each search is `awaiting_client` until the backend
    /// posts `{"tools": [...]}`.
    pub tool_search: SearchMode,
    /// The most text of one result that the model gets, at four bytes a token.
    pub max_output_tokens: usize,
}

/// How `apply_patch` is advertised. Either form can always be called.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PatchForm {
    #[default]
    Function,
    Freeform,
}

/// Who answers `tool_search`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchMode {
    #[default]
    Server,
    Client,
}

impl Default for ToolSettings {
    fn default() -> Self {
        Self {
            enable: Vec::new(),
            disable: Vec::new(),
            apply_patch: PatchForm::default(),
            tool_search: SearchMode::default(),
            max_output_tokens: 10_000,
        }
    }
}

impl ToolSettings {
    /// Checks the settings. A name that means nothing is refused, since a misspelt `disable` would leave its tool on.
    pub fn check(&self, is_external: impl Fn(&str) -> bool) -> Result<(), String> {
        if !(1..=MAX_OUTPUT_TOKENS).contains(&self.max_output_tokens) {
            return Err(format!("tools.max_output_tokens must be between 1 and {MAX_OUTPUT_TOKENS}"));
        }
        let is_known = |name: &str| builtins::all().iter().any(|entry| entry.is_named(name)) || is_external(name);
        for (list, names) in [("enable", &self.enable), ("disable", &self.disable)] {
            if let Some(name) = names.iter().find(|name| !is_known(name)) {
                return Err(format!(
                    "tools.{list} names `{name}`, which is not a tool, a group of tools or an MCP server"
                ));
            }
        }
        Ok(())
    }
}
