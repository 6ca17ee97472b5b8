//! Gets a workspace ready for its first call: the clone, and the `setup` scripts.

use std::sync::{Arc, Weak};

use tokio::io::AsyncReadExt;
use tollgate_model::{
    CallRef, CommandAction, Confinement, Error, NewEvent, Result, SessionSettings, SessionStatus,
    events::{SessionChange, SessionProgress},
};
use tollgate_policy::{AskForApproval, CommandGrants, Context, ExecApprovalRequirement, Script};
use tollgate_sandbox::{Io, Outcome, View};
use tollgate_store::retry_while_unavailable;
use tollgate_tools::CaptureBuffer;

use super::{LiveSession, Origin, Worker, Workspace, clone};

/// How much of a failed script's output the session's `reason` keeps.
const REASON_BYTES: usize = 4096;

/// The tag of the service's own commands, which no call has.
const OWN_TAG: u64 = 0;

impl Worker {
    /// The `setup` scripts: the environment's, then the session's.
    pub fn setup_scripts(&self, settings: &SessionSettings) -> Vec<String> {
        let config = self.config.get();
        let image = settings.environment.as_ref().and_then(|name| config.environments.get(name));
        let image = image.filter(|_| !settings.environment_is_set_up);
        image.and_then(|image| image.setup.clone()).into_iter().chain(settings.setup.clone()).collect()
    }
}

impl Workspace {
    /// Tells whoever follows the session how far some slow work has come. A report that cannot be stored is dropped.
    pub(super) async fn progress(&self, progress: SessionProgress) {
        if let Err(error) = self.worker.store.append(self.id, &[NewEvent::new(&progress)]).await {
            tracing::debug!(session = %self.id, %error, "cannot report progress");
        }
    }
}

fn argv(script: &str) -> Vec<String> {
    vec!["sh".into(), "-ec".into(), script.into()]
}

impl LiveSession {
    /// Refuses a `setup` that a rule forbids. It runs unasked, and must not be a way round the rules.
    pub(super) async fn check_setup(&self) -> Result<()> {
        let Some(setup) = &self.settings().setup else { return Ok(()) };
        let snapshot = self.policy_snapshot().await?;
        let context = Context {
            mode: AskForApproval::Never,
            rules: &snapshot.rules(),
            grants: &CommandGrants::default(),
            cwd: &snapshot.policy.session.cwd.to_string_lossy(),
            interactive: false,
            prefix_rule: None,
        };
        match tollgate_policy::check(&Script::parse(&argv(setup)), &context).requirement {
            ExecApprovalRequirement::Forbidden { reason } => Err(Error::Forbidden(format!("setup: {reason}"))),
            _ => Ok(()),
        }
    }

    /// Fetches the session's layers, its image and its repository in the background. A drain waits for that.
    pub(super) fn start_provisioning(self: Arc<Self>) {
        let work = self.worker.lease.begin_work();
        tokio::spawn(async move {
            self.provision().await;
            drop(work);
        });
    }

    async fn provision(self: &Arc<Self>) {
        let _turn = self.provisioning.lock().await;
        let _change = self.workspace.volume.begin(true).await;
        if let Err(error) = self.provide_own_layers().await.and(self.workspace.provide_image().await) {
            return self.conclude(Err(error.to_string()), None).await;
        }
        let Some(source) = &self.settings().workspace.git else { return self.conclude(Ok(()), None).await };
        let cloned = async {
            clone::run(self, source).await?;
            self.protect_arrivals(&[]).await
        };
        self.conclude(cloned.await.map_err(|error| format!("the clone failed: {error}")), None).await;
    }

    /// Waits while the workspace is being cloned or set up.
    pub async fn cloned(&self) -> Result<()> {
        loop {
            let changes = self.changes();
            if self.policy().await?.session.status != SessionStatus::Provisioning {
                return Ok(());
            }
            changes.await;
        }
    }

    /// Whether a call can start without waiting.
    pub async fn is_ready(&self) -> Result<bool> {
        let session = &self.policy_snapshot().await?.policy.session;
        Ok(session.status == SessionStatus::Ready && !session.setup_pending)
    }

