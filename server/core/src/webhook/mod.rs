//! Outgoing requests that are signed as Standard Webhooks.

mod pause;
mod sender;

use reqwest::{RequestBuilder, header::CONTENT_TYPE};
pub use sender::keep_senders;
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP, Webhook, WebhookError};

/// Gives `request` a JSON body, with an id, the time and, if there is a signer, a signature over all three.
pub fn signed(
    request: RequestBuilder,
    signer: Option<&Webhook>,
    id: &str,
    body: String,
) -> Result<RequestBuilder, WebhookError> {
    let now = chrono::Utc::now().timestamp();
    let mut request = request.header(CONTENT_TYPE, "application/json");
    if let Some(signer) = signer {
        request = request.header(HEADER_WEBHOOK_SIGNATURE, signer.sign(id, now, body.as_bytes())?);
    }
    Ok(request.header(HEADER_WEBHOOK_ID, id).header(HEADER_WEBHOOK_TIMESTAMP, now).body(body))
}
