//! Access control for the status, command and metrics routes.
//!
//! No cookie is used, so CSRF cannot reuse the operator's token. Without a token, the peer address
//! and the `Host` header must be loopback, and the request must not be cross-site.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::Admin;

pub(super) async fn authorize_request(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: Next,
) -> Response {
    match &admin.token {
        Some(token) if !has_valid_token(&request, token) => {
            let message = "send `admin.token` in the header `Authorization: Bearer TOKEN`";
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, message).into_response()
        }
        None if !is_local(&request) => {
            let message = "set `admin.token`; without one, only requests made on this host to a \
                          loopback address are answered";
            (StatusCode::FORBIDDEN, message).into_response()
        }
        None if is_cross_site(&request) => {
            let message = "cross-site requests are rejected";
            (StatusCode::FORBIDDEN, message).into_response()
        }
        _ => next.run(request).await,
    }
}

fn get_header<'a>(request: &'a Request, name: &str) -> Option<&'a [u8]> {
    request.headers().get(name).map(|value| value.as_bytes())
}

fn has_valid_token(request: &Request, token: &SecretString) -> bool {
    let received =
        get_header(request, "authorization").and_then(|value| value.strip_prefix(b"Bearer "));
    received.is_some_and(|received| received.ct_eq(token.expose_secret().as_bytes()).into())
}

fn is_local(request: &Request) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    // With DNS rebinding the peer is 127.0.0.1, but `Host` is the other site's name.
    let host = get_header(request, "host").and_then(|host| Authority::try_from(host).ok());
    let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
    let is_loopback_host = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse().is_ok_and(is_loopback)
    };
    peer.is_some_and(|peer| is_loopback(peer.ip())) && host.is_some_and(is_loopback_host)
}

/// Does not rely on CORS, since the application may add a permissive CORS layer.
fn is_cross_site(request: &Request) -> bool {
    let site = get_header(request, "sec-fetch-site");
    site.is_some_and(|site| site != b"same-origin" && site != b"none")
        || get_header(request, "origin")
            .is_some_and(|origin| origin.strip_prefix(b"http://") != get_header(request, "host"))
}
