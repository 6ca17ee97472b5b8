//! An agent's way to its session: its calls, its turns, and which session each of its conversations has.

use std::{collections::HashMap, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use crate::{
    remote_client::{Remote, text, visible},
    state::Use,
};

/// How long the calls that an agent abandoned get to be cancelled, once it has ended.
const WIND_DOWN: Duration = Duration::from_secs(5);
const CANCEL_AGAIN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Session {
    pub id: Uuid,
    /// The workspace, as commands see it.
    pub cwd: String,
}

pub struct Bridge {
    /// Waits through a lost connection or a restart of the server.
    pub remote: Remote,
    /// The parent of every request's token. It is cancelled when the agent has ended.
    pub ending: CancellationToken,
    /// What must be done before this process ends.
    pub tasks: TaskTracker,
    impatient: Remote,
    used: Use,
    /// The person named the session, so it may be shared, and no conversation leads to another.
    is_given: bool,
    may_print: bool,
    session: Mutex<Session>,
    conversations: tokio::sync::Mutex<HashMap<String, Session>>,
    turns: Mutex<Turns>,
}

struct Turns {
    /// Sets this run's turns apart from those of other runs in the same session.
    run: String,
    number: usize,
}

async fn load(remote: &Remote, id: Uuid) -> anyhow::Result<Session> {
    Ok(Session { id, cwd: text(&remote.get(&format!("sessions/{id}")).await?["cwd"]).to_owned() })
}

impl Bridge {
    pub async fn new(remote: Remote, used: Use, is_given: bool, may_print: bool) -> anyhow::Result<Self> {
        let run = format!("{}-{}", used.agent, &Uuid::new_v4().simple().to_string()[..8]);
        Ok(Self {
            session: load(&remote, used.session).await?.into(),
            remote: remote.patient(),
            ending: CancellationToken::new(),
            tasks: TaskTracker::new(),
            impatient: remote,
            used,
            is_given,
            may_print,
            conversations: Default::default(),
            turns: Turns { run, number: 0 }.into(),
        })
    }

    pub fn session(&self) -> Session {
        self.session.lock().clone()
    }

    /// The session's page in the console.
    pub fn link(&self) -> String {
        format!("{}/sessions/{}", self.remote.base(), self.session().id)
    }

    /// Later calls belong to a new turn.
    pub fn next_turn(&self) {
        self.turns.lock().number += 1;
    }

    /// Goes on in the session that a conversation has.
    pub async fn enter(&self, conversation: &str) -> anyhow::Result<()> {
        let session = self.remember(conversation).await?;
        *self.session.lock() = session;
        Ok(())
    }

    /// The session that a conversation had before. One that had none has the present one from now on.
    pub async fn remember(&self, conversation: &str) -> anyhow::Result<Session> {
        let mut known = self.conversations.lock().await;
        if let Some(session) = known.get(conversation) {
            return Ok(session.clone());
        }
        let uses = Use::all(&self.used.server, &self.used.agent)?;
        let earlier = uses.iter().find(|used| !self.is_given && used.conversation.as_deref() == Some(conversation));
        let session = match earlier {
            Some(Use { session, .. }) => {
                load(&self.remote, *session).await.with_context(|| format!("cannot open session {session}"))?
            }
            None => self.session(),
        };
        Use { session: session.id, conversation: Some(conversation.into()), ..self.used.clone() }.record()?;
        known.insert(conversation.into(), session.clone());
        Ok(session)
    }

    /// Makes a call and gives the item that answers it. `kind` is the call's type, which decides that item's form.
    /// `waiting` is told of each question that a reviewer is asked.
    pub async fn call(
        &self,
        session: Uuid,
        (kind, tool, arguments): (&str, &str, Value),
        cancel: &CancellationToken,
        waiting: impl Fn(&str),
    ) -> anyhow::Result<Value> {
        let id = format!("{}-{}", self.used.agent, Uuid::new_v4().simple());
        let item = json!({"type": kind, "call_id": id, "name": tool, "arguments": arguments});
        let path = {
            let turns = self.turns.lock();
            format!("sessions/{session}/calls?wait=1&turn_id={}-{}", turns.run, turns.number)
        };
        let announce = |approval: &Value| {
            let line = visible(&format!("Waiting for a reviewer: {}", text(&approval["url"])));
            if self.may_print {
                eprintln!("{line}");
            }
            waiting(&line);
        };
        // A cancel can overtake its call, so it is repeated until the call has ended.
        let cancelling = async {
            cancel.cancelled().await;
            loop {
                let _ = self.remote.post(&format!("sessions/{session}/calls/{id}/cancel"), &json!({})).await;
                tokio::time::sleep(CANCEL_AGAIN).await;
            }
        };
        tokio::select! {
            call = self.remote.follow(&path, &item, announce) => Ok(call?["item"].take()),
            never = cancelling => never,
        }
    }

    /// A file as the session's commands see it.
    pub async fn read(&self, path: &str) -> anyhow::Result<Bytes> {
        let request = self.remote.request(Method::GET, &format!("sessions/{}/sandbox/file", self.session().id));
        self.remote.bytes(request.query(&[("path", path)])).await
    }

    /// Cancels the agent's calls, and ends its processes and questions unless others may be using the session.
    /// Gives back a connection that does not wait for an absent server.
    pub async fn end(&self) -> Remote {
        self.ending.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(WIND_DOWN, self.tasks.wait()).await;
        let (remote, id) = (self.impatient.clone(), self.session().id);
        let lists_any = async |path: String| remote.get(&path).await.is_ok_and(|list| !list["data"][0].is_null());
        // A question about a host outlives the command that raised it.
        if !self.is_given
            && (lists_any(format!("sessions/{id}/processes")).await
                || lists_any(format!("approvals?status=pending&session_id={id}")).await)
            && let Err(error) = remote.post(&format!("sessions/{id}/stop"), &json!({})).await
        {
            eprintln!("tollgate: cannot end the agent's processes: {error:#}");
        }
        remote
    }
}
