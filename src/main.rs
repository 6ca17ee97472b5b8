//! The `tollgate` binary. The server needs Linux, so elsewhere it has only the commands that talk to one.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    tollgate::cli::main(tollgate::handlers::ToolRegistry::default)
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    tollgate_client::main()
}
