//! The fault proxy behaves as the fault tests assume.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use nacos_partition_tests::{Fault, Proxy, run_with_timeout, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn start_proxy() -> (Proxy, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (
        Proxy::start(&listener.local_addr().unwrap().to_string()).await,
        listener,
    )
}

/// Returns the client's end and the server's.
async fn connect(proxy: &Proxy, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = TcpStream::connect(proxy.get_url()).await.unwrap();
    (
        client,
        run_with_timeout("the proxy connects", listener.accept())
            .await
            .unwrap()
            .0,
    )
}

async fn assert_delivered(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    from.write_all(bytes).await.unwrap();
    let mut received = vec![0; bytes.len()];
    run_with_timeout("the bytes arrive", to.read_exact(&mut received))
        .await
        .unwrap();
    assert_eq!(received, bytes);
}

async fn assert_not_delivered(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_all(b"x").await.unwrap();
    assert!(
        tokio::time::timeout(Duration::from_millis(200), to.read_u8())
            .await
            .is_err()
    );
}

async fn assert_reset(client: &mut TcpStream) {
    let error = run_with_timeout("the reset arrives", client.read_u8())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn delay_applies_in_each_direction() {
    let (proxy, listener) = start_proxy().await;
    let (mut client, mut server) = connect(&proxy, &listener).await;
    proxy.set_fault(Fault::Delay(Duration::from_millis(50)));
    let start = Instant::now();
    assert_delivered(&mut client, &mut server, b"ping").await;
    assert_delivered(&mut server, &mut client, b"pong").await;
    assert!(start.elapsed() >= Duration::from_millis(100));
}

#[tokio::test]
async fn reset_closes_open_connections_and_reset_fault_rejects_new_ones() {
    let (proxy, listener) = start_proxy().await;
    let (mut client, _server) = connect(&proxy, &listener).await;
    proxy.reset_connections();
    assert_reset(&mut client).await;

    let (mut client, mut server) = connect(&proxy, &listener).await;
    assert_delivered(&mut client, &mut server, b"ping").await;
    proxy.set_fault(Fault::Reset);
    assert_reset(&mut client).await;
    match TcpStream::connect(proxy.get_url()).await {
        Ok(mut client) => assert_reset(&mut client).await,
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

#[tokio::test]
async fn black_hole_delays_all_bytes_until_fault_ends() {
    let (proxy, listener) = start_proxy().await;
    let (mut client, mut server) = connect(&proxy, &listener).await;
    proxy.set_fault(Fault::BlackHole);
    assert_not_delivered(&mut client, &mut server).await;
    assert_not_delivered(&mut server, &mut client).await;
    proxy.set_fault(Fault::Pass);
    assert_eq!(
        run_with_timeout("the delayed byte arrives", server.read_u8())
            .await
            .unwrap(),
        b'x'
    );
}

#[tokio::test]
async fn requests_are_delivered_while_replies_are_dropped() {
    let (proxy, listener) = start_proxy().await;
    let (mut client, mut server) = connect(&proxy, &listener).await;
    proxy.set_fault(Fault::DropReplies);
    assert_delivered(&mut client, &mut server, b"ping").await;
    assert_not_delivered(&mut server, &mut client).await;
}

#[tokio::test]
async fn only_first_matching_request_loses_its_reply() {
    let (proxy, listener) = start_proxy().await;
    let (mut client, mut server) = connect(&proxy, &listener).await;
    proxy.drop_reply_to("COMMIT");
    assert_delivered(&mut client, &mut server, b"BEGIN; COM").await;
    assert_delivered(&mut server, &mut client, b"ok").await;
    assert_delivered(&mut client, &mut server, b"MIT").await;
    assert_not_delivered(&mut server, &mut client).await;
    wait_until("the loss is counted", async || {
        proxy.get_dropped_reply_count() == 1
    })
    .await;

    let (mut client, mut server) = connect(&proxy, &listener).await;
    assert_delivered(&mut client, &mut server, b"COMMIT").await;
    assert_delivered(&mut server, &mut client, b"ok").await;
}
