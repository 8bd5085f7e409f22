//! The short form of the fault test: each fault once.

use std::process::Command;
use std::sync::RwLock;

/// A sharded cluster runs beside no other, or it overloads a machine of two cores and leases lapse.
pub static MACHINE: RwLock<()> = RwLock::new(());

pub fn run_program(database: &str, options: &str) -> String {
    let output = Command::new(crate::PROGRAM)
        .args(["faults", "--databases", database])
        .args(options.split(' '))
        .output()
        .unwrap();
    let [log, report] =
        [&output.stderr, &output.stdout].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{log}\n{report}");
    println!("{report}");
    report.into_owned()
}

fn run_fault_test(database: &str) {
    let _shared = MACHINE.read();
    // At the full rate, two clusters of unoptimized nodes saturate two cores.
    let options =
        "--clusters 1 --faults 20 --rows 0 --shard-outages 0 --rate-divisor 3 --poll 200ms";
    let report = run_program(database, options);
    assert!(!report.contains("| 0 | - |"), "a fault was never injected");
}

mod guarantees_hold_under_each_fault {
    use super::run_fault_test;

    #[test]
    #[ignore = "needs servers: run tests/run"]
    fn postgres() {
        run_fault_test("postgres");
    }

    #[test]
    #[ignore = "needs servers: run tests/run --wide"]
    fn pgbouncer() {
        run_fault_test("pgbouncer");
    }

    #[test]
    #[ignore = "needs servers: run tests/run"]
    fn mysql() {
        run_fault_test("mysql");
    }
}
