//! `/v1/teams`, and the query key that narrows a list to one team.

use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tollgate_model::{
    Permission, Principal, Result, Role, Scope, TeamName,
    config::{
        quota::{Quota, TeamUse},
        teams::Given,
    },
};
use utoipa::{IntoParams, ToSchema};

use super::{App, list::List};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InTeam {
    /// Only this team's. Unless it is given, those of all the caller's teams.
    pub team: Option<TeamName>,
}

impl InTeam {
    /// What the caller asks for, of what `permission` lets it see.
    pub fn scope(&self, caller: &Principal, permission: Permission) -> Result<Scope> {
        caller.scope_for(permission)?.only(self.team.as_ref())
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Team<'a> {
    name: TeamName,
    /// The caller's role in it.
    role: Role,
    /// What it may use. Only its admins are shown this.
    given: Option<Given<'a>>,
    /// What it holds of each pool: `sessions` and `disk_mb` in all, and the others on the node where it holds most.
    #[schema(value_type = BTreeMap<String, u64>)]
    usage: Quota,
    /// The most that it may hold of each: its quota, or else its present share.
    #[schema(value_type = BTreeMap<String, u64>)]
    quota: Quota,
}

/// List the caller's teams
///
/// Each has its `usage` and `quota` of every pool. Where no quota is set, `quota` is the team's present share.
/// `sessions` and `disk_mb` are totals, and the other pools show the node on which the team holds most.
#[utoipa::path(get, path = "/v1/teams", operation_id = "list_teams",
    responses((status = 200, description = "`default` first, then by name", body = List<Team>)))]
pub(super) async fn list(app: App, caller: Principal) -> Result<Response> {
    let config = app.config.get();
    let team = |(name, pools): (TeamName, TeamUse)| {
        let role = caller.role_in(&name)?;
        let given = role.has(Permission::Administer).then(|| config.given(&name));
        let (usage, quota) = pools.into_iter().map(|(pool, it)| ((pool, it.used), (pool, it.limit))).unzip();
        Some(Team { name, role, given, usage, quota })
    };
    Ok(List::whole(app.usage(&caller.scope()).await?.into_iter().filter_map(team).collect()).into_response())
}
