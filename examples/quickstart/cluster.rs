//! Starting, watching and killing the node processes.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::database::Database;
use super::screen::{Row, Screen};
use super::{Flags, ORDER_COUNT, node};

/// Timeout of each step, long enough for an overloaded machine.
const STEP_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Cluster<'a> {
    flags: &'a Flags,
    service: &'a str,
    database: &'a Database,
    /// Indexed by node number minus one.
    nodes: Vec<Process>,
    /// The lines that the nodes print, with each node's index.
    sender: UnboundedSender<(usize, String)>,
    lines: UnboundedReceiver<(usize, String)>,
    blocked_order_id: Option<u64>,
    settled_count: u64,
    screen: Screen,
}

struct Process {
    /// `None` once it has been killed.
    child: Option<Child>,
    /// Its slot and the number of slots, as it last reported them.
    slot: Option<(usize, usize)>,
}

impl<'a> Cluster<'a> {
    pub fn new(flags: &'a Flags, service: &'a str, database: &'a Database) -> Self {
        println!("Database:  {}", database.location);
        match flags.nacos {
            Some(_) => println!("Nacos:     service {service}"),
            None => println!(
                "Nacos:     none; the nodes discover each other in the database (see --help)"
            ),
        }
        if let Some(address) = flags.dashboard {
            println!("Dashboard: http://{address}");
        }
        println!();
        let (sender, lines) = unbounded_channel();
        Self {
            flags,
            service,
            database,
            nodes: Vec::new(),
            sender,
            lines,
            blocked_order_id: None,
            settled_count: 0,
            screen: Screen::new(),
        }
    }

    pub fn start_node(&mut self) -> Result<()> {
        let index = self.nodes.len();
        let mut command = Command::new(std::env::current_exe()?);
        // Ctrl-C must not reach the nodes: they stop gracefully when their input closes.
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command
            .arg(format!("--node={}", index + 1))
            .env(
                node::CONFIG_VARIABLE,
                self.build_config(index == 0).to_string(),
            )
            .env(node::JOB_VARIABLE, self.database.job)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("stdout is not piped")?).lines();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sender.send((index, line)).ok();
            }
        });
        self.nodes.push(Process {
            child: Some(child),
            slot: None,
        });
        Ok(())
    }

    /// Builds the equivalent of `Nacos.toml`. An empty value counts as unset.
    fn build_config(&self, with_dashboard: bool) -> toml::Table {
        let (flags, service, url) = (self.flags, self.service, self.database.url.as_str());
        let mut config = toml::toml! {
            [database]
            url = url
            timezone = "UTC"
            [node]
            shutdown_grace = "2s"
        };
        if let Some(address) = flags.nacos.as_deref() {
            config.extend(toml::toml! {
                [nacos]
                server_addr = address
                service = service
                username = (flags.nacos_username.as_deref().unwrap_or_default())
                password = (flags.nacos_password.as_deref().unwrap_or_default())
            });
        }
        if let Some(address) = flags.dashboard.filter(|_| with_dashboard) {
            config.extend(toml::toml! {
                [admin]
                listen = (address.to_string())
            });
        }
        config
    }

    /// Ends a node with `SIGKILL`.
    pub async fn kill(&mut self, number: i64) -> Result<()> {
        let child = self.nodes[usize::try_from(number)? - 1].child.take();
        Ok(child
            .with_context(|| format!("node {number} was already killed"))?
            .kill()
            .await?)
    }

    /// Stops the nodes gracefully: `wait` closes a child's input first.
    pub async fn stop(self) {
        self.screen.freeze();
        for mut child in self.nodes.into_iter().filter_map(|node| node.child) {
            tokio::time::timeout(STEP_TIMEOUT, child.wait()).await.ok();
        }
    }

    /// Whether each live node owns one slot, and the slot count equals the live node count.
    pub fn has_converged(&self) -> bool {
        let live = || self.nodes.iter().filter(|node| node.child.is_some());
        let count = live().count();
        (0..count).all(|slot| live().any(|node| node.slot == Some((slot, count))))
    }

    /// The id of the order whose transaction [`node::NODE_TO_KILL`] holds open.
    pub fn get_blocked_order_id(&self) -> Option<u64> {
        self.blocked_order_id
    }

    pub fn is_done(&self) -> bool {
        self.settled_count == ORDER_COUNT
    }

    pub fn announce(&mut self, message: &str) {
        self.screen.announce(message);
    }

    pub fn freeze_screen(&mut self) {
        self.screen.log_rows();
        self.screen.freeze();
    }

    /// Redraws the screen until `condition` holds, or fails after [`STEP_TIMEOUT`].
    pub async fn wait_until(
        &mut self,
        description: &str,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        loop {
            self.read_node_output()?;
            self.draw().await?;
            if condition(self) {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "timed out after {STEP_TIMEOUT:?} waiting until {description}"
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn read_node_output(&mut self) -> Result<()> {
        while let Ok((index, line)) = self.lines.try_recv() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["slot", "none"] => self.nodes[index].slot = None,
                ["slot", own, count] => {
                    self.nodes[index].slot = Some((own.parse()?, count.parse()?))
                }
                ["blocked", order] => self.blocked_order_id = Some(order.parse()?),
                _ => self.screen.print(&format!("node {}: {line}", index + 1)),
            }
        }
        for (number, node) in (1..).zip(&mut self.nodes) {
            if let Some(child) = &mut node.child
                && let Some(status) = child.try_wait()?
            {
                bail!("node {number} stopped ({status})");
            }
        }
        Ok(())
    }

    async fn draw(&mut self) -> Result<()> {
        let database = self.database;
        let settled = "quickstart_orders WHERE status = 'settled'";
        self.settled_count = database.count_rows(settled).await?;
        let mut rows = vec![Row {
            name: "orders".into(),
            state: "settled".into(),
            done: self.settled_count,
            remaining: ORDER_COUNT - self.settled_count,
            alive: true,
        }];
        for (number, node) in (1..).zip(&self.nodes) {
            let (state, remaining) = match (&node.child, node.slot) {
                (None, _) => ("killed".into(), 0),
                (_, None) => ("starting".into(), 0),
                (_, Some((slot, count))) => {
                    let share = format!("id % {count} = {slot}");
                    let remaining = format!("quickstart_orders WHERE status = 'paid' AND {share}");
                    let state = format!("slot {slot} of {count}");
                    (state, database.count_rows(&remaining).await?)
                }
            };
            let payouts = format!("quickstart_payouts WHERE node = {number}");
            rows.push(Row {
                name: format!("node {number}"),
                state,
                done: database.count_rows(&payouts).await?,
                remaining,
                alive: node.child.is_some(),
            });
        }
        self.screen.draw(rows)
    }
}
