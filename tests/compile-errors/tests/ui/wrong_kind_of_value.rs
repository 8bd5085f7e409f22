use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", once = true)]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", columns)]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", columns = id)]
async fn third(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "1m", after_round = 5)]
async fn fourth(_: i64) {}

fn main() {
    let _ = (first, second, third, fourth);
}
