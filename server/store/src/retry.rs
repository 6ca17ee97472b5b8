//! Waits out a database that is away.

use std::{cell::Cell, time::Duration};

use tollgate_model::{Error, Result};

/// How long one attempt may take, since a single connection can die silently.
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

tokio::task_local! {
    /// Whether the current attempt is waiting for the outcome of a commit.
    static IS_COMMITTING: Cell<bool>;
}

/// Repeats `work` until Postgres answers. A transaction that is repeated was not committed. A write outside of one may
/// have landed unseen, so it must either be safe to repeat or have a receipt.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(mut work: impl FnMut() -> F) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        let attempt = async {
            let mut attempt = Box::pin(work());
            loop {
                match tokio::time::timeout(ATTEMPT_TIMEOUT, &mut attempt).await {
                    Ok(result) => return result,
                    Err(_) if IS_COMMITTING.with(Cell::get) => {}
                    Err(_) => return Err(Error::Unavailable("the database gave no answer".into())),
                }
            }
        };
        match IS_COMMITTING.scope(Cell::new(false), attempt).await {
            Err(Error::Unavailable(cause)) => tracing::warn!(cause, "waiting for the database"),
            other => return other,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}

/// Awaits the outcome of a commit. Meanwhile an enclosing [`retry_while_unavailable`] does not start over.
pub(crate) async fn uninterrupted<T>(outcome: impl Future<Output = T>) -> T {
    let _ = IS_COMMITTING.try_with(|flag| flag.set(true));
    let outcome = outcome.await;
    let _ = IS_COMMITTING.try_with(|flag| flag.set(false));
    outcome
}
