//! The `completions` command of both programs.

use std::io::{self, Write};

use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The shell that reads the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Arguments {
    pub(crate) fn print(&self, mut program: clap::Command) -> io::Result<()> {
        // The generator panics on a closed pipe, so it does not get standard output itself.
        let (name, mut script) = (program.get_name().to_owned(), Vec::new());
        clap_complete::generate(self.shell, &mut program, name, &mut script);
        match io::stdout().write_all(&script) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome,
        }
    }
}
