//! Replicas, Sentinel and Cluster.

use std::collections::HashMap;
use std::io::Write;

use nacos_partition::redis_lock::ConnectOptions;

use super::fencing::{HIGH_COUNTER, draw_token, set_high_counter};
use super::*;

fn add_password(url: &str) -> String {
    url.replace("://", &format!("://:{PASSWORD}@"))
}

async fn wait_for_reply(url: &str, command: &[&str], expected: &str) {
    wait_until(&format!("{command:?} returns {expected}"), async || {
        format!(
            "{:?}",
            run_redis_command::<redis::Value>(url, command).await
        )
        .contains(expected)
    })
    .await;
}

/// Starts a primary and its replica, which both require [`PASSWORD`].
async fn start_replicated_pair() -> (Server, Server) {
    let login = ["--requirepass", PASSWORD, "--masterauth", PASSWORD];
    let primary = Server::start_with(ServerKind::Redis, &login).await;
    let arguments = [
        &login[..],
        &["--replicaof", "127.0.0.1", get_port(&primary)],
    ]
    .concat();
    let replica = Server::start_with(ServerKind::Redis, &arguments).await;
    wait_for_reply(
        &add_password(primary.get_url()),
        &["INFO", "replication"],
        "state=online",
    )
    .await;
    (primary, replica)
}

/// Starts a Sentinel that detects no failure until a test lowers `down-after-milliseconds`.
async fn start_sentinel(primary: &Server, more_lines: &[&str]) -> Server {
    let monitor = format!("sentinel monitor locks 127.0.0.1 {} 1", get_port(primary));
    let login = format!("sentinel auth-pass locks {PASSWORD}");
    let lines = [
        &monitor,
        &login,
        "sentinel down-after-milliseconds locks 600000",
        // A failover is aborted if the replica's INFO is late, and repeated after twice this time.
        "sentinel failover-timeout locks 15000",
    ];
    Server::start_with(
        ServerKind::RedisSentinel,
        &[&lines[..], more_lines].concat(),
    )
    .await
}

async fn wait_until_sentinel_knows_replica(sentinel_url: &str) {
    wait_until("the Sentinel has read the replica's state", async || {
        let replicas: Vec<HashMap<String, String>> =
            run_redis_command(sentinel_url, &["SENTINEL", "REPLICAS", "locks"]).await;
        replicas.iter().any(|it| it["master-link-status"] == "ok")
    })
    .await;
}

/// Repeats an attempt that fails for another cause, such as a timeout. None may succeed.
async fn wait_for_acquire_error(locks: &RedisLock, expected: &str) {
    wait_until(&format!("an error contains `{expected}`"), async || {
        let name = format!("lock:{}", fastrand::u64(..));
        let error = locks.try_acquire(&name, LONG_TTL).await.unwrap_err();
        assert!(!error.to_string().contains(PASSWORD), "{error}");
        error.to_string().contains(expected)
    })
    .await;
}

