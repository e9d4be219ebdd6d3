//! `caplab lab`. The tests that are slow, or need more than Rust, are ignored: `./run` runs those.

mod command;
mod desk;
mod grades;
