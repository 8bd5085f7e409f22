use nacos_partition::partitioned_job;

struct Shop;

impl Shop {
    #[partitioned_job(table = "orders", key = "id")]
    async fn job(&self, _: i64) {}
}

fn main() {
    let _ = Shop::job;
}
