//! Checks the direction of imports, and that the modules of pure logic do no I/O.

use std::fs;
use std::path::Path;

/// A module imports only from those before it.
const MODULE_ORDER: [&str; 21] = [
    "threads",
    "model",
    "cluster",
    "engine",
    "sql",
    "config",
    "error",
    "db",
    "wake",
    "storage",
    "job",
    "nacos",
    "runtime",
    "status",
    "alerts",
    "control",
    "admin",
    "node",
    "testing",
    "cli",
    "redis_lock",
];

/// Calls `check` with the path and the code of each file of `module`, without tests and comments.
fn visit_sources(module: &str, check: &dyn Fn(&Path, &str)) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src")
        .join(module);
    let mut paths = vec![if root.is_dir() {
        root
    } else {
        root.with_extension("rs")
    }];
    while let Some(path) = paths.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if path.is_dir() {
            paths.extend(
                fs::read_dir(path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).unwrap();
            let lines = source.lines().take_while(|line| *line != "mod tests {");
            check(
                &path,
                &String::from_iter(lines.filter(|line| !line.trim().starts_with("//"))),
            );
        }
    }
}

/// The first segment of each path from `crate::` in `code`, including those in a `{..}` group.
fn list_imported_modules(code: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for path in code.split("crate::").skip(1) {
        paths.push(path);
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => paths.push(path[index + 1..].trim_start()),
                _ => {}
            }
        }
    }
    let is_delimiter = |character: char| !character.is_alphanumeric() && character != '_';
    let names = paths
        .iter()
        .filter_map(|path| path.split(is_delimiter).next());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn imported_modules_include_bare_and_grouped_paths() {
    let code = "use crate::node; use crate::{db::{Row, error}, cli}; crate::sql::f(a, b)";
    assert_eq!(list_imported_modules(code), ["node", "db", "cli", "sql"]);
}

#[test]
fn modules_import_only_from_earlier_modules() {
    for (index, module) in MODULE_ORDER.iter().enumerate() {
        visit_sources(module, &|path, code| {
            for imported in list_imported_modules(code) {
                assert!(
                    !MODULE_ORDER[index + 1..].contains(&imported),
                    "{path:?} imports `{imported}`"
                );
            }
        });
    }
}

#[test]
fn pure_modules_use_no_runtime_driver_or_clock() {
    for module in ["model", "cluster", "engine", "sql"] {
        visit_sources(module, &|path, code| {
            assert!(
                !list_imported_modules(code).contains(&"threads"),
                "{path:?} imports `threads`"
            );
            for name in [
                "tokio::",
                "sqlx::",
                "Instant::now",
                "SystemTime::now",
                ".elapsed()",
            ] {
                assert!(!code.contains(name), "{path:?} uses `{name}`");
            }
        });
    }
}

#[test]
fn only_the_builder_and_the_dialects_assert_that_text_is_escaped() {
    for module in MODULE_ORDER {
        visit_sources(module, &|path, code| {
            let is_allowed =
                path.ends_with("sql/builder.rs") || path.parent().unwrap().ends_with("sql/dialect");
            assert!(is_allowed || !code.contains("from_escaped"), "{path:?}");
        });
    }
}
