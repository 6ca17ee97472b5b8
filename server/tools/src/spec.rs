//! A tool's description for the model, and its spelling in each provider's dialect.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::JsonSchema;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Responses,
    Chat,
    Anthropic,
    Mcp,
}

#[derive(Debug, Clone)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: JsonSchema,
    pub form: SpecForm,
}

/// How a tool is declared to a provider that has a special form for it. The others get a plain function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpecForm {
    Function,
    /// Raw text, constrained by a Lark grammar if there is one. As a function, the text is the parameter `input`.
    Freeform {
        grammar: Option<&'static str>,
    },
    ToolSearch,
    /// A tool that the Responses API declares by its type alone, and that no other dialect has.
    Responses {
        tool_type: &'static str,
    },
    Anthropic {
        tool_type: &'static str,
    },
    /// A web search, which the provider runs and Tollgate only advertises.
    WebSearch,
    /// Image generation, which the provider runs and Tollgate only advertises.
    ImageGeneration,
}

impl ToolSpec {
    pub fn function(name: impl Into<String>, description: impl Into<String>, parameters: JsonSchema) -> Self {
        Self { name: name.into(), description: description.into(), parameters, form: SpecForm::Function }
    }

    /// The tool's declaration in a dialect, or `None` if the dialect has no way to declare it.
    pub fn export(&self, dialect: Dialect) -> Option<Value> {
        let Self { name, description, .. } = self;
        let parameters = self.parameters.sanitised();
        Some(match (self.form, dialect) {
            (SpecForm::Freeform { grammar }, Dialect::Responses) => {
                let format = match grammar {
                    Some(definition) => json!({"type": "grammar", "syntax": "lark", "definition": definition}),
                    None => json!({"type": "text"}),
                };
                json!({"type": "custom", "name": name, "description": description, "format": format})
            }
            (SpecForm::ToolSearch, Dialect::Responses) => {
                json!({"type": "tool_search", "execution": "client", "description": description, "parameters": parameters})
            }
            (SpecForm::Responses { tool_type }, Dialect::Responses) => json!({"type": tool_type}),
            (SpecForm::Anthropic { tool_type }, Dialect::Anthropic) => json!({"type": tool_type, "name": name}),
            (SpecForm::WebSearch, Dialect::Responses) => json!({"type": "web_search"}),
            (SpecForm::WebSearch, Dialect::Anthropic) => json!({"type": "web_search_20250305", "name": name}),
            (SpecForm::ImageGeneration, Dialect::Responses) => {
                json!({"type": "image_generation", "output_format": "png"})
            }
            (SpecForm::Responses { .. } | SpecForm::WebSearch | SpecForm::ImageGeneration, _) => return None,
            (_, Dialect::Responses) => self.responses_function(),
            (_, Dialect::Chat) => {
                json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
            }
            (_, Dialect::Anthropic) => json!({"name": name, "description": description, "input_schema": parameters}),
            (_, Dialect::Mcp) => {
                json!({"name": name, "description": description, "inputSchema": parameters})
            }
        })
    }

    pub(crate) fn responses_function(&self) -> Value {
        json!({
            "type": "function",
            "name": self.name,
            "description": self.description,
            "strict": false,
            "parameters": self.parameters.sanitised(),
        })
    }
}
