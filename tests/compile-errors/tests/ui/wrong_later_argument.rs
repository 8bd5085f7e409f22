use nacos_partition::{JobContext, State, partitioned_job};

struct Order;

#[partitioned_job(table = "orders", key = "id")]
async fn first(_: i64, _: String) {}

#[partitioned_job(table = "orders", key = "id")]
fn second(_: i64, _: &JobContext) {}

#[partitioned_job(table = "orders", key = "id")]
async fn third(_: i64, _: sqlx::PgConnection, _: JobContext) {}

#[partitioned_job(table = "orders", key = "id")]
async fn fourth(_: i64, _: State<Order>) {}

fn main() {
    let _ = (first, second, third, fourth);
}