    /// Waits for the clone, then runs `setup` unless it has run. Dropping the future stops neither.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        loop {
            let changes = self.changes();
            let policy = self.policy_snapshot().await?.policy;
            match policy.session.status {
                SessionStatus::Failed => {
                    let reason = policy.session.reason.as_deref().unwrap_or_default();
                    return Err(Error::Conflict(format!("this session cannot be used: {reason}")));
                }
                SessionStatus::Ready if policy.session.setup_pending => {
                    let session = self.clone();
                    tokio::spawn(async move { session.set_up().await }).await.map_err(Error::internal)??;
                }
                SessionStatus::Ready => return Ok(()),
                SessionStatus::Provisioning | SessionStatus::Unavailable => changes.await,
            }
        }
    }

    async fn set_up(&self) -> Result<()> {
        let _turn = self.provisioning.lock().await;
        if !self.policy_snapshot().await?.policy.session.setup_pending {
            return Ok(());
        }
        self.worker.check_room_to_provision(&self.account).await?;
        let _change = self.workspace.begin_change("setup").await?;
        // Stored first, so that the next start knows if it was cut short.
        let begun = SessionChange { status: Some(SessionStatus::Provisioning), ..SessionChange::default() };
        retry_while_unavailable(|| self.worker.store.change_session(self.id, &begun)).await?;
        let run = async {
            for script in self.worker.setup_scripts(&self.settings()) {
                self.run_own(self.view(&Confinement::Normal).await?, "setup", argv(&script), |_| false).await?;
            }
            Ok(())
        };
        self.conclude(run.await.map_err(|error: Error| format!("setup failed: {error}")), Some(false)).await;
        Ok(())
    }

    async fn conclude(&self, result: Result<(), String>, setup_pending: Option<bool>) {
        // A worker that is about to exit kills what still runs, and its next start provisions the session again.
        if result.is_err() && self.worker.lease.closed.is_cancelled() {
            return;
        }
        let status = if result.is_ok() { SessionStatus::Ready } else { SessionStatus::Failed };
        let reason = result.as_ref().err().map(String::as_str);
        let change = SessionChange { status: Some(status), reason, setup_pending, ..SessionChange::default() };
        if let Err(error) = retry_while_unavailable(|| self.worker.store.change_session(self.id, &change)).await {
            tracing::debug!(session = %self.id, %error, "a session ended while it was provisioned");
        }
    }

    /// Runs a command of the service's own to its end. A failure carries its output, but for the lines that `is_noise` takes.
    pub(super) async fn run_own(
        &self,
        view: Arc<View>,
        purpose: &'static str,
        command: Vec<String>,
        is_noise: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let reference = CallRef::own_work(purpose);
        let origin = Arc::new(Origin::new(OWN_TAG, self.id, reference, self.principal.clone(), Weak::new()));
        let action = CommandAction {
            command_line: tollgate_policy::display(&command),
            command,
            cwd: self.workspace.paths.workspace.clone(),
            ..CommandAction::default()
        };
        let mut process = self.spawn(view, &origin, &action, Io::Merged { stdin: false }, Vec::new()).await?;
        let mut stream = process.child.stdout.take().ok_or_else(|| Error::internal("a command has no output"))?;
        let (mut output, mut chunk) = (CaptureBuffer::new(REASON_BYTES), vec![0; 16 << 10]);
        let mut keep = |printed: &[u8]| {
            let lines = printed.split_inclusive(|byte| b"\r\n".contains(byte));
            lines.filter(|line| !is_noise(line)).for_each(|line| output.push(line));
        };
        let limit = self.worker.config.get().limits.provision_seconds;
        let mut deadline = std::pin::pin!(origin.clock.elapse(std::time::Duration::from_secs(limit)));
        let exit = loop {
            tokio::select! {
                Ok(length @ 1..) = stream.read(&mut chunk) => keep(&chunk[..length]),
                exit = process.wait() => break exit?,
                () = &mut deadline => {
                    return Err(Error::Conflict(format!("it took more than {limit} s (limits.provision_seconds)")));
                }
            }
        };
        keep(stream.try_read(&mut chunk).map_or(&[], |length| &chunk[..length]));
        // A server that the script left running must not die at its next print.
        tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        let ending = match exit.outcome {
            Outcome::Exited(0) => return Ok(()),
            Outcome::Exited(code) => format!("exit code {code}"),
            Outcome::Signalled(signal) => format!("killed by signal {signal}"),
            Outcome::OutOfMemory => "out of memory".to_owned(),
            Outcome::NotStarted { reason, .. } => reason,
        };
        let denials = origin.take_notes().into_iter().map(|note| format!("\n{}", note.text));
        Err(Error::Conflict(format!("{ending}\n{}{}", output.finish().text().trim_end(), denials.collect::<String>())))
    }
}
