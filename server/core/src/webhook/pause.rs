//! Reads from a receiver's refusal how long it wants to be left alone.

use std::time::{Duration, SystemTime};

use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use tollgate_store::outbox::Pause;

/// The longest `Retry-After` that is obeyed, so that one wrong header does not cost all that is in the outbox.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub(super) fn asked_by(refusal: &Response) -> Option<Pause> {
    if refusal.status() == StatusCode::GONE {
        return Some(Pause::Indefinitely);
    }
    let value = refusal.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let length = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(Pause::For(length.min(LONGEST)))
}
