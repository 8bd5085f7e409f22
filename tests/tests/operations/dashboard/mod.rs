//! The dashboard, in a real browser.

mod access;
mod accessibility;
mod commands;
mod connection;
mod failed_rows;
mod overview;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse};
use nacos_partition::Node;
use nacos_partition_tests::{Db, Dialect};
use tokio::sync::watch;

use crate::browser::Browser;
use crate::fixture::Cluster;
use crate::http::serve_router;

const TOKEN: &str = "valid-token";
const MARKUP: &str = r#"<img src=x onerror="window.ran = 1">"#;

/// A SQLite cluster of `row_count` orders, of which those that match `condition` fail.
async fn create_cluster(row_count: i64, condition: &str) -> Cluster {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, row_count).await;
    cluster.set_handler_error(condition, "card declined").await;
    cluster
}

/// The selector of the list entry at `position`, which starts at 1.
fn select_row(position: u32) -> String {
    format!("#failures li:nth-child({position})")
}

async fn wait_for_keys(page: &mut Browser, expected: impl IntoIterator<Item = impl ToString>) {
    let keys = "[...document.querySelectorAll('#failures .key')].map(e => e.innerText)";
    let expected = Vec::from_iter(expected.into_iter().map(|key| key.to_string()));
    page.wait_for_value(keys, expected).await;
}

#[derive(Clone, Copy, PartialEq)]
enum ProxyMode {
    Forward,
    /// Requests wait until the mode changes.
    Hold,
    /// Every reply is a 502 with an HTML body.
    BadGateway,
}

/// A node whose router is mounted under a path, with a token, behind a proxy that injects faults.
struct MountedNode {
    node: Node,
    url: String,
    proxy_mode: watch::Sender<ProxyMode>,
}

impl MountedNode {
    async fn start(cluster: &Cluster, jobs: &[&'static str]) -> Self {
        cluster.configure(cluster.db.get_url(), &format!("[admin]\ntoken = '{TOKEN}'"));
        let node = cluster.start(jobs).await;
        let (proxy_mode, receiver) = watch::channel(ProxyMode::Forward);
        let proxy = middleware::from_fn(move |request: Request, next: Next| {
            let mut receiver = receiver.clone();
            async move {
                let mode = *receiver
                    .wait_for(|it| *it != ProxyMode::Hold)
                    .await
                    .unwrap();
                if mode == ProxyMode::BadGateway {
                    let body = Html("<html><h1>502 Bad Gateway</h1></html>");
                    return (StatusCode::BAD_GATEWAY, body).into_response();
                }
                next.run(request).await
            }
        });
        let app = Router::new().nest("/internal/jobs", node.admin_router());
        let url = format!("{}/internal/jobs", serve_router(app.layer(proxy)).await);
        Self {
            node,
            url,
            proxy_mode,
        }
    }

    /// Opens the page at `fragment`, and signs in.
    async fn open_page(&self, fragment: &str) -> Browser {
        let mut page = Browser::open(&format!("{}{fragment}", self.url)).await;
        page.submit_text("#login", TOKEN).await;
        page.wait_for_text("#connection", "live").await;
        page
    }
}
