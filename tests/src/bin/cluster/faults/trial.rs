//! One cluster with private servers, from its start to its audit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use clap::ValueEnum;
use fastrand::Rng;
use nacos_partition_tests::cluster::{
    AuditReport, Cluster, Failover, Job, Nacos, get_current_micros,
};
use nacos_partition_tests::{Db, Server, ServerKind};

use super::fault::Fault;
use super::load::{INSERTED_JOBS, Load};
use super::recovery::poll_until;
use super::timing::{self, Window};
use super::{Database, Options, Progress, Registry};

const JOBS: [Job; 5] = [Job::Mail, Job::Archive, Job::Post, Job::Settle, Job::Accrue];

/// r-nacos ignores an instance's own timeouts. These settings expire it as early as Nacos would.
const EXPIRY_SETTINGS: [&str; 2] = [
    "RNACOS_NAMING_HEALTH_TIMEOUT_SECOND=1",
    "RNACOS_NAMING_INSTANCE_TIMEOUT_SECOND=2",
];

/// Small logs shorten snapshots and crash recovery. Commits are still flushed.
const POSTGRES_SETTINGS: [&str; 2] = ["--min_wal_size=32MB", "--max_wal_size=32MB"];
const MYSQL_SETTINGS: [&str; 2] = [
    "--loose-innodb-log-file-size=16M",
    "--loose-innodb-redo-log-capacity=16M",
];

pub struct Trial {
    pub cluster: Cluster,
    pub db: Db,
    pub database: Server,
    _pooler: Option<Server>,
    pub nacos: Option<Server>,
    pub load: Rc<Load>,
    pub random: Rng,
    pub errors: Vec<String>,
    pub failovers: Vec<Failover>,
    pub changed_mails: BTreeMap<i64, i64>,
    /// The number of crashes that each crashing row caused.
    pub crash_counts: Vec<usize>,
}

pub struct Outcome {
    pub name: String,
    pub database: Database,
    pub audit_report: AuditReport,
    /// Errors other than the audit's violations.
    pub errors: Vec<String>,
    pub windows: Vec<Window>,
    pub row_count: usize,
    pub call_count: usize,
    pub crash_counts: Vec<usize>,
}

impl Outcome {
    pub fn has_passed(&self) -> bool {
        self.audit_report.violations.is_empty() && self.errors.is_empty()
    }
}

/// Panics if the cluster does not recover from a fault.
#[tokio::main(flavor = "current_thread")]
pub async fn run(
    name: String,
    database: Database,
    random: Rng,
    options: &Options,
    progress: &Progress,
) -> Outcome {
    let mut trial = Trial::start(database, options, random).await;
    eprintln!(
        "{name}: logs are in {}",
        trial.cluster.get_directory().display()
    );
    let load = Rc::clone(&trial.load);
    let count_rows = |count| _ = progress.rows.fetch_add(count, Relaxed);
    let mut windows = tokio::select! {
        () = load.run(count_rows) => unreachable!("the inserts never end"),
        windows = trial.inject_faults(&name, options, progress) => windows,
    };
    trial.finish().await;

    let mut history = trial.cluster.read_history().await;
    history.failovers = std::mem::take(&mut trial.failovers);
    history.changed_mails = std::mem::take(&mut trial.changed_mails);
    // A row whose commit was acknowledged counts even if it is missing from the table.
    for (job, keys) in history
        .rows
        .iter_mut()
        .filter(|(job, _)| **job != Job::Accrue)
    {
        *keys = (1..=load.get_max_key(*job)).collect();
    }
    timing::measure_delays(&mut windows, &history.calls, &load);
    let outcome = Outcome {
        name,
        database,
        audit_report: history.audit(),
        errors: std::mem::take(&mut trial.errors),
        windows,
        row_count: INSERTED_JOBS
            .map(|job| history.rows[&job].len())
            .iter()
            .sum(),
        call_count: history.calls.len(),
        crash_counts: std::mem::take(&mut trial.crash_counts),
    };
    trial
        .cluster
        .keep_directory(options.keep || !outcome.has_passed());
    outcome
}

/// Starts a server, and its pooler if it has one, and creates a database.
pub async fn start_database(kind: Database) -> (Server, Option<Server>, Db) {
    let server = match kind {
        Database::Mysql => Server::start_with(ServerKind::MySql, &MYSQL_SETTINGS).await,
        _ => Server::start_with(ServerKind::Postgres, &POSTGRES_SETTINGS).await,
    };
    let pooler = match kind {
        Database::Pgbouncer => {
            Some(Server::start_with(ServerKind::PgBouncer, &[server.get_url()]).await)
        }
        Database::Postgres | Database::Mysql => None,
    };
    let db = Db::create_on_server(pooler.as_ref().unwrap_or(&server).get_url()).await;
    (server, pooler, db)
}

