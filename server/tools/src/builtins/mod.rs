//! The table of built-in tools. Each is built once, so every session shares its spec and its validator.

mod agents;
mod claude_code;
mod commands;
mod extensions;
mod files;
mod people;

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::files::PATCH_GRAMMAR;
use crate::{JsonSchema, PlannedTool, SpecForm, ToolSettings, ToolSpec};

/// Which handler answers a tool's calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolHandlerKind {
    Shell,
    ShellCommand,
    ShellBatch,
    ExecCommand,
    WriteStdin,
    Bash,
    ApplyPatch,
    TextEditor,
    ListDir,
    ViewImage,
    FileSearch,
    UpdatePlan,
    RequestUserInput,
    RequestPermissions,
    SpawnAgent,
    SendMessage,
    FollowupTask,
    WaitAgent,
    ListAgents,
    CloseAgent,
    ToolSearch,
    ToolSuggest,
    ListMcpResources,
    ListMcpResourceTemplates,
    ReadMcpResource,
    Mcp,
    Dynamic,
    CodeExec,
    CodeWait,
    Read,
    Write,
    Edit,
    Glob,
    Grep,
}

impl ToolHandlerKind {
    pub fn is_built_in(self) -> bool {
        !matches!(self, Self::Mcp | Self::Dynamic)
    }

    /// Whether a dynamic tool may take its name, as it may for those whose names are everyday words.
    pub fn gives_way(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Edit | Self::Glob | Self::Grep)
    }

    /// Whether its calls change nothing.
    pub fn only_reads(self) -> bool {
        matches!(
            self,
            Self::ListDir
                | Self::ViewImage
                | Self::FileSearch
                | Self::Read
                | Self::Glob
                | Self::Grep
                | Self::ListAgents
                | Self::WaitAgent
                | Self::ToolSearch
                | Self::ListMcpResources
                | Self::ListMcpResourceTemplates
                | Self::ReadMcpResource
        )
    }

    pub fn runs_commands(self) -> bool {
        matches!(
            self,
            Self::Shell | Self::ShellCommand | Self::ShellBatch | Self::ExecCommand | Self::WriteStdin | Self::Bash
        )
    }
}

/// When a tool is in the list that the model gets, besides when the session enables it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Always,
    OnRequest,
    WithMcpServers,
    WithDeferredTools,
    WithConnectors,
    /// An alias, which is not listed even if it is enabled.
    Never,
}

pub(crate) struct BuiltIn {
    pub tool: Arc<PlannedTool>,
    pub offer: Offer,
    /// A name that enables and disables this tool along with others.
    group: Option<&'static str>,
    /// The tool that this one is an alias of. Disabling that one disables this.
    alias_of: Option<&'static str>,
}

pub(crate) fn all() -> &'static [BuiltIn] {
    static ALL: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
        [commands::tools(), files::tools(), claude_code::tools(), people::tools(), agents::tools(), extensions::tools()]
            .into_iter()
            .flatten()
            .collect()
    });
    &ALL
}

/// Whether the name is a built-in tool's, and no other tool may take it.
pub fn is_reserved(name: &str) -> bool {
    all().iter().any(|entry| entry.is_callable() && !entry.tool.kind.gives_way() && entry.tool.name == name)
}

impl BuiltIn {
    fn new(name: &str, kind: ToolHandlerKind, offer: Offer, description: &str, parameters: JsonSchema) -> Self {
        let tool = Arc::new(PlannedTool::new(kind, ToolSpec::function(name, description, parameters)));
        Self { tool, offer, group: None, alias_of: None }
    }

    fn form(mut self, form: SpecForm) -> Self {
        Arc::make_mut(&mut self.tool).spec.form = form;
        self
    }

    fn group(self, group: &'static str) -> Self {
        Self { group: Some(group), ..self }
    }

    fn alias_of(self, name: &'static str) -> Self {
        Self { alias_of: Some(name), ..self }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.tool.name == name || self.group == Some(name)
    }

    pub fn is_enabled_by(&self, enable: &[String]) -> bool {
        enable.iter().any(|name| self.is_named(name))
    }

    pub fn is_disabled_by(&self, settings: &ToolSettings) -> bool {
        // Whoever turned patches off does not want other ways to edit that they have not asked for.
        let follows_patches = matches!(self.tool.kind, ToolHandlerKind::Write | ToolHandlerKind::Edit)
            && !self.is_enabled_by(&settings.enable);
        let covers = |name: &str| self.alias_of == Some(name) || (follows_patches && name == "apply_patch");
        settings.disable.iter().any(|name| self.is_named(name) || covers(name))
    }

    pub fn is_callable(&self) -> bool {
        !matches!(self.tool.spec.form, SpecForm::WebSearch | SpecForm::ImageGeneration)
    }
}

fn object(properties: Value, required: &[&str]) -> JsonSchema {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    JsonSchema::new(schema).expect("a built-in schema is a shallow object")
}

fn string(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn strings(description: &str) -> Value {
    json!({"type": "array", "items": {"type": "string"}, "description": description})
}

fn choice(options: &[&str], description: &str) -> Value {
    json!({"type": "string", "enum": options, "description": description})
}

fn integer(minimum: u64, description: &str) -> Value {
    json!({"type": "integer", "minimum": minimum, "description": description})
}

fn boolean(description: &str) -> Value {
    json!({"type": "boolean", "description": description})
}

fn permission_profile(description: &str) -> Value {
    json!({
        "type": "object",
        "description": description,
        "properties": {
            "network": {"type": "object", "properties": {"enabled": boolean("Whether the network is needed.")}},
            "file_system": {
                "type": "object",
                "properties": {"read": strings("Paths to read."), "write": strings("Paths to write.")},
            },
        },
    })
}
