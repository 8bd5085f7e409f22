//! One Nacos server, with its API version and access token.

use std::time::Duration;

use reqwest::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use super::api::{ApiVersion, Request, Response};
use super::config_item::is_item_missing;
use super::error::{ServerError, get_root_cause};
use super::signature::sign_request;
use crate::config::{Credentials, NacosConfig};
use crate::model::Backoff;

const MAX_RESPONSE_MIB: usize = 4;
const MAX_QUOTED_CHARS: usize = 200;

/// Longer than `REQUEST_TIMEOUT`, because password hashing is slow by design.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The interval between logins after an authentication error. It limits that hashing load, and
/// r-nacos refuses even a right password after 100 logins of one user in a minute.
const LOGIN_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(120));

pub(super) struct Server {
    pub base: Url,
    http: reqwest::Client,
    api: ApiVersion,
    token: Option<SecretString>,
    /// Cleared by the first attempt, so that a failing login delays only one request.
    refresh_at: Option<Instant>,
    /// The time of the next login, and the error to return until then.
    last_auth_error: Option<(Instant, ServerError)>,
    /// Consecutive logins that were refused, or whose token was.
    refusal_count: u32,
}

struct HttpReply {
    status: u16,
    body: Vec<u8>,
}

impl HttpReply {
    /// The status differs between Nacos versions, and is 500 on the console's port of Nacos 3.
    fn is_api_missing(&self) -> bool {
        match self.status {
            404 | 410 | 501 => !is_item_missing(self.status, &self.body),
            500 => String::from_utf8_lossy(&self.body).contains("No static resource"),
            _ => false,
        }
    }

    fn is_denied(&self) -> bool {
        matches!(self.status, 401 | 403)
    }
}

impl Server {
    /// v1 is tried first, because a Nacos cluster forwards only v1 writes to the responsible
    /// server.
    pub fn new(base: Url, http: reqwest::Client) -> Self {
        Self {
            base,
            http,
            api: ApiVersion::V1,
            token: None,
            refresh_at: None,
            last_auth_error: None,
            refusal_count: 0,
        }
    }

    /// The same server, with no token and no known API version.
    pub fn clone_without_session(&self) -> Self {
        Self::new(self.base.clone(), self.http.clone())
    }

    pub fn get_api_version(&self) -> ApiVersion {
        self.api
    }

    pub async fn send_request(
        &mut self,
        request: Request,
        nacos: &NacosConfig,
    ) -> Result<Response, ServerError> {
        let mut reply = self.send_authenticated(request, self.api, nacos).await?;
        if reply.is_api_missing() {
            let (first, other) = (reply.status, self.api.get_fallback());
            reply = self.send_authenticated(request, other, nacos).await?;
            if reply.is_api_missing() {
                let statuses = format!("HTTP {first} and {}", reply.status);
                return Err(ServerError::ApiMissing(statuses));
            }
            tracing::debug!(server = %self.base, api = ?other, "changed the Nacos API");
            self.api = other;
        }
        let format_reply = || self.format_reply(&reply, nacos);
        match reply.status {
            200..300 => request
                .parse_response(self.api, &reply.body)
                .ok_or_else(|| ServerError::InvalidResponse(format_reply())),
            404 if matches!(request, Request::ReadItem) => Ok(Response::Item(Vec::new())),
            // The item is being modified.
            409 if matches!(request, Request::ReadItem) => {
                Err(ServerError::Unavailable(format_reply()))
            }
            300..400 => Err(ServerError::InvalidResponse(format_reply())),
            400 if String::from_utf8_lossy(&reply.body).contains("is persistent service") => {
                Err(ServerError::PersistentService)
            }
            400..500 => Err(ServerError::Refused(format_reply())),
            _ => Err(ServerError::Unavailable(format_reply())),
        }
    }

