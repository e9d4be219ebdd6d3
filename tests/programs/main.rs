//! Programs under test, through the `caplab` command. This file is also their server, their client
//! and their node.

mod database;
mod node;
mod nodes;
mod rig;
mod servers;

use std::{env, io};

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match arguments.first().map(String::as_str) {
        Some("be-server") => database::serve(arguments.iter().any(|it| it == "sync")),
        Some("be-client") => database::relay(),
        Some("be-node") => node::serve(&arguments),
        _ => {
            let of_guests = [servers::CASES, nodes::CASES].concat();
            rig::run(&arguments, &of_guests, nodes::CASES_WITHOUT_GUESTS);
            Ok(())
        }
    }
}
