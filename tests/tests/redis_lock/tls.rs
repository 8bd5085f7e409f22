//! TLS, with a private CA and a client certificate.

use nacos_partition::redis_lock::ConnectOptions;

use super::*;

/// Writes `ca.pem`, and `node.pem` with `node.key` for both the server and the client.
const CREATE_CERTIFICATES: &str = "
    create='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
    $create -subj /CN=ca -keyout ca.key -out ca.pem
    $create -subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn certificates_are_checked_and_apply_to_discovered_nodes() {
    let directory = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-ec", CREATE_CERTIFICATES])
        .current_dir(&directory)
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let paths = ["ca.pem", "node.pem", "node.key"].map(|name| directory.path().join(name));
    let [ca, chain, key] = paths.each_ref().map(|path| path.to_str().unwrap());
    let files = [
        "--tls-ca-cert-file",
        ca,
        "--tls-cert-file",
        chain,
        "--tls-key-file",
        key,
    ];
    let server = Server::start_with(ServerKind::RedisTls, &files).await;
    let monitor = format!("sentinel monitor locks 127.0.0.1 {} 1", get_port(&server));
    let sentinel_options = format!(
        "tls-replication yes\ntls-ca-cert-file {ca}\ntls-cert-file {chain}\ntls-key-file {key}"
    );
    let sentinel =
        Server::start_with(ServerKind::RedisSentinel, &[&monitor, &sentinel_options]).await;

    let [ca, chain, key] = paths.map(|path| std::fs::read(path).unwrap());
    let url = server.get_url();
    assert_error_contains(RedisLock::connect([url]).await, "certificate");
    let options = ConnectOptions::new().with_ca_certificates(ca);
    assert!(
        options.connect([url]).await.is_err(),
        "the server requires a client certificate"
    );
    let options = options.with_client_certificate(chain, key);
    assert_error_contains(
        options
            .connect([url.replace("127.0.0.1", "localhost")])
            .await,
        "certificate",
    );
    assert_error_contains(
        options.connect([url.replace("rediss", "redis")]).await,
        "rediss://",
    );
    assert_error_contains(
        options.connect([format!("{url}#insecure")]).await,
        "not supported",
    );

    let guard = acquire(&options.connect([url]).await.unwrap(), "lock", LONG_TTL).await;
    let discovered = options.connect([sentinel.get_url()]).await.unwrap();
    assert!(
        discovered
            .try_acquire("lock", LONG_TTL)
            .await
            .unwrap()
            .is_none()
    );
    assert!(guard.release().await);
}
