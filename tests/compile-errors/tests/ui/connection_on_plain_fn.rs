use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
fn job(_: i64, _: &mut sqlx::PgConnection) {}

fn main() {
    let _ = job;
}
