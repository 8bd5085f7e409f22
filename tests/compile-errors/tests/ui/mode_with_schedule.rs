use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", every = "1m", once)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", filter = "paid", every = "1m", handler_completes)]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
