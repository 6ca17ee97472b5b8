//! `/v1/tokens`.

use axum::{http::StatusCode, response::IntoResponse};
use serde::Serialize;
use tollgate_core::{auth::TokenRequest, ops::Ops};
use tollgate_model::{Permission, Principal, Result, Token, TokenId};
use utoipa::ToSchema;

use super::{
    App,
    extract::{Json, Path, Query},
    list::{List, Paging},
    teams::InTeam,
};

#[derive(Serialize, ToSchema)]
pub(super) struct NewToken {
    /// Shown only this once.
    token: String,
    #[serde(flatten)]
    details: Token,
}

/// Create a token
///
/// The answer shows the token once, and only its hash is stored. Its streams and browsers end with it. To rotate one,
/// make another with its `principal`: that has its sessions, and its team and profile unless it names others. Then
/// revoke the old one.
#[utoipa::path(post, path = "/v1/tokens", operation_id = "create_token", request_body = TokenRequest,
    responses((status = 201, description = "The token", body = NewToken)))]
pub(super) async fn create(ops: Ops, Json(request): Json<TokenRequest>) -> Result<impl IntoResponse> {
    let (details, token) = ops.create_token(request).await?;
    Ok((StatusCode::CREATED, Json(NewToken { token, details })))
}

/// List tokens, revoked ones too
#[utoipa::path(get, path = "/v1/tokens", operation_id = "list_tokens", params(InTeam, Paging),
    responses((status = 200, description = "Oldest first", body = List<Token>)))]
pub(super) async fn list(
    app: App,
    caller: Principal,
    Query(team): Query<InTeam>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Token>>> {
    let (scope, page) = (team.scope(&caller, Permission::Administer)?, paging.page()?);
    Ok(List::of(app.store.tokens(&scope, page).await?, page, |token| token.id))
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{id}", operation_id = "revoke_token", params(("id" = TokenId, Path)),
    responses((status = 204, description = "Revoked")))]
pub(super) async fn revoke(ops: Ops, Path(id): Path<TokenId>) -> Result<StatusCode> {
    ops.revoke_token(id).await.map(|()| StatusCode::NO_CONTENT)
}
