use nacos_partition::{Outcome, partitioned_job};

#[partitioned_job(table = "orders", key = "id")]
async fn job(_: i64) -> Vec<Outcome> {
    Vec::new()
}

fn main() {
    let _ = job;
}
