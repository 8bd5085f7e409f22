//! The `nacos-partition` command as a binary of this package, so that cargo gives tests its path.

fn main() -> std::process::ExitCode {
    nacos_partition::cli::main()
}
