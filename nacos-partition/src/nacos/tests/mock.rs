//! A mock server with fault injection and the behaviour of Alibaba's server that r-nacos lacks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::Config;

type Params = HashMap<String, String>;

pub const LOGIN: &str = "username = 'app'\npassword = 'hunter2 &#'\n";

#[derive(Default)]
pub struct MockState {
    pub context_path: &'static str,
    /// If set, the status of every v1 request.
    pub v1_error_status: Option<u16>,
    pub has_v3: bool,
    pub auth: bool,
    /// Refuses requests that carry no AccessKey signature.
    pub requires_signature: bool,
    pub token_ttl: u32,
    pub tokens: Vec<String>,
    /// The instances, by port.
    pub hosts: BTreeMap<u16, Value>,
    /// The namespace, group and data ID of the only config item, and its content.
    pub item: Option<([&'static str; 3], &'static str)>,
    /// The number of v3 reads that will find the item locked by a write, and report it as missing.
    pub locked_read_count: usize,
    /// The status and body returned for each request whose description has this prefix.
    pub stub_response: Option<(&'static str, u16, String)>,
    /// Accepts requests and never responds.
    pub unresponsive: bool,
    /// Never responds to the next requests with these paths, in this order.
    pub unanswered_paths: Vec<&'static str>,
    /// Such as `v1 beat 200`.
    pub log: Vec<String>,
}

pub struct MockServer {
    pub address: String,
    state: Arc<Mutex<MockState>>,
}

impl MockServer {
    pub async fn start(set_up: impl FnOnce(&mut MockState)) -> Self {
        let mut nacos = MockState {
            context_path: "/nacos",
            token_ttl: 18_000,
            ..MockState::default()
        };
        set_up(&mut nacos);
        let state = Arc::new(Mutex::new(nacos));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let app = axum::Router::new()
            .fallback(serve)
            .with_state(state.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { address, state }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, MockState> {
        self.state.lock()
    }

    pub fn build_config(&self, settings: &str) -> Config {
        super::build_config(&self.address, "orders", settings)
    }

    pub fn count_requests(&self, entry: &str) -> usize {
        self.lock_state()
            .log
            .iter()
            .filter(|line| line.contains(entry))
            .count()
    }
}

/// A healthy instance of some other application.
pub fn build_host(ip: &str, port: u16) -> Value {
    json!({"ip": ip, "port": port, "weight": 1.0, "healthy": true, "enabled": true, "clusterName": "DEFAULT", "metadata": {}})
}

async fn serve(
    State(state): State<Arc<Mutex<MockState>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Query(params): Query<Params>,
    form: String,
) -> (StatusCode, String) {
    let is_unanswered = {
        let nacos = &mut *state.lock();
        let is_next = (nacos.unanswered_paths.first()).is_some_and(|it| uri.path().ends_with(it));
        if is_next {
            nacos.unanswered_paths.remove(0);
        }
        is_next || nacos.unresponsive
    };
    if is_unanswered {
        return std::future::pending().await;
    }
    let nacos = &mut *state.lock();
    let path = uri
        .path()
        .strip_prefix(nacos.context_path)
        .unwrap_or_default();
    let request = match (method.as_str(), path) {
        ("POST", "/v1/auth/login") => "v1 login",
        ("POST", "/v1/ns/instance") => "v1 register",
        ("PUT", "/v1/ns/instance/beat") => "v1 beat",
        ("DELETE", "/v1/ns/instance") => "v1 remove",
        ("GET", "/v1/ns/instance/list") => "v1 list",
        ("POST", "/v3/auth/user/login") => "v3 login",
        ("POST", "/v3/client/ns/instance") if params.contains_key("heartBeat") => "v3 beat",
        ("POST", "/v3/client/ns/instance") => "v3 register",
        ("DELETE", "/v3/client/ns/instance") => "v3 remove",
        ("GET", "/v3/client/ns/instance/list") => "v3 list",
        ("GET", "/v1/cs/configs") => "v1 item",
        ("GET", "/v3/client/cs/config") => "v3 item",
        _ => return (StatusCode::NOT_FOUND, "<html>Not Found</html>".into()),
    };
    let token = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let is_signed = match request.ends_with("item") {
        true => headers.contains_key("spas-signature"),
        false => params.contains_key("signature"),
    };
    let (status, body) = match &nacos.stub_response {
        _ if nacos.requires_signature && !is_signed => (403, "signature missing".into()),
        Some((start, status, body)) if request.starts_with(start) => (*status, body.clone()),
        _ => nacos.build_response(request, token, &params, &form),
    };
    nacos.log.push(format!("{request} {status}"));
    (StatusCode::from_u16(status).unwrap(), body)
}

impl MockState {
    fn build_response(
        &mut self,
        request: &str,
        token: Option<&str>,
        params: &Params,
        form: &str,
    ) -> (u16, String) {
        let (api, call) = request.split_once(' ').unwrap();
        match (api, self.v1_error_status) {
            ("v1", Some(status)) => return (status, String::new()),
            ("v3", _) if !self.has_v3 => return (404, String::new()),
            _ => {}
        }
        if call == "login" {
            if token.is_some() || form != "username=app&password=hunter2+%26%23" {
                return (403, "user not found!".into());
            }
            let token = format!("hunter2-{}", self.log.len());
            self.tokens.push(token.clone());
            return (
                200,
                json!({"accessToken": token, "tokenTtl": self.token_ttl}).to_string(),
            );
        }
        if self.auth
            && !self
                .tokens
                .iter()
                .any(|valid| Some(valid.as_str()) == token)
        {
            return (403, "token invalid!".into());
        }
        if request == "v3 item" {
            let requested =
                ["namespaceId", "groupName", "dataId"].map(|name| params[name].as_str());
            let is_locked = self.locked_read_count > 0;
            self.locked_read_count -= usize::from(is_locked);
            let body = match self.item.filter(|(id, _)| *id == requested && !is_locked) {
                Some((_, content)) => json!({"code": 0, "data": {"content": content}}),
                None => json!({"code": 20004, "message": "resource not found", "data": null}),
            };
            return (200, body.to_string());
        }
        let port = params.get("port").map_or(0, |port| port.parse().unwrap());
        match call {
            "register" => {
                let mut host = build_host(&params["ip"], port);
                host["weight"] = serde_json::from_str(&params["weight"]).unwrap();
                host["metadata"] = serde_json::from_str(&params["metadata"]).unwrap();
                host["clusterName"] = json!(params["clusterName"]);
                self.hosts.insert(port, host);
            }
            "remove" => drop(self.hosts.remove(&port)),
            _ => {}
        }
        let listed: Vec<_> = self
            .hosts
            .values()
            .filter(|host| host["enabled"] == true)
            .collect();
        let body = match (api, call, self.hosts.contains_key(&port)) {
            ("v1", "list", _) => json!({"hosts": listed}),
            ("v1", "beat", true) => json!({"code": 10200}),
            ("v1", "beat", false) => json!({"code": 20404}),
            ("v1", ..) => return (200, "ok".into()),
            (_, "list", _) => json!({"code": 0, "data": listed}),
            (_, "beat", false) => json!({"code": 21003, "data": null}),
            _ => json!({"code": 0, "data": "ok"}),
        };
        (200, body.to_string())
    }
}
