//! The Redis lock, against real servers and across real processes.

mod fencing;
mod replication;
mod tls;

use std::process::Stdio;
use std::time::{Duration, Instant};

use nacos_partition::redis_lock::{Error, Guard, RedisLock};
use nacos_partition_tests::{
    Fault, PASSWORD, Proxy, Server, ServerKind, WAIT_TIMEOUT, get_service_address,
    run_with_timeout, wait_until,
};
use redis::FromRedisValue;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// For tests that wait for an expiry or a renewal.
const SHORT_TTL: Duration = Duration::from_secs(4);
/// Longer than any test waits, so that an expiry cannot be mistaken for a release.
const LONG_TTL: Duration = Duration::from_secs(600);

/// Returns the URLs of the first `count` shared servers, and a key that no other test uses.
fn get_urls_and_key(count: usize) -> (Vec<String>, String) {
    let urls = get_service_address("TEST_REDIS_URLS")
        .split(',')
        .take(count)
        .map(String::from)
        .collect();
    (urls, format!("lock:{}", fastrand::u64(..)))
}

async fn run_redis_command<T: FromRedisValue>(url: &str, arguments: &[&str]) -> T {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(WAIT_TIMEOUT))
        .set_response_timeout(Some(WAIT_TIMEOUT));
    let client = redis::Client::open(url).unwrap();
    let mut connection = client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap();
    redis::cmd(arguments[0])
        .arg(&arguments[1..])
        .query_async(&mut connection)
        .await
        .unwrap()
}

fn get_port(server: &Server) -> &str {
    server.get_url().rsplit(':').next().unwrap()
}

async fn get_token(url: &str, name: &str) -> Option<String> {
    run_redis_command(url, &["GET", name]).await
}

async fn acquire(locks: &RedisLock, name: &str, ttl: Duration) -> Guard {
    locks
        .acquire(name, ttl, WAIT_TIMEOUT)
        .await
        .unwrap()
        .expect("the lock is acquired before the timeout")
}

async fn assert_held_beyond_its_ttl(guard: &Guard) {
    assert!(
        tokio::time::timeout(SHORT_TTL + SHORT_TTL / 4, guard.lost())
            .await
            .is_err()
    );
    assert!(guard.is_held());
}

#[track_caller]
fn assert_error_contains<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let error = result.unwrap_err().to_string();
    assert!(
        error.contains(expected) && !error.contains(PASSWORD),
        "{error}"
    );
}

fn build_holder_command(urls: &[String], name: &str, ttl: Duration) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lock_holder"));
    command
        .args([name, &ttl.as_millis().to_string(), &urls.join(",")])
        .kill_on_drop(true);
    command
}

/// Starts a process and waits until it holds the lock.
async fn spawn_holder(urls: &[String], name: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = build_holder_command(urls, name, SHORT_TTL);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "acquired");
    (child, lines)
}

