//! Runs migrations until the metadata tables are current.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::plan::{Migration, StoredState};
use crate::cluster::Peer;
use crate::db::{DbError, DbResult, Driver, run_with_timeout};
use crate::model::ErrorKind;
use crate::sql::statements::metadata::migrations::tables::{TABLES, VERSION_TABLE};
use crate::sql::statements::metadata::migrations::{ddl, inspection};
use crate::sql::{Script, SqlDialect};
use crate::storage::leases::decode_peers;
use crate::storage::{Database, STARTUP_TIMEOUT, define_view};

/// Allows for a server that rebuilds a large table to add a column.
const DDL_TIMEOUT: Duration = Duration::from_secs(3600);
const LOCK_RETRY_DELAY: Duration = Duration::from_secs(1);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(250);
const CATALOG_RETRY_DELAY: Duration = Duration::from_millis(100);
const WAIT_REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Receives the reason why a migration waits.
type ReportWait<'a> = &'a (dyn Fn(&str) + Sync);

fn log_wait(reason: &str) {
    tracing::warn!("{reason}");
}

async fn wait_after_lock_timeout(context: &str, error: &DbError, report_wait: ReportWait<'_>) {
    report_wait(&format!(
        "waiting for another session's lock on a nacos_partition table ({context}): {error}"
    ));
    sleep(LOCK_RETRY_DELAY).await;
}

define_view! {
    /// Creates and upgrades the metadata tables.
    Migrator = Database::get_migrator
}

