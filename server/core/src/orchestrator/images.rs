//! Makes a result's images ones that the model's provider accepts, whichever tool or hook they came from.
//!
//! A provider that refuses an image refuses every later request too, since the image stays in the conversation.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tollgate_files::FitImage;
use tollgate_model::{Confinement, Error, Result};
use tollgate_tools::{ContentItem, OutputBody, Reply, ToolOutput};

use crate::worker::{LiveSession, jobs};

/// Anthropic takes 100 images and 32 MB in a whole request, so one result gets a part of that.
const MOST_IMAGES: usize = 20;
const MOST_BASE64_BYTES: usize = 12 << 20;

/// The longest side of an image, or `None` if the answer shows a model none.
fn longest_side(reply: Reply) -> Option<u32> {
    match reply {
        Reply::Function | Reply::Custom => Some(5000),
        // Anthropic's limit once a conversation has over 20 images. An MCP client may be talking to it too.
        Reply::Anthropic | Reply::Mcp => Some(2000),
        _ => None,
    }
}

/// Scales, converts and relabels each image, or puts a note in its place. The call's `result` keeps the originals.
pub(super) async fn fit(session: &LiveSession, reply: Reply, output: &mut ToolOutput) {
    let (OutputBody::Content { items, .. }, Some(longest_side)) = (&mut output.body, longest_side(reply)) else {
        return;
    };
    if !items.iter().any(|item| matches!(item, ContentItem::Image { .. })) {
        return;
    }
    let originals = items.clone();
    let (mut count, mut bytes) = (0, 0);
    for item in items.iter_mut() {
        let ContentItem::Image { data, .. } = item else { continue };
        count += 1;
        let fitted = if count > MOST_IMAGES || bytes > MOST_BASE64_BYTES {
            Err(Error::TooLarge("the result has too many".into()))
        } else {
            fit_one(session, data, longest_side).await
        };
        *item = match fitted {
            Ok((mime_type, data)) => {
                bytes += data.len();
                ContentItem::Image { mime_type, data }
            }
            Err(why) => ContentItem::Text { text: format!("[an image was left out: {why}]") },
        };
    }
    if *items != originals {
        output.details.insert("content".to_owned(), json!(originals));
    }
}

/// An image's type and Base64. It is decoded in the cell, since its bytes are untrusted.
async fn fit_one(session: &LiveSession, base64: &str, longest_side: u32) -> Result<(String, String)> {
    let unwrapped: String = base64.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(unwrapped).map_err(|_| Error::Invalid("it is not Base64".into()))?;
    let view = session.view(&Confinement::Normal).await?;
    let image = jobs::run(&view, FitImage { bytes, longest_side }, Vec::new()).await?;
    Ok((image.media_type, BASE64_STANDARD.encode(image.bytes)))
}
