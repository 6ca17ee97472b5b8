//! Operations on what may run: decisions, grants, team rules, and the dry run of the policy.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use tollgate_model::{
    Approval, ApprovalId, ApprovalMode, CommandAction, Decision, Environment, Error, GrantId, NewRule,
    Permission::{Administer, Decide, Intervene, Look},
    Result, RuleId, SessionId, TeamName, TeamRule,
};
use tollgate_policy::{AskForApproval, Origin, RuleSet, Verdict, display};
use tollgate_sandbox::normalize;
use tollgate_store::retry_while_unavailable;
use utoipa::ToSchema;

use super::{Ops, SessionOps};
use crate::{approvals::grants::GrantSet, orchestrator};

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a script, or a list of arguments")]
enum CheckedCommand {
    Script(String),
    Arguments(Vec<String>),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    command: CheckedCommand,
    /// Use this session's mode, profile and grants.
    session_id: Option<SessionId>,
    /// Without a session, use this profile.
    profile: Option<String>,
    /// Without a session, use this team's rules. It is the token's own team unless given.
    team: Option<TeamName>,
    #[schema(value_type = Option<ApprovalMode>)]
    approval_mode: Option<AskForApproval>,
    #[schema(value_type = Option<String>)]
    workdir: Option<PathBuf>,
    #[serde(default)]
    #[schema(value_type = Object)]
    env: Environment,
    prefix_rule: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub struct Checked {
    /// The text that the parts' spans index.
    pub command_line: String,
    #[schema(value_type = ApprovalMode)]
    pub approval_mode: AskForApproval,
    /// `requirement` (`skip`, `needs_approval` or `forbidden`), `known_safe`, `decided_by`, `parts` and the rest.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub verdict: Verdict,
}

impl Ops {
    /// Answers an approval. The first decision wins, and repeating one's own changes nothing.
    pub async fn decide(&self, id: ApprovalId, decision: Decision) -> Result<Arc<Approval>> {
        // The role that counts is the one in the approval's team, which is read along with the decision.
        self.perform(Look, async move |ops| ops.node.approvals.decide(id, &ops.caller, decision).await).await
    }

    /// Finds the session that asked an approval, for one who may decide it.
    pub async fn session_of_approval(self, id: ApprovalId) -> Result<SessionOps> {
        let approval = self.node.store.approval_seen_by(id, &self.caller).await?;
        self.within(&approval.team)?.caller.require(Decide)?;
        self.session(approval.session_id).await
    }

    /// Removes and adds team rules, all or none, and returns the added ones.
    pub async fn change_rules(&self, remove: Vec<RuleId>, mut add: Vec<NewRule>) -> Result<Vec<TeamRule>> {
        let scope = self.caller.scope_for(Administer)?;
        for new in &mut add {
            new.team = self.team_of_rule(new.team.take())?;
        }
        let save =
            async move |Ops { node, caller }| node.approvals.save_rules(&scope, &remove, &add, &caller.name).await;
        self.perform(Administer, save).await
    }

    /// The team of a new rule. An operator's rule that names none binds them all, once there are several.
    fn team_of_rule(&self, asked: Option<TeamName>) -> Result<Option<TeamName>> {
        let config = self.node.config.get();
        if asked.is_none() && self.caller.is_operator() && config.has_teams() {
            return Ok(None);
        }
        let team = self.caller.choose_team(asked, Administer)?;
        config.team(&team)?;
        Ok(Some(team))
    }

    /// Says what would happen to a command, without running it.
    pub async fn check_command(&self, request: CheckRequest) -> Result<Checked> {
        let Self { node, caller } = self;
        let command = match request.command {
            CheckedCommand::Script(script) => vec!["bash".into(), "-c".into(), script],
            CheckedCommand::Arguments(argv) if argv.is_empty() => {
                return Err(Error::Invalid("command is empty".into()));
            }
            CheckedCommand::Arguments(argv) => argv,
        };
        node.config.get().limits.check_command(&command)?;
        let config = node.config.get();
        let (team, profile, mode, workspace, grants) = match request.session_id {
            Some(_) if request.profile.is_some() || request.team.is_some() => {
                return Err(Error::Invalid("give either session_id or profile and team, not both".into()));
            }
            Some(id) => {
                let session = node.store.session_seen_by(id, caller).await?;
                let grants = node.store.grants_of(&session).await?.into_iter().collect();
                (session.team, session.settings.profile, Some(session.approval_mode), session.cwd, grants)
            }
            None => {
                let team = caller.choose_team(request.team, Look)?;
                config.team(&team)?;
                let given = config.given(&team);
                let profile = caller.profile.clone().or(request.profile).or_else(|| given.first_profile());
                given.check_profile(&team, profile.as_deref())?;
                (team, profile, None, PathBuf::from("/"), GrantSet::default())
            }
        };
        let profile = config.profile(profile.as_deref())?;
        let approval_mode = request.approval_mode.or(mode).or(profile.approval_mode).unwrap_or_default();
        let (profile_rules, team) =
            (RuleSet::numbered(Origin::Profile, profile.rules), node.approvals.team(&team).await?);
        let cwd = normalize(&workspace.join(request.workdir.unwrap_or_default()));
        let action =
            CommandAction { command, cwd, env: request.env, prefix_rule: request.prefix_rule, ..Default::default() };
        let (verdict, _) = grants.judge(&team.beneath(&config, &profile_rules), approval_mode, &action);
        Ok(Checked { command_line: display(&action.command), approval_mode, verdict })
    }
}

impl SessionOps {
    /// Rehearses a pending command, and returns its approval with the preview.
    pub async fn preview(&self, id: ApprovalId) -> Result<Arc<Approval>> {
        orchestrator::preview(&self.authorize(Decide)?, id).await
    }

    /// Revokes a grant, also while the worker is away. On the worker, its rights have ended when this returns.
    pub async fn revoke_grant(&self, grant: GrantId) -> Result<()> {
        let (id, live) = (self.id, self.live().ok().cloned());
        let revoke = async move |Ops { node, caller }| {
            node.store.revoke_grant(id, grant, &caller.name).await?;
            // Reading a session's policy anew ends whatever ran under the grant.
            for member in live.map(|session| session.family()).unwrap_or_default() {
                retry_while_unavailable(|| member.policy()).await?;
            }
            Ok(())
        };
        self.ops.perform(Intervene, revoke).await
    }
}
