//! The `narrowcast` command.

fn main() -> std::process::ExitCode {
    narrowcast::cli::main()
}
