use nacos_partition::partitioned_job;

#[partitioned_job(key = "id")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders")]
async fn second(_: i64) {}

fn main() {
    let _ = (first, second);
}
