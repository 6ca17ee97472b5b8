//! What a call printed or returned: its end as a terminal shows it, and all of it as a download.

use askama::Template;
use axum::{body::Body, http::header::CONTENT_DISPOSITION, response::IntoResponse};
use futures_util::stream;
use serde_json::Value;
use tollgate_core::ops::SessionOps;
use tollgate_model::{Call, Error, OutputStream, Result, ToolCallId};

use super::{
    page::{Fields, Page, Viewer, render},
    text,
};
use crate::api::{App, files::untrusted};

/// How much of its end a page shows.
const SHOWN_BYTES: usize = 100_000;
/// The same while it grows, and is fetched again and again.
const LIVE_BYTES: u64 = 32_000;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Template)]
#[template(path = "session/output.html")]
pub struct Output {
    heading: &'static str,
    end: String,
    /// The size of all that was printed, if `end` is only a part of it.
    whole_bytes: Option<u64>,
    /// It has reached the most that is kept, and so grows no further here.
    is_full: bool,
    download: String,
}

/// The last `most_bytes` or fewer, from the start of a line or of a progress bar's frame if one is near.
fn end_of(text: &str, most_bytes: usize) -> &str {
    if text.len() <= most_bytes {
        return text;
    }
    let end = &text[text.ceil_char_boundary(text.len() - most_bytes)..];
    end.find(['\n', '\r']).filter(|at| *at < most_bytes / 10).map_or(end, |at| &end[at + 1..])
}

fn result_of(call: &Call) -> Value {
    call.result.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// The texts of a result, each after its key and its heading.
fn parts(result: &Value) -> Vec<(&'static str, &'static str, String)> {
    let known = [("stdout", "Output"), ("stderr", "Errors"), ("error", "Error"), ("text", "Result")];
    let mut parts: Vec<_> =
        known.into_iter().filter_map(|(key, heading)| Some((key, heading, result[key].as_str()?.to_owned()))).collect();
    if parts.is_empty() && !result.is_null() {
        parts.push(("result", "Result", format!("{result:#}")));
    } else if let Some(notes) = result["notes"].as_array() {
        parts.push(("notes", "Notes", notes.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")));
    }
    parts.retain(|(.., text)| !text.is_empty());
    parts
}

impl Output {
    /// Each part of a finished call's result.
    pub fn all_of(call: &Call) -> Vec<Self> {
        let result = result_of(call);
        let output = |(key, heading, text): (&str, _, String)| {
            // The result has only the two ends of a long stream, and the worker has the rest.
            let spooled = result[format!("{key}_bytes")].as_u64();
            let route = if spooled.is_some() { "output" } else { "call" };
            let download = format!("/sessions/{}/{route}?id={}&download={key}", call.session_id, call.id);
            let whole_bytes = spooled.or((text.len() > SHOWN_BYTES).then_some(text.len() as u64));
            Self { heading, end: end_of(&text, SHOWN_BYTES).to_owned(), whole_bytes, is_full: false, download }
        };
        parts(&result).into_iter().map(output).collect()
    }
}

fn attachment(name: &str, body: impl Into<Body>) -> Page {
    let disposition = [(CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.txt\""))];
    Ok((disposition, untrusted("application/octet-stream", body)).into_response())
}

/// Downloads one part of a call's result.
pub fn stored(call: &Call, key: &str) -> Page {
    let part = parts(&result_of(call)).into_iter().find(|part| part.0 == key);
    let (key, _, text) = part.ok_or_else(|| Error::no_such("output", key))?;
    attachment(key, text)
}

/// Downloads all that the worker has kept of a stream. Failing that, it gives the two ends that the result has.
async fn spooled(app: &App, session: SessionOps, name: ToolCallId, which: OutputStream) -> Page {
    let Ok(first) = session.read_output(&name, which, 0, 0).await else {
        let call = app.store.call_named(session.id, &name).await?;
        return stored(&app.store.call(session.id, call).await?, which.as_str());
    };
    let chunks = stream::try_unfold((session, name, 0), move |(session, name, offset)| async move {
        let bytes = session.read_output(&name, which, offset, CHUNK_BYTES.min(first.kept - offset)).await?.bytes;
        let next = offset + bytes.len() as u64;
        Ok::<_, Error>((next > offset).then_some((bytes, (session, name, next))))
    });
    attachment(which.as_str(), Body::from_stream(chunks))
}

#[derive(Template)]
#[template(source = "{% for output in outputs %}{{ output|safe }}{% endfor %}", ext = "html")]
struct SoFar {
    outputs: Vec<Output>,
}

async fn so_far(app: &App, session: &SessionOps, name: &ToolCallId) -> Result<SoFar> {
    let mut outputs = Vec::new();
    for (which, heading) in [(OutputStream::Stdout, "Output"), (OutputStream::Stderr, "Errors")] {
        let kept = session.read_output(name, which, 0, 0).await?.kept;
        let start = kept.saturating_sub(2 * LIVE_BYTES);
        let bytes = session.read_output(name, which, start, kept - start).await?.bytes;
        let query = Fields::default().with("id", name).with("download", which);
        outputs.extend((kept > 0).then(|| Output {
            heading,
            end: end_of(&String::from_utf8_lossy(&bytes), LIVE_BYTES as usize).to_owned(),
            whole_bytes: (kept > LIVE_BYTES).then_some(kept),
            is_full: kept >= app.config.get().limits.output_bytes,
            download: format!("/sessions/{}/output{query}", session.id),
        }));
    }
    Ok(SoFar { outputs })
}

/// The end of what a call has printed so far or, with `download`, all of one stream.
pub async fn show(app: App, _: Viewer, session: SessionOps, query: Fields) -> Page {
    let name = ToolCallId::try_from(query.text("id").to_owned())?;
    match query.named("download")? {
        Some(which) => spooled(&app, session, name, which).await,
        None => render(so_far(&app, &session, &name).await?),
    }
}
