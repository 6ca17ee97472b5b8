//! Tollgate with one more tool, compiled in: `cargo run --example weather -- serve`.

use std::process::ExitCode;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use tollgate::handlers::{Cleared, HandlerError, ToolHandler, ToolInvocation, ToolRegistry};
use tollgate_tools::ToolOutput;

struct Weather;

#[derive(Deserialize)]
struct Arguments {
    location: String,
    units: Option<String>,
}

#[async_trait]
impl ToolHandler for Weather {
    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        let Arguments { location, units } = invocation.args()?;
        let degrees = if units.as_deref() == Some("fahrenheit") { "72 °F" } else { "22 °C" };
        Ok(ToolOutput::text(format!("Sample weather for {location}: {degrees}")))
    }
}

fn registry() -> ToolRegistry {
    let properties = json!({"location": {"type": "string"}, "units": {"enum": ["celsius", "fahrenheit"]}});
    let schema = json!({"type": "object", "properties": properties, "required": ["location"]});
    ToolRegistry::default().with_tool("get_weather", "Tells the weather at a place.", schema, Weather)
}

fn main() -> ExitCode {
    tollgate::cli::main(registry)
}
