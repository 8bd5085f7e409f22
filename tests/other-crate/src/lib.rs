//! A job that the `cluster` binary links without referring to it.

#[nacos_partition::partitioned_job(table = "mails", key = "id")]
fn greet(id: i64) {
    eprintln!("greeted {id}");
}
