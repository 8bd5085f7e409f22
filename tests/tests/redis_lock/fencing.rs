//! Fencing tokens.

use super::*;

/// Far above any server's time in microseconds, so that only the counter explains a higher token.
pub const HIGH_COUNTER: u64 = 8_000_000_000_000_000;

pub async fn set_high_counter(url: &str, name: &str) {
    let key = format!("{name}:fencing:{{{name}}}");
    run_redis_command::<()>(url, &["SET", &key, &HIGH_COUNTER.to_string()]).await;
}

pub async fn draw_token(locks: &RedisLock, name: &str) -> u64 {
    let guard = acquire(locks, name, LONG_TTL).await;
    let token = guard.fetch_fencing_token().await.unwrap();
    assert_eq!(guard.fetch_fencing_token().await.unwrap(), token);
    assert!(guard.release().await);
    token
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn token_rises_with_each_holder_and_after_counter_is_lost() {
    let (urls, name) = get_urls_and_key(1);
    let locks = RedisLock::connect(&urls).await.unwrap();
    let key = format!("{name}:fencing:{{{name}}}");
    let first_token = draw_token(&locks, &name).await;
    assert!(run_redis_command::<i64>(&urls[0], &["TTL", &key]).await > 0);
    run_redis_command::<()>(&urls[0], &["DEL", &key]).await;
    assert!(draw_token(&locks, &name).await > first_token);

    set_high_counter(&urls[0], &name).await;
    assert_eq!(draw_token(&locks, &name).await, HIGH_COUNTER + 1);
    assert_eq!(draw_token(&locks, &name).await, HIGH_COUNTER + 2);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn token_rises_when_next_majority_lacks_highest_counter() {
    let (urls, name) = get_urls_and_key(3);
    set_high_counter(&urls[0], &name).await;
    let mut previous_token = HIGH_COUNTER;
    for unreachable_index in [2, 0] {
        let proxy = Proxy::start(&urls[unreachable_index]).await;
        proxy.set_fault(Fault::Reset);
        let mut urls = urls.clone();
        urls[unreachable_index] = proxy.get_url().to_owned();
        let token = draw_token(&RedisLock::connect(&urls).await.unwrap(), &name).await;
        assert!(token > previous_token, "{token} after {previous_token}");
        previous_token = token;
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn former_holder_draws_no_token() {
    let (urls, name) = get_urls_and_key(1);
    let guard = acquire(&RedisLock::connect(&urls).await.unwrap(), &name, LONG_TTL).await;
    run_redis_command::<()>(&urls[0], &["SET", &name, "another"]).await;
    assert!(matches!(
        guard.fetch_fencing_token().await,
        Err(Error::Lost)
    ));
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn user_with_key_prefix_and_without_info_gets_lock_and_token() {
    let (urls, name) = get_urls_and_key(1);
    let user = name.replace(':', "-");
    let rules = [
        "ACL",
        "SETUSER",
        &user,
        "on",
        ">secret",
        "~lock:*",
        "+@all",
        "-@dangerous",
    ];
    run_redis_command::<()>(&urls[0], &rules).await;
    let url = urls[0].replace("://", &format!("://{user}:secret@"));
    assert!(draw_token(&RedisLock::connect([url]).await.unwrap(), &name).await > 0);
}
