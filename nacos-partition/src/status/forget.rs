//! `forget`: deletes a job's history, also while nodes run it.

use std::sync::Arc;
use std::time::Duration;

use super::{ActionResult, StoredJob, run_query};
use crate::Error;
use crate::cluster::compute_paced_interval;
use crate::model::RoundNumber;

/// Nodes poll for a pause at least once a second, unless a database has many shards.
const PAUSE_PROPAGATION_DELAY: Duration = Duration::from_secs(2);

impl StoredJob {
    pub async fn forget_history(&self, selector: Option<&str>) -> Result<ActionResult, Error> {
        let list = self.list_shards(selector).await?;
        if selector.is_some() && self.spec.kind.is_scheduled() {
            return Err(self.build_error("its shards share their rounds, so omit `--shard`"));
        }
        // Repeating the command for the remaining shards would reset the others a second time.
        if let Some(problem) = list.list_problems().first() {
            return Err(self.build_error(format!("nothing was dropped: {problem}")));
        }
        // The root is last, because its reset ends the pause.
        let mut targets = Vec::from_iter(list.iter().filter(|it| it.shard.is_some()));
        targets.extend(selector.is_none().then_some(self));
        // A node that still used the old ledger would handle rows under it, and again under the
        // new one. While paused, it starts no row until the write that selects the new ledger.
        // Each shard is paused too, since a node reads its row and the root's at different times.
        let (claims, job_ids) = (self.database.get_claims(), [self.id]);
        let snapshot = run_query("read the claims", claims.read_snapshot(&job_ids)).await?;
        if !snapshot.claims.is_empty() {
            for target in &targets {
                let reason = "while `forget` drops its history";
                let pause = target.database.get_jobs().pause_job(target.id, reason);
                run_query("pause the job", pause).await?;
            }
            tokio::time::sleep(compute_pause_delay(&targets, snapshot.peers.len()).await?).await;
        }
        let mut rounds = Vec::new();
        for target in &targets {
            rounds.push(reset_history(target).await?);
        }
        for (target, round) in targets.into_iter().zip(rounds) {
            let delete_batch = || {
                target
                    .database
                    .get_jobs()
                    .drop_rounds_before(target.id, round)
            };
            while run_query("delete the old ledger", delete_batch()).await? > 0 {}
        }
        let label = &self.label;
        Ok(ActionResult::new(match selector {
            Some(selector) => format!("{label} has no history in {selector} now"),
            None => format!("{label} has no history now"),
        }))
    }
}

/// The time in which `node_count` nodes read a pause of `targets`, which are grouped by database.
async fn compute_pause_delay(targets: &[&StoredJob], node_count: usize) -> Result<Duration, Error> {
    let mut max_shard_count = 0;
    for group in Vec::from_iter(targets.chunk_by(|a, b| Arc::ptr_eq(&a.database, &b.database))) {
        let read = group[0].database.get_jobs().list_jobs_and_shards();
        max_shard_count = max_shard_count.max(run_query("read the shards", read).await?.len());
    }
    Ok(PAUSE_PROPAGATION_DELAY + compute_paced_interval(max_shard_count * node_count))
}

/// Returns the number below which the ledger's rounds are obsolete.
async fn reset_history(target: &StoredJob) -> Result<RoundNumber, Error> {
    let (database, job_ids) = (&target.database, [target.id]);
    let step = format!("drop the history of {}", target.format_label());
    loop {
        let mut snapshot = run_query(&step, database.get_claims().read_snapshot(&job_ids)).await?;
        let record = snapshot.jobs.get_mut(&target.id);
        let record = record
            .ok_or_else(|| target.build_error("its row in nacos_partition_jobs was deleted"))?;
        let next_number = RoundNumber(record.round.number.0 + 1);
        // The reset adds 1 to the number. Only the root numbers rounds, so a shard keeps its own,
        // closes, and then runs the root's open round or its next.
        if target.shard.is_some() && target.spec.kind.is_scheduled() {
            record.round = record.round.build_closed_state(0, 0);
            record.round.number.0 -= 1;
        }
        if run_query(&step, database.get_jobs().reset_history(target.id, record)).await? {
            return Ok(next_number);
        }
    }
}
