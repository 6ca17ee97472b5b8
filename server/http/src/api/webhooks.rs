//! `/v1/webhooks`.

use serde::Serialize;
use tollgate_core::ops::Ops;
use tollgate_model::Result;
use utoipa::ToSchema;

use super::extract::{Json, Path};

#[derive(Serialize, ToSchema)]
pub(super) struct Retried {
    /// How many deliveries are due again.
    deliveries: u64,
}

/// Send a webhook's failed deliveries again, also those that were given up
#[utoipa::path(post, path = "/v1/webhooks/{name}/retry", operation_id = "retry_webhook", params(("name" = String, Path)),
    responses((status = 200, description = "They are due now", body = Retried)))]
pub(super) async fn retry(ops: Ops, Path(name): Path<String>) -> Result<Json<Retried>> {
    Ok(Json(Retried { deliveries: ops.retry_deliveries(name).await? }))
}
