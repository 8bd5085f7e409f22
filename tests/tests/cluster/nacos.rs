//! Incorrect instance lists, and instances that an operator edits.

use axum::routing::{get, post, put};
use axum::{Json, Router};
use nacos_partition_tests::cluster::{Cluster, Job, Nacos};
use nacos_partition_tests::{Db, wait_until};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    PORT_VARIABLE, assert_each_row_ran_once, create_cluster, find_nodes_by_keys, get_node_ids,
    join_nodes, process_rows,
};

on_dialects!([postgres, mysql]: inconsistent_lists_with_dead_node_lose_and_repeat_no_row);
on_dialects!([postgres]:
    empty_and_partial_lists_repeat_no_row_and_work_resumes,
    disabled_instance_gets_no_rows_until_enabled,
    console_weight_changes_shares_and_zero_drains_node,
    unregistered_nodes_use_weights_of_application_instances,
);

fn build_http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// The ports of the healthy instances of the cluster's service.
pub async fn list_healthy_ports(cluster: &Cluster) -> Vec<u16> {
    let Nacos {
        address, service, ..
    } = &cluster.nacos;
    let url = format!(
        "http://{address}/nacos/v1/ns/instance/list?serviceName={service}&healthyOnly=true"
    );
    let list: Value = build_http_client()
        .get(url)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    let port = |host: &Value| host["port"].as_u64().unwrap() as u16;
    list["hosts"].as_array().unwrap().iter().map(port).collect()
}

/// Edits an instance as the console does, which sends the metadata back.
async fn edit_instance(cluster: &Cluster, port: u16, field: &str, value: &str) {
    let metadata = ("metadata", r#"{"nacos-partition":"worker"}"#);
    send_instance_request(cluster, Method::PUT, port, &[metadata, (field, value)]).await;
}

async fn send_instance_request(
    cluster: &Cluster,
    method: Method,
    port: u16,
    fields: &[(&str, &str)],
) {
    let Nacos {
        address, service, ..
    } = &cluster.nacos;
    let request = build_http_client()
        .request(method, format!("http://{address}/nacos/v1/ns/instance"))
        .query(&[
            ("serviceName", service.as_str()),
            ("ip", "127.0.0.1"),
            ("ephemeral", "true"),
        ])
        .query(&[("port", port)])
        .query(fields);
    request.send().await.unwrap().error_for_status().unwrap();
}

/// Starts a node whose Nacos is a mock that lists `ports`. The returned sender replaces the list.
async fn start_with_mock_nacos(
    cluster: &mut Cluster,
    port: u16,
    ports: &[u16],
) -> watch::Sender<Vec<u16>> {
    let (sender, ports) = watch::channel(ports.to_vec());
    let host = |port: &u16| json!({"ip": "127.0.0.1", "port": port, "weight": 1, "healthy": true, "enabled": true, "clusterName": "DEFAULT"});
    let list = move || {
        std::future::ready(Json(
            json!({"hosts": Vec::from_iter(ports.borrow().iter().map(host))}),
        ))
    };
    let routes = Router::new()
        .route("/nacos/v1/ns/instance", post("ok").delete("ok"))
        .route(
            "/nacos/v1/ns/instance/beat",
            put(Json(json!({"code": 10200}))),
        )
        .route("/nacos/v1/ns/instance/list", get(list));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    cluster.nacos.address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes).into_future());
    cluster.set_env(PORT_VARIABLE, port);
    cluster.start(1).await;
    sender
}

async fn inconsistent_lists_with_dead_node_lose_and_repeat_no_row(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    cluster.insert_rows(Job::Mail, 1..=600, 150).await;
    start_with_mock_nacos(&mut cluster, 9001, &[9001, 9002, 9003]).await;
    start_with_mock_nacos(&mut cluster, 9002, &[9001, 9002]).await;
    cluster.wait_for_members(&[0, 1]).await;
    cluster.wait_until_completed(Job::Mail, "id > 0").await;
    assert_each_row_ran_once(&cluster).await;
}

