//! Each misuse of `#[partitioned_job]` is one compile error, on the token at fault.
//!
//! Every case's `main` names its functions, so one that the attribute dropped would add an error.
//! `TRYBUILD=overwrite` rewrites the expected output.

use std::fs;

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn each_misuse_expects_one_error_that_needs_no_rust_source() -> std::io::Result<()> {
    for entry in fs::read_dir("tests/ui")? {
        let case = entry?.path();
        if case.extension() != Some("rs".as_ref()) {
            continue;
        }
        let misuses = fs::read_to_string(&case)?
            .matches("#[partitioned_job")
            .count();
        let expected = fs::read_to_string(case.with_extension("stderr"))?;
        let errors = expected.lines().filter(|line| line.starts_with("error"));
        assert_eq!(errors.count(), misuses, "{case:?}");
        // The compiler quotes the standard library only where `rust-src` is installed.
        assert!(!expected.contains("$RUST"), "{case:?}");
    }
    Ok(())
}
