use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", concurrency = 0)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", max_attempts = -1)]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", batch_size = "5")]
async fn third(_: i64) {}

#[partitioned_job(table = "orders", key = "id", concurrency = 10_001)]
async fn fourth(_: i64) {}

fn main() {
    let _ = (first, second, third, fourth);
}
