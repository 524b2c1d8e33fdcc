//! The `pilotlight` command.

fn main() -> std::process::ExitCode {
    pilotlight::run_command_line()
}
