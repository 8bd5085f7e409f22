use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", backoff = "1h..1s")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", backoff = "1s..")]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
