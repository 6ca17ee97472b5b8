//! Finds where a preview's name leads. The answer is kept for a moment, since a page makes many requests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tollgate_core::auth::digest;
use tollgate_model::{Error, Principal, Result, Role, SessionId, Time, now};

use super::upstream::Pool;
use crate::api::App;

/// How long a link is used before the database is asked again, unless a credential has changed.
const RECHECK: Duration = Duration::from_secs(2);
/// How long a link that nobody uses is remembered.
const FORGET: Duration = Duration::from_secs(60);

pub(super) struct Links {
    pub app: App,
    known: Mutex<HashMap<String, Known>>,
}

struct Known {
    preview: Arc<Preview>,
    expires_at: Time,
    checked_at: Instant,
    /// The generation of credentials that it was checked under.
    credentials: u64,
}

/// One link's session and port.
pub(super) struct Preview {
    pub name: String,
    pub session: SessionId,
    pub port: u16,
    /// The session's owner, as whom its port is reached. The link's maker was checked when it was found.
    pub owner: Principal,
    pub pool: Pool,
}

pub(super) fn unknown() -> Error {
    Error::NotFound("this link is unknown, has expired, or its session has ended; open the preview again".into())
}

impl Links {
    pub fn new(app: App) -> Self {
        Self { app, known: Mutex::default() }
    }

    pub async fn find(&self, name: &str) -> Result<Arc<Preview>> {
        let credentials = self.app.store.bus.credentials.get();
        let is_fresh = |known: &&Known| {
            known.credentials == credentials && known.checked_at.elapsed() < RECHECK && known.expires_at > now()
        };
        let fresh = self.known.lock().get(name).filter(is_fresh).map(|known| known.preview.clone());
        match fresh {
            Some(preview) => Ok(preview),
            None => self.find_afresh(name).await,
        }
    }

    pub async fn find_afresh(&self, name: &str) -> Result<Arc<Preview>> {
        let (checked_at, credentials) = (Instant::now(), self.app.store.bus.credentials.get());
        let link =
            self.app.store.link(&digest(name)).await?.filter(|link| self.app.config.get().team(&link.team).is_ok());
        let mut all = self.known.lock();
        let earlier = all.remove(name).map(|known| known.preview);
        let link = link.ok_or_else(unknown)?;
        let preview = match earlier {
            Some(preview) => preview,
            None => {
                all.retain(|_, known| known.checked_at.elapsed() < FORGET);
                let owner = Principal::new(link.owner, "a preview".into(), [(Some(link.team), Role::Agent)]);
                let (port, owner) = (link.port.try_into().map_err(Error::internal)?, owner.ok_or_else(unknown)?);
                Arc::new(Preview { name: name.to_owned(), session: link.session, port, owner, pool: Pool::default() })
            }
        };
        all.insert(
            name.to_owned(),
            Known { preview: preview.clone(), expires_at: link.expires_at, checked_at, credentials },
        );
        Ok(preview)
    }

    /// Resolves when a preview's link no longer works, or the server stops. Its open connections must then close.
    pub fn ended(self: &Arc<Self>, preview: &Preview) -> impl Future<Output = ()> + use<> {
        let (links, name) = (self.clone(), preview.name.clone());
        async move {
            let watch = async {
                loop {
                    tokio::time::sleep(RECHECK).await;
                    if let Err(Error::NotFound(_)) = links.find(&name).await {
                        break;
                    }
                }
            };
            links.app.stopping.run_until_cancelled(watch).await;
        }
    }
}
