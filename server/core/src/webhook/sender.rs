//! Sends events to the operator's webhooks, signed as Standard Webhooks, at least once.

use std::time::Duration;

use anyhow::bail;
use serde::Deserialize;
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio_util::sync::CancellationToken;
use tollgate_model::{
    Approval, ApprovalId, ApprovalStatus, Error, Event, Result, Scope,
    config::console::{WebhookConfig, WebhookFormat},
    events::ApprovalResolved,
    to_json,
};
use tollgate_store::{
    Store,
    outbox::{Delivery, Pause},
    retry_while_unavailable,
};

use super::pause;
use crate::{approvals::headline, auth::digest, config::LiveConfig, text};

const TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(1);
const IN_FLIGHT: usize = 8;

/// Keeps a sender for each configured webhook. Every node runs them all, and Postgres gives each delivery to one.
pub async fn keep_senders(store: Store, config: LiveConfig) {
    let mut reloads = config.watch();
    loop {
        let (config, reloaded) = (reloads.borrow_and_update().clone(), CancellationToken::new());
        for (name, webhook) in config.console.webhooks.clone() {
            let sender = WebhookSender {
                store: store.clone(),
                audience: config.audience(&name),
                name,
                config: webhook,
                reloaded: reloaded.clone(),
            };
            tokio::spawn(async {
                sender.run().await.inspect_err(|error| tracing::error!(%error, "a webhook cannot start"))
            });
        }
        let _ = reloads.changed().await;
        reloaded.cancel();
    }
}

/// The sender of one webhook. Each has its own, so that a slow receiver delays no other.
struct WebhookSender {
    store: Store,
    name: String,
    config: WebhookConfig,
    /// The teams whose events it gets.
    audience: Scope,
    /// Tells it to make way for a sender with new settings, once the deliveries under way have ended.
    reloaded: CancellationToken,
}

impl WebhookSender {
    async fn run(self) -> Result<()> {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        let client = client.build().map_err(Error::internal)?;
        retry_while_unavailable(|| self.store.register_webhook(&self.name)).await?;
        while !self.reloaded.is_cancelled() {
            let mut approvals = self.store.bus.approvals();
            match self.send_due(&client).await {
                Ok(IN_FLIGHT) => continue,
                Ok(_) => {}
                Err(error) => tracing::warn!(webhook = self.name, %error, "cannot read the outbox"),
            }
            // An approval is sent at once; anything else can wait for the next look.
            drop(tokio::time::timeout(POLL, approvals.next()).await);
        }
        Ok(())
    }

    /// Tries the deliveries that are due, and returns how many there were.
    async fn send_due(&self, client: &reqwest::Client) -> Result<usize> {
        self.store.fill_outbox(&self.name, &self.audience, &self.config.events).await?;
        if self.store.is_webhook_paused(&self.name, &self.url_digest()).await? {
            return Ok(0);
        }
        let mut due = Vec::new();
        while due.len() < IN_FLIGHT
            && let Some(delivery) = self.store.claim_delivery(&self.name, &self.audience, TIMEOUT * 2).await?
        {
            due.push(self.attempt(client, delivery));
        }
        let outcomes: Result<Vec<()>> = futures_util::future::join_all(due).await.into_iter().collect();
        Ok(outcomes?.len())
    }

    /// What names the receiver in the database, which must not hold a URL that may be a secret.
    fn url_digest(&self) -> [u8; 32] {
        digest(self.config.url.as_str())
    }

    async fn attempt(&self, client: &reqwest::Client, delivery: Delivery) -> Result<()> {
        let Err(error) = self.send(client, &delivery).await else { return self.store.delivered(delivery.id).await };
        let error = format!("{error:#}");
        let retry = self.config.retry_seconds.get(delivery.attempts as usize - 1).copied();
        tracing::warn!(webhook = self.name, error, retry_seconds = retry, "a webhook delivery failed");
        self.store.delivery_failed(delivery.id, &error, retry).await
    }

    async fn send(&self, client: &reqwest::Client, Delivery { id, event, .. }: &Delivery) -> anyhow::Result<()> {
        let body = match self.config.format {
            WebhookFormat::Standard => standard(event),
            WebhookFormat::Slack => {
                let data: Value = serde_json::from_str(event.data.get())?;
                match self.store.approval(ApprovalId::deserialize(&data["approval"]["id"])?).await {
                    // It has been erased, so there is nothing left to say.
                    Err(Error::NotFound(_)) => return Ok(()),
                    approval => slack(&approval?, event),
                }
            }
        };
        let signer = self.config.secret.as_ref().map(|secret| Webhook::new(&secret.0)).transpose()?;
        let (request, id) = (client.post(self.config.url.clone()), format!("msg_{}", id.simple()));
        let request = super::signed(request, signer.as_ref(), &id, to_json(&body))?;
        // The URL may be a secret, as Slack's are.
        let answer = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let Some(pause) = pause::asked_by(&answer) else { bail!("the receiver answered {status}") };
        self.store.pause_webhook(&self.name, &self.url_digest(), pause).await?;
        match pause {
            Pause::For(length) => bail!("the receiver answered {status}, and asked for {} s of rest", length.as_secs()),
            Pause::Indefinitely => {
                bail!("the receiver answered {status}, so it is sent nothing until a retry or a change of its URL")
            }
        }
    }
}

fn standard(event: &Event) -> Value {
    json!({"type": event.kind, "timestamp": event.at, "session_id": event.session_id, "seq": event.seq, "data": event.data})
}

/// An approval as a Slack message. What a model wrote goes only where Slack reads no markup, mentions or links.
fn slack(approval: &Approval, event: &Event) -> Value {
    let session = text::session_name(&approval.session_name, &approval.session_id);
    let asks = !event.is::<ApprovalResolved>() || approval.status == ApprovalStatus::Pending;
    let state = if asks { "Approval needed".to_owned() } else { headline::outcome(approval) };
    let title = headline::title(&approval.question);
    let literal =
        |text: &str| json!({"type": "plain_text", "text": text::shortened(&text::plain(text), 2900), "emoji": false});
    let subject = json!({"type": "text", "text": text::plain(&format!("{} ", headline::subject(&approval.question)))});
    json!({
        "text": format!("{}: {title} <{}|Open the card>", if asks { "Approval needed" } else { "Resolved" }, approval.url),
        "unfurl_links": false,
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": format!("*<{}|{title}>*", approval.url)}},
            {"type": "rich_text", "elements": [{"type": "rich_text_preformatted", "elements": [subject]}]},
            {"type": "context", "elements": [literal(&format!("{state} · {session} · {}", approval.reason))]},
        ],
    })
}
