//! The `nacos-partition` command.

fn main() -> std::process::ExitCode {
    nacos_partition::cli::main()
}
