//! Against a real server, r-nacos or Alibaba's.

use std::env::var;

use reqwest::Method;
use serde_json::Value;

use super::{
    assert_error_contains, build_config, build_instance, collect_lists, list_instances,
    start_watcher, start_weighted, wait_for_instances, wait_until,
};
use crate::Config;
use crate::nacos::api::Request;
use crate::nacos::client::Client;
use crate::nacos::{Instance, ItemReader};

/// A service with a unique name, on the server that requires authentication.
struct Service {
    name: String,
}

impl Service {
    fn new() -> Self {
        Self {
            name: format!("test-{}", uuid::Uuid::new_v4()),
        }
    }

    fn build_anonymous_config(&self, settings: &str) -> Config {
        build_config(&var("TEST_NACOS_AUTH_ADDR").unwrap(), &self.name, settings)
    }

    fn build_config(&self, settings: &str) -> Config {
        let (username, password) = get_credentials();
        self.build_anonymous_config(&format!(
            "username = '{username}'\npassword = '{password}'\n{settings}"
        ))
    }

    /// Sends an operator's request to the first of `paths`, for v3 and v1, that the server has.
    async fn send_admin_request(&self, method: Method, paths: [&str; 2], fields: &[(&str, &str)]) {
        let base = &self.build_config("").nacos.unwrap().servers[0];
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let (username, password) = get_credentials();
        let mut responses = Vec::new();
        for (login, path) in ["v3/auth/user/login", "v1/auth/login"]
            .into_iter()
            .zip(paths)
        {
            let login = http
                .post(format!("{base}{login}"))
                .form(&[("username", &username), ("password", &password)]);
            let login: Value = login.send().await.unwrap().json().await.unwrap_or_default();
            let request = http
                .request(method.clone(), format!("{base}{path}"))
                .bearer_auth(login["accessToken"].as_str().unwrap_or_default())
                .query(fields);
            let response = request.send().await.unwrap();
            if response.status().is_success() {
                return;
            }
            responses.push(response.text().await.unwrap());
        }
        panic!("no API accepted the request: {responses:?}");
    }

    /// Changes an instance on 127.0.0.1 as an operator or another application would.
    async fn modify_instance(&self, method: Method, port: u16, fields: &[(&str, &str)]) {
        let instance = [
            ("serviceName", self.name.as_str()),
            ("ip", "127.0.0.1"),
            ("port", &port.to_string()),
            ("ephemeral", "true"),
        ];
        let paths = ["v3/admin/ns/instance", "v1/ns/instance"];
        self.send_admin_request(method, paths, &[&instance, fields].concat())
            .await;
    }
}

fn get_credentials() -> (String, String) {
    (
        var("TEST_NACOS_USERNAME").unwrap(),
        var("TEST_NACOS_PASSWORD").unwrap(),
    )
}

const LOOPBACK: &str = "[node]\nip = '127.0.0.1'\n";

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn portless_workers_on_one_host_observe_joins_and_leaves() {
    let service = Service::new();
    let open = build_config(&var("TEST_NACOS_ADDR").unwrap(), &service.name, "");
    for config in [open, Service::new().build_config("")] {
        let (first, second) = (
            start_watcher(&config).await.unwrap(),
            start_watcher(&config).await.unwrap(),
        );
        let server = &config.nacos.as_ref().unwrap().servers[0];
        let route = std::net::TcpStream::connect(&*server.socket_addrs(|| None).unwrap()).unwrap();
        assert_eq!(first.get_address().ip(), route.local_addr().unwrap().ip());
        assert_ne!(first.get_address(), second.get_address());
        let both = [build_instance(&first, 1.0), build_instance(&second, 1.0)];
        wait_for_instances(&first, &both).await;
        wait_for_instances(&second, &both).await;
        second.stop().await;
        wait_for_instances(&first, &both[..1]).await;
        first.stop().await;
        wait_until(async || list_instances(&config).await.unwrap().is_empty()).await;
    }
}