/// Returns a new service, and its server if that is private.
pub async fn start_nacos(registry: Registry) -> (Nacos, Option<Server>) {
    match registry {
        Registry::Open => (Nacos::without_login(), None),
        Registry::Auth => (Nacos::with_login(), None),
        Registry::Private => {
            let server = Server::start_with(ServerKind::Nacos, &EXPIRY_SETTINGS).await;
            (Nacos::new(server.get_url()), Some(server))
        }
    }
}

impl Trial {
    async fn start(kind: Database, options: &Options, random: Rng) -> Self {
        let (database, pooler, db) = start_database(kind).await;
        let (service, nacos) = start_nacos(options.nacos).await;
        let program = std::env::current_exe().expect("this program's path");
        let mut cluster = Cluster::new(program, db.clone(), service, &JOBS).await;
        cluster.keep_directory(true);
        if let Some(poll) = &options.poll {
            for name in cluster.only.clone() {
                let variable = format!("NACOS_PARTITION_JOBS__{}__POLL", name.to_uppercase());
                cluster.set_env(&variable, poll);
            }
        }
        cluster.insert_rows(Job::Accrue, 1..=12, 100).await;
        cluster.start(3).await;
        Self {
            cluster,
            load: Rc::new(Load::new(&db, options.rate_divisor)),
            db,
            database,
            _pooler: pooler,
            nacos,
            random,
            errors: Vec::new(),
            failovers: Vec::new(),
            changed_mails: BTreeMap::new(),
            crash_counts: Vec::new(),
        }
    }

    /// Injects the faults in shuffled passes. The first pass has every fault.
    async fn inject_faults(
        &mut self,
        name: &str,
        options: &Options,
        progress: &Progress,
    ) -> Vec<Window> {
        let (mut windows, mut remaining_faults) = (Vec::new(), Vec::new());
        let mut pass_count = 0;
        self.wait_for_recovery(&self.cluster.get_live_nodes()).await;
        while !options.is_reached_by(progress) {
            let number = progress.faults.fetch_add(1, Relaxed) + 1;
            while remaining_faults.is_empty() {
                remaining_faults = Fault::value_variants().to_vec();
                remaining_faults.retain(|fault| {
                    pass_count % fault.get_period() == 0
                        && (options.only.is_empty() || options.only.contains(fault))
                });
                pass_count += 1;
                self.random.shuffle(&mut remaining_faults);
            }
            let fault = remaining_faults.pop().expect("the list was refilled");
            let fault_free_start = get_current_micros();
            self.sleep_random_millis(200..600).await;
            if fault.can_cause_eviction() && self.random.u8(..4) == 0 {
                self.start_long_handlers(2000..9000).await;
                self.sleep_random_millis(0..1500).await;
            }
            let start = get_current_micros();
            eprintln!("{name}: fault {number} is {fault:?}, at {start}");
            self.inject_fault(fault).await;
            self.wait_for_recovery(&self.cluster.get_live_nodes()).await;
            self.cluster.close_fault_windows();
            windows.extend([
                Window::new(None, fault_free_start..start),
                Window::new(Some(fault), start..get_current_micros()),
            ]);
        }
        windows
    }

    /// Waits for the last rows and for two more rounds, then stops the nodes.
    async fn finish(&mut self) {
        for job in INSERTED_JOBS {
            self.wait_until_completed(job, "id > 0").await;
        }
        let rounds = format!(
            "SELECT COUNT(*) FROM effects WHERE job = {}",
            Job::Summary as i64
        );
        let before = self.cluster.query_int(&rounds).await;
        poll_until("two more rounds have closed", async || {
            self.cluster.query_int(&rounds).await >= before + 2
        })
        .await;
        self.cluster
            .wait_until_handled(Job::Archive, 1..=self.load.get_max_key(Job::Archive))
            .await;
        // A node's slots are also hashed while a backlog is rebalanced, so this reads the jobs.
        let query = "SELECT COUNT(*) FROM nacos_partition_jobs WHERE hashed <> 0";
        if let count @ 1.. = self.cluster.query_int(query).await {
            self.errors
                .push(format!("{count} jobs hash consecutive keys"));
        }
        for node in self.cluster.get_live_nodes() {
            self.cluster.stop(node).await;
        }
    }
}
