//! A read-only view of a session's workspace: one folder, or one file.

use askama::Template;
use futures_util::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tollgate_core::ops::SessionOps;
use tollgate_files::{Browsed, EntryKind, FolderEntry};
use tollgate_model::{Error, Result, SessionId};

use super::{
    page::{Fields, Frame, Page, Viewer, render},
    syntax::Painter,
    text,
};
use crate::api::App;

const LISTED: usize = 500;
const SHOWN_BYTES: usize = 512 << 10;
const SHOWN_LINES: usize = 10_000;

enum Content {
    /// With the number of entries before the next page, if there is one.
    Folder(Vec<FolderEntry>, Option<usize>),
    /// A page beyond a folder's last entry.
    PastTheEnd,
    /// Its lines as HTML, and whether more follow.
    Text(Vec<String>, bool),
    Binary,
}

#[derive(Template)]
#[template(path = "session/files.html")]
struct FilesPage<'a> {
    frame: Frame,
    session: SessionId,
    /// The parts of the path.
    names: Vec<&'a str>,
    /// The size of a file.
    bytes: Option<u64>,
    content: Content,
}

impl FilesPage<'_> {
    /// Names may begin or end with a space, which a field loses, so they stand between slashes.
    fn address(&self, names: &[&str]) -> String {
        format!("/sessions/{}/files{}", self.session, Fields::default().with("path", format!("/{}/", names.join("/"))))
    }

    fn crumbs(&self) -> Vec<(&str, String)> {
        self.names.iter().enumerate().map(|(index, name)| (*name, self.address(&self.names[..=index]))).collect()
    }

    fn here(&self) -> String {
        self.address(&self.names)
    }

    fn entry(&self, name: &str) -> String {
        self.address(&[&self.names[..], &[name]].concat())
    }

    fn download(&self) -> String {
        let encoded = self.names.iter().map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string());
        format!("/v1/sessions/{}/files/{}", self.session, encoded.collect::<Vec<_>>().join("/"))
    }
}

/// Reads the start of a file. The log records that as a download.
async fn read(session: &SessionOps, path: &str) -> Result<Content> {
    let (mut download, mut bytes) = (session.download(Some(path.to_owned())).await?, Vec::new());
    while bytes.len() <= SHOWN_BYTES
        && let Some(chunk) = download.try_next().await.map_err(Error::internal)?
    {
        bytes.extend(chunk);
    }
    if bytes.contains(&0) {
        return Ok(Content::Binary);
    }
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    let (mut painter, mut lines) = (Painter::for_file(path), text.lines());
    let shown = lines.by_ref().take(SHOWN_LINES).map(|line| painter.line(line, &[])).collect();
    Ok(Content::Text(shown, bytes.len() > SHOWN_BYTES || lines.next().is_some()))
}

pub async fn show(app: App, viewer: Viewer, session: SessionOps, query: Fields) -> Page {
    let names: Vec<&str> = query.text("path").split('/').filter(|name| !["", "."].contains(name)).collect();
    let path = if names.is_empty() { ".".into() } else { names.join("/") };
    let skip: usize = query.parsed("skip")?.unwrap_or(0);
    let (content, bytes) = match session.list_folder(path.clone(), skip, LISTED).await? {
        Browsed::Folder { entries, total } if entries.is_empty() && total > 0 => (Content::PastTheEnd, None),
        Browsed::Folder { entries, total } => {
            (Content::Folder(entries, Some(skip.saturating_add(LISTED)).filter(|next| *next < total)), None)
        }
        Browsed::File(bytes) => (read(&session, &path).await?, Some(bytes)),
    };
    render(FilesPage { frame: Frame::new(&app, viewer, "sessions").await?, session: session.id, names, bytes, content })
}
