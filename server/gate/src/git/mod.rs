//! Git's HTTP protocol, as far as the gate must understand it. No I/O.

pub mod packets;

use percent_encoding::percent_decode_str;

use super::Refusal;

pub const RECEIVE_PACK: &str = "git-receive-pack";
pub const UPLOAD_PACK: &str = "git-upload-pack";
pub const LFS_BATCH: &str = "/info/lfs/objects/batch";
/// Where the gate has a client put the LFS objects that it holds.
pub const LFS_HELD: &str = "/info/lfs/held-by-tollgate/";

/// What a request asks of a repository.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Service {
    /// The refs before a fetch, or an LFS object.
    Download,
    /// The refs before a push.
    BeginPush,
    Fetch,
    Push,
    LfsBatch,
    /// The check for others' locks that comes before a push.
    LfsLocks,
    LfsUpload {
        oid: String,
    },
}

#[derive(Debug, Clone)]
pub struct GitRequest {
    pub service: Service,
    /// The repository's path.
    pub path: String,
}

/// What a request does to a repository, if it is one of git's. A push that is spelled in an unusual way is refused,
/// since a rule could take it for another repository than the host does.
pub fn recognise(
    method: &str,
    target: &str,
    content_type: &[u8],
    has_body: bool,
) -> Result<Option<GitRequest>, Refusal> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if let Some(request) =
        exactly(method, path, query).filter(|request| is_plain(path) && !request.path.contains(['*', '#']))
    {
        return Ok(Some(request));
    }
    if !has_body {
        return Ok(None);
    }
    let decoded =
        percent_decode_str(&percent_decode_str(target).decode_utf8_lossy()).decode_utf8_lossy().to_lowercase();
    let names_it = decoded.split(['/', '\\', ';', '?', '&', '=', '#', '\0']).any(|piece| piece.trim() == RECEIVE_PACK);
    if names_it || String::from_utf8_lossy(content_type).to_lowercase().contains(RECEIVE_PACK) {
        return Err(Refusal::denied(format!("a push must be a POST to a plain path that ends in /{RECEIVE_PACK}")));
    }
    Ok(None)
}

fn exactly(method: &str, path: &str, query: &str) -> Option<GitRequest> {
    let ending = |end, service| Some((path.strip_suffix(end)?, service));
    let (repository, service) = match (method, query) {
        ("GET", "service=git-upload-pack") => ending("/info/refs", Service::Download),
        ("GET", "service=git-receive-pack") => ending("/info/refs", Service::BeginPush),
        ("GET", _) => ["/info/lfs/objects/", "/gitlab-lfs/objects/"]
            .into_iter()
            .find_map(|middle| Some((path.split_once(middle)?.0, Service::Download))),
        ("POST", "") => ending("/git-upload-pack", Service::Fetch)
            .or_else(|| ending("/git-receive-pack", Service::Push))
            .or_else(|| ending(LFS_BATCH, Service::LfsBatch))
            .or_else(|| ending("/info/lfs/locks/verify", Service::LfsLocks)),
        ("PUT", "") => {
            path.split_once(LFS_HELD).map(|(start, oid)| (start, Service::LfsUpload { oid: oid.to_owned() }))
        }
        _ => None,
    }?;
    Some(GitRequest { service, path: repository.to_owned() })
}

/// Whether a path has only this spelling: no empty or dotted segment, and no escape that it does not need.
fn is_plain(path: &str) -> bool {
    let is_needed = |escape: &str| {
        let byte = escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        byte.is_some_and(|byte| byte == b' ' || !byte.is_ascii())
    };
    path.starts_with('/')
        && !path.contains([';', '\\'])
        && path[1..].split('/').all(|segment| !matches!(segment, "" | "." | ".."))
        && path.split('%').skip(1).all(is_needed)
}
