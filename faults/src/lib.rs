//! A fault plan as plain data: a list of self-contained [`Fault`] episodes.
//!
//! Each episode says when it starts, how long it lasts and whom it hits, so removing one never
//! strands a heal. [`generate`] draws a plan from a seed. Nothing here runs anything.

mod cue;
mod effect;
mod fault;
mod generator;
mod kind;
mod regions;
mod seeds;
pub mod shrink;
mod strategy;
mod strike;
mod target;
mod topology;

pub use caplab_settings::UnknownName;
use caplab_settings::find_name;
pub use cue::{Cue, Happening};
pub use effect::{Effect, Offset};
pub use fault::{Fault, Start};
pub use generator::{Cluster, LASTING_KINDS, Lineage, Moment, generate};
pub use kind::Kind;
pub use regions::{Latency, Region, Regions};
pub use seeds::{Random, stream};
pub use strategy::plans;
pub use strike::{Lookup, Strike};
pub use target::{Rank, Target};
pub use topology::{Place, Topology, node_name};
