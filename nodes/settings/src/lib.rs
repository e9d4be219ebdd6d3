//! Reads what people type: names, and the TOML files of scenarios and servers.
//!
//! A mistake gets a message that names the file, the line and the nearest valid name.

mod names;
mod source;
mod table;

pub use names::{UnknownName, canonical, find_name, misspelling_of};
pub use source::{Error, Source};
pub use table::{Setting, Table};
