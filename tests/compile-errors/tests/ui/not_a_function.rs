use nacos_partition::partitioned_job;

#[partitioned_job(table = "orders", key = "id")]
struct Job;

fn main() {
    let _ = Job;
}
