use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
async fn job(_: i64, _: &mut sqlx::PgConnection, _: &mut sqlx::MySqlConnection) {}

fn main() {
    let _ = job;
}
