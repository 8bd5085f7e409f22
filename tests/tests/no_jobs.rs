//! A program that links no job. It must not use this package's library, which defines some.

use nacos_partition::{Config, builder};

#[test]
fn startup_error_without_jobs_explains_how_to_link_them() {
    let config = Config::for_database("sqlite://unused.db").unwrap();
    let error = builder().config(config).start_blocking().unwrap_err();
    assert!(
        format!("{error:?}").contains("add `use that_crate as _;`"),
        "{error:?}"
    );
}
