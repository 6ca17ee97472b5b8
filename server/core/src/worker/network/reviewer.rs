//! Decides for the gate on what one connection sends: pushes, and other writes that carry a secret.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use serde_json::{Value, json};
use tollgate_gate::{Basis, Holdings, HostVerdict, IncomingPush, PushReview, RemoteHistory, WriteReviewer};
use tollgate_model::{
    Covers, Error, Question, Result,
    events::NetworkPush,
    outgoing::{PushQuestion, PushResult, RequestQuestion},
};
use tollgate_policy::{
    Push, Script, WriteVerdict, hosts::HostApprovalKey, judge_push, judge_unseen_push, same_repository,
};
use tollgate_store::retry_while_unavailable;
use uuid::Uuid;

use super::{
    authorizer::denial,
    push_reader::Reader,
    write_approvals::{Ruling, Write, decide, mode_of, nobody_is_asked},
};
use crate::worker::{LiveSession, Origin, PolicySnapshot, clone};

/// The folder of the data directory that holds bodies while they are reviewed.
const SPOOL_FOLDER: &str = "outgoing";
const MOST_LOGGED_REFS: usize = 100;

/// Deletes the bodies that were waiting when the worker stopped. Their connections ended with it.
pub async fn empty_spool_folder(data_dir: &Path) -> io::Result<()> {
    let folder = data_dir.join(SPOOL_FOLDER);
    match tokio::fs::remove_dir_all(&folder).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => tokio::fs::DirBuilder::new().mode(0o700).create(folder).await,
    }
}

pub struct SessionReviewer {
    pub session: Arc<LiveSession>,
    pub origin: Arc<Origin>,
    /// Whether the connection comes from a `git push`, and not from another program of its call.
    pub by_git_push: bool,
}

struct PreparedReview<'a> {
    reviewer: &'a SessionReviewer,
    reader: Result<Reader<'a>>,
}

#[async_trait]
impl PushReview for PreparedReview<'_> {
    async fn review(
        self: Box<Self>,
        push: &IncomingPush<'_>,
        remote: &dyn RemoteHistory,
    ) -> Result<Vec<String>, String> {
        let PreparedReview { reviewer, reader } = *self;
        reviewer.origin.retract(&lfs_denial(push.key).0);
        let reader = reader.map_err(|error| error.to_string())?;
        reviewer.decide_push(reader, push, remote).await.map_err(|error| error.to_string())
    }
}

fn judge_seen_push(push: &Push, snapshot: &PolicySnapshot) -> WriteVerdict {
    let is_granted = |wanted: &str| {
        let covers = |covers: &Covers| matches!(covers, Covers::Push { repository, name } if name == wanted && same_repository(repository, &push.repository));
        // Forges act on options, and no reviewer has seen these.
        push.options.is_empty() && snapshot.policy.grants.find(covers).is_some()
    };
    judge_push(push, &snapshot.push_rules(), is_granted)
}

fn judge_request(request: &RequestQuestion, snapshot: &PolicySnapshot) -> WriteVerdict {
    let wanted = request.whole_method();
    let covers = |covers: &Covers| {
        matches!(covers, Covers::Request { secret, method, url_prefix }
            if *secret == request.secret && *method == wanted && request.is_beneath(url_prefix))
    };
    match snapshot.policy.grants.find(covers) {
        Some(_) => WriteVerdict::ByGrant,
        None => {
            WriteVerdict::ask(format!("{wanted} with the secret {} is not among its unasked_methods", request.secret))
        }
    }
}

/// What the model is told of LFS objects, unless their push follows.
fn lfs_denial(key: &HostApprovalKey) -> (Value, String) {
    denial(key, "pending", "LFS objects are uploaded only with an approved git push that has them; push again")
}

impl SessionReviewer {
    fn command_line(&self) -> Option<String> {
        Some(self.origin.command_line.lock().clone()).filter(|line| !line.is_empty())
    }

    async fn decide(&self, write: Write<'_>) -> Result<Ruling> {
        decide(&self.session, &self.origin, write).await
    }

    /// The call's command, if it has a `git push` that no rule for commands speaks of.
    async fn pushing_command(&self) -> Result<Option<String>> {
        if let Some(typed) = self.origin.pushes.typed() {
            return Ok(Some(typed));
        }
        let Some(line) = self.command_line().filter(|line| line.contains("push")) else { return Ok(None) };
        let snapshot = self.session.policy_snapshot().await?;
        Ok(Script::from_source(&line).leaves_a_push_to_the_gate(&snapshot.rules()).then_some(line))
    }

    async fn decide_unseen(&self, key: &HostApprovalKey) -> Result<Option<HostVerdict>> {
        if !self.by_git_push {
            return Ok(None);
        }
        let Some(line) = self.pushing_command().await? else { return Ok(None) };
        let _turn = self.origin.pushes.asking.lock().await;
        if let Some(answer) = self.origin.pushes.answer(key) {
            return Ok(Some(answer));
        }
        let (repository, host) = (key.origin(), key.host.clone());
        let question = PushQuestion {
            repository: repository.clone(),
            unseen: true,
            command_line: Some(line),
            ..PushQuestion::default()
        };
        let write = Write {
            host: key,
            identity: json!([repository, question.command_line]),
            question: Question::Push(question),
            diffs: None,
            judge: Arc::new(move |snapshot| judge_unseen_push(&repository, &host, &snapshot.push_rules())),
        };
        let verdict = match self.decide(write).await? {
            // A rule for pushes does not open their host.
            Ruling::Pass(Basis::Rule) => return Ok(None),
            Ruling::Pass(basis) => HostVerdict::Allow(basis),
            Ruling::Refuse { reason, .. } => HostVerdict::Deny(reason),
        };
        self.origin.pushes.set_answer(key, verdict.clone());
        Ok(Some(verdict))
    }

