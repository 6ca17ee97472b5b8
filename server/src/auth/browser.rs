//! Sign-in for people.

use axum::http::request::Parts;

use super::Auth;
use crate::model::{Principal, Result};

pub async fn principal(_auth: &Auth, _parts: &Parts) -> Result<Option<Principal>> {
    Ok(None)
}

pub async fn sign_in_link(auth: &Auth, _principal: &Principal) -> Result<String> {
    Ok(auth.store.public_url().to_owned())
}
