//! The HTTP routes. Each is relative, so that the router can be mounted at any path.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};

use super::{Admin, AdminState, api, auth, page, prometheus};
use crate::threads::SERVICE;

/// Enough for a page of 20 keys of the maximum length, even with every byte escaped.
const MAX_BODY_BYTES: usize = 256 * 1024;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

impl Admin {
    pub fn build_router<S>(self: Arc<Self>) -> Router<S> {
        api::build_api_router()
            .route("/metrics", get(get_metrics))
            .route_layer(middleware::from_fn_with_state(
                self.clone(),
                auth::authorize_request,
            ))
            // These expose no job data, so they need no authorization.
            .route("/", get(page::get_page))
            .route("/page-modules/{*module_path}", get(page::get_module))
            .route("/healthz", get(check_liveness))
            .route("/readyz", get(check_readiness))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::map_response(add_security_headers))
            .with_state(self)
    }
}

async fn get_metrics() -> Response {
    match SERVICE.spawn_blocking(prometheus::render_metrics).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response(),
        Ok(Err(message)) => (StatusCode::NOT_FOUND, message).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn check_liveness(admin: AdminState) -> impl IntoResponse {
    build_probe_response((admin.health)().is_some_and(|health| health.alive))
}

async fn check_readiness(admin: AdminState) -> impl IntoResponse {
    build_probe_response((admin.health)().is_some_and(|health| health.ready))
}

fn build_probe_response(is_ok: bool) -> (StatusCode, &'static str) {
    if is_ok {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n")
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}
