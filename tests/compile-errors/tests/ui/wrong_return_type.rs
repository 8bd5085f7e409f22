use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
async fn first(_: i64) -> bool {
    true
}

#[partitioned_job(table = "orders", key = "id")]
fn second(_: i64) -> Result<(), u8> {
    Ok(())
}

#[partitioned_job(table = "orders", key = "id")]
async fn third(_: i64) -> std::io::Result<u64> {
    Ok(0)
}

#[partitioned_job(table = "orders", key = "id")]
fn fourth(_: i64) -> impl Future<Output = ()> {
    async {}
}

fn main() {
    let _ = (first, second, third, fourth);
}
