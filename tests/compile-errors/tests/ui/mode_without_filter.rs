use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", set = "paid = true")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", delete)]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", handler_completes)]
async fn third(_: i64) {}

fn main() {
    let _ = (first, second, third);
}
