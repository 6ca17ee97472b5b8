//! The life of one connection: recognise it, have it authorized, dial, relay, report.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tollgate_policy::hosts::{Host, HostApprovalKey, Protocol};

use super::client::{self, read_more};
use super::dial::{dial, proxy_for};
use super::inspect::Inspection;
use super::relay::{Flow, Stop, Traffic, both_ways};
use super::upstream::Upstream;
use super::{Basis, ConnectionAuthorizer, ConnectionRecord, Gate, HostVerdict, Refusal, opening, requests};

/// How much longer silence must last where the same port is known to speak HTTP or TLS.
const WEB_TIMEOUT_FACTOR: u32 = 5;

pub struct GatedConnection<'a> {
    gate: &'a Gate,
    authorizer: &'a dyn ConnectionAuthorizer,
    /// Where it goes. The protocol is `tcp` until the client shows otherwise.
    key: HostApprovalKey,
    basis: Option<Basis>,
    asked: bool,
    /// Whether it is plain HTTP that starts with a request of git's.
    is_for_git: bool,
    refusal: Option<Refusal>,
    traffic: Arc<Traffic>,
    opened: Instant,
}

impl<'a> GatedConnection<'a> {
    pub fn new(gate: &'a Gate, authorizer: &'a dyn ConnectionAuthorizer, host: Host, port: u16) -> Self {
        let key = HostApprovalKey { host, protocol: Protocol::Tcp, port };
        let (traffic, opened) = (Arc::default(), Instant::now());
        Self { gate, authorizer, key, basis: None, asked: false, is_for_git: false, refusal: None, traffic, opened }
    }

    pub async fn run(mut self, mut client: TcpStream) {
        if let Some(reason) = self.authorizer.lack_of_room() {
            return self.refuse(Refusal::denied(reason));
        }
        let mut pending = Vec::new();
        let stop = match self.open(&client, &mut pending).await {
            Ok(Some((server, basis))) => return self.carry(client, server, pending, basis).await,
            Ok(None) => return self.inspect(client, None, pending).await,
            Err(stop) => stop,
        };
        if let Stop::Refused(refusal) = stop {
            self.refuse(refusal.clone());
            // Other protocols have no way to say why. The call's result does.
            let _ = match self.key.protocol {
                Protocol::Http => client::explain(&mut client, &self.key, &refusal).await,
                _ => client.set_zero_linger(),
            };
        }
    }

    /// Recognises, authorizes and dials the connection. No byte of the client's has left when this returns.
    /// `None` means that its requests must show whether the host needs a question.
    async fn open(&mut self, client: &TcpStream, pending: &mut Vec<u8>) -> Result<Option<(TcpStream, Basis)>, Stop> {
        let mut dialled = None;
        if !self.speaks_first(client, pending).await? {
            // A port that is open to any protocol may yet turn out to carry a push that the gate can read.
            let is_unread = self.authorizer.known_verdict(&self.key).is_none();
            let basis = self.rule(client, is_unread).await?;
            let server = dial(&self.gate.config(), self.authorizer, &self.key).await;
            // The client may only be slow. If so, what it says is decided like any other opening.
            let spoke = tokio::select! {
                biased;
                spoke = read_more(client, pending) => spoke.map_err(|_| Stop::SourceFailed)?,
                reason = self.authorizer.revoked(&self.key, basis) => return Err(Refusal::denied(reason).into()),
                () = greeting(&server, self.gate.silence()) => false,
            };
            if !spoke {
                let basis = if is_unread { basis } else { self.rule(client, true).await? };
                return Ok(Some((server?, basis)));
            }
            dialled = Some(server);
        }
        self.key.protocol = opening::protocol(client, pending, self.gate.silence()).await;
        match self.key.protocol {
            Protocol::Https => opening::check_hello(client, pending, &self.key.host).await?,
            Protocol::Http => self.is_for_git = requests::check_first(client, pending, &self.key.host).await?,
            Protocol::Tcp => {}
        }
        if self.basis.is_none() && self.may_be_exempt().await? {
            return Ok(None);
        }
        let basis = self.rule(client, self.key.protocol != Protocol::Http && !self.has_secret()).await?;
        match dialled {
            // A tunnel is of no use to requests that are addressed to the proxy.
            Some(server) if self.key.protocol != Protocol::Http || !self.is_proxied() => Ok(Some((server?, basis))),
            _ => Ok(Some((dial(&self.gate.config(), self.authorizer, &self.key).await?, basis))),
        }
    }

    /// Whether the host has no verdict, and the requests may be a fetch or a push that needs none.
    async fn may_be_exempt(&self) -> Result<bool, Stop> {
        let is_possible = match self.key.protocol {
            Protocol::Http => {
                self.is_for_git && (self.has_secret() || self.authorizer.reviewer().is_workspace_host(&self.key))
            }
            Protocol::Https | Protocol::Tcp => self.has_secret(),
        };
        if !is_possible {
            return Ok(false);
        }
        self.gate.config().check_address(&self.key.host).map_err(Refusal::denied)?;
        self.authorizer.refresh().await;
        Ok(self.authorizer.known_verdict(&self.key).is_none())
    }

