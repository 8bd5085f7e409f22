//! A MySQL proxy that sends reads to a replica, by the documented rules of real proxies.
//!
//! It repeats the client's login on the replica, so the account must have no password.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

use crate::proxy::replace_address;

const COM_QUERY: u8 = 0x03;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;

/// Which statements go to the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplittingRule {
    /// Outside a transaction, a message that matches `^SELECT` after its comments, and does not
    /// lock. `KILL n` does not reach the server.
    ProxySql,
    /// Outside a transaction, a lone read that calls no lock function or `LAST_INSERT_ID`.
    MaxScale,
    /// Outside a transaction, a lone read without `/*FORCE_MASTER*/`, until the connection has
    /// sent several statements in one message.
    Aliyun,
    /// The same, also inside a transaction until its first write.
    AliyunWithTransactionSplitting,
    /// Every prepared statement, as no known proxy does.
    PreparedStatements,
}

/// A proxy to a primary and its replica. Dropping it closes its connections.
#[derive(Debug)]
pub struct SplittingProxy {
    url: String,
    diverted: Arc<Mutex<Vec<String>>>,
    listener: JoinHandle<()>,
}

impl SplittingProxy {
    /// Takes the URL of each server. That of the primary gives the account and the database.
    pub async fn start(primary: &str, replica: &str, rule: SplittingRule) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let (primary, url) = replace_address(primary, address);
        let targets = [primary, replace_address(replica, address).0];
        let diverted = Arc::<Mutex<Vec<String>>>::default();
        let shared = diverted.clone();
        let listener = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.expect("the proxy accepts");
                let router = Router {
                    rule,
                    diverted: shared.clone(),
                    is_in_transaction: false,
                    has_written: false,
                    is_pinned: false,
                    is_prepared_on_replica: false,
                    unexecuted: None,
                };
                connections.spawn(serve_connection(client, targets.clone(), router));
            }
        });
        Self {
            url,
            diverted,
            listener,
        }
    }

    /// The primary's URL, with the proxy's address substituted.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Removes and returns the statements that have not reached the primary.
    pub fn take_diverted_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.diverted.lock().unwrap())
    }
}

impl Drop for SplittingProxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

struct Router {
    rule: SplittingRule,
    diverted: Arc<Mutex<Vec<String>>>,
    is_in_transaction: bool,
    has_written: bool,
    is_pinned: bool,
    /// Of the last prepared statement. The clients under test have one at a time.
    is_prepared_on_replica: bool,
    /// Its text, if it counts as diverted only once it is executed.
    unexecuted: Option<String>,
}

impl Router {
    /// Returns whether the command in `packet` goes to the replica.
    fn route_packet(&mut self, packet: &mut Vec<u8>) -> bool {
        let (command, text) = (
            packet[4],
            String::from_utf8_lossy(&packet[5..]).into_owned(),
        );
        match command {
            COM_QUERY | COM_STMT_PREPARE => {}
            COM_STMT_EXECUTE | COM_STMT_CLOSE => {
                let executed = self
                    .unexecuted
                    .take()
                    .filter(|_| command == COM_STMT_EXECUTE);
                self.diverted.lock().unwrap().extend(executed);
                return self.is_prepared_on_replica;
            }
            _ => return false,
        }
        let is_literal_kill = (text.strip_prefix("KILL "))
            .is_some_and(|id| id.trim_start_matches("CONNECTION ").parse::<u64>().is_ok());
        if is_literal_kill && self.rule == SplittingRule::ProxySql {
            *packet = b"\x05\0\0\0\x03DO 0".to_vec();
            self.diverted.lock().unwrap().push(text);
            return false;
        }
        let is_for_replica = self.route_text(&text, command == COM_STMT_PREPARE);
        if command == COM_STMT_PREPARE {
            self.is_prepared_on_replica = is_for_replica;
        }
        // MaxScale prepares on every server, and routes only the execution.
        if is_for_replica && command == COM_STMT_PREPARE && self.rule == SplittingRule::MaxScale {
            self.unexecuted = Some(text);
        } else if is_for_replica {
            self.diverted.lock().unwrap().push(text);
        }
        is_for_replica
    }

