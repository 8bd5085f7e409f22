use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", manual, after = "accrue")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", deadline = "2h")]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", after = "accrue,, fees")]
async fn third(_: i64) {}

#[partitioned_job(table = "orders", key = "id", manual, missed = "all")]
async fn fourth(_: i64) {}

fn main() {
    let _ = (first, second, third, fourth);
}