    /// Reads a push, decides on it and records it.
    async fn decide_push(
        &self,
        reader: Reader<'_>,
        incoming: &IncomingPush<'_>,
        remote: &dyn RemoteHistory,
    ) -> Result<Vec<String>> {
        let spool = self.spool_folder().map_err(Error::NoSpace)?;
        let (mut question, diffs) = reader.read(incoming, remote, &spool).await?;
        question.command_line = self.origin.pushes.typed().or_else(|| self.command_line());
        let (push, updates, commits) = (Arc::new(question.push()), question.updates.clone(), question.commits.len());
        let oids = question.lfs_objects.iter().map(|object| object.oid.clone()).collect();
        let ids: Vec<&String> = question.commits.iter().map(|commit| &commit.id).collect();
        let judged = push.clone();
        let write = Write {
            host: incoming.key,
            identity: json!([push.repository, incoming.updates, push.options, ids]),
            question: Question::Push(question),
            diffs: Some(Arc::new(diffs)),
            judge: Arc::new(move |snapshot| judge_seen_push(&judged, snapshot)),
        };
        let (verdict, basis, reason, by_reviewer) = match self.decide(write).await? {
            Ruling::Pass(basis) => (PushResult::Allowed, Some(basis), None, false),
            Ruling::Refuse { reason, by_reviewer } => (PushResult::Denied, None, Some(reason), by_reviewer),
        };
        let event = || NetworkPush {
            call: &self.origin.reference,
            repository: &push.repository,
            updates: &updates[..updates.len().min(MOST_LOGGED_REFS)],
            commits,
            verdict,
            basis,
            reason: reason.as_deref(),
        };
        let (id, store) = (Uuid::now_v7(), &self.session.worker.store);
        retry_while_unavailable(|| store.record_push(id, self.session.id, &push, by_reviewer, event())).await?;
        reason.map_or(Ok(oids), |reason| Err(Error::Forbidden(reason)))
    }
}

#[async_trait]
impl WriteReviewer for SessionReviewer {
    fn is_workspace_host(&self, key: &HostApprovalKey) -> bool {
        self.session.settings().workspace.git.as_ref().is_some_and(|source| clone::host_of(source).as_ref() == Ok(key))
    }

    fn is_workspace_repository(&self, url: &str) -> bool {
        let source =
            self.session.settings().workspace.git.as_ref().and_then(|source| url::Url::parse(&source.url).ok());
        source.is_some_and(|source| same_repository(source.as_str(), url))
    }

    async fn review_unseen_push(&self, key: &HostApprovalKey) -> Option<HostVerdict> {
        self.decide_unseen(key).await.unwrap_or_else(|error| Some(HostVerdict::Deny(error.to_string())))
    }

    async fn prepare_for_push<'a>(&'a self) -> Box<dyn PushReview + 'a> {
        Box::new(PreparedReview { reviewer: self, reader: Reader::open(&self.session).await })
    }

    async fn known_request_verdict(&self, request: &RequestQuestion) -> Option<Result<(), String>> {
        let snapshot = self.session.policy_snapshot().await.ok()?;
        let mode = mode_of(&self.origin, &snapshot);
        match judge_request(request, &snapshot) {
            WriteVerdict::Ask { reason, .. } => (!mode.can_ask()).then(|| Err(nobody_is_asked(&reason, mode))),
            WriteVerdict::Forbidden(reason) => Some(Err(reason)),
            WriteVerdict::ByRule | WriteVerdict::ByGrant => Some(Ok(())),
        }
    }

    async fn review_request(
        &self,
        key: &HostApprovalKey,
        request: RequestQuestion,
        digest: &str,
    ) -> Result<(), String> {
        let write = Write {
            host: key,
            identity: json!([
                request.whole_method(),
                request.request_url,
                request.secret,
                request.content_type,
                digest
            ]),
            question: Question::Request(RequestQuestion { command_line: self.command_line(), ..request.clone() }),
            diffs: None,
            judge: Arc::new(move |snapshot| judge_request(&request, snapshot)),
        };
        match self.decide(write).await.map_err(|error| error.to_string())? {
            Ruling::Pass(_) => Ok(()),
            Ruling::Refuse { reason, .. } => Err(reason),
        }
    }

    fn holds_lfs_objects(&self, key: &HostApprovalKey) {
        let (fact, text) = lfs_denial(key);
        self.origin.deny(fact, text);
    }

    fn caller(&self) -> u64 {
        self.origin.tag
    }

    fn holdings(&self) -> &Holdings {
        &self.session.workspace.holdings
    }

    fn spool_folder(&self) -> Result<PathBuf, String> {
        let worker = &self.session.worker;
        worker.check_disk().map(|()| worker.data_dir.join(SPOOL_FOLDER)).map_err(|error| error.to_string())
    }
}