async fn empty_and_partial_lists_repeat_no_row_and_work_resumes(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    let lists = [
        start_with_mock_nacos(&mut cluster, 9001, &[9001, 9002]).await,
        start_with_mock_nacos(&mut cluster, 9002, &[9001, 9002]).await,
    ];
    let set_listed_ports = |ports: &[u16]| {
        lists
            .iter()
            .for_each(|list| drop(list.send_replace(ports.to_vec())))
    };
    cluster.wait_for_members(&[0, 1]).await;
    let before = get_node_ids(&cluster);
    // These rows keep running through all changes of the list.
    cluster.insert_rows(Job::Mail, 1..=4, -1).await;

    set_listed_ports(&[]);
    wait_until("the member list is empty", async || {
        (0..2).all(|node| cluster[node].get_status().count == 0)
    })
    .await;
    cluster.insert_rows(Job::Mail, 5..=100, 0).await;
    set_listed_ports(&[9002]);
    cluster.wait_until_completed(Job::Mail, "id >= 5").await;
    assert_eq!(find_nodes_by_keys(&cluster, 5..=100), [1]);

    set_listed_ports(&[9001, 9002]);
    cluster.wait_for_members(&[0, 1]).await;
    cluster.release_handlers();
    process_rows(&cluster, Job::Mail, 101..=200).await;
    cluster.wait_until_completed(Job::Mail, "id > 0").await;
    assert_eq!(find_nodes_by_keys(&cluster, 101..=200), [0, 1]);
    assert_eq!(get_node_ids(&cluster), before);
    assert_each_row_ran_once(&cluster).await;
}

/// Starts nodes 0 and 1, on the ports 9001 and 9002.
async fn start_two_nodes(db: Db) -> Cluster {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    for port in [9001, 9002] {
        cluster.set_env(PORT_VARIABLE, port);
        join_nodes(&mut cluster, 1).await;
    }
    cluster
}

/// Waits for these numbers of slots, then checks that 120 new rows are divided in proportion.
async fn assert_shares(cluster: &Cluster, slots: [usize; 2]) {
    let count = slots.iter().sum::<usize>();
    let has_expected_slots = |node: usize| {
        let status = cluster[node].get_status();
        (status.own.map_or(0, |own| own.len()), status.count as usize) == (slots[node], count)
    };
    wait_until(&format!("the slots are {slots:?}"), async || {
        (0..2).all(has_expected_slots)
    })
    .await;
    let handled_count = cluster.read_calls().len() as i64;
    process_rows(cluster, Job::Mail, handled_count + 1..=handled_count + 120).await;
    let rows = |node: usize| {
        cluster[node]
            .read_calls()
            .iter()
            .filter(|call| call.key > handled_count)
            .count()
    };
    assert_eq!([0, 1].map(rows), slots.map(|slots| 120 * slots / count));
}

async fn disabled_instance_gets_no_rows_until_enabled(db: Db) {
    let cluster = start_two_nodes(db).await;
    edit_instance(&cluster, 9001, "enabled", "false").await;
    assert_shares(&cluster, [0, 1]).await;
    edit_instance(&cluster, 9001, "enabled", "true").await;
    assert_shares(&cluster, [1, 1]).await;
    assert_each_row_ran_once(&cluster).await;
}

async fn console_weight_changes_shares_and_zero_drains_node(db: Db) {
    let cluster = start_two_nodes(db).await;
    for (weight, slots) in [("3", [1, 3]), ("0", [1, 0]), ("2", [1, 2])] {
        edit_instance(&cluster, 9002, "weight", weight).await;
        assert_shares(&cluster, slots).await;
    }
    assert_each_row_ran_once(&cluster).await;
}

async fn unregistered_nodes_use_weights_of_application_instances(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    cluster.set_env("NACOS_PARTITION_NODE__REGISTER", false);
    for port in [9001, 9002] {
        cluster.set_env(PORT_VARIABLE, port);
        cluster.start(1).await;
    }
    // Repeated registration simulates the applications' heartbeats.
    let applications = async {
        loop {
            send_instance_request(&cluster, Method::POST, 9001, &[("weight", "2")]).await;
            send_instance_request(&cluster, Method::POST, 9002, &[("weight", "6")]).await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        () = applications => {}
        () = assert_shares(&cluster, [1, 3]) => {}
    }
    assert_each_row_ran_once(&cluster).await;
}
