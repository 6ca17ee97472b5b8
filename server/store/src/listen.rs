//! Turns other nodes' notifications into hints on this one. Its connection is also the first to notice a server that
//! has gone, and then has the others replaced.

use std::{sync::Arc, time::Duration};

use sqlx::postgres::PgListener;
use tokio::time::timeout;
use tollgate_model::{Error, Result};

use super::{
    Store,
    bus::{Hint, Notice},
    pool::Generation,
    retry_while_unavailable,
};

pub(super) const CHANNEL: &str = "tollgate";

/// How long the connection may be quiet before it is checked, since it can die silently.
const PROBE: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

struct Listener {
    connection: PgListener,
    generation: Arc<Generation>,
}

impl Listener {
    /// The next notification's payload. It fails once the connection is lost, or has been replaced with the others.
    async fn next(&mut self) -> Result<String> {
        let Self { connection, generation } = self;
        let lost = |why: &str| Error::Unavailable(why.into());
        while !generation.retired.is_cancelled() {
            let received = generation.retired.run_until_cancelled(generation.watch(connection.try_recv()));
            match timeout(PROBE, received).await {
                Ok(Some(Ok(Some(notification)))) => return Ok(notification.payload().to_owned()),
                Ok(Some(Err(error))) => return Err(error.into()),
                Ok(Some(Ok(None)) | None) => generation.retire(),
                Err(_) => {
                    let probe = generation.watch(sqlx::query!("select").execute(&mut *connection));
                    let Ok(answer) = timeout(ANSWER_TIMEOUT, probe).await else {
                        generation.abandon();
                        return Err(lost("the database gave no answer"));
                    };
                    answer?;
                }
            }
        }
        Err(lost("a connection was lost, or became read-only"))
    }
}

impl Store {
    pub(super) async fn listen(&self) -> Result<()> {
        let mut listener = self.listener().await?;
        let store = self.clone();
        tokio::spawn(async move {
            loop {
                let Err(error) = store.relay(&mut listener).await;
                tracing::warn!(%error, "lost the database's notifications");
                listener = loop {
                    match retry_while_unavailable(|| store.listener()).await {
                        Ok(listener) => break listener,
                        Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                    }
                };
                store.bus.publish(Hint::Missed);
            }
        });
        Ok(())
    }

    async fn listener(&self) -> Result<Listener> {
        let generation = self.pool.current();
        let mut connection = generation.watch(PgListener::connect_with(&generation.connections)).await?;
        connection.eager_reconnect(false);
        generation.watch(connection.listen(CHANNEL)).await?;
        Ok(Listener { connection, generation })
    }

    async fn relay(&self, listener: &mut Listener) -> Result<std::convert::Infallible> {
        loop {
            let hint = match serde_json::from_str::<(u64, Notice)>(&listener.next().await?) {
                Ok((origin, _)) if origin == self.bus.origin => continue,
                Ok((_, Notice::Approval(id))) => match timeout(ANSWER_TIMEOUT, self.approval(id)).await {
                    Ok(Ok(approval)) => Hint::Approval(Arc::new(approval)),
                    Ok(Err(Error::NotFound(_))) => continue,
                    Ok(Err(error @ Error::Unavailable(_))) => return Err(error),
                    Ok(Err(_)) | Err(_) => Hint::Missed,
                },
                Ok((_, Notice::Session(id))) => Hint::Session(id),
                Ok((_, Notice::Rules)) => Hint::Rules,
                Ok((_, Notice::Credentials)) => Hint::Credentials,
                Ok((_, Notice::Reload)) => Hint::Reload,
                Err(_) => Hint::Missed,
            };
            self.bus.publish(hint);
        }
    }
}
