//! The nodes' claims on each job.

use rustc_hash::FxHashSet;

use super::leases::{decode_peers, decode_reservations};
use crate::cluster::{ClaimWrite, ClusterSnapshot};
use crate::db::{DbResult, Driver, Row};
use crate::model::{ErrorKind, JobId, JobRecord, NodeId};
use crate::sql::statements::metadata::claims;
use crate::sql::statements::metadata::leases::PEERS_QUERY;
use crate::storage::database::decode_json;
use crate::storage::{Database, Table, define_view};

define_view! {
    /// The claims of all nodes.
    Claims = Database::get_claims
}

impl Claims<'_> {
    /// Terminates the open transactions of a node that has no lease, and deletes its claims.
    pub async fn delete_evicted_claims(self, node: NodeId) -> DbResult<()> {
        self.terminate_transactions(node).await?;
        let jobs = self.read_claimed_jobs(node).await?;
        let script = claims::build_evicted_claims_delete(self.dialect, node, &jobs);
        self.control.run(script).await.map(drop)
    }

    pub(super) async fn delete_claims(self, node: NodeId) -> DbResult<()> {
        let jobs = self.read_claimed_jobs(node).await?;
        let script = claims::build_claims_delete(self.dialect, node, &jobs);
        self.control.run(script).await.map(drop)
    }

    async fn read_claimed_jobs(self, node: NodeId) -> DbResult<Vec<JobId>> {
        let query = self.dialect.build_preamble();
        let query = query.with(claims::build_claimed_jobs_query(node));
        let rows = self.control.query(query).await?.rows;
        rows.iter().map(|row| row.get_i64(0).map(JobId)).collect()
    }

    pub(super) async fn terminate_transactions(self, node: NodeId) -> DbResult<()> {
        if let Some(session_sql) = self.dialect.get_session_sql() {
            let sessions_query = session_sql.build_node_sessions_query(node);
            for session in self.control.query(sessions_query).await?.rows {
                let termination =
                    session_sql.build_node_session_termination(session.get_i64(0)?, node);
                // The session may have ended, or belong to another account and end by its timeout.
                if let Err(error) = self.control.query(termination).await {
                    tracing::debug!(%node, %error, "could not terminate an evicted node's session");
                }
            }
        }
        Ok(())
    }

    /// Applies `writes` in one transaction, and returns whether each of them updated its row.
    pub async fn write_claims(self, node: NodeId, writes: &[ClaimWrite]) -> DbResult<bool> {
        let (script, indexes) = claims::build_claims_update(self.dialect, node, writes);
        let results = self.control.run(script).await?;
        Ok(indexes.iter().all(|&it| results[it].affected_rows == 1))
    }

    /// Like [`read_snapshot`](Self::read_snapshot), for a running node: first recreates the
    /// metadata tables and job rows that were dropped or truncated.
    pub async fn read_snapshot_with_repair(self, tables: &[&Table]) -> DbResult<ClusterSnapshot> {
        let jobs: Vec<JobId> = tables.iter().map(|table| table.job_id).collect();
        match self.read_snapshot(&jobs).await {
            Ok(snapshot) if snapshot.jobs.len() == jobs.len() => return Ok(snapshot),
            Err(error) if error.get_kind() != ErrorKind::Rejected => return Err(error),
            _ => self.get_migrator().repair_schema().await?,
        }
        for table in tables {
            table.get_registry().repair_job_row().await?;
        }
        self.read_snapshot(&jobs).await
    }

    pub async fn read_snapshot(self, jobs: &[JobId]) -> DbResult<ClusterSnapshot> {
        let (script, [claims_index, records_index]) =
            claims::build_snapshot_queries(self.dialect, jobs);
        let (results, peers) = if self.driver == Driver::Sqlite {
            let results = self.control.run(script).await?;
            (results, self.nodes.query(PEERS_QUERY).await?)
        } else {
            let mut results = self.control.run(script.with(PEERS_QUERY)).await?;
            let peers = results.pop().unwrap_or_default();
            (results, peers)
        };
        let mut snapshot = ClusterSnapshot::default();
        let jobs = FxHashSet::from_iter(jobs.iter().map(|job| job.0));
        let is_requested = |row: &&Row| row.get_i64(0).map_or(true, |job| jobs.contains(&job));
        for row in results[claims_index].rows.iter().filter(is_requested) {
            let job_claims = snapshot.claims.entry(JobId(row.get_i64(0)?)).or_default();
            job_claims.insert(NodeId(row.get_i64(1)?), decode_json(row, 2)?);
        }
        for row in results[records_index].rows.iter().filter(is_requested) {
            let job = JobId(row.get_i64(0)?);
            snapshot.jobs.insert(job, JobRecord::decode(row, 1)?);
        }
        snapshot.peers = decode_peers(&peers.rows)?;
        snapshot.reservations = decode_reservations(&peers.rows)?;
        Ok(snapshot)
    }
}
