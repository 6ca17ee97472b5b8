//! `/v1/people`: who can use the console, and removing them.

use tollgate_core::ops::Ops;
use tollgate_model::{Permission, Person, Principal, Removal, Result};

use super::{
    App,
    extract::{Json, Path, Query},
    list::{List, Paging},
    teams::InTeam,
};

/// List the people who have a link, a signed-in browser or a token that is not an agent's
#[utoipa::path(get, path = "/v1/people", operation_id = "list_people", params(InTeam, Paging),
    responses((status = 200, description = "By principal", body = List<Person>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Person>>> {
    let (scope, page) = (team.scope(&caller, Permission::Administer)?, paging.page()?);
    Ok(List::of(app.store.people(&scope, &page).await?, page, |person| person.principal.clone()))
}

/// Remove a person: end all their links, browsers and tokens, and take back their votes on pending approvals
///
/// It also withdraws the unused links that they made. A team's admin removes them from that team, and an operator from
/// all, or from one with `?team=`. Tokens that they made for others go on working, since backends depend on them, and
/// the answer lists those.
#[utoipa::path(delete, path = "/v1/people/{principal}", operation_id = "remove_person",
    params(("principal" = String, Path), InTeam), responses((status = 200, description = "What ended", body = Removal)))]
pub(super) async fn remove(
    ops: Ops,
    Path(principal): Path<String>,
    Query(only): Query<InTeam>,
) -> Result<Json<Removal>> {
    ops.remove_person(principal, only.team.as_ref()).await.map(Json)
}
