//! The dashboard's HTML and its JavaScript modules, which are embedded in the library.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

/// Pairs each path under `page/` with its contents.
macro_rules! include_modules {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("page/", $path)))),*]
    };
}

const MODULES: &[(&str, &str)] = include_modules![
    "api.js",
    "commands.js",
    "dom.js",
    "format.js",
    "main.js",
    "messages/en.js",
    "messages/index.js",
    "messages/zh.js",
    "panels/audit.js",
    "panels/explain.js",
    "panels/failed-rows.js",
    "panels/history.js",
    "panels/overview.js",
    "panels/rounds.js",
    "panels/settings.js",
    "query.js",
    "route.js",
    "store.js",
    "views/chart.js",
    "views/dialog.js",
    "views/failed-row.js",
    "views/job.js",
    "views/page.js",
    "views/sidebar.js",
    "views/slots.js",
    "views/throttle.js",
    "views/widgets.js",
];

const STYLE: &str = concat!(
    include_str!("page/styles/base.css"),
    include_str!("page/styles/widgets.css"),
    include_str!("page/styles/views.css"),
);

/// The modules that the inline script imports inherit its nonce.
pub(super) async fn get_page() -> impl IntoResponse {
    let nonce = uuid::Uuid::new_v4().simple();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let page = format!(
        include_str!("page/index.html"),
        nonce = nonce,
        style = STYLE
    );
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(page))
}

/// A struct, since the application's mount path may have parameters of its own.
#[derive(serde::Deserialize)]
pub(super) struct ModulePath {
    module_path: String,
}

pub(super) async fn get_module(Path(ModulePath { module_path }): Path<ModulePath>) -> Response {
    match MODULES.iter().find(|(path, _)| *path == module_path) {
        Some((_, source)) => (
            [(header::CONTENT_TYPE, "text/javascript; charset=utf-8")],
            *source,
        )
            .into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
