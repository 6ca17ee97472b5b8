//! A request that is none of git's. If it would change something with a secret, it is reviewed first.

use hyper::{
    body::{Body, Incoming},
    header::{CONTENT_TYPE, UPGRADE},
    http::request::Parts,
};
use tollgate_model::outgoing::RequestQuestion;

use super::{Answer, Inspection, is_gzipped, set_length, streamed};
use crate::{
    Refusal,
    relay::Stop,
    secret::METHOD_OVERRIDES,
    spool::{self, Spool, Treatment, inflated_start},
};

/// How much of a body a reviewer is shown.
const SHOWN_BYTES: u64 = 16 << 10;

/// What a request asks to be taken for, besides its method: the methods that override it, and `UPGRADE`.
pub fn acts_as(head: &Parts) -> Option<String> {
    // Some servers read a header's underscores as hyphens.
    let headers = head.headers.iter().filter(|(name, _)| METHOD_OVERRIDES.contains(&&*name.as_str().replace('_', "-")));
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let names: Vec<String> = (headers.map(|(_, value)| String::from_utf8_lossy(value.as_bytes())))
        .chain(query.filter(|(name, _)| name.eq_ignore_ascii_case("_method")).map(|(_, value)| value))
        .chain(head.headers.contains_key(UPGRADE).then(|| "UPGRADE".into()))
        .map(|name| name.to_uppercase())
        .collect();
    (!names.is_empty()).then(|| names.join(" "))
}

impl Inspection<'_> {
    pub(super) async fn write(&self, mut head: Parts, mut body: Incoming) -> Result<Answer, Stop> {
        let Some(question) = self.question(&head) else { return self.pass(head, streamed(body)).await };
        if let Some(verdict) = self.reviewer.known_request_verdict(&question).await {
            verdict.map_err(Refusal::denied)?;
            return self.pass(head, streamed(body)).await;
        }
        let has_body = !body.is_end_stream();
        let (mut kept, mut hash) = (Spool::new(self.reviewer)?, spool::hasher());
        kept.fill(&mut body, Treatment::Hash(&mut hash), self.reviewer, self.gate.config().max_push_mb).await?;
        let start = kept.start(SHOWN_BYTES).await?;
        self.review_write(&head, question, &start, kept.len(), &spool::hex(hash)).await?;
        if !has_body {
            return self.pass(head, streamed(body)).await;
        }
        set_length(&mut head, kept.len());
        self.pass(head, kept.body()?).await
    }

    /// Holds a write whose body has been read.
    pub(super) async fn review_write(
        &self,
        head: &Parts,
        mut question: RequestQuestion,
        start: &[u8],
        length: u64,
        digest: &str,
    ) -> Result<(), Stop> {
        let is_gzipped = is_gzipped(head) == Ok(true);
        let shown = if is_gzipped { &inflated_start(start, SHOWN_BYTES)[..] } else { start };
        let shown = &shown[..shown.len().min(SHOWN_BYTES as usize)];
        question.body = String::from_utf8_lossy(shown).replace('\0', "\u{2400}");
        question.body_bytes = length;
        question.body_complete = length < SHOWN_BYTES && (shown.len() as u64) < SHOWN_BYTES;
        let verdict = self.held(self.reviewer.review_request(self.key, question, digest)).await?;
        Ok(verdict.map_err(Refusal::denied)?)
    }

    /// What a reviewer would be asked, less the body, if the request is a write that gets a secret.
    pub(super) fn question(&self, head: &Parts) -> Option<RequestQuestion> {
        let (method, acts_as) = (head.method.as_str(), acts_as(head));
        let secrets = self.secrets_for(head);
        let secret = secrets.iter().rfind(|secret| secret.asks_about(method, acts_as.as_deref()))?;
        let content_type = head.headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()).into());
        Some(RequestQuestion {
            method: method.to_owned(),
            acts_as,
            request_url: format!("{}{}", self.key.origin(), head.uri),
            secret: secret.name().to_owned(),
            content_type,
            suggested_prefix: vec![head.uri.path().to_owned()],
            ..RequestQuestion::default()
        })
    }
}