async fn send_signal(child: &Child, signal: &str) {
    let status = Command::new("kill")
        .args([signal, &child.id().unwrap().to_string()])
        .status();
    assert!(status.await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn contending_processes_lose_no_update() {
    for servers in [1, 3] {
        let (urls, name) = get_urls_and_key(servers);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "0").unwrap();
        let spawn = |_| {
            build_holder_command(&urls, &name, SHORT_TTL * 3)
                .arg("--count-in")
                .arg(file.path())
                .spawn()
                .unwrap()
        };
        for mut child in [(); 4].map(spawn) {
            assert!(child.wait().await.unwrap().success());
        }
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "200");
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn lock_and_set_nx_px_exclude_each_other() {
    let (urls, name) = get_urls_and_key(1);
    let locks = RedisLock::connect(&urls).await.unwrap();
    let set_nx_px = ["SET", &name, "java", "NX", "PX", "600000"];

    let guard = locks.try_acquire(&name, LONG_TTL).await.unwrap().unwrap();
    assert!(!run_redis_command::<bool>(&urls[0], &set_nx_px).await);
    assert!(guard.release().await);

    assert!(run_redis_command::<bool>(&urls[0], &set_nx_px).await);
    assert!(locks.try_acquire(&name, LONG_TTL).await.unwrap().is_none());
    let (start, wait) = (Instant::now(), Duration::from_millis(300));
    assert!(
        locks
            .acquire(&name, LONG_TTL, wait)
            .await
            .unwrap()
            .is_none()
    );
    assert!(start.elapsed() >= wait);
    assert_eq!(get_token(&urls[0], &name).await.unwrap(), "java");
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn dropped_guard_releases_lock_to_waiter() {
    let (urls, name) = get_urls_and_key(3);
    let locks = RedisLock::connect(&urls).await.unwrap();
    let guard = acquire(&locks, &name, LONG_TTL).await;
    let waiter = tokio::spawn(async move { locks.acquire(&name, LONG_TTL, Duration::MAX).await });
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!waiter.is_finished());
    drop(guard);
    assert!(
        run_with_timeout("the waiter acquires the lock", waiter)
            .await
            .unwrap()
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn lock_of_killed_holder_expires() {
    let (urls, name) = get_urls_and_key(3);
    let locks = RedisLock::connect(&urls).await.unwrap();
    let (mut child, _lines) = spawn_holder(&urls, &name).await;
    assert!(locks.try_acquire(&name, LONG_TTL).await.unwrap().is_none());
    child.kill().await.unwrap();
    assert!(acquire(&locks, &name, LONG_TTL).await.is_held());
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn holder_frozen_past_expiry_detects_loss_and_does_not_release_next_lock() {
    let (urls, name) = get_urls_and_key(1);
    let (mut child, mut lines) = spawn_holder(&urls, &name).await;
    send_signal(&child, "-STOP").await;
    let guard = acquire(&RedisLock::connect(&urls).await.unwrap(), &name, LONG_TTL).await;
    drop(child.stdin.take());
    send_signal(&child, "-CONT").await;
    assert_eq!(
        lines.next_line().await.unwrap().unwrap(),
        "held: false, released: false"
    );
    assert!(guard.release().await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn renewal_keeps_lock_beyond_ttl() {
    let (urls, name) = get_urls_and_key(1);
    let locks = RedisLock::connect(&urls).await.unwrap();
    let guard = acquire(&locks, &name, SHORT_TTL).await;
    assert_held_beyond_its_ttl(&guard).await;
    assert!(locks.try_acquire(&name, SHORT_TTL).await.unwrap().is_none());
    assert!(guard.release().await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn replaced_key_loses_lock_and_is_not_renewed_or_deleted() {
    let (urls, name) = get_urls_and_key(1);
    let guard = acquire(&RedisLock::connect(&urls).await.unwrap(), &name, SHORT_TTL).await;
    run_redis_command::<()>(&urls[0], &["SET", &name, "another"]).await;
    run_with_timeout("the guard reports the loss", guard.lost()).await;
    assert!(!guard.release().await);
    assert_eq!(
        run_redis_command::<i64>(&urls[0], &["PTTL", &name]).await,
        -1,
        "the key must exist and have no expiry"
    );
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn disconnected_holder_reports_loss_before_key_expires() {
    let (urls, name) = get_urls_and_key(1);
    let proxy = Proxy::start(&urls[0]).await;
    let guard = acquire(
        &RedisLock::connect([proxy.get_url()]).await.unwrap(),
        &name,
        SHORT_TTL,
    )
    .await;
    proxy.set_fault(Fault::BlackHole);
    let expiry = async {
        wait_until("the key expires", async || {
            get_token(&urls[0], &name).await.is_none()
        })
        .await;
        assert!(!guard.is_held());
    };
    tokio::join!(
        expiry,
        run_with_timeout("the guard reports the loss", guard.lost())
    );
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn unresponsive_connection_is_replaced_before_expiry() {
    let (urls, name) = get_urls_and_key(1);
    let proxy = Proxy::start(&urls[0]).await;
    let guard = acquire(
        &RedisLock::connect([proxy.get_url()]).await.unwrap(),
        &name,
        SHORT_TTL,
    )
    .await;
    proxy.drop_reply_to("EVAL");
    assert_held_beyond_its_ttl(&guard).await;
    assert_eq!(proxy.get_dropped_reply_count(), 1);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn acquire_with_lost_reply_leaves_no_key_even_if_cancelled() {
    let (urls, name) = get_urls_and_key(1);
    let proxy = Proxy::start(&urls[0]).await;
    let locks = RedisLock::connect([proxy.get_url()]).await.unwrap();
    proxy.drop_reply_to(&name);
    tokio::select! {
        biased;
        () = wait_until("the key is set", async || proxy.get_dropped_reply_count() == 1) => {}
        result = locks.try_acquire(&name, LONG_TTL) => assert!(result.is_err()),
    }
    wait_until("the key is removed", async || {
        get_token(&urls[0], &name).await.is_none()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn acquire_succeeds_if_connection_resets_after_key_is_set() {
    let (urls, name) = get_urls_and_key(1);
    let proxy = Proxy::start(&urls[0]).await;
    let locks = RedisLock::connect([proxy.get_url()]).await.unwrap();
    proxy.drop_reply_to(&name);
    let cut = async {
        wait_until("the key is set", async || {
            proxy.get_dropped_reply_count() == 1
        })
        .await;
        proxy.reset_connections();
    };
    let (result, ()) = tokio::join!(locks.try_acquire(&name, LONG_TTL), cut);
    assert!(result.unwrap().unwrap().release().await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn minority_grant_fails_and_is_released() {
    let (urls, name) = get_urls_and_key(2);
    run_redis_command::<()>(&urls[1], &["SET", &name, "another", "PX", "600000"]).await;
    // The rejection arrives last, so the first server has set the key by then.
    let slow = Proxy::start(&urls[1]).await;
    let locks = RedisLock::connect([&urls[0], slow.get_url()])
        .await
        .unwrap();
    slow.set_fault(Fault::Delay(Duration::from_millis(100)));
    assert!(locks.try_acquire(&name, LONG_TTL).await.unwrap().is_none());
    wait_until("the key is removed", async || {
        get_token(&urls[0], &name).await.is_none()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn lock_survives_loss_of_one_server_of_three_but_not_two() {
    let start = || Server::start(ServerKind::Redis);
    let (mut a, mut b, mut c) = tokio::join!(start(), start(), start());
    a.stop().await;
    let locks = RedisLock::connect([a.get_url(), b.get_url(), c.get_url()])
        .await
        .unwrap();
    let guard = acquire(&locks, "lock", SHORT_TTL).await;

    a.restart().await;
    wait_until("the restarted server has the key", async || {
        get_token(a.get_url(), "lock").await.is_some()
    })
    .await;
    b.kill().await;
    assert_held_beyond_its_ttl(&guard).await;
    assert!(locks.try_acquire("lock", LONG_TTL).await.unwrap().is_none());

    c.kill().await;
    run_with_timeout("the guard reports the loss", guard.lost()).await;
    let error = locks
        .try_acquire("other", LONG_TTL)
        .await
        .unwrap_err()
        .to_string();
    for dead in [&b, &c] {
        assert!(
            error.contains(dead.get_url().trim_start_matches("redis://")),
            "{error}"
        );
    }
    let connected = RedisLock::connect([a.get_url(), b.get_url(), c.get_url()]).await;
    assert!(matches!(connected, Err(Error::Unavailable(_))));
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn acquire_succeeds_after_restart_and_waits_through_outage() {
    let mut server = Server::start(ServerKind::Redis).await;
    let locks = RedisLock::connect([server.get_url()]).await.unwrap();
    server.restart().await;
    assert!(
        locks
            .try_acquire("first", LONG_TTL)
            .await
            .unwrap()
            .is_some()
    );
    server.kill().await;
    let (guard, ()) = tokio::join!(acquire(&locks, "second", LONG_TTL), server.restart());
    assert!(guard.release().await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn password_authenticates_and_is_never_printed() {
    let server = Server::start_with(ServerKind::Redis, &["--requirepass", PASSWORD]).await;
    let build_url = |password: &str| server.get_url().replace("://", &format!("://:{password}@"));
    let locks = RedisLock::connect([build_url(PASSWORD)]).await.unwrap();
    let guard = acquire(&locks, "lock", LONG_TTL).await;
    let wrong = RedisLock::connect([build_url(&format!("{PASSWORD}-not"))])
        .await
        .unwrap_err();
    let missing = RedisLock::connect([server.get_url()]).await.unwrap_err();
    assert!(wrong.to_string().contains("WRONGPASS"), "{wrong}");
    assert!(missing.to_string().contains("NOAUTH"), "{missing}");
    let output = format!("{locks:?} {guard:?} {wrong} {wrong:?}");
    assert!(!output.contains(PASSWORD), "{output}");
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn out_of_range_ttl_is_rejected_without_waiting() {
    let (urls, name) = get_urls_and_key(1);
    let locks = RedisLock::connect(&urls).await.unwrap();
    for ttl in [Duration::ZERO, Duration::MAX] {
        let result = run_with_timeout(
            "the TTL is rejected",
            locks.acquire(&name, ttl, Duration::MAX),
        )
        .await;
        assert!(
            result
                .unwrap_err()
                .to_string()
                .contains("from 100 ms to 24 h")
        );
    }
}

#[tokio::test]
async fn invalid_urls_are_rejected_without_being_quoted() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let valid_url = format!("redis://:hunter2@{address}");
    for (urls, expected) in [
        (vec![], "at least one"),
        (
            vec![valid_url.clone(), format!("{valid_url}/1")],
            "listed twice",
        ),
        (
            vec![valid_url.clone(), format!("http://:hunter2@{address}")],
            "number 2",
        ),
        (
            vec![format!("redis://:hunter2/x@{address}")],
            "percent-encode",
        ),
        (
            vec![format!("redis://{address}#hunter2@{address}")],
            "percent-encode",
        ),
    ] {
        let error = RedisLock::connect(urls).await.unwrap_err();
        assert!(
            matches!(&error, Error::Invalid(text) if text.contains(expected)),
            "{error}"
        );
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}
