//! Operations that let a person reach a session's ports: links to previews, and plain connections.

use ring::hmac;
use serde::Serialize;
use tollgate_model::{
    Error, NewEvent,
    Permission::{Decide, Submit},
    Principal, Result, SessionId, Time,
    config::previews::WildcardUrl,
    events::PortOpened,
};
use tollgate_store::previews::NewLink;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Ops, SessionOps};
use crate::{
    auth::{ClusterKey, digest},
    cluster::Location,
    worker::PortConnection,
};

/// The bytes of a preview's name, which is written in hex and is all that it takes to open it.
const NAME_BYTES: usize = 16;

/// How this node names previews.
pub struct PreviewNames {
    pub url: WildcardUrl,
    key: hmac::Key,
}

impl PreviewNames {
    pub fn new(url: WildcardUrl, key: &ClusterKey) -> Self {
        Self { url, key: hmac::Key::new(hmac::HMAC_SHA256, &key.for_previews()) }
    }

    fn name(&self, seed: Uuid) -> String {
        hex::encode(&hmac::sign(&self.key, seed.as_bytes()).as_ref()[..NAME_BYTES])
    }

    /// The preview's name in a request's `Host`, if it has the form of one.
    pub fn name_in(host: &str) -> Option<String> {
        let name = host.split_once('.')?.0.to_ascii_lowercase();
        (name.len() == 2 * NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(name)
    }
}

#[derive(Serialize, ToSchema)]
pub struct PreviewLink {
    /// Whoever has it can use the port, until it expires or the session ends.
    pub url: String,
    pub port: u16,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

/// Whether one who sees a session, with only their role in its team, may reach its ports. An agent sees only its own.
pub fn may_open_ports(principal: &Principal) -> bool {
    principal.may(Submit) || principal.may(Decide)
}

impl Ops {
    /// Makes a link to a preview of one of a session's ports. Nothing need listen there yet.
    pub async fn open_preview(&self, id: SessionId, port: u16) -> Result<PreviewLink> {
        let ops = self.within(&self.node.store.session_seen_by(id, &self.caller).await?.team)?;
        ops.check_port(port)?;
        let (node, seed) = (&ops.node, Uuid::new_v4());
        let lifetime = chrono::Duration::seconds(node.config.get().previews.link_seconds.get().into());
        let (expires_at, name_hash) = (tollgate_model::now() + lifetime, digest(&node.previews.name(seed)));
        let link = NewLink { session: id, port, principal: &ops.caller.id, seed, name_hash: &name_hash, expires_at };
        let name = node.previews.name(node.store.save_link(&link, ops.opening(port, "preview")).await?);
        Ok(PreviewLink { url: format!("{}/", node.previews.url.origin(&name)), port, expires_at })
    }

    fn check_port(&self, port: u16) -> Result<()> {
        if !may_open_ports(&self.caller) {
            return Err(Error::Forbidden(format!("the {} role may not open a session's ports", self.caller.role)));
        }
        if port == 0 {
            return Err(Error::Invalid("port must be between 1 and 65535".into()));
        }
        Ok(())
    }

    fn opening(&self, port: u16, kind: &'static str) -> PortOpened<'_> {
        PortOpened { port, kind, by: &self.caller.name, principal: &self.caller.id }
    }
}

impl SessionOps {
    /// Connects to one of the session's ports, and records that.
    pub async fn forward_port(&self, port: u16) -> Result<PortConnection> {
        let connection = self.connect(port).await?;
        let opened = [NewEvent::new(&self.ops.opening(port, "forward"))];
        self.ops.node.store.append(self.id, &opened).await.map(|()| connection)
    }

    /// Connects to one of the session's ports for an opening that has been recorded, through its worker if need be.
    pub async fn connect(&self, port: u16) -> Result<PortConnection> {
        self.ops.check_port(port)?;
        match self.location {
            Location::Elsewhere(worker) => {
                self.ops.node.cluster.forwarder.open_tunnel(worker, &self.asker, self.id, port).await
            }
            _ => self.live()?.connect(port).await,
        }
    }
}
