use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", repeat_if_changed)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", filter = "paid", handler_completes, repeat_if_changed)]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
