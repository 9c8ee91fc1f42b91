//! The `rdmalab` command.

fn main() -> std::process::ExitCode {
    rdmalab::cli::main()
}
