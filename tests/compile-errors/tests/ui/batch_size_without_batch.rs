use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", batch_size = 10)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", batch_size = 10)]
async fn second(_: Vec<u8>) {}

fn main() {
    let _ = (first, second);
}