    /// Logs in only after a 401 or 403 response: with authentication disabled, a login may fail.
    async fn send_authenticated(
        &mut self,
        request: Request,
        api: ApiVersion,
        nacos: &NacosConfig,
    ) -> Result<HttpReply, ServerError> {
        if let Some(credentials) = &nacos.credentials
            && let Some(_) = self.refresh_at.take_if(|at| *at <= Instant::now())
            && let Err(failure) = self.login(credentials).await
        {
            tracing::debug!("keeping the old Nacos token: {} {failure}", self.base);
        }
        let reply = self.send(request, api, nacos).await?;
        if !reply.is_denied() {
            return Ok(reply);
        } else if nacos.signing_key.is_some() {
            return Err(ServerError::SignatureRefused(
                self.format_reply(&reply, nacos),
            ));
        }
        let Some(credentials) = &nacos.credentials else {
            return Err(ServerError::LoginRequired);
        };
        if let Some((retry_at, failure)) = &self.last_auth_error
            && Instant::now() < *retry_at
        {
            return Err(failure.clone());
        }
        let failure = match self.login(credentials).await {
            Ok(()) => match self.send(request, api, nacos).await? {
                reply if reply.is_denied() => ServerError::Denied(self.format_reply(&reply, nacos)),
                reply => {
                    self.refusal_count = 0;
                    return Ok(reply);
                }
            },
            Err(failure) => failure,
        };
        let delay = if failure.is_transient() {
            LOGIN_BACKOFF.first
        } else {
            self.refusal_count = self.refusal_count.saturating_add(1);
            LOGIN_BACKOFF.get_jittered_delay(self.refusal_count, &mut fastrand::Rng::new())
        };
        self.last_auth_error = Some((Instant::now() + delay, failure.clone()));
        Err(failure)
    }

    async fn send(
        &self,
        request: Request,
        api: ApiVersion,
        nacos: &NacosConfig,
    ) -> Result<HttpReply, ServerError> {
        let (method, path) = request.get_route(api);
        let builder = self.http.request(method, format!("{}{path}", self.base));
        let builder = builder.query(&request.build_params(api, nacos));
        let builder = match (&nacos.signing_key, &self.token) {
            (Some(key), _) => {
                sign_request(builder, request, api, nacos, key, jiff::Timestamp::now())
            }
            (None, Some(token)) => builder.bearer_auth(token.expose_secret()),
            (None, None) => builder,
        };
        fetch_reply(builder).await
    }

    /// Omits the previous token, which the server would check instead of the password.
    async fn login(&mut self, credentials: &Credentials) -> Result<(), ServerError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Login {
            access_token: SecretString,
            token_ttl: Option<u32>,
        }
        let form = [
            ("username", credentials.username.as_str()),
            ("password", credentials.password.expose_secret()),
        ];
        let post = |api: ApiVersion| {
            let url = format!("{}{}", self.base, api.get_login_path());
            fetch_reply(self.http.post(url).form(&form).timeout(LOGIN_TIMEOUT))
        };
        let mut reply = post(self.api).await?;
        if reply.is_api_missing() {
            reply = post(self.api.get_fallback()).await?;
        }
        // The body is never quoted: it may contain a token. Nacos 3.0 returns 500 for a wrong
        // password.
        let login: Login = serde_json::from_slice(&reply.body).map_err(|_| match reply.status {
            status @ 502..=504 => ServerError::Unavailable(format!("HTTP {status}")),
            status => ServerError::LoginRefused(status),
        })?;
        let ttl = login.token_ttl.map(|ttl| Duration::from_secs(ttl.into()));
        self.refresh_at = ttl.map(|ttl| Instant::now() + ttl.mul_f64(0.8));
        self.token = Some(login.access_token);
        Ok(())
    }

    /// The status and a prefix of the body, on one line, with the credentials redacted.
    fn format_reply(&self, reply: &HttpReply, nacos: &NacosConfig) -> String {
        let mut body = String::from_utf8_lossy(&reply.body).into_owned();
        let password = nacos.credentials.as_ref().map(|login| &login.password);
        let key_id = nacos.signing_key.as_ref().map(|key| &key.id);
        for secret in self.token.iter().chain(password).chain(key_id) {
            body = body.replace(secret.expose_secret(), "***");
        }
        let prefix: String = body.chars().take(MAX_QUOTED_CHARS).collect();
        let prefix = prefix.replace(char::is_control, " ");
        let quote = format!("HTTP {} {prefix}", reply.status);
        quote.trim_end().to_owned()
    }
}

async fn fetch_reply(request: RequestBuilder) -> Result<HttpReply, ServerError> {
    let failure = |error: reqwest::Error| {
        if error.is_timeout() {
            return ServerError::TimedOut;
        }
        match get_root_cause(&error.without_url()) {
            cause if cause.contains("certificate") => ServerError::UntrustedCertificate(cause),
            cause => ServerError::Unreachable(cause),
        }
    };
    let mut response = request.send().await.map_err(failure)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        if body.len() + chunk.len() > MAX_RESPONSE_MIB << 20 {
            return Err(ServerError::TooLarge(MAX_RESPONSE_MIB));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(HttpReply {
        status: response.status().as_u16(),
        body,
    })
}
