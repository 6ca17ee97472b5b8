//! Previews: what a session serves on a port, passed to a person's browser. That is hostile content, so it has a listener
//! of its own, with no route of the API or the console, and each link is an origin of its own.

mod headers;
mod links;
mod upstream;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use tollgate_core::ops::PreviewNames;
use tollgate_model::{Error, Result, problem::status_of};

use self::{headers::Origins, links::Links};
use crate::api::App;

/// The router of the previews' listener.
pub fn router(app: App) -> Router {
    Router::new().fallback(serve).with_state(Arc::new(Links::new(app)))
}

async fn serve(State(links): State<Arc<Links>>, request: Request) -> Response {
    pass_on(&links, request).await.unwrap_or_else(|error| {
        let status = if matches!(error, Error::Conflict(_)) { StatusCode::BAD_GATEWAY } else { status_of(&error) };
        if matches!(error, Error::Internal(_)) {
            return error.into_response();
        }
        let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
        (status, plain, format!("Tollgate: {error}.\n")).into_response()
    })
}

async fn pass_on(links: &Arc<Links>, mut request: Request) -> Result<Response> {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let preview = links.find(&host.and_then(PreviewNames::name_in).ok_or_else(links::unknown)?).await?;
    let origins = Origins::new(links.app.previews.url.origin(&preview.name), &preview.name, preview.port);
    let browser_side = request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(&mut request));
    headers::check(&request, &origins)?;
    headers::for_the_app(&mut request, &origins)?;

    let answered = upstream::send(links, &preview, request).await;
    if answered.is_err() {
        // If the session has just ended, say that.
        links.find_afresh(&preview.name).await?;
    }
    let (mut response, connection) = answered?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let browser_side = browser_side.ok_or_else(|| Error::Conflict("the app switched protocols unasked".into()))?;
        let (app_side, ended, connection) =
            (hyper::upgrade::on(&mut response), links.ended(&preview), connection.clone());
        tokio::spawn(async move {
            let _open = connection;
            let Ok((browser, app)) = tokio::try_join!(browser_side, app_side) else { return };
            let (mut browser, mut app) = (TokioIo::new(browser), TokioIo::new(app));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut browser, &mut app) => {}
                () = ended => {}
            }
        });
    }
    headers::for_the_browser(&mut response, &origins, &connection.page_sources)?;
    Ok(response.map(Body::new))
}
