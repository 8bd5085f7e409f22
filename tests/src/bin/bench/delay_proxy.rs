//! A TCP proxy that adds latency and does not limit bandwidth.
//!
//! The tests' proxy reads a chunk only after it has delivered the previous one, and tokio's timer
//! makes 1 ms about 2 ms. This one reads ahead, and sleeps on threads of its own.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use url::Url;

pub struct DelayProxy {
    /// The server's URL, with the proxy's address.
    pub url: String,
    _listener: JoinSet<io::Result<()>>,
}

impl DelayProxy {
    pub async fn start(server_url: &str, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut url = Url::parse(server_url)?;
        let server_addresses = url.socket_addrs(|| None)?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port()))
            .expect("the URL has a host");
        let accept_connections = async move {
            loop {
                let client = listener.accept().await?.0.into_std()?;
                client.set_nonblocking(false)?;
                let server = TcpStream::connect(&server_addresses[..])?;
                spawn_relay(client.try_clone()?, server.try_clone()?, delay)?;
                spawn_relay(server, client, delay)?;
            }
        };
        Ok(Self {
            url: url.into(),
            _listener: JoinSet::from_iter([accept_connections]),
        })
    }
}

/// Delivers each chunk `delay` after it was read, until either stream is closed.
fn spawn_relay(mut source: TcpStream, mut target: TcpStream, delay: Duration) -> io::Result<()> {
    target.set_nodelay(true)?;
    let (sender, receiver) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 * 1024];
        while let Ok(length @ 1..) = source.read(&mut buffer)
            && sender
                .send((Instant::now() + delay, buffer[..length].to_vec()))
                .is_ok()
        {}
    });
    thread::spawn(move || {
        for (deadline, chunk) in receiver {
            thread::sleep(deadline.saturating_duration_since(Instant::now()));
            target.write_all(&chunk)?;
        }
        target.shutdown(Shutdown::Write)
    });
    Ok(())
}
