use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", key = "user_id")]
async fn job(_: i64) {}

fn main() {
    let _ = job;
}
