//! `/v1/audit`: searching, exporting and verifying the event log.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use chrono::Datelike;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tollgate_model::{Error, Permission, Principal, Result, SessionId, Time, to_json};
use tollgate_store::{
    audit::{AuditFilter, Order},
    chain::{Entry, Summary, Verification},
};
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    extract::{Json, Query},
    list::{List, Paging},
    teams::InTeam,
};

const BATCH: usize = 200;
const CSV_HEADING: &str = "at,session_id,seq,type,by,subject,data,hash,outcome,erased\n";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    session_id: Option<SessionId>,
    /// A type such as `approval.resolved`, or a family such as `approval`.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Text in the event's data or in its session's name, in any case.
    q: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Time>,
    #[param(value_type = Option<String>, format = DateTime)]
    before: Option<Time>,
}

impl TryFrom<Filter> for AuditFilter {
    type Error = Error;

    fn try_from(Filter { session_id, kind, q, since, before }: Filter) -> Result<Self> {
        for (name, time) in [("since", since), ("before", before)] {
            if time.is_some_and(|time| !(0..=9999).contains(&time.year())) {
                return Err(Error::Invalid(format!("{name} is out of range: its year must be from 0000 to 9999")));
            }
        }
        Ok(Self { session: session_id, kind, text: q, since, before, through: None })
    }
}

/// Search the log
///
/// A request answers within a bounded time, so a page may be short or empty and still have a `next`.
///
/// `q` finds text, in any case, in an event's data or its session's name. It covers the whole log through an index,
/// which lets it pass over most stretches. Text whose every four letters in a row are common may rule out few, and the
/// search then answers after five seconds.
#[utoipa::path(get, path = "/v1/audit", operation_id = "search_audit", params(Filter, InTeam, Paging),
    responses((status = 200, description = "Newest first", body = List<Entry>)))]
pub(super) async fn search(
    app: App,
    caller: Principal,
    Query(filter): Query<Filter>,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Entry>>> {
    let scope = team.scope(&caller, Permission::SeeAll)?;
    let page = paging.page()?;
    let found =
        app.store.audit(&scope, &filter.try_into()?, Order::NewestFirst, page.after, page.limit as usize - 1).await?;
    Ok(Json(List { data: found.entries, next: found.next.map(|next| next.to_string()) }))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ExportFormat {
    #[default]
    Jsonl,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Export {
    format: Option<ExportFormat>,
}

/// Puts an apostrophe before a cell that looks like a formula, so that a spreadsheet takes it as text.
fn as_text_cell(cell: String) -> String {
    let formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if formula || cell.starts_with(char::is_control) { format!("'{cell}") } else { cell }
}

impl ExportFormat {
    fn write(self, entries: Vec<Entry>) -> Result<Vec<u8>> {
        if let Self::Jsonl = self {
            return Ok(entries.iter().map(|entry| to_json(entry) + "\n").collect::<String>().into());
        }
        let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        for entry in entries {
            let Summary { by, subject, outcome } = entry.summary();
            let Entry { at, session_id, seq, kind, data, hash, erased, .. } = entry;
            let (at, session_id, seq, data) =
                (at.to_rfc3339(), session_id.to_string(), seq.to_string(), data.to_string());
            let cells = [at, session_id, seq, kind, by, subject, data, hash, outcome, erased.to_string()];
            csv.write_record(cells.map(as_text_cell)).map_err(Error::internal)?;
        }
        csv.into_inner().map_err(Error::internal)
    }
}

/// Export the log, oldest first
///
/// CSV has the columns `at`, `session_id`, `seq`, `type`, `by` (all approvers), `subject`, `data`, `hash`, `outcome`
/// (such as `approved` or `denied`) and `erased`. A cell that a spreadsheet would run as a formula starts with an
/// apostrophe. JSON Lines that are filtered by type, text or time give each event its `previous` hash.
///
/// An event's hash is the SHA-256 of these, in order: the session's previous hash, the session's id (16 bytes), `seq`
/// and the microseconds since the year 2000 (8 bytes each, big-endian), the type, a newline, and a text that depends on
/// the line:
///
/// - With `salt` and `facts`, it is the SHA-256, in hex, of the salt's 16 bytes and `data`, followed by `facts`.
/// - With `erased` and `digest`, it is `digest`, followed by `data`. The salt is gone, so the digest confirms no guess
///   at the content.
/// - With none of those, it is `data`. Such an event has only facts, or the first release wrote it.
/// - With `erased` alone it is unknown: the first release wrote the event, and its hash covered the content.
///
/// For the last kind, the erasure checks the hash one last time. Its own event then lists, in `remains`, a hash of each
/// such event's facts, computed as above with the event's own hash as the previous one. The old hash has no salt, so
/// someone who can guess such an event's whole data can confirm that guess. Verifying counts these events apart, and
/// accepts none after an event with a salt. When you compare them with an earlier export, compare their facts as well
/// as their hashes.
#[utoipa::path(get, path = "/v1/audit/export", operation_id = "export_audit", params(Filter, InTeam, Export),
    responses((status = 200, description = "One event a line", content((String = "application/jsonl"), (String = "text/csv")))))]
pub(super) async fn export(
    app: App,
    caller: Principal,
    Query(filter): Query<Filter>,
    Query(team): Query<InTeam>,
    Query(export): Query<Export>,
) -> Result<Response> {
    let scope = team.scope(&caller, Permission::SeeAll)?;
    let (mut filter, format) = (AuditFilter::try_from(filter)?, export.format.unwrap_or_default());
    // One session's events commit in their order.
    if filter.session.is_none() {
        filter.through = Some(app.store.settled_end_of_log().await?);
    }
    let (kind, file, heading) = match format {
        ExportFormat::Jsonl => ("application/jsonl", "attachment; filename=tollgate-audit.jsonl", ""),
        ExportFormat::Csv => ("text/csv; charset=utf-8", "attachment; filename=tollgate-audit.csv", CSV_HEADING),
    };
    // Read before answering, so that a bad filter is a problem document and not a broken download.
    let first = app.store.audit(&scope, &filter, Order::OldestFirst, None, BATCH).await?;
    let start = [heading.as_bytes(), &format.write(first.entries)?].concat();
    let rest = stream::try_unfold((app, scope, filter, first.next), move |(app, scope, filter, next)| async move {
        let Some(after) = next else { return Ok::<_, Error>(None) };
        let found = app.store.audit(&scope, &filter, Order::OldestFirst, Some(after), BATCH).await?;
        Ok(Some((format.write(found.entries)?, (app, scope, filter, found.next))))
    });
    let body = Body::from_stream(stream::iter([Ok(start)]).chain(rest));
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_DISPOSITION, file),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, body).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Chains {
    /// Every session unless given.
    session_id: Option<SessionId>,
}

/// Check the hash chains
#[utoipa::path(get, path = "/v1/audit/verify", operation_id = "verify_audit", params(Chains, InTeam),
    responses((status = 200, description = "What was checked, and any breaks", body = Verification)))]
pub(super) async fn verify(
    app: App,
    caller: Principal,
    Query(chains): Query<Chains>,
    Query(team): Query<InTeam>,
) -> Result<Json<Verification>> {
    let scope = team.scope(&caller, Permission::SeeAll)?;
    let found = app.store.verify_log(&scope, chains.session_id).await?;
    match chains.session_id {
        Some(session) if found.sessions == 0 => Err(Error::no_such("session", session)),
        _ => Ok(Json(found)),
    }
}
