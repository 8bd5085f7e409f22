use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", delay = "15m")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", due_unit = "ms")]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", due = "expires_at", due_unit = "us")]
async fn third(_: i64) {}

fn main() {
    let _ = (first, second, third);
}
