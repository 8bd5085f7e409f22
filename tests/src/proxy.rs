//! A TCP proxy on loopback that injects network faults between a client and a server.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use url::Url;

/// A network fault, which applies to open connections and to new ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// No fault.
    #[default]
    Pass,
    /// Each chunk of bytes is delayed by this duration, in each direction.
    Delay(Duration),
    /// Every connection is reset.
    Reset,
    /// Nothing is delivered, not even a close. As with TCP, it is delivered when the fault ends.
    BlackHole,
    /// Requests are delivered and replies are dropped, as are all later replies on that connection.
    DropReplies,
}

/// A proxy to one server. Dropping it closes its connections.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    address: SocketAddr,
    network: Arc<Network>,
    listener: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Network {
    /// The `host:port` that new connections reach.
    target: Mutex<String>,
    fault: watch::Sender<Fault>,
    resets: watch::Sender<()>,
    trigger: Mutex<Option<Vec<u8>>>,
    dropped_reply_count: AtomicUsize,
    /// `None` until recording starts.
    recorded_requests: Mutex<Option<Vec<u8>>>,
}

impl Proxy {
    /// Starts a proxy to a server, given as a URL with a port or as `host:port`.
    pub async fn start(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let (target, url) = replace_address(server, address);
        let network = Arc::<Network>::default();
        *network.target.lock().unwrap() = target;
        let shared = Arc::clone(&network);
        let listener = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.expect("the proxy accepts");
                let target = shared.target.lock().unwrap().clone();
                connections.spawn(serve_connection(client, target, Arc::clone(&shared)));
                while connections.try_join_next().is_some() {}
            }
        });
        Self {
            url,
            address,
            network,
            listener,
        }
    }

    /// The `server` argument of [`start`](Self::start), with the proxy's address substituted.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Where the proxy listens.
    pub fn get_address(&self) -> SocketAddr {
        self.address
    }

    /// Sends new connections to another server, as a change of DNS does. Open ones stay.
    pub fn set_target(&self, server: &str) {
        *self.network.target.lock().unwrap() = replace_address(server, self.address).0;
    }

    /// Applies a fault until the next call.
    pub fn set_fault(&self, fault: Fault) {
        self.network.fault.send_replace(fault);
        if fault == Fault::Reset {
            self.reset_connections();
        }
    }

    /// Resets the connections that are open now.
    pub fn reset_connections(&self) {
        self.network.resets.send_replace(());
    }

    /// Delivers the next request that contains `bytes`, and drops all later replies on its
    /// connection.
    pub fn drop_reply_to(&self, bytes: impl AsRef<[u8]>) {
        *self.network.trigger.lock().unwrap() = Some(bytes.as_ref().to_vec());
    }

    /// The number of connections that have dropped a reply, which shows that the server has
    /// executed the request.
    pub fn get_dropped_reply_count(&self) -> usize {
        self.network.dropped_reply_count.load(SeqCst)
    }

    /// Starts recording the bytes that clients send.
    pub fn start_recording(&self) {
        *self.network.recorded_requests.lock().unwrap() = Some(Vec::new());
    }

    /// The bytes that clients have sent since [`start_recording`](Self::start_recording), as text.
    pub fn get_recorded_requests(&self) -> String {
        let requests = self.network.recorded_requests.lock().unwrap();
        String::from_utf8_lossy(requests.as_ref().expect("recording has started")).into_owned()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// Returns the server's `host:port`, and `server` with the address replaced by `proxy`.
pub(crate) fn replace_address(server: &str, proxy: SocketAddr) -> (String, String) {
    if !server.contains("://") {
        return (server.to_owned(), proxy.to_string());
    }
    let mut url = Url::parse(server).expect("the server's URL is valid");
    let target = format!(
        "{}:{}",
        url.host_str().expect("a host"),
        url.port().expect("a port")
    );
    url.set_ip_host(proxy.ip()).expect("the URL has a host");
    url.set_port(Some(proxy.port()))
        .expect("the URL has a port");
    // MySQL negotiates TLS by default, which would hide requests from `drop_reply_to`.
    if url.scheme() == "mysql" && !url.query_pairs().any(|(name, _)| name.starts_with("ssl")) {
        url.query_pairs_mut().append_pair("ssl-mode", "disabled");
    }
    (target, url.into())
}

async fn serve_connection(
    mut client: TcpStream,
    target: String,
    network: Arc<Network>,
) -> io::Result<()> {
    let mut resets = network.resets.subscribe();
    let closed_normally = tokio::select! {
        biased;
        _ = resets.changed() => false,
        result = relay_traffic(&mut client, &target, &network) => result.is_ok(),
    };
    if !closed_normally {
        client.set_zero_linger()?;
    }
    Ok(())
}

async fn relay_traffic(client: &mut TcpStream, target: &str, network: &Network) -> io::Result<()> {
    network.apply_fault().await?;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();

    let triggered = AtomicBool::new(false);
    let mut recent = Vec::new();
    let requests = forward_chunks(from_client, to_server, network, |request| {
        if let Some(recorded) = &mut *network.recorded_requests.lock().unwrap() {
            recorded.extend_from_slice(request);
        }
        let mut trigger = network.trigger.lock().unwrap();
        if let Some(bytes) = trigger.as_deref() {
            // The bytes may span two reads.
            recent.drain(..recent.len().saturating_sub(bytes.len() - 1));
            recent.extend_from_slice(request);
            if recent.windows(bytes.len()).any(|window| window == bytes) {
                triggered.store(true, SeqCst);
                *trigger = None;
            }
        }
        true
    });
    let mut is_dropping = false;
    let replies = forward_chunks(from_server, to_client, network, |reply| {
        let should_drop = triggered.load(SeqCst) || *network.fault.borrow() == Fault::DropReplies;
        if should_drop && !is_dropping && !reply.is_empty() {
            is_dropping = true;
            network.dropped_reply_count.fetch_add(1, SeqCst);
        }
        !is_dropping
    });
    tokio::try_join!(requests, replies).map(drop)
}

/// Copies one direction. `should_deliver` receives each chunk, and an empty one for the close.
async fn forward_chunks(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    network: &Network,
    mut should_deliver: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        network.apply_fault().await?;
        let chunk = &buffer[..read?];
        match (chunk.is_empty(), should_deliver(chunk)) {
            (true, true) => return to.shutdown().await,
            (true, false) => return Ok(()),
            (false, true) => to.write_all(chunk).await?,
            (false, false) => {}
        }
    }
}

impl Network {
    /// Applies the current fault to one transfer: blocks, delays or fails it.
    async fn apply_fault(&self) -> io::Result<()> {
        let mut faults = self.fault.subscribe();
        let fault = *faults
            .wait_for(|fault| *fault != Fault::BlackHole)
            .await
            .map_err(io::Error::other)?;
        match fault {
            Fault::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
            Fault::Delay(delay) => tokio::time::sleep(delay).await,
            _ => {}
        }
        Ok(())
    }
}