impl Migrator<'_> {
    /// Creates or upgrades the tables. Sends no DDL when they are current.
    pub(in crate::storage) async fn prepare_schema(self) -> DbResult<()> {
        self.run_migrations(false, &log_wait).await.map(drop)
    }

    /// Recreates the tables that were dropped while this node was running.
    pub(in crate::storage) async fn repair_schema(self) -> DbResult<()> {
        let result = Box::pin(self.run_migrations(true, &log_wait)).await;
        result.map(drop)
    }

    pub async fn has_any_table(self) -> DbResult<bool> {
        let state = self.read_stored_state().await.map_err(build_read_error)?;
        Ok(TABLES.iter().any(|table| state.has_table(table)))
    }

    /// Returns an error that names the remedy unless the tables are current. Changes nothing.
    pub async fn check_format(self) -> DbResult<()> {
        let state = self.read_stored_state().await.map_err(build_read_error)?;
        match state.plan_migration(self.dialect, false)? {
            None => Ok(()),
            Some(Migration { reason, .. }) => Err(DbError::Setup(format!(
                "{reason}; start a node of this release, or run `nacos-partition migrate`, \
                 and {GRANT_ADVICE}"
            ))),
        }
    }

    /// Returns whether the tables had to be changed. `is_node_running` means that the caller has
    /// used them before.
    pub async fn run_migrations(
        self,
        is_node_running: bool,
        report_wait: ReportWait<'_>,
    ) -> DbResult<bool> {
        let mut previous: Option<(Migration, String)> = None;
        loop {
            let state = match self.read_stored_state().await {
                Err(error) if error.get_kind() == ErrorKind::LockConflict => {
                    wait_after_lock_timeout("reading the format", &error, report_wait).await;
                    continue;
                }
                result => result.map_err(build_read_error)?,
            };
            let plan = state.plan_migration(self.dialect, is_node_running)?;
            let Some(migration) = plan else {
                return Ok(previous.is_some());
            };
            // A statement also fails when another node has just run it, which changes the plan.
            if let Some((_, cause)) = previous.take().filter(|(last, _)| *last == migration) {
                return Err(build_migration_error(&migration, &cause));
            }
            let check =
                run_with_timeout(STARTUP_TIMEOUT, self.check_publications(&migration)).await;
            if let Some(message) = check.map_err(build_read_error)? {
                return Err(DbError::Setup(message));
            }
            let attempt = async {
                if state.accepts_format_1_nodes() {
                    self.wait_for_format_1_nodes(report_wait).await?;
                }
                run_with_timeout(DDL_TIMEOUT, self.run_migration(&migration)).await
            };
            let cause = match attempt.await {
                Err(error) if error.get_kind() == ErrorKind::LockConflict => {
                    wait_after_lock_timeout(&migration.reason, &error, report_wait).await;
                    continue;
                }
                Err(error) => error.to_string(),
                Ok(()) => {
                    tracing::info!(reason = migration.reason, "changed the metadata tables");
                    "the change is not visible to this account".into()
                }
            };
            previous = Some((migration, cause));
        }
    }

    async fn read_stored_state(self) -> DbResult<StoredState> {
        let read = async {
            let mut state = self.read_catalog().await?;
            while self.has_unlisted_table(&state).await? {
                sleep(CATALOG_RETRY_DELAY).await;
                state = self.read_catalog().await?;
            }
            if state.has_table(&VERSION_TABLE) {
                let query =
                    inspection::build_version_query(state.has_column(&VERSION_TABLE, "step"));
                let script = self.dialect.build_standalone(query);
                if let Some(row) = self.control.query(script).await?.rows.first() {
                    state.version = Some((row.get_i64(0)?, row.get_i64(1)?));
                }
            }
            Ok(state)
        };
        run_with_timeout(4 * STARTUP_TIMEOUT, read).await
    }

    /// The stored state without its version.
    async fn read_catalog(self) -> DbResult<StoredState> {
        let query = inspection::build_columns_query(self.dialect);
        let script = self.dialect.build_standalone(&query);
        let mut rows = self.control.query(script).await?.rows;
        if self.driver == Driver::Sqlite {
            rows.extend(self.nodes.query(query).await?.rows);
        }
        let mut state = StoredState::default();
        for row in rows {
            state.columns.push((row.get_text(0)?, row.get_text(1)?));
        }
        Ok(state)
    }

    /// Whether a table exists that `state` lacks. A catalog that is read from the data directory can
    /// omit a table that another node is altering, whereas a read of that table waits for its lock.
    async fn has_unlisted_table(self, state: &StoredState) -> DbResult<bool> {
        if !self.server_traits.is_mysql_5_7 && self.dialect != SqlDialect::MariaDb {
            return Ok(false);
        }
        for table in TABLES.iter().filter(|table| !state.has_table(table)) {
            let query = inspection::build_existence_probe(table);
            match self
                .control
                .query(self.dialect.build_standalone(query))
                .await
            {
                Err(error) if error.get_kind() == ErrorKind::Rejected => {}
                result => return result.map(|_| true),
            }
        }
        Ok(false)
    }

    async fn run_migration(self, migration: &Migration) -> DbResult<()> {
        let statements = ddl::build_transaction(self.dialect, migration.statements.clone());
        let pool = match migration.is_in_lease_file {
            true => &self.nodes,
            false => &self.control,
        };
        let script = statements.iter().fold(Script::default(), Script::with);
        pool.run(script).await.map(drop)
    }

    /// Waits until every format-1 node has left, or has been evicted for not renewing its lease.
    async fn wait_for_format_1_nodes(self, report_wait: ReportWait<'_>) -> DbResult<()> {
        let mut first_seen = BTreeMap::new();
        let mut next_report = Instant::now();
        loop {
            let sent_at = Instant::now();
            let query = self.nodes.query(inspection::FORMAT_1_PEERS_QUERY);
            let peers = decode_peers(&run_with_timeout(STARTUP_TIMEOUT, query).await?.rows)?;
            if peers.is_empty() {
                return Ok(());
            }
            if sent_at >= next_report {
                next_report = sent_at + WAIT_REPORT_INTERVAL;
                let ids: Vec<String> = peers.iter().map(|peer| peer.id.to_string()).collect();
                report_wait(&format!(
                    "waiting to upgrade the nacos_partition tables: nodes of format 1 hold leases \
                     ({}) and cannot share jobs with this release; stop them",
                    ids.join(", ")
                ));
            }
            for peer in &peers {
                let observation = (peer.counter, Instant::now());
                let (counter, since) = first_seen.entry(peer.id).or_insert(observation);
                if *counter != peer.counter {
                    (*counter, *since) = observation;
                } else if sent_at >= *since + peer.lease {
                    run_with_timeout(STARTUP_TIMEOUT, self.evict_format_1_node(peer)).await?;
                }
            }
            sleep(LEASE_POLL_INTERVAL).await;
        }
    }

    /// Deleting the claims fences the completions of a suspended node that resumes later.
    async fn evict_format_1_node(self, peer: &Peer) -> DbResult<()> {
        let delete = ddl::build_format_1_eviction(peer.id, peer.counter);
        let script = self.dialect.build_standalone(delete);
        if self.nodes.query(script).await?.affected_rows == 1 {
            // After a failure, the first node that reads these claims deletes them.
            self.get_claims().terminate_transactions(peer.id).await.ok();
            self.get_claims().delete_claims(peer.id).await.ok();
        }
        Ok(())
    }
}

const GRANT_ADVICE: &str =
    "grant this account SELECT, INSERT, UPDATE and DELETE on every nacos_partition table";

fn build_read_error(error: DbError) -> DbError {
    let message = format!("could not read the nacos_partition tables: {error}");
    DbError::Setup(match error.get_kind() {
        ErrorKind::Rejected => format!("{message}; {GRANT_ADVICE}"),
        _ => message,
    })
}

fn build_migration_error(migration: &Migration, cause: &str) -> DbError {
    DbError::Setup(format!(
        "{}, and the migration failed: {cause}. With an account that has DDL rights, run \
         `nacos-partition migrate` or the output of `nacos-partition {}`, and {GRANT_ADVICE}",
        migration.reason, migration.schema_command
    ))
}
