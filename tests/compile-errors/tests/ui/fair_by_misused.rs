use nacos_partition::partitioned_job;

#[partitioned_job(table = "mails", key = "id", fair_by = "id")]
async fn whole_key(_: i64) {}

#[partitioned_job(table = "mails", key = "id", fair_by = "region, tenant_id")]
async fn two_columns(_: i64) {}

fn main() {
    let _ = (whole_key, two_columns);
}
