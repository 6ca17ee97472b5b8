//! Team rules, and the dry run of the policy.

use axum::{http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollgate_core::ops::{CheckRequest, Checked, Ops};
use tollgate_model::{Error, NewRule, Permission, Principal, Result, RuleBody, RuleId, TeamName, TeamRule};
use tollgate_policy::{Origin, Rule, RuleSet};
use utoipa::ToSchema;

use super::{
    App,
    extract::{Json, Path, Query},
    list::List,
    teams::InTeam,
};

/// List the rules that bind the caller's teams
#[utoipa::path(get, path = "/v1/rules", operation_id = "list_rules", params(InTeam),
    responses((status = 200, description = "Oldest first", body = List<TeamRule>)))]
pub(super) async fn list(app: App, caller: Principal, Query(team): Query<InTeam>) -> Result<Json<List<TeamRule>>> {
    Ok(List::whole(app.store.rules(&team.scope(&caller, Permission::SeeAll)?).await?.1))
}

/// Save a team rule
///
/// The body is a rule as it is listed, or just the keys of a `[[rules]]` table. Either may have `team`, which is
/// otherwise the caller's own. With none, the rule of an admin of the whole installation binds every team.
#[utoipa::path(post, path = "/v1/rules", operation_id = "create_rule", request_body = RuleBody,
    responses((status = 201, description = "The rule, which may have existed already", body = TeamRule)))]
pub(super) async fn create(ops: Ops, Json(body): Json<Value>) -> Result<impl IntoResponse> {
    let saved = ops.change_rules(Vec::new(), vec![read_rule(body).map_err(Error::Invalid)?]).await?.pop();
    Ok((StatusCode::CREATED, Json(saved.ok_or_else(|| Error::internal("the rule was not saved"))?)))
}

/// Reads a rule and the `team` beside it.
fn read_rule(mut given: Value) -> Result<NewRule, String> {
    let team = given.as_object_mut().and_then(|fields| fields.shift_remove("team")).unwrap_or_default();
    let team = serde_json::from_value(team).map_err(|error| format!("team: {error}"))?;
    Ok(NewRule { team, rule: read_body(&given)? })
}

/// Reads a rule as it is listed, or just the keys of a `[[rules]]` table. A key in the wrong place is refused, since
/// the rule might allow more without it.
fn read_body(given: &Value) -> Result<RuleBody, String> {
    if given.get("kind").is_none() {
        return Rule::deserialize(given).map(|rule| RuleBody::Command { rule }).map_err(|error| error.to_string());
    }
    let body = RuleBody::deserialize(given).map_err(|error| error.to_string())?;
    let read = serde_json::json!(body);
    let is_known = |key: &str| {
        read.get(key).is_some()
            || ["id", "created_by", "created_at"].contains(&key)
            || (key == "justification" && given[key].is_null())
    };
    match given.as_object().and_then(|fields| fields.keys().find(|key| !is_known(key))) {
        Some(key) => Err(format!("unknown field `{key}`")),
        None => Ok(body),
    }
}

fn read_rules<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<NewRule>, D::Error> {
    let read =
        |(index, given)| read_rule(given).map_err(|why| serde::de::Error::custom(format!("item {index}: {why}")));
    Vec::<Value>::deserialize(deserializer)?.into_iter().enumerate().map(read).collect()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleImport {
    #[serde(deserialize_with = "read_rules")]
    #[schema(value_type = Vec<RuleBody>)]
    rules: Vec<NewRule>,
    /// The team of all these rules, whatever each says.
    team: Option<TeamName>,
}

/// Save several team rules, or none of them
#[utoipa::path(post, path = "/v1/rules/import", operation_id = "import_rules", request_body = RuleImport,
    responses((status = 200, description = "The rules, in the order given", body = List<TeamRule>)))]
pub(super) async fn import(ops: Ops, Json(mut import): Json<RuleImport>) -> Result<Json<List<TeamRule>>> {
    if import.team.is_some() {
        import.rules.iter_mut().for_each(|new| new.team.clone_from(&import.team));
    }
    ops.change_rules(Vec::new(), import.rules).await.map(List::whole)
}

/// Delete a team rule
#[utoipa::path(delete, path = "/v1/rules/{id}", operation_id = "delete_rule", params(("id" = RuleId, Path)),
    responses((status = 204, description = "Deleted")))]
pub(super) async fn remove(ops: Ops, Path(id): Path<RuleId>) -> Result<StatusCode> {
    ops.change_rules(vec![id], Vec::new()).await.map(|_| StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct FixedRule {
    /// `built_in`, `config` or `profile`.
    #[schema(value_type = String)]
    origin: Origin,
    /// For `profile`: its name, or null for `[defaults]`.
    profile: Option<String>,
    #[schema(value_type = Object)]
    rule: Rule,
}

/// List the built-in and the configured rules
#[utoipa::path(get, path = "/v1/policy/rules", operation_id = "list_fixed_rules",
    responses((status = 200, description = "The rules that this API cannot change", body = List<FixedRule>)))]
pub(super) async fn fixed(app: App, caller: Principal) -> Result<Json<List<FixedRule>>> {
    caller.require(Permission::SeeAll)?;
    let listed = |origin, name: Option<&str>, rule: &Rule| FixedRule {
        origin,
        profile: name.map(Into::into),
        rule: rule.clone(),
    };
    let mut all: Vec<_> = RuleSet::built_in().iter().map(|(_, rule)| listed(Origin::BuiltIn, None, rule)).collect();
    let config = app.config.get();
    all.extend(config.rules.iter().map(|rule| listed(Origin::Config, None, rule)));
    let may_use = |name: Option<&str>| {
        let is_given = |team: &TeamName| config.given(team).check_profile(team, name).is_ok();
        name.is_none() || caller.is_operator() || caller.teams().any(is_given)
    };
    for (name, profile) in config.own_profiles().filter(|(name, _)| may_use(*name)) {
        all.extend(profile.rules.iter().map(|rule| listed(Origin::Profile, name, rule)));
    }
    Ok(List::whole(all))
}

/// Explain what would happen to a command, without running it
#[utoipa::path(post, path = "/v1/policy/check", operation_id = "check_policy", request_body = CheckRequest,
    responses((status = 200, description = "The verdict, part by part", body = Checked)))]
pub(super) async fn check(ops: Ops, Json(request): Json<CheckRequest>) -> Result<Json<Checked>> {
    ops.check_command(request).await.map(Json)
}
