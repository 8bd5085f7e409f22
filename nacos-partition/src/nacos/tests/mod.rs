mod client;
mod config_item;
mod mirror;
mod mock;
mod nacos3;
mod real;
mod signature;
mod watcher;

use std::time::Duration;

use tokio::sync::watch;

use super::{Instance, NacosError, Watcher};
use crate::Config;

/// Allows for an overloaded machine; only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// `settings` continues the `[nacos]` table.
fn build_config(server_addr: &str, service: &str, settings: &str) -> Config {
    let text = format!(
        "[database]\nurl = 'sqlite:unused'\n[nacos]\nserver_addr = '{server_addr}'\nservice = '{service}'\n{settings}"
    );
    text.parse().unwrap()
}

async fn start_watcher(config: &Config) -> Result<Watcher, NacosError> {
    Ok(start_weighted(config).await?.0)
}

async fn start_weighted(config: &Config) -> Result<(Watcher, watch::Sender<f64>), NacosError> {
    let (weight, receiver) = watch::channel(config.node.weight);
    Ok((
        Watcher::start(config.nacos.as_ref().unwrap(), &config.node, receiver).await?,
        weight,
    ))
}

async fn list_instances(config: &Config) -> Result<Vec<Instance>, NacosError> {
    super::list_instances(config.nacos.as_ref().unwrap()).await
}

fn build_instance(watcher: &Watcher, weight: f64) -> Instance {
    let address = watcher.get_address();
    Instance {
        ip: address.ip().to_string(),
        port: address.port(),
        weight,
    }
}

/// Waits until the watcher lists exactly these, in any order.
async fn wait_for_instances(watcher: &Watcher, expected: &[Instance]) {
    let is_expected = |list: &Vec<Instance>| {
        list.len() == expected.len() && expected.iter().all(|instance| list.contains(instance))
    };
    let mut instances = watcher.subscribe_instances();
    let seen = tokio::time::timeout(
        WAIT_TIMEOUT,
        instances.wait_for(|list| list.as_ref().is_some_and(is_expected)),
    )
    .await
    .is_ok_and(|seen| seen.is_ok());
    assert!(
        seen,
        "expected {expected:?}, but the list is {:?}",
        *instances.borrow()
    );
}

/// Waits for the next `count` lists, and returns them.
async fn collect_lists(watcher: &Watcher, count: usize) -> Vec<Vec<Instance>> {
    let mut instances = watcher.subscribe_instances();
    instances.mark_unchanged();
    let mut lists = Vec::new();
    while lists.len() < count {
        tokio::time::timeout(WAIT_TIMEOUT, instances.changed())
            .await
            .unwrap()
            .unwrap();
        lists.extend(instances.borrow_and_update().clone());
    }
    lists
}

async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(WAIT_TIMEOUT, wait)
        .await
        .expect("timed out waiting for the condition");
}

/// Every password and token in these tests contains `hunter2`.
#[track_caller]
fn assert_error_contains<T>(result: Result<T, NacosError>, fragments: &[&str]) {
    let error = result.err().expect("an error");
    let message = error.to_string();
    assert!(
        !format!("{message} {error:?}").contains("hunter2"),
        "{error:?}"
    );
    for fragment in fragments {
        assert!(message.contains(fragment), "no {fragment:?} in: {message}");
    }
}
