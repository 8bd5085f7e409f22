//! Compiles the Rust code of the documentation as doctests. The examples are in the parent
//! directory.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )+

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),+];
    };
}

pages! {
    readme: "README.md",
    readme_zh_cn: "README.zh-CN.md",
    architecture: "docs/architecture.md",
    configuration: "docs/configuration.md",
    configuration_zh_cn: "docs/configuration.zh-CN.md",
    dashboard: "docs/dashboard.md",
    faults: "docs/faults.md",
    guarantees: "docs/guarantees.md",
    jobs: "docs/jobs.md",
    jobs_zh_cn: "docs/jobs.zh-CN.md",
    migrating: "docs/migrating.md",
    nacos: "docs/nacos.md",
    operations: "docs/operations.md",
    operations_zh_cn: "docs/operations.zh-CN.md",
    performance: "docs/performance.md",
    recipes: "docs/recipes.md",
    redis_lock: "docs/redis-lock.md",
    shards: "docs/shards.md",
}

#[test]
fn every_page_with_rust_code_is_listed() -> std::io::Result<()> {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))? {
        let path = entry?.path();
        let is_page = path.extension().is_some_and(|extension| extension == "md");
        if is_page && std::fs::read_to_string(&path)?.contains("```rust") {
            let listed = PAGES.iter().any(|page| path.ends_with(page));
            assert!(listed, "add {} to `pages!`", path.display());
        }
    }
    Ok(())
}