    fn route_text(&mut self, text: &str, is_prepared: bool) -> bool {
        let digest = match text.starts_with("/*") {
            true => text.split_once("*/").expect("a whole comment").1.trim(),
            false => text,
        };
        // The library separates its statements in this way.
        let statements = Vec::from_iter(digest.split(";\n"));
        let is_read = |statement: &str| {
            let statement = statement.trim_start_matches('(');
            (statement.starts_with("SELECT") || statement.starts_with("SET STATEMENT"))
                && !statement.contains("FOR UPDATE")
        };
        let is_lone_read = statements.len() == 1 && is_read(digest);
        let is_unpinned_read = is_lone_read && !self.is_pinned && !text.contains("FORCE_MASTER");
        let is_for_replica = match self.rule {
            SplittingRule::ProxySql => {
                digest.starts_with("SELECT") && is_read(digest) && !self.is_in_transaction
            }
            SplittingRule::MaxScale => {
                let needs_primary = text.contains("_LOCK(") || text.contains("LAST_INSERT_ID(");
                is_lone_read && !needs_primary && !self.is_in_transaction
            }
            SplittingRule::Aliyun => is_unpinned_read && !self.is_in_transaction,
            SplittingRule::AliyunWithTransactionSplitting => is_unpinned_read && !self.has_written,
            SplittingRule::PreparedStatements => is_prepared,
        };
        self.is_pinned |= statements.len() > 1;
        for statement in statements {
            match statement {
                "BEGIN" | "START TRANSACTION" => self.is_in_transaction = true,
                "COMMIT" | "ROLLBACK" => {
                    (self.is_in_transaction, self.has_written) = (false, false)
                }
                _ if is_read(statement) || statement.starts_with("SET ") => {}
                _ => self.has_written = self.is_in_transaction,
            }
        }
        is_for_replica
    }
}

/// Returns a packet with its header.
async fn read_packet(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let header = stream.read_u32_le().await?;
    let mut packet = header.to_le_bytes().to_vec();
    packet.resize(4 + (header & 0xff_ffff) as usize, 0);
    stream.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

async fn serve_connection(
    mut client: TcpStream,
    [primary, replica]: [String; 2],
    mut router: Router,
) -> io::Result<()> {
    let mut primary = TcpStream::connect(primary).await?;
    let mut replica = TcpStream::connect(replica).await?;
    for stream in [&client, &primary, &replica] {
        stream.set_nodelay(true)?;
    }
    client.write_all(&read_packet(&mut primary).await?).await?;
    let login = read_packet(&mut client).await?;
    primary.write_all(&login).await?;
    read_packet(&mut replica).await?;
    replica.write_all(&login).await?;
    let reply = read_packet(&mut replica).await?;
    assert_eq!(reply[4], 0, "{}", String::from_utf8_lossy(&reply));

    let (mut from_client, mut to_client) = client.into_split();
    let (from_primary, mut to_primary) = primary.into_split();
    let (from_replica, mut to_replica) = replica.into_split();
    let forward_commands = async {
        loop {
            let mut packet = read_packet(&mut from_client).await?;
            match router.route_packet(&mut packet) {
                true => to_replica.write_all(&packet).await?,
                false => to_primary.write_all(&packet).await?,
            }
        }
    };
    // The client waits for each reply, so the two servers never send at once.
    let (sender, mut replies) = mpsc::unbounded_channel();
    let read_replies = async |mut server| loop {
        let packet = read_packet(&mut server).await?;
        sender.send(packet).map_err(io::Error::other)?;
    };
    let forward_replies = async {
        while let Some(packet) = replies.recv().await {
            to_client.write_all(&packet).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        result = forward_replies => result,
        result = forward_commands => result,
        result = read_replies(from_primary) => result,
        result = read_replies(from_replica) => result,
    }
}
