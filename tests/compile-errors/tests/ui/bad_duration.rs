use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id", poll = "soon")]
async fn first(_: i64) {}

#[partitioned_job(table = "orders", key = "id", poll = 5)]
async fn second(_: i64) {}

#[partitioned_job(table = "orders", key = "id", timeout = "0s")]
async fn third(_: i64) {}

#[partitioned_job(table = "orders", key = "id", timeout = "366days")]
async fn fourth(_: i64) {}

#[partitioned_job(table = "orders", key = "id", every = "10")]
async fn fifth(_: i64) {}

#[partitioned_job(table = "orders", key = "id", max_delay = "0s")]
async fn sixth(_: i64) {}

fn main() {
    let _ = (first, second, third, fourth, fifth, sixth);
}
