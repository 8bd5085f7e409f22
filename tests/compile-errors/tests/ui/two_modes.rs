use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", filter = "paid", delete, set = "paid = false")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", filter = "paid", once, handler_completes)]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
