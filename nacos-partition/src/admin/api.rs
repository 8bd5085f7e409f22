//! The JSON routes, each of which is one call of [`Control`](crate::Control).

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Query, State};
use axum::http::{Extensions, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Admin, AdminState};
use crate::Error;
use crate::control::{ActionChannel, ActionSource, FailedRowQuery, RowSet, Tuning};
use crate::threads::SERVICE;

pub(super) fn build_api_router() -> Router<Arc<Admin>> {
    Router::new()
        .route("/api/status", get(get_status))
        .route("/api/rows", get(list_failed_rows))
        .route("/api/explain", get(explain_row))
        .route("/api/rounds", get(list_rounds))
        .route("/api/audit", get(list_audit_entries))
        .route("/api/steer", post(run_command))
}

/// Runs `operation` to its end even if the client disconnects, so that a slow status is still
/// cached. An error is plain text, which the page distinguishes from a proxy's HTML.
async fn respond_with_json<T: Serialize + Send + 'static>(
    operation: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Response {
    match SERVICE.spawn(operation).await {
        Ok(Ok(value)) => Json(value).into_response(),
        Ok(Err(error @ (Error::Job { .. } | Error::Argument(_)))) => {
            (StatusCode::BAD_REQUEST, error.to_string()).into_response()
        }
        Ok(Err(error)) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[derive(Deserialize)]
struct StatusQuery {
    #[serde(default)]
    since: i64,
}

async fn get_status(State(admin): AdminState, Query(query): Query<StatusQuery>) -> Response {
    respond_with_json(async move { admin.get_status(query.since).await }).await
}

async fn list_failed_rows(
    State(admin): AdminState,
    Query(query): Query<FailedRowQuery>,
) -> Response {
    respond_with_json(async move { admin.control.list_failed_rows(query).await }).await
}

#[derive(Deserialize)]
struct ExplainQuery {
    job: String,
    key: String,
    shard: Option<String>,
}

async fn explain_row(
    State(admin): AdminState,
    Query(ExplainQuery { job, key, shard }): Query<ExplainQuery>,
) -> Response {
    respond_with_json(async move { admin.control.explain_row(&job, key, shard.as_deref()).await })
        .await
}

#[derive(Deserialize)]
struct HistoryQuery {
    job: String,
    #[serde(default = "get_default_limit")]
    limit: u32,
}

fn get_default_limit() -> u32 {
    100
}

async fn list_rounds(State(admin): AdminState, Query(query): Query<HistoryQuery>) -> Response {
    respond_with_json(async move { admin.control.list_rounds(&query.job, query.limit).await }).await
}

async fn list_audit_entries(
    State(admin): AdminState,
    Query(HistoryQuery { job, limit }): Query<HistoryQuery>,
) -> Response {
    respond_with_json(async move { admin.control.list_audit_entries(Some(&job), limit).await })
        .await
}

#[derive(Deserialize)]
struct CommandRequest {
    job: String,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    Pause { reason: String },
    Resume {},
    Trigger { at: Option<String> },
    Retry(RowSet),
    Skip(RowSet),
    Unskip(RowSet),
    Tune(Tuning),
}

async fn run_command(
    State(admin): AdminState,
    extensions: Extensions,
    Json(CommandRequest { job, action }): Json<CommandRequest>,
) -> Response {
    let client = extensions.get::<ConnectInfo<SocketAddr>>();
    let control = admin.control.with_source(ActionSource {
        channel: ActionChannel::Dashboard,
        user: None,
        host: client.map(|ConnectInfo(address)| address.ip().to_canonical().to_string()),
    });
    respond_with_json(async move {
        let result = match action {
            Action::Pause { reason } => control.pause_job(&job, &reason).await,
            Action::Resume {} => control.resume_job(&job).await,
            Action::Trigger { at: None } => control.trigger_round(&job).await,
            Action::Trigger { at: Some(time) } => control.trigger_round_at(&job, &time).await,
            Action::Retry(rows) => control.retry_rows(&job, rows).await,
            Action::Skip(rows) => control.skip_rows(&job, rows).await,
            Action::Unskip(rows) => control.unskip_rows(&job, rows).await,
            Action::Tune(tuning) => control.tune(&job, tuning).await,
        };
        admin.invalidate_status().await;
        result
    })
    .await
}
