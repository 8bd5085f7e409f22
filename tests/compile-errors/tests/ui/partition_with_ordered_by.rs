use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", ordered_by = "user_id", partition = "hash")]
async fn job(_: i64) {}

fn main() {
    let _ = job;
}
