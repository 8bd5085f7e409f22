//! Checks each shard of a job, and reports equal results once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{Check, CheckLevel, DoctorReport, MAX_LISTED_DEFECTS};
use crate::status::{SHARD_CONCURRENCY, StoredJob, format_names};
use crate::{Config, Error};

/// No shard's rows are searched for errors later than this after the first shard's.
const DEFECT_SEARCH_DURATION: Duration = Duration::from_secs(10);

/// A shard that a [`Check`] applies to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShardCheck {
    /// The shard's name.
    pub name: String,
    /// The statement that fixes the problem in this shard.
    pub sql: Option<String>,
}

impl DoctorReport {
    pub(super) async fn check_shards(
        &mut self,
        subject: &str,
        job: &StoredJob,
        config: &Config,
    ) -> Result<(), Error> {
        let list = job.list_shards(None).await?;
        for problem in list.list_problems() {
            self.add_check(subject, CheckLevel::Error, problem);
        }
        let shard_count = list.count_shards();
        let deadline = Instant::now() + DEFECT_SEARCH_DURATION;
        let mut shard_checks = Vec::new();
        for shard in list.iter() {
            shard_checks.push(async move {
                let (mut report, is_late) = (Self::default(), Instant::now() > deadline);
                let check = report.check_table(subject, shard, config, shard_count == 1, !is_late);
                if let Err(error) = check.await {
                    let prefix = format!("shard {}: ", shard.get_shard_name());
                    report.add_check(
                        subject,
                        CheckLevel::Error,
                        error.into_problem().trim_start_matches(&prefix),
                    );
                }
                (report.checks, is_late)
            });
        }
        let results: Vec<_> = stream::iter(shard_checks)
            .buffered(SHARD_CONCURRENCY)
            .collect()
            .await;
        let unsearched_count = results.iter().filter(|(_, is_late)| *is_late).count();

        let (mut indexes, mut defect_count) = (BTreeMap::new(), 0);
        let first_index = self.checks.len();
        for (shard, (checks, _)) in list.iter().zip(results) {
            let table_name = shard.spec.table.rsplit('.').next().unwrap_or_default();
            for check in checks {
                defect_count += usize::from(check.is_about_row);
                if check.is_about_row && defect_count > MAX_LISTED_DEFECTS {
                    continue;
                }
                let (name, sql) = (shard.get_shard_name().into(), check.sql.clone());
                let key = (check.level, check.message.replace(table_name, ""));
                let index = *indexes.entry(key).or_insert_with(|| {
                    self.checks.push(check);
                    self.checks.len() - 1
                });
                self.checks[index].shards.push(ShardCheck { name, sql });
            }
        }
        for Check {
            subject, shards, ..
        } in &mut self.checks[first_index..]
        {
            *subject = match Vec::from_iter(shards.iter().map(|it| &it.name)) {
                names if names.len() == shard_count && shard_count > 1 => {
                    format!("{subject} in all {shard_count} shards")
                }
                names => format!("{subject} in {}", format_names(&names)),
            };
        }
        if let count @ 1.. = unsearched_count {
            let message = format!(
                "the rows of {count} shard(s) were not searched for errors, for lack of time"
            );
            self.add_check(subject, CheckLevel::Warning, message);
        }
        Ok(())
    }
}
