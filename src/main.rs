//! The `rdmalab` command.

/// It backs the heap with huge pages, and a large run waits on address translation without them.
#[cfg(not(feature = "python"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rdmalab::cli::main()
}
