use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", cron = "0 2 * * *")]
async fn job(_: i64) {}

fn main() {
    let _ = job;
}
