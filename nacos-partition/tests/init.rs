//! `nacos-partition init`, which needs a process of its own for its environment.

#![cfg(feature = "cli")]

use std::process::Command;

use nacos_partition::Config;

#[test]
fn init_writes_the_file_that_the_other_commands_read() {
    for (variable, written) in [("", "Nacos.toml"), ("jobs.toml", "jobs.toml")] {
        let directory = tempfile::tempdir().unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_nacos-partition"))
            .arg("init")
            .env("NACOS_PARTITION_CONFIG", variable)
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = std::fs::read_to_string(directory.path().join(written)).unwrap();
        text.parse::<Config>().unwrap();
    }
}
