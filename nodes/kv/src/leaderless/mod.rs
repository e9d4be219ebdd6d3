//! The leaderless mode, in Dynamo's style: any node takes any command.
//!
//! A key has `n` owners on a hash ring. A write waits until `w` of them have it on disk, and a
//! read merges the copies of `r`. With `sloppy`, other nodes stand in for owners that do not
//! answer, and hand their copies over later. Read repair and anti-entropy bring the owners
//! together; a delete is a tombstone, which is forgotten after a grace period. Nodes exchange data
//! only with those that share their cluster's identity.
//!
//! Left out: membership is fixed, all data is also held in memory, and version vectors are never
//! pruned.

mod admission;
mod config;
mod context;
mod directory;
mod driver;
mod entropy;
mod handoff;
mod key;
mod membership;
mod mesh;
mod message;
mod node;
mod object;
mod peers;
mod replica;
pub mod reports;
mod ring;
mod round;
mod rounds;
mod source;
mod steps;
mod table;
#[cfg(test)]
mod tests;

pub use config::{Config, ReadRepair, Versions};
pub use driver::run;
pub use handoff::BUGS;
