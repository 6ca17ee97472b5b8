//! Finds or makes the session that an agent works in.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Agent, Resume, upload};
use crate::{
    progress::with_progress,
    remote_client::{Remote, text, visible},
    state::Use,
};

/// Makes the uploaded files a repository, since agents look at their own work with `git status` and `git diff`.
const FIRST_COMMIT: &str = "git init -q && git add -Af && git commit -qm 'The files as they were sent' || true";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["session", "git", "attach", "snapshot"]))]
pub struct Choice {
    /// Work in this session [default: a new one, with the current folder's files that git tracks or would add]
    #[arg(long, value_name = "ID", conflicts_with_all = ["profile", "env", "secret", "team", "image"])]
    session: Option<Uuid>,
    /// Start from a clone of this repository
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Work in this folder of the server's machine, in place
    #[arg(long, value_name = "DIR")]
    attach: Option<PathBuf>,
    /// Start from this snapshot
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// The new session's profile, such as `coding`
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Run it on this OCI image
    #[arg(long, value_name = "REFERENCE")]
    image: Option<String>,
    /// Its team [default: yours]
    #[arg(long)]
    team: Option<String>,
    /// Give its commands this variable of yours. They get no other
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Let it use this secret of the server's, as for a private repository
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
}

impl Choice {
    /// Whether the person named the session.
    pub fn is_given(&self) -> bool {
        self.session.is_some()
    }

    /// The session, once it is ready for calls.
    pub(super) async fn open(
        &self,
        remote: &Remote,
        agent: Agent,
        folder: &Path,
        resume: &Resume,
    ) -> anyhow::Result<Use> {
        let earlier = match self.session {
            Some(given) => Some(given),
            None => resumed(&Use::all(remote.base(), agent.program())?, folder, resume)?,
        };
        let session = match earlier {
            Some(session) => session,
            None => self.create(remote, agent, folder).await?,
        };
        let advice = if earlier.is_some() && !self.is_given() { ", which has this conversation's files" } else { "" };
        wait_until_ready(remote, session).await.with_context(|| format!("cannot use session {session}{advice}"))?;
        let conversation = if let Resume::Conversation(id) = resume { Some(id.to_string()) } else { None };
        let (server, folder) = (remote.base().to_owned(), folder.to_string_lossy().into_owned());
        let used = Use { server, agent: agent.program().into(), folder, session, conversation };
        used.record()?;
        Ok(used)
    }

    async fn create(&self, remote: &Remote, agent: Agent, folder: &Path) -> anyhow::Result<Uuid> {
        let workspace = match (&self.git, &self.attach, &self.snapshot) {
            (Some(url), _, _) => Some(json!({"git": {"url": url}})),
            (_, Some(path), _) => Some(json!({"path": std::path::absolute(path).context("--attach")?})),
            (_, _, Some(name)) => Some(json!({"snapshot": name})),
            _ => None,
        };
        let archive = if workspace.is_none() { Some(upload::archive(folder)?) } else { None };
        let place: String = folder.file_name().unwrap_or_default().to_string_lossy().chars().take(40).collect();
        let mut settings = json!({
            "name": format!("{} in {}", agent.program(), visible(&place)),
            "labels": {"agent": agent.program()},
            "profile": self.profile,
            "image": self.image,
            "team": self.team,
            "env": self.variables()?,
            "secrets": (!self.secret.is_empty()).then_some(&self.secret),
            "setup": archive.is_some().then_some(FIRST_COMMIT),
            "workspace": workspace,
        });
        settings.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let session: Uuid = text(&remote.post("sessions", &settings).await?["id"]).parse()?;
        if let Some(archive) = archive {
            let request = remote.request(Method::PUT, &format!("sessions/{session}/archive"));
            if let Err(error) = remote.send(request.body(archive)).await {
                let _ = remote.delete(&format!("sessions/{session}")).await;
                return Err(error.context("cannot send this folder's files"));
            }
        }
        Ok(session)
    }

    fn variables(&self) -> anyhow::Result<Map<String, Value>> {
        let read = |name: &String| {
            ensure!(name != "TOLLGATE_TOKEN", "--env {name}: the agent would be able to read your token");
            Ok((name.clone(), json!(std::env::var(name).with_context(|| format!("--env {name}"))?)))
        };
        self.env.iter().map(read).collect()
    }
}

/// The session of the conversation that is being resumed, if it has one.
fn resumed(uses: &[Use], folder: &Path, resume: &Resume) -> anyhow::Result<Option<Uuid>> {
    let mut here = uses.iter().filter(|used| used.folder == folder.to_string_lossy()).map(|used| used.session);
    let found = match resume {
        Resume::None => return Ok(None),
        Resume::Conversation(id) => {
            uses.iter().find(|used| used.conversation == Some(id.to_string())).map(|used| used.session)
        }
        Resume::Latest => here.next(),
        Resume::Unknown => {
            ensure!(
                here.clone().collect::<HashSet<_>>().len() <= 1,
                "this folder has had several sessions. Give the conversation's id, --last, or --session"
            );
            here.next()
        }
    };
    if found.is_none() {
        eprintln!("No session is known for that conversation, so it gets a new one.");
    }
    Ok(found)
}

/// Waits for a clone, an image or `setup`, and shows how they are getting on.
async fn wait_until_ready(remote: &Remote, session: Uuid) -> anyhow::Result<()> {
    // A server that is absent fails at once. After that, a proxy may give up on a request that waits.
    remote.get(&format!("sessions/{session}")).await?;
    let (patient, path) = (remote.patient(), format!("sessions/{session}/sandbox/stat"));
    with_progress(remote, &session.to_string(), patient.get(&path)).await.map(drop)
}
