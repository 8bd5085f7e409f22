use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
async fn job() {}

fn main() {
    let _ = job;
}
