use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
async fn first<T>(_: T) {}

#[partitioned_job(table = "orders", key = "id")]
async fn second(_: impl Into<i64>) {}

fn main() {
    let _ = (first(1), second(1));
}
