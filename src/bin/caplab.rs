//! The testbed's command, with the bundled systems.

fn main() -> std::process::ExitCode {
    caplab::main(caplab::Catalog::new())
}
