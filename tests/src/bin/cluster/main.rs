//! The node process of the cluster tests, and the fault test that drives such processes.

mod faults;
mod jobs;
mod node;

use std::process::ExitCode;

use clap::Parser;
use other_crate as _;

#[derive(Parser)]
enum Command {
    /// Runs a node until SIGTERM, or the end of standard input
    Node(node::Options),
    /// Runs the fault test
    Faults(faults::Options),
}

fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Node(options) => node::run(options).map(|()| ExitCode::SUCCESS),
        Command::Faults(options) => Ok(faults::run(&options)),
    }
}
