//! The `narrowcast` command.

fn main() -> std::process::ExitCode {
    narrowcast::cli::main(std::env::args_os().collect()).into()
}
