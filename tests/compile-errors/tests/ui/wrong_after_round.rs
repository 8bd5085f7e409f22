use nacos_partition::{JobContext, Outcome, RoundSummary, partitioned_job};

async fn no_summary(_: JobContext) {}

async fn two_connections(_: RoundSummary, _: &mut sqlx::PgConnection, _: &mut sqlx::PgConnection) {}

fn plain_with_connection(_: RoundSummary, _: &mut sqlx::PgConnection) {}

async fn returns_outcome(_: RoundSummary) -> Outcome {
    Outcome::Done
}

#[partitioned_job(table = "orders", key = "id", every = "1m", after_round = no_summary)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "1m", after_round = two_connections)]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "1m", after_round = plain_with_connection)]
async fn third(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "1m", after_round = returns_outcome)]
async fn fourth(_: i64) {}

fn main() {
    let _ = (first, second, third, fourth);
}
