use nacos_partition::{JobContext, Outcome, State, partitioned_job};

struct Order;

#[partitioned_job(table = "orders", key = "id")]
async fn first(_: Order) {}

#[partitioned_job(table = "orders", key = "id")]
async fn second(_: Vec<Order>) {}

#[partitioned_job(table = "orders", key = "id")]
async fn third(_: &str) {}

#[partitioned_job(table = "orders", key = "id")]
fn fourth(_: JobContext, _: State<u8>) {}

#[partitioned_job(table = "orders", key = "id", batch_size = 10)]
async fn fifth(_: Vec<f64>) -> Vec<Outcome> {
    Vec::new()
}

fn main() {
    let _ = (first, second, third, fourth, fifth);
}
