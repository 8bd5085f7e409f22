//! Changing a schedule.

use std::time::{SystemTime, UNIX_EPOCH};

use super::*;

job!(rescheduled(Order), every = "1h", missed = "all");

job!(rezoned(Order), cron = "0 2 1 1 *", timezone = "UTC");

on_every_database!(new_schedule_applies_from_the_time_of_the_change);
on_databases!([sqlite]: tune_validates_a_zone_and_a_cron_of_different_sources);

async fn tune_validates_a_zone_and_a_cron_of_different_sources(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "rezoned");
    let node = job.start().await;
    let control = connect_control(&job).await;
    let tuning = Tuning::from_iter([("timezone", "Asia/Shanghia")]);
    let error = control.tune("rezoned", tuning).await.unwrap_err();
    assert_contains_all(&error.to_string(), &["\"Asia/Shanghia\" is unknown"]);

    wait_for_setting(
        &control,
        &job,
        ("timezone", "UTC", SettingSource::Attribute),
    )
    .await;
    tune_job(&control, &job, &[("cron", "0 3 1 1 *")]).await;
    node.stop().await;
    // No node reports the attribute's zone any more.
    tune_job(&control, &job, &[("rate", "1/s")]).await;
}

async fn new_schedule_applies_from_the_time_of_the_change(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "rescheduled");
    let node = job.start().await;
    let control = node.control();
    wait_for_setting(&control, &job, ("every", "1h", SettingSource::Attribute)).await;
    job.wait_for_call_count(1).await;

    let refused = control.tune("rescheduled", Tuning::from_iter([("cron", "* * * * * *")]));
    assert_contains_all(
        &refused.await.unwrap_err().to_string(),
        &["needs a `timezone`"],
    );
    // Seconds of the new schedule have passed since the first round, and must start none.
    let changed_at = SystemTime::now();
    tune_job(
        &control,
        &job,
        &[("cron", "* * * * * *"), ("timezone", "UTC")],
    )
    .await;
    job.wait_for_call_count(2).await;
    let scheduled_at = job.get_calls()[1].context.scheduled_at().unwrap();
    assert!(scheduled_at >= changed_at);
    assert_eq!(
        scheduled_at
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .subsec_nanos(),
        0
    );

    tune_job(&control, &job, &[("every", "none")]).await;
    wait_until("no round is scheduled", async || {
        let round = read_job_status(&control, &job).await.round.unwrap();
        round.next_at.is_none() && !round.open
    })
    .await;
    let call_count = job.get_calls().len();
    tune_job(&control, &job, &[("every", "100ms")]).await;
    job.wait_for_call_count(call_count + 3).await;
}