/// Twelve polls take longer than the heartbeat timeout plus the server's check interval.
#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn namespaces_groups_and_clusters_are_isolated_and_stay_listed() {
    let service = Service::new();
    let mut watchers = Vec::new();
    for settings in ["", "namespace = 'dev'", "group = 'jobs'", "cluster = 'HZ'"] {
        watchers.push(
            start_watcher(&service.build_config(settings))
                .await
                .unwrap(),
        );
    }
    let checks = watchers.iter().map(async |watcher| {
        let expected = [build_instance(watcher, 1.0)];
        wait_for_instances(watcher, &expected).await;
        assert_eq!(collect_lists(watcher, 12).await, vec![expected; 12]);
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn missing_or_wrong_credentials_error_names_the_keys() {
    let service = Service::new();
    assert_error_contains(
        start_watcher(&service.build_anonymous_config("")).await,
        &["requires a login", "`nacos.username`"],
    );
    let wrong = service.build_anonymous_config("username = 'nobody'\npassword = 'hunter2'");
    assert_error_contains(
        start_watcher(&wrong).await,
        &["refused the login", "`nacos.password`"],
    );
    assert_eq!(list_instances(&service.build_config("")).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn wrong_context_path_is_named_in_error() {
    let wrong = build_config(
        &var("TEST_NACOS_ADDR").unwrap(),
        "orders",
        "context_path = '/registry'",
    );
    assert_error_contains(start_watcher(&wrong).await, &["context path"]);
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn weight_change_is_published() {
    let (watcher, weight) = start_weighted(&Service::new().build_config(""))
        .await
        .unwrap();
    for next in [2.3, 0.0, 1.0] {
        weight.send_replace(next);
        wait_for_instances(&watcher, &[build_instance(&watcher, next)]).await;
    }
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn console_changes_to_enabled_and_weight_persist() {
    let service = Service::new();
    let watcher = start_watcher(&service.build_config(LOOPBACK))
        .await
        .unwrap();
    let port = watcher.get_address().port();
    wait_for_instances(&watcher, &[build_instance(&watcher, 1.0)]).await;

    // The console sends the metadata back with each edit.
    let metadata = ("metadata", r#"{"nacos-partition":"portless-worker"}"#);
    service
        .modify_instance(Method::PUT, port, &[("enabled", "false"), metadata])
        .await;
    wait_for_instances(&watcher, &[]).await;
    assert!(collect_lists(&watcher, 4).await.iter().all(Vec::is_empty));

    service
        .modify_instance(
            Method::PUT,
            port,
            &[("enabled", "true"), ("weight", "5"), metadata],
        )
        .await;
    let expected = [build_instance(&watcher, 5.0)];
    wait_for_instances(&watcher, &expected).await;
    assert_eq!(collect_lists(&watcher, 3).await, vec![expected; 3]);
}

/// Simulates a restart of Nacos.
#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn lost_instance_is_restored_with_weight_and_metadata() {
    let config = Service::new().build_config("[node]\nweight = 3");
    let watcher = start_watcher(&config).await.unwrap();
    let mut client = Client::new(config.nacos.as_ref().unwrap()).unwrap();
    wait_for_instances(&watcher, &[build_instance(&watcher, 3.0)]).await;
    // Repeat until a list omits the instance, as after a restart: a heartbeat may recreate it
    // first.
    wait_until(async || {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let deregister = Request::Deregister(watcher.get_address());
        client.send_request(deregister).await.unwrap();
        collect_lists(&watcher, 1).await[0].is_empty()
    })
    .await;

    wait_for_instances(&watcher, &[build_instance(&watcher, 3.0)]).await;
    assert!(client.list_hosts().await.unwrap()[0].is_worker());
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn shared_service_rejects_portless_worker_and_accepts_unregistered_node() {
    let service = Service::new();
    service.modify_instance(Method::POST, 8080, &[]).await;
    let application = [Instance {
        ip: "127.0.0.1".into(),
        port: 8080,
        weight: 1.0,
    }];
    let portless = service.build_config("");
    wait_until(async || list_instances(&portless).await.unwrap() == application).await;
    assert_error_contains(
        start_watcher(&portless).await,
        &["127.0.0.1:8080", "`nacos.service`", "`node.port`"],
    );

    service.modify_instance(Method::POST, 8080, &[]).await;
    let mut config = service.build_config(&format!("{LOOPBACK}port = 8080\nregister = false"));
    // The list would show this, if the node registered.
    config.node.weight = 2.0;
    let observer = start_watcher(&config).await.unwrap();
    assert_eq!(
        collect_lists(&observer, 2).await,
        vec![application.clone(); 2]
    );
    observer.stop().await;
    assert_eq!(list_instances(&portless).await.unwrap(), application);
}

#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn config_item_is_read_from_its_namespace_and_group_after_a_login() {
    let service = Service::new();
    let data_id = format!("{}.toml", service.name);
    let read_item = async |settings: &str| {
        let config = service.build_config(&format!("data_id = '{data_id}'\n{settings}"));
        let mut reader = ItemReader::new(&config.nacos.unwrap()).unwrap();
        String::from_utf8(reader.read_content().await.unwrap()).unwrap()
    };
    let content = "# 任务\n[jobs.settle]\nrate = '5/s'\n";
    let fields = [
        ("dataId", &*data_id),
        ("content", content),
        ("groupName", "shop"),
        ("namespaceId", "dev"),
        // The names of v1.
        ("group", "shop"),
        ("tenant", "dev"),
    ];
    let paths = ["v3/admin/cs/config", "v1/cs/configs"];
    service
        .send_admin_request(Method::POST, paths, &fields)
        .await;

    // Alibaba's server fills its cache after it has responded.
    wait_until(async || read_item("namespace = 'dev'\ngroup = 'shop'").await == content).await;
    assert_eq!(read_item("group = 'shop'").await, "");
    assert_eq!(read_item("namespace = 'dev'").await, "");
}

/// The server checks no signature, but must take the grouped name for the same service.
#[tokio::test]
#[ignore = "needs Nacos: run tests/run"]
async fn signed_and_unsigned_nodes_share_one_service() {
    let (address, service) = (var("TEST_NACOS_ADDR").unwrap(), Service::new());
    let start = async |settings| {
        let config = build_config(
            &address,
            &service.name,
            &format!("group = 'jobs'\n{settings}"),
        );
        start_watcher(&config).await.unwrap()
    };
    let (signed, unsigned) = (start(super::signature::ACCESS_KEY).await, start("").await);
    let both = [build_instance(&signed, 1.0), build_instance(&unsigned, 1.0)];
    wait_for_instances(&signed, &both).await;
    wait_for_instances(&unsigned, &both).await;
    signed.stop().await;
    wait_for_instances(&unsigned, &both[1..]).await;
}
