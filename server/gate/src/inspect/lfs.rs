//! Git LFS. Its client uploads a push's objects before git sends the push, and so before anyone could be asked.
//!
//! The gate takes those uploads itself, and makes them in the client's place once the push is approved.

use std::collections::{BTreeMap, HashMap};

use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue, USER_AGENT},
    http::request::Parts,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tollgate_model::{config::network::UrlPrefix, to_json};
use url::{Position, Url};

use super::{Answer, Inspection, Repository, own_answer, own_request, read_body, relayed, set_length};
use crate::{
    HostVerdict, Refusal,
    dial::is_private,
    git::{LFS_BATCH, LFS_HELD},
    relay::Stop,
    reviewer::HeldObject,
    spool::{self, Spool, Treatment},
    upstream::{Outgoing, whole},
};

const JSON_TYPE: &str = "application/vnd.git-lfs+json";
const LONGEST_JSON: usize = 1 << 20;
/// How many objects servers take in a batch.
const BATCH_OBJECTS: usize = 100;

/// A request for a batch. Only these fields are sent on, so a server cannot read another operation into it.
#[derive(Clone, Serialize, Deserialize)]
struct Batch {
    operation: Operation,
    objects: Vec<Object>,
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    reference: Option<Ref>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

#[derive(Clone, Serialize, Deserialize)]
struct Object {
    oid: String,
    size: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Ref {
    #[serde(default)]
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Locks {
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<Ref>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u64>,
}

/// A server's answer to a batch.
#[derive(Default, Deserialize)]
struct Offers {
    objects: Vec<Offer>,
}

#[derive(Deserialize)]
struct Offer {
    oid: String,
    actions: Option<HashMap<String, Action>>,
    error: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

impl Offer {
    fn action(&self, name: &str) -> Option<&Action> {
        self.actions.as_ref()?.get(name)
    }
}

async fn read_json<T: DeserializeOwned>(body: &mut Incoming) -> Result<T, Stop> {
    let bytes = read_body(body, LONGEST_JSON, |_| false).await?;
    let read = serde_json::from_slice(&bytes.ok_or_else(|| Refusal::denied("an LFS message is over 1 MiB"))?);
    Ok(read.map_err(|_| Refusal::denied("an LFS message is malformed"))?)
}

fn json_request(like: &Parts, target: &str) -> Result<Parts, Stop> {
    let mut head = own_request(like, Method::POST, target)?;
    head.headers.extend([ACCEPT, CONTENT_TYPE].map(|name| (name, HeaderValue::from_static(JSON_TYPE))));
    Ok(head)
}

fn failed(why: impl std::fmt::Display) -> Stop {
    Refusal::unreachable(format!("its LFS objects could not be uploaded: {why}")).into()
}

impl Inspection<'_> {
    pub(super) async fn lfs_locks(
        &self,
        head: Parts,
        mut body: Incoming,
        repository: &Repository,
    ) -> Result<Answer, Stop> {
        self.admit(self.push_exemption(&head, repository)).await?;
        let locks: Locks = read_json(&mut body).await?;
        self.pass(json_request(&head, head.uri.path())?, whole(to_json(&locks))).await
    }

    pub(super) async fn lfs_batch(
        &self,
        head: Parts,
        mut body: Incoming,
        repository: &Repository,
    ) -> Result<Answer, Stop> {
        let (batch, head): (Batch, _) = (read_json(&mut body).await?, json_request(&head, head.uri.path())?);
        let text = to_json(&batch);
        if batch.operation == Operation::Download {
            self.admit(self.fetch_exemption(repository)).await?;
            return self.pass(head, whole(text)).await;
        }
        if self.reviewer.holdings().has_begun(self.reviewer.caller(), &repository.url) {
            self.admit(self.push_exemption(&head, repository)).await?;
            return self.offer_to_hold(head, batch, repository).await;
        }
        // An upload with no push is a write like any other.
        self.admit(None).await?;
        if let Some(question) = self.question(&head) {
            let mut hash = spool::hasher();
            hash.update(text.as_bytes());
            self.review_write(&head, question, text.as_bytes(), text.len() as u64, &spool::hex(hash)).await?;
        }
        self.pass(head, whole(text)).await
    }

    /// Tells the client to give the gate the objects that the remote lacks. It learns which by asking to download them,
    /// since some servers record an object as soon as they are asked to take it.
    async fn offer_to_hold(&self, head: Parts, batch: Batch, repository: &Repository) -> Result<Answer, Stop> {
        let download = Batch { operation: Operation::Download, ..batch.clone() };
        let (mut response, mask) = self.send(head, whole(to_json(&download))).await?;
        let offers: Offers = match response.status() {
            StatusCode::OK => read_json(response.body_mut()).await?,
            StatusCode::UNAUTHORIZED => return Ok(relayed((response, mask))),
            _ => Offers::default(),
        };
        let offer = |Object { oid, size }: &Object| {
            if offers.objects.iter().any(|offer| offer.oid == *oid && offer.action("download").is_some()) {
                return json!({"oid": oid, "size": size});
            }
            let upload = json!({"href": format!("{}{LFS_HELD}{oid}", repository.url)});
            json!({"oid": oid, "size": size, "authenticated": true, "actions": {"upload": upload}})
        };
        let objects: Vec<_> = batch.objects.iter().map(offer).collect();
        Ok(own_answer(StatusCode::OK, JSON_TYPE, json!({"transfer": "basic", "objects": objects}).to_string()))
    }

    pub(super) async fn hold_lfs_object(
        &self,
        mut body: Incoming,
        repository: &Repository,
        oid: String,
    ) -> Result<Answer, Stop> {
        let (holdings, caller) = (self.reviewer.holdings(), self.reviewer.caller());
        if !holdings.has_begun(caller, &repository.url) {
            return Err(Refusal::denied("an LFS object is held only for a push that has begun").into());
        }
        self.admit(Some(crate::Basis::Push)).await?;
        let (mut kept, mut hash) = (Spool::new(self.reviewer)?, spool::hasher());
        kept.fill(&mut body, Treatment::Hash(&mut hash), self.reviewer, self.gate.config().max_push_mb).await?;
        if spool::hex(hash) != oid {
            return Err(Refusal::denied("an LFS object does not have the hash that it is named by").into());
        }
        holdings.hold(caller, oid, repository.path.clone(), kept).map_err(Refusal::denied)?;
        self.reviewer.holds_lfs_objects(self.key);
        Ok(own_answer(StatusCode::OK, JSON_TYPE, ""))
    }

    /// Uploads the objects of a push that may leave, with the credentials of `like`.
    pub(super) async fn upload_lfs_objects(&self, like: &Parts, held: Vec<(String, HeldObject)>) -> Result<(), Stop> {
        for some in held.chunks(BATCH_OBJECTS) {
            let objects =
                some.iter().map(|(oid, held)| Object { oid: oid.clone(), size: held.content.len() }).collect();
            let batch = to_json(&Batch { operation: Operation::Upload, objects, reference: None });
            let head = json_request(like, &format!("{}{LFS_BATCH}", some[0].1.repository_path))?;
            let (mut response, _) = self.send(head, whole(batch)).await?;
            if response.status() != StatusCode::OK {
                return Err(failed(format_args!("the server answered {}", response.status())));
            }
            let offers: Offers = read_json(response.body_mut()).await?;
            for (oid, HeldObject { content, .. }) in some {
                let offer = offers.objects.iter().find(|offer| offer.oid == *oid && offer.error.is_none());
                let offer = offer.ok_or_else(|| failed(format_args!("the server does not take {oid}")))?;
                let Some(upload) = offer.action("upload") else { continue };
                self.follow(like, upload, Method::PUT, "application/octet-stream", content.body()?, content.len())
                    .await?;
                if let Some(verify) = offer.action("verify") {
                    let text = to_json(&Object { oid: oid.clone(), size: content.len() });
                    let length = text.len() as u64;
                    self.follow(like, verify, Method::POST, JSON_TYPE, whole(text), length).await?;
                }
            }
        }
        Ok(())
    }

    /// Makes the request that the server has asked for. It may be to the server's storage, on another host.
    async fn follow(
        &self,
        like: &Parts,
        action: &Action,
        method: Method,
        content_type: &'static str,
        body: Outgoing,
        length: u64,
    ) -> Result<(), Stop> {
        let url = Url::parse(&action.href).map_err(failed)?;
        let key = UrlPrefix::try_from(url.origin().ascii_serialization()).map_err(failed)?.origin;
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let is_elsewhere = key != *self.key;
        let (bare, ()) = Request::new(()).into_parts();
        let mut head = own_request(if is_elsewhere { &bare } else { like }, method, target)?;
        head.headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].parse().map_err(failed)?);
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        // Forges refuse a request that names no client, and one for their API that does not accept its type.
        head.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("git-lfs (Tollgate)"));
        if content_type == JSON_TYPE {
            head.headers.insert(ACCEPT, HeaderValue::from_static(JSON_TYPE));
        }
        let mut has_credentials = false;
        for (name, value) in action.header.iter().flatten() {
            let name: HeaderName = name.parse().map_err(failed)?;
            has_credentials |= name == AUTHORIZATION;
            head.headers.insert(name, value.parse().map_err(failed)?);
        }
        set_length(&mut head, length);
        if is_elsewhere {
            // The approval of a push opens no private host.
            match self.authorizer.known_verdict(&key) {
                Some(HostVerdict::Deny(reason)) => return Err(failed(format_args!("{key}: {reason}"))),
                None if is_private(&self.gate.config(), &key) => {
                    return Err(failed(format_args!("no rule or grant covers {key}")));
                }
                _ => self.gate.config().check_address(&key.host).map_err(failed)?,
            }
        } else if !has_credentials {
            self.complete(&mut head);
        }
        let elsewhere = is_elsewhere.then(|| self.upstream.beside(key));
        let status = elsewhere.as_ref().unwrap_or(&self.upstream).send(head, body).await?.status();
        if status.is_success() { Ok(()) } else { Err(failed(format_args!("the server answered {status}"))) }
    }
}
