use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
async fn job(key: i64) {
    let shared = std::rc::Rc::new(key);
    tokio::task::yield_now().await;
    drop(shared);
}

fn main() {
    let _ = job;
}