/// Waits through the failover until a server answers, which must deny a second holder.
async fn assert_still_taken(locks: &RedisLock, name: &str) {
    wait_until("the new primary answers", async || {
        let result = locks.try_acquire(name, LONG_TTL).await;
        assert!(!matches!(result, Ok(Some(_))), "the lock has two holders");
        result.is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn acquisition_and_renewal_count_only_once_replica_has_them() {
    let (primary, mut replica) = start_replicated_pair().await;
    let [primary_url, replica_url] = [&primary, &replica].map(|it| add_password(it.get_url()));
    let refusal = RedisLock::connect([&replica_url]).await;
    assert!(matches!(refusal, Err(Error::Invalid(_))));
    assert_error_contains(refusal, "is a replica");

    let locks = RedisLock::connect([&primary_url]).await.unwrap();
    let guard = acquire(&locks, "held", SHORT_TTL).await;
    assert!(get_token(&replica_url, "held").await.is_some());
    replica.freeze().await;
    run_with_timeout("the guard reports the loss", guard.lost()).await;
    wait_for_acquire_error(&locks, "0 of 1 replicas").await;

    let options = ConnectOptions::new().with_replica_count(0);
    let unreplicated = options.connect([&primary_url]).await.unwrap();
    assert!(
        acquire(&unreplicated, "new", LONG_TTL)
            .await
            .release()
            .await
    );

    replica.resume().await;
    run_redis_command::<()>(&primary_url, &["ACL", "SETUSER", "default", "-wait"]).await;
    wait_for_acquire_error(&locks, "refuses WAIT").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn sentinel_failover_keeps_holder_and_counter() {
    let (mut primary, _replica) = start_replicated_pair().await;
    let sentinel = start_sentinel(&primary, &[]).await;
    wait_until_sentinel_knows_replica(sentinel.get_url()).await;
    let unreachable = Proxy::start(sentinel.get_url()).await;
    unreachable.set_fault(Fault::Reset);
    let urls = [unreachable.get_url(), sentinel.get_url()].map(|url| add_password(url) + "/2");
    let options = ConnectOptions::new().with_master_name("locks");
    let locks = options.connect(&urls).await.unwrap();
    set_high_counter(&(add_password(primary.get_url()) + "/2"), "lock").await;
    let guard = acquire(&locks, "lock", LONG_TTL).await;
    assert_eq!(guard.fetch_fencing_token().await.unwrap(), HIGH_COUNTER + 1);

    primary.kill().await;
    let set_timeout = [
        "SENTINEL",
        "SET",
        "locks",
        "down-after-milliseconds",
        "2000",
    ];
    run_redis_command::<()>(sentinel.get_url(), &set_timeout).await;
    assert_still_taken(&locks, "lock").await;
    assert!(guard.release().await);
    assert_eq!(draw_token(&locks, "lock").await, HIGH_COUNTER + 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn primary_that_is_cut_off_from_promotable_replica_grants_no_lock() {
    let (primary, _replica) = start_replicated_pair().await;
    let primary_url = add_password(primary.get_url());
    let login = format!("requirepass {PASSWORD}");
    let sentinel = start_sentinel(&primary, &[&login]).await;
    let sentinel_url = add_password(sentinel.get_url());
    wait_until_sentinel_knows_replica(&sentinel_url).await;
    // With one master and one password, the URL is enough.
    let locks = RedisLock::connect([&sentinel_url]).await.unwrap();
    assert!(acquire(&locks, "lock", LONG_TTL).await.release().await);

    let run_on_primary =
        async |command: &[&str]| run_redis_command::<()>(&primary_url, command).await;
    run_on_primary(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await;
    run_on_primary(&["CLIENT", "KILL", "TYPE", "replica"]).await;
    wait_for_reply(&primary_url, &["INFO", "replication"], "connected_slaves:0").await;
    let options = ConnectOptions::new().with_sentinel_login(None, PASSWORD);
    let connect = async |name| {
        options
            .clone()
            .with_master_name(name)
            .connect([&sentinel_url])
            .await
    };
    let locks = connect("locks").await.unwrap();
    wait_for_acquire_error(&locks, "0 of 1 replicas").await;

    assert_error_contains(connect("typo").await, "no master named `typo`");
    let run_on_sentinel =
        async |command: &[&str]| run_redis_command::<()>(&sentinel_url, command).await;
    run_on_sentinel(&["SENTINEL", "SET", "locks", "quorum", "2"]).await;
    assert_error_contains(connect("locks").await, "NOQUORUM");
    run_on_sentinel(&[
        "SENTINEL",
        "MONITOR",
        "other",
        "127.0.0.1",
        get_port(&primary),
        "2",
    ])
    .await;
    assert_error_contains(
        RedisLock::connect([&sentinel_url]).await,
        "choose one with `with_master_name`",
    );
    assert_error_contains(
        RedisLock::connect([&primary_url, &sentinel_url]).await,
        "another kind",
    );
    let options = options.with_master_name("locks");
    assert_error_contains(options.connect([&primary_url]).await, "is not a Sentinel");
}

/// Starts a mock Sentinel that promotes `ports[1]`, the only replica of `ports[0]`, after the first
/// command of each lookup. Returns its URL.
fn start_sentinel_in_failover(ports: [String; 2]) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let serve = move |mut stream: std::net::TcpStream| {
        let (mut parser, mut is_promoted) = (redis::Parser::new(), false);
        while let Ok(command) = parser.parse_value(&stream) {
            let command: Vec<String> = redis::from_redis_value(command).unwrap();
            let port = &ports[usize::from(is_promoted)];
            let reply = match command[1].as_str() {
                "default" => "+redis_mode:sentinel\r\n",
                "GET-MASTER-ADDR-BY-NAME" => &format!("*2\r\n+127.0.0.1\r\n+{port}\r\n"),
                "REPLICAS" if is_promoted => "*0\r\n",
                "REPLICAS" => "*1\r\n*4\r\n+flags\r\n+slave\r\n+master-host\r\n+127.0.0.1\r\n",
                _ => "+OK\r\n",
            };
            is_promoted = command[0] == "SENTINEL" && command[1] != "CKQUORUM";
            let _ = stream.write_all(reply.as_bytes());
        }
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    url
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn failover_during_sentinel_lookup_grants_no_lock_on_former_primary() {
    // The former primary has no replica, as after a promotion.
    let (urls, _) = get_urls_and_key(2);
    let ports = [0, 1].map(|index| urls[index].rsplit(':').next().unwrap().to_owned());
    let expected = format!(":{}: 0 of 1 replicas", ports[1]);
    let options = ConnectOptions::new().with_master_name("locks");
    let locks = options.connect([start_sentinel_in_failover(ports)]).await;
    wait_for_acquire_error(&locks.unwrap(), &expected).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn cluster_routes_each_key_and_failover_keeps_holder() {
    let arguments = [
        "--cluster-enabled",
        "yes",
        "--repl-ping-replica-period",
        "1",
    ];
    let start = || Server::start_with(ServerKind::Redis, &arguments);
    let mut nodes = futures_util::future::join_all([start(), start(), start(), start()]).await;
    let urls = Vec::from_iter(nodes.iter().map(|node| node.get_url().to_owned()));
    let slot_ranges = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];
    for (index, [first, last]) in slot_ranges.into_iter().enumerate() {
        let epoch = (index + 1).to_string();
        run_redis_command::<()>(&urls[index], &["CLUSTER", "SET-CONFIG-EPOCH", &epoch]).await;
        run_redis_command::<()>(&urls[index], &["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
    }
    for (index, node) in nodes.iter().enumerate() {
        let bus_port = (get_port(node).parse::<u16>().unwrap() + 1).to_string();
        for url in &urls[..index] {
            run_redis_command::<()>(
                url,
                &["CLUSTER", "MEET", "127.0.0.1", get_port(node), &bus_port],
            )
            .await;
        }
    }
    let first_id: String = run_redis_command(&urls[0], &["CLUSTER", "MYID"]).await;
    wait_for_reply(&urls[3], &["CLUSTER", "SLOTS"], &first_id).await;
    run_redis_command::<()>(&urls[3], &["CLUSTER", "REPLICATE", &first_id]).await;
    let replica_id: String = run_redis_command(&urls[3], &["CLUSTER", "MYID"]).await;
    for url in &urls {
        wait_for_reply(url, &["CLUSTER", "INFO"], "cluster_state:ok").await;
        wait_for_reply(url, &["CLUSTER", "SLOTS"], &replica_id).await;
    }

    // The only URL is that of the node that is killed.
    let locks = RedisLock::connect([&urls[0]]).await.unwrap();
    // These keys are in the slots 3300, 7365, 15495, 7365 and 3300.
    for name in ["b", "c", "a", "order:{c}:1", "{b}"] {
        assert!(draw_token(&locks, name).await > 0);
    }
    set_high_counter(&urls[0], "b").await;
    let guard = acquire(&locks, "b", LONG_TTL).await;
    assert_eq!(guard.fetch_fencing_token().await.unwrap(), HIGH_COUNTER + 1);
    nodes[0].kill().await;
    for url in &urls[1..] {
        run_redis_command::<()>(url, &["CONFIG", "SET", "cluster-node-timeout", "2000"]).await;
    }
    assert_still_taken(&locks, "b").await;
    assert!(guard.release().await);
    assert_eq!(draw_token(&locks, "b").await, HIGH_COUNTER + 2);
}
