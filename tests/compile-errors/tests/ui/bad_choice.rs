use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", partition = "range")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", existing = "keep")]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
