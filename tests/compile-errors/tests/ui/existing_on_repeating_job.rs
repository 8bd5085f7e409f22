use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", filter = "paid", delete, existing = "skip")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", filter = "paid", handler_completes, existing = "skip")]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "1m", existing = "skip")]
async fn third(_: i64) {}

fn main() {
    let _ = (first, second, third);
}
