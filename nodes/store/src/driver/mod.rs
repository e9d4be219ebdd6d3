//! Connects the [protocol](crate::protocol) to the disk, the peers and the coordinator.

mod admission;
mod directory;
mod effects;
mod marks;
mod part;
mod session;
mod store;
mod summaries;

pub use self::{
    part::{Source, StorePart},
    store::Store,
};
