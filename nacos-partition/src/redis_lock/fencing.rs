//! Draws a fencing token from the counters of a majority of the servers.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Error;
use super::quorum::get_majority;
use super::request::{LockAttempt, Request};
use super::server::Server;

pub async fn draw_token(servers: &[Arc<Server>], attempt: &Arc<LockAttempt>) -> Result<u64, Error> {
    let token = raise_counters(servers, attempt, 0).await?;
    if servers.len() > 1 {
        // The next holder's majority may lack the server that had the highest counter.
        raise_counters(servers, attempt, token).await?;
    }
    Ok(token)
}

/// Returns the highest counter of the first majority that has this attempt's key.
async fn raise_counters(
    servers: &[Arc<Server>],
    attempt: &Arc<LockAttempt>,
    minimum: u64,
) -> Result<u64, Error> {
    // As tasks, the slower requests finish. Cancelling one would discard its connection.
    let spawn_request = |server: &Arc<Server>| {
        let (server, attempt) = (server.clone(), attempt.clone());
        tokio::spawn(async move {
            server
                .send_request(Request::RaiseCounter { minimum }, &attempt)
                .await
        })
    };
    let mut responses = FuturesUnordered::from_iter(servers.iter().map(spawn_request));
    let (mut counters, mut failures) = (Vec::new(), Vec::new());
    while let Some(response) = responses.next().await {
        match response {
            Ok(Ok(0)) => {}
            Ok(Ok(counter)) => counters.push(counter),
            Ok(Err(error)) => failures.push(error.to_string()),
            Err(error) => failures.push(error.to_string()),
        }
        if counters.len() == get_majority(servers.len()) {
            return Ok(counters.into_iter().fold(0, u64::max));
        }
    }
    Err(match failures.is_empty() {
        true => Error::Lost,
        false => Error::Unavailable(failures.join("; ")),
    })
}
