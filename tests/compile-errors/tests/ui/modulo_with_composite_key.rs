use nacos_partition::partitioned_job;

#[partitioned_job(table = "order_lines", key = "tenant_id, order_no", partition = "modulo")]
async fn confirm(_: (i64, i64)) {}

fn main() {
    let _ = confirm;
}
