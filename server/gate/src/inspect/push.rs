//! A push: it is kept on the disk, held against what the remote has, reviewed, and only then sent on.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use http_body_util::BodyExt;
use hyper::{
    Method, StatusCode,
    body::Incoming,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    http::request::Parts,
};
use tokio::time::timeout;

use super::{
    Answer, Inspection, Repository, fetch, is_gzipped, own_answer, own_request, read_body, relayed, set_length,
};
use crate::{
    IncomingPush, Refusal, RemoteHistory,
    git::{
        RECEIVE_PACK, UPLOAD_PACK,
        packets::{self, Commands, FLUSH, LONGEST_COMMANDS, is_no_object},
    },
    relay::Stop,
    spool::{Spool, Treatment},
    upstream::whole,
};

const LONGEST_ADVERTISEMENT: usize = 32 << 20;
const LONGEST_HISTORY: usize = 32 << 20;
/// How long the remote may take over each of the gate's own questions.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a refused client may go on sending. Git reads no answer until it has finished.
const LINGER: Duration = Duration::from_secs(10);

impl Inspection<'_> {
    pub(super) async fn push(
        &self,
        mut head: Parts,
        mut body: Incoming,
        repository: &Repository,
    ) -> Result<Answer, Stop> {
        self.admit(self.push_exemption(&head, repository)).await?;
        let treatment = if is_gzipped(&head)? { Treatment::Inflate } else { Treatment::Keep };
        let mut kept = Spool::new(self.reviewer)?;
        let filled = kept.fill(&mut body, treatment, self.reviewer, self.gate.config().max_push_mb).await;
        let start = kept.start(LONGEST_COMMANDS).await?;
        head.headers.remove(CONTENT_ENCODING);
        set_length(&mut head, kept.len());
        // Before a large push, git tries its credentials with an empty one.
        if filled.is_ok() && start == FLUSH {
            return self.pass(head, whole(FLUSH)).await;
        }
        let commands = Commands::parse(&start);
        drop(start);
        let answer = match (filled, &commands) {
            (Err(stop), _) => {
                let _ = timeout(LINGER, async { while let Some(Ok(_)) = body.frame().await {} }).await;
                Err(stop)
            }
            (Ok(()), Err(why)) => Err(Refusal::denied(why).into()),
            (Ok(()), Ok(commands)) => self.review_and_send(head, &kept, commands, repository).await,
        };
        let Err(Stop::Refused(Refusal { kind, reason })) = answer else { return answer };
        let rejection = commands.ok().and_then(|commands| commands.rejection(&reason));
        let refusal = Refusal { kind, reason: format!("nothing was pushed to {}: {reason}", repository.url) };
        let Some(rejection) = rejection else { return Err(refusal.into()) };
        self.report(refusal);
        Ok(own_answer(StatusCode::OK, "application/x-git-receive-pack-result", rejection))
    }

    async fn review_and_send(
        &self,
        head: Parts,
        body: &Spool,
        commands: &Commands,
        repository: &Repository,
    ) -> Result<Answer, Stop> {
        let asked = timeout(REMOTE_TIMEOUT, async {
            tokio::join!(self.refs(&head, repository), self.capabilities(&head, repository))
        });
        let (listed, review) = self.held(async { tokio::join!(asked, self.reviewer.prepare_for_push()) }).await?;
        let (refs, capabilities) =
            listed.map_err(|_| Refusal::unreachable("the remote does not list its refs in time"))?;
        let advertised = match refs? {
            Ok(advertised) => advertised,
            // It may be a challenge, which the client will answer.
            Err(refusal) => return Ok(refusal),
        };
        let mut held = self.reviewer.holdings().end_push(self.reviewer.caller(), &repository.url, &repository.path);
        check_old_ids(commands, &advertised)?;
        let capabilities = capabilities.unwrap_or_default();
        let push = IncomingPush {
            key: self.key,
            repository: &repository.url,
            updates: &commands.updates,
            options: &commands.options,
            advertised: &advertised,
            default_branch: capabilities.iter().find_map(|name| name.strip_prefix("symref=HEAD:")),
            body,
            pack_start: commands.length,
        };
        let remote = Remote { inspection: self, like: &head, repository, capabilities: &capabilities };
        let oids = self.held(review.review(&push, &remote)).await?.map_err(Refusal::denied)?;
        self.upload_lfs_objects(&head, oids.iter().filter_map(|oid| held.remove_entry(oid)).collect()).await?;
        self.pass(head, body.body()?).await
    }

    /// The remote's refs, or the answer with which it declines to list them.
    async fn refs(&self, like: &Parts, repository: &Repository) -> Result<Result<Vec<(String, String)>, Answer>, Stop> {
        let head = own_request(like, Method::GET, &format!("{}/info/refs?service={RECEIVE_PACK}", repository.path))?;
        let (mut response, mask) = self.send(head, whole("")).await?;
        if response.status() != StatusCode::OK {
            return Ok(Err(relayed((response, mask))));
        }
        let answer = read_body(response.body_mut(), LONGEST_ADVERTISEMENT, |_| false).await?;
        let refs = answer.and_then(|answer| packets::advertised_refs(&answer));
        Ok(Ok(refs.ok_or_else(|| Refusal::denied("the remote's list of refs is malformed, or too long"))?))
    }

    /// What the remote offers to a fetch. Only that names its default branch.
    async fn capabilities(&self, like: &Parts, repository: &Repository) -> Option<Vec<String>> {
        let target = format!("{}/info/refs?service={UPLOAD_PACK}", repository.path);
        let (mut head, upstream) =
            (own_request(like, Method::GET, &target).ok()?, self.upstream.beside(self.key.clone()));
        self.complete(&mut head);
        let mut response = upstream.send(head, whole("")).await.ok()?;
        let is_enough = |start: &[u8]| packets::advertised_capabilities(start).is_some();
        packets::advertised_capabilities(&read_body(response.body_mut(), 1 << 20, is_enough).await.ok()??)
    }
}

/// Refuses an update that starts from anything but what its ref holds. The card would misjudge what it does.
fn check_old_ids(commands: &Commands, advertised: &[(String, String)]) -> Result<(), Refusal> {
    let current: HashMap<&str, &str> = advertised.iter().map(|(name, id)| (name.as_str(), id.as_str())).collect();
    for update in &commands.updates {
        if current.get(update.name.as_str()).map_or(!is_no_object(&update.old), |id| *id != update.old) {
            return Err(Refusal::denied(format!("{} has moved on the remote; fetch first", update.name)));
        }
    }
    Ok(())
}

struct Remote<'a> {
    inspection: &'a Inspection<'a>,
    like: &'a Parts,
    repository: &'a Repository,
    capabilities: &'a [String],
}

#[async_trait]
impl RemoteHistory for Remote<'_> {
    async fn fetch(&self, wants: &[String], haves: &[String]) -> Option<Vec<u8>> {
        let mut head = own_request(self.like, Method::POST, &format!("{}/{UPLOAD_PACK}", self.repository.path)).ok()?;
        head.headers.insert(CONTENT_TYPE, fetch::REQUEST_TYPE);
        let fetch = async {
            let request = whole(packets::history_request(wants, haves, self.capabilities));
            let (mut response, _) = self.inspection.send(head, request).await.ok()?;
            read_body(response.body_mut(), LONGEST_HISTORY, |_| false).await.ok()?
        };
        timeout(REMOTE_TIMEOUT, fetch).await.ok()?
    }
}
