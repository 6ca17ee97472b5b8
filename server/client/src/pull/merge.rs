//! Merges the files that both the person and the session have edited.
//!
//! `git apply` is right only for the very file that a diff was made from. In an edited one it refuses a hunk that is near
//! the edit, or puts it in another place that looks the same.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::Method;
use sha1::{Digest, Sha1};
use uuid::Uuid;

use super::{
    lines, names_by_section, paths, sections,
    stage::{Stage, read_file},
};
use crate::{git, remote_client::Remote};

/// The id that a diff gives to a file that does not exist.
const NO_FILE: &str = "0000000000000000000000000000000000000000";

/// One file's section of a diff.
struct Section<'a> {
    text: &'a [u8],
    /// The file's name afterwards.
    name: PathBuf,
    /// Git's ids of the content before and after, unless only the name or the mode changes.
    ids: Option<(&'a str, &'a str)>,
}

/// Which file a section is about: its name at the session's start, and whether it is new since then.
type Origin = (PathBuf, bool);

/// Gives each edited copy the content that the diffs expect, so that they apply exactly. The answer has what those files
/// must hold afterwards, by the names that they will then have.
pub(super) async fn set_edits_aside(
    (remote, session): (&Remote, Uuid),
    stage: &Stage,
    pulled: &[u8],
    diff: &[u8],
) -> anyhow::Result<Vec<(PathBuf, Vec<u8>)>> {
    let (earlier, later, mut merged) = (by_origin(pulled)?, by_origin(diff)?, Vec::new());
    for origin in earlier.keys().chain(later.keys()).collect::<BTreeSet<_>>() {
        let (earlier, later) = (earlier.get(origin), later.get(origin));
        let (earlier_ids, later_ids) = (earlier.and_then(|it| it.ids), later.and_then(|it| it.ids));
        let Some((start_id, _)) = earlier_ids.or(later_ids) else { continue };
        let [pulled_id, latest_id] = [earlier_ids, later_ids].map(|ids| ids.map_or(start_id, |(_, after)| after));
        let [name, new_name] = [earlier, later].map(|section| section.map_or(&origin.0, |it| &it.name));
        let Some(ours) = read_file(&stage.copies(), name)? else { continue };
        if pulled_id == NO_FILE || latest_id == NO_FILE || object_id(&ours) == pulled_id {
            continue;
        }
        let theirs = download(remote, session, new_name).await?;
        ensure!(object_id(&theirs) == latest_id, "the session changed {new_name:?} during the pull");
        let base = as_pulled((new_name, &theirs), later, earlier, name)?;
        let both = git::merge(&ours, &base, &theirs)?;
        let both = both.with_context(|| format!("your edits to {name:?} conflict with the session's"))?;
        stage.rewrite(name, &base)?;
        merged.push((new_name.clone(), both));
    }
    Ok(merged)
}

fn by_origin(diff: &[u8]) -> anyhow::Result<BTreeMap<Origin, Section<'_>>> {
    let mut found = BTreeMap::new();
    for (text, name) in sections(diff).into_iter().zip(names_by_section(&[], diff)?) {
        let header = |start: &str| lines(text).find_map(|line| line.strip_prefix(start.as_bytes()));
        let ids = header("index ").and_then(|rest| str::from_utf8(rest).ok()?.split_whitespace().next());
        let old_name = match header("rename from ") {
            None => name.clone(),
            Some([b'"', ..]) => names_by_section(&["--reverse"], text)?.pop().context("a rename has no old name")?,
            Some(unquoted) => git::path(unquoted.strip_suffix(b"\n").unwrap_or(unquoted)),
        };
        paths::check(&old_name)?;
        let section = Section { text, name, ids: ids.and_then(|ids| ids.split_once("..")) };
        found.insert((old_name, header("new file mode ").is_some()), section);
    }
    Ok(found)
}

fn object_id(bytes: &[u8]) -> String {
    let digest = Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize();
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn download(remote: &Remote, session: Uuid, name: &Path) -> anyhow::Result<Vec<u8>> {
    let encoded = percent_encode(name.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let request = remote.request(Method::GET, &format!("sessions/{session}/files/{encoded}"));
    Ok(remote.bytes(request).await.with_context(|| format!("cannot get the session's {name:?}"))?.into())
}

/// The file `name` as the last pull brought it, or else as the session began. It is worked out from the latest version.
fn as_pulled(
    (new_name, latest): (&Path, &[u8]),
    later: Option<&Section>,
    earlier: Option<&Section>,
    name: &Path,
) -> anyhow::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(new_name);
    fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
    fs::write(&path, latest)?;
    if let Some(later) = later {
        git::apply(folder.path(), &["--reverse"], later.text)?;
    }
    if let Some(earlier) = earlier {
        git::apply(folder.path(), &[], earlier.text)?;
    }
    read_file(folder.path(), name)?.with_context(|| format!("{name:?} is not a file in the session"))
}
