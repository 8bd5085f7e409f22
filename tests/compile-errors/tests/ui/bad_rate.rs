use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", rate = "50")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", rate = "0/s")]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", rate = "5/fortnight")]
async fn third(_: i64) {}

fn main() {
    let _ = (first, second, third);
}
