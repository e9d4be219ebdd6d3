//! Programs inside the simulation, through the `caplab` command. This file is also their server
//! and their client.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cases;
mod database;

use std::{env, io};

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match arguments.first().map(String::as_str) {
        Some("be-server") => database::serve(arguments.iter().any(|it| it == "sync")),
        Some("be-client") => database::relay(),
        _ => {
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            cases::run(&arguments);
            Ok(())
        }
    }
}
