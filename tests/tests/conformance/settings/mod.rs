//! Settings that change while a job runs, and key ranges.

mod key_ranges;
mod schedules;
mod sources;
mod tuning;

use nacos_partition::Control;
use nacos_partition::control::{JobStatus, SettingSource, Tuning};

use crate::support::*;

job!(
    tuned(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    concurrency = 2
);

async fn connect_control(job: &Job) -> Control {
    let config = job.build_toml().parse().unwrap();
    Control::connect(&config).await.unwrap()
}

async fn tune_job(control: &Control, job: &Job, values: &[(&str, &str)]) {
    let tuning = Tuning::from_iter(values.iter().copied());
    control.tune(job.get_name(), tuning).await.unwrap();
}

async fn read_job_status(control: &Control, job: &Job) -> JobStatus {
    let status = control.get_job_status(job.get_name()).await;
    status.unwrap().jobs.remove(0)
}

/// Waits until every node reports `value` for the option `name`, from `source`.
async fn wait_for_setting(
    control: &Control,
    job: &Job,
    (name, value, source): (&str, &str, SettingSource),
) {
    wait_until(&format!("{name} is {value}, from {source}"), async || {
        let settings = read_job_status(control, job).await.settings;
        settings.iter().any(|it| {
            (it.name.as_str(), it.value.as_deref(), it.source) == (name, Some(value), source)
                && it.nodes.is_empty()
        })
    })
    .await;
}

/// Waits until the job has one problem for each of `fragments`, which contains it.
async fn wait_for_problems(control: &Control, job: &Job, fragments: &[&str]) {
    wait_until(&format!("the problems are {fragments:?}"), async || {
        let problems = read_job_status(control, job).await.setting_problems;
        let is_listed = |fragment| problems.iter().any(|it| it.contains(fragment));
        problems.len() == fragments.len() && fragments.iter().all(is_listed)
    })
    .await;
}
