//! What all forms share: asking before something is destroyed, saying what was done, and showing a mistake in place.

use askama::Template;
use axum::{
    extract::Request,
    http::{StatusCode, header::SET_COOKIE},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use tollgate_core::auth::{browser::notice::Notice, digest};
use tollgate_model::Error;

use super::{
    page::{Fields, Page, Viewer},
    text,
};
use crate::api::{App, problem::status_of};

/// A cookie holds about 4,000 bytes, and escapes and Base64 make a text longer.
const NOTICE_BYTES: usize = 450;
const TARGET_BYTES: usize = 200;

/// A button that destroys something. It opens a question that names the target, and only that has the form.
/// Asking needs neither a script nor the server, so Stop can be confirmed while the database is down.
#[derive(Template)]
#[template(path = "destroy.html")]
pub struct Destroy {
    action: String,
    csrf: String,
    verb: String,
    /// Such as "the token deploy".
    target: String,
    consequence: String,
}

impl Destroy {
    pub fn new(
        action: impl AsRef<str>,
        csrf: impl AsRef<str>,
        verb: impl AsRef<str>,
        target: impl AsRef<str>,
        consequence: impl AsRef<str>,
    ) -> Self {
        let [action, csrf, verb, consequence] =
            [action.as_ref(), csrf.as_ref(), verb.as_ref(), consequence.as_ref()].map(str::to_owned);
        Self { action, csrf, verb, target: text::shortened(target.as_ref(), TARGET_BYTES), consequence }
    }

    fn id(&self) -> String {
        format!("ask-{}", hex::encode(&digest(&self.action)[..8]))
    }
}

/// Leads to a page that shows `notice` once. That page must not run on a worker, which is sent no cookies.
pub fn leading_to(app: &App, viewer: &Viewer, path: &str, notice: Notice) -> Page {
    let notice = Notice { text: text::shortened(&notice.text, NOTICE_BYTES), ..notice };
    Ok((CookieJar::new().add(notice.cookie(&app.auth, viewer)), Redirect::to(path)).into_response())
}

/// Leads to a page that says what was done.
pub fn done(app: &App, viewer: &Viewer, path: &str, text: String) -> Page {
    leading_to(app, viewer, path, Notice { text, secret: None })
}

/// The same after the form of a [`Destroy`], which names its target.
pub fn destroyed(app: &App, viewer: &Viewer, path: &str, verb: &str, form: &Fields) -> Page {
    done(app, viewer, path, format!("{verb} {}.", form.get("target").unwrap_or("it")))
}

/// Answers a mistake with the `page` that shows it in its form. Any other error gets a page of its own.
pub async fn refusing(error: Error, page: impl Future<Output = Page>) -> Page {
    let status = status_of(&error);
    if !status.is_client_error() || [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
        return Err(error.into());
    }
    Ok((status, page.await?).into_response())
}

/// Makes the browser forget its notice once a page has shown it. What a script or a page fetches does not count.
pub async fn forget_notice(app: App, request: Request, next: Next) -> Response {
    let is_page = request.headers().get("sec-fetch-dest").is_none_or(|destination| destination == "document")
        && !request.headers().contains_key(tollgate_core::auth::browser::CSRF_HEADER);
    let removal = Notice::removal(&app.auth, request.headers()).filter(|_| is_page && request.method().is_safe());
    let mut response = next.run(request).await;
    if let Some(value) = removal.and_then(|cookie| cookie.to_string().parse().ok())
        && response.status() == StatusCode::OK
    {
        response.headers_mut().append(SET_COOKIE, value);
    }
    response
}