    /// Waits for the client's first bytes, for as long as the known verdicts make that worthwhile.
    async fn speaks_first(&self, client: &TcpStream, pending: &mut Vec<u8>) -> Result<bool, Stop> {
        let known_verdict = |protocol| self.authorizer.known_verdict(&HostApprovalKey { protocol, ..self.key.clone() });
        let [tcp, web @ ..] = [Protocol::Tcp, Protocol::Http, Protocol::Https].map(known_verdict);
        let allows = |verdict: &Option<HostVerdict>| matches!(verdict, Some(HostVerdict::Allow(_)));
        let web_denied = web.iter().any(|verdict| matches!(verdict, Some(HostVerdict::Deny(_))));
        if allows(&tcp) && !web_denied && !self.is_proxied() {
            return Ok(false);
        }
        let only_web = web.iter().any(allows) && !allows(&tcp);
        let longest_wait = match self.key.port {
            80 | 443 if only_web => Duration::MAX,
            _ if only_web => self.gate.silence() * WEB_TIMEOUT_FACTOR,
            _ => self.gate.silence(),
        };
        match timeout(longest_wait, read_more(client, pending)).await {
            // A spare connection of a web client, closed unused, is not worth a question.
            Ok(Ok(false)) if only_web => Err(Stop::SourceEnded),
            Ok(spoke) => spoke.map_err(|_| Stop::SourceFailed),
            Err(_) => Ok(false),
        }
    }

    /// The verdict on the key as now understood. "Once" holds for the connection, whatever it turns out to speak.
    /// If it `is_unread` and its command pushes, the question about that push stands in for the one about the host.
    async fn rule(&mut self, client: &TcpStream, is_unread: bool) -> Result<Basis, Stop> {
        let earlier = self.basis.take().filter(|basis| self.asked && *basis == Basis::Once).map(HostVerdict::Allow);
        self.gate.config().check_address(&self.key.host).map_err(Refusal::denied)?;
        self.authorizer.refresh().await;
        let (authorizer, key) = (self.authorizer, &self.key);
        let known = authorizer.known_verdict(key).or(earlier);
        self.asked |= known.is_none();
        let verdict = async {
            if is_unread
                && !matches!(known, Some(HostVerdict::Deny(_)))
                && let Some(verdict) = authorizer.reviewer().review_unseen_push(key).await
            {
                return verdict;
            }
            match known {
                Some(verdict) => verdict,
                None => authorizer.ask(key).await,
            }
        };
        let verdict = tokio::select! {
            biased;
            verdict = verdict => verdict,
            () = client::gone(client) => return Err(Stop::SourceEnded),
        };
        match verdict {
            HostVerdict::Allow(basis) => Ok(*self.basis.insert(basis)),
            HostVerdict::Deny(reason) => Err(Refusal::denied(reason).into()),
        }
    }

    async fn carry(&mut self, client: TcpStream, server: TcpStream, mut pending: Vec<u8>, basis: Basis) {
        if self.is_for_git || self.has_secret() || self.key.protocol == Protocol::Http && self.is_proxied() {
            return self.inspect(client, Some(server), pending).await;
        }
        let (key, traffic, authorizer) = (self.key.clone(), self.traffic.clone(), self.authorizer);
        let revoked = async { Refusal::denied(authorizer.revoked(&key, basis).await) };
        // The client's side is loopback, where the pacing of the host's default, such as BBR, only slows a download.
        let _ = setsockopt(&client, sockopt::TcpCongestion, &"reno".into());
        let upload = async {
            match key.protocol {
                Protocol::Http => requests::forward(&client, &server, &mut pending, &key.host, &traffic.sent).await,
                _ => Flow { from: &client, to: &server, count: &traffic.sent }.pass(&mut pending, u64::MAX).await,
            }
        };
        let ended = tokio::select! {
            biased;
            ended = both_ways(&client, &server, upload, &traffic.received) => ended,
            refusal = revoked => Err(refusal.into()),
        };
        if matches!(ended, Err(Stop::NeedsInspection)) {
            drop(server);
            return self.inspect(client, None, pending).await;
        }
        if let Err(stop) = ended {
            // A reset, so that the client does not take what it has for the whole.
            let _ = client.set_zero_linger();
            if let Stop::Refused(refusal) = stop {
                self.refuse(refusal);
            }
        }
    }

    async fn inspect(&mut self, client: TcpStream, server: Option<TcpStream>, pending: Vec<u8>) {
        let upstream = Upstream::new(self.gate, self.authorizer, self.key.clone(), server, self.traffic.clone());
        match Inspection::new(self.gate, self.authorizer, &self.key, &client, upstream, self.basis) {
            Ok(inspection) => (self.basis, self.refusal) = Box::pin(inspection.run(client, pending)).await,
            Err(error) => tracing::warn!(%error, "cannot inspect a connection"),
        }
    }

    fn has_secret(&self) -> bool {
        self.authorizer.secrets().iter().any(|secret| secret.is_for(&self.key))
    }

    fn is_proxied(&self) -> bool {
        proxy_for(&self.gate.config(), &self.key).is_some()
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.authorizer.refused(&self.key, &refusal);
        self.refusal = Some(refusal);
    }
}

/// Resolves when the server has spoken or, if it could not be reached, after `silence`.
async fn greeting(server: &Result<TcpStream, Refusal>, silence: Duration) {
    match server {
        Ok(server) => drop(server.peek(&mut [0]).await),
        Err(_) => tokio::time::sleep(silence).await,
    }
}

impl Drop for GatedConnection<'_> {
    fn drop(&mut self) {
        self.authorizer.closed(ConnectionRecord {
            key: self.key.clone(),
            basis: self.basis,
            refusal: self.refusal.take(),
            bytes_sent: self.traffic.sent.load(Ordering::Relaxed),
            bytes_received: self.traffic.received.load(Ordering::Relaxed),
            duration: self.opened.elapsed(),
        });
    }
}
