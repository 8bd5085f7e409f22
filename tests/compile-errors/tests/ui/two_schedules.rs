use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", every = "1m", cron = "0 2 * * *", timezone = "UTC")]
async fn job(_: i64) {}

fn main() {
    let _ = job;
}
