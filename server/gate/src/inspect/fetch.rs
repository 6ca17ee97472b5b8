//! A fetch, which is a `POST` and yet no write.

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, EXPECT, HeaderValue},
    http::request::Parts,
};

use super::{Answer, Inspection, Repository, is_gzipped, read_body, streamed};
use crate::{Refusal, git::packets::starts_as_fetch, relay::Stop, spool::inflated_start};

pub const REQUEST_TYPE: HeaderValue = HeaderValue::from_static("application/x-git-upload-pack-request");
/// Enough of a body to tell what it is, even if it is gzipped.
const START_BYTES: usize = 1024;

impl Inspection<'_> {
    /// Passes a fetch, once it has shown that it is one and no write to a path that merely ends like one.
    pub(super) async fn fetch(
        &self,
        mut head: Parts,
        mut body: Incoming,
        repository: &Repository,
    ) -> Result<Answer, Stop> {
        self.admit(self.fetch_exemption(repository)).await?;
        let start = read_body(&mut body, usize::MAX, |start| start.len() >= START_BYTES).await?.unwrap_or_default();
        let plain = if is_gzipped(&head)? { &inflated_start(&start, 32) } else { &start };
        if !starts_as_fetch(plain) {
            return Err(Refusal::denied("it has the path of a fetch, but not the body").into());
        }
        head.headers.remove(EXPECT);
        head.headers.insert(CONTENT_TYPE, REQUEST_TYPE);
        let frames = stream::iter([Ok(Frame::data(start.into()))]).chain(BodyStream::new(streamed(body)));
        self.pass(head, StreamBody::new(frames).boxed_unsync()).await
    }
}
