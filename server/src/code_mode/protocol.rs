//! What a script's runner tells the server, one JSON line each. The server trusts none of it.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum FromScript {
    Call { id: u32, name: String, arguments: Value },
    Text { text: String },
    Image { url: String },
    Store { key: String, value: Value },
    Yield,
    Done { error: Option<String> },
}
