//! The parts of the exchange's state. Each keeps its own books, and none knows the exchange.

mod clients;
mod compaction;
mod consumers;
mod feeds;
mod slot;
mod temporaries;
mod units;

pub(super) use self::clients::{Cargo, Clients, Parcel, Transaction};
pub(super) use self::compaction::Compaction;
pub(super) use self::consumers::{Consumer, Consumers, Held};
pub(super) use self::feeds::{Counts, Feed, Feeds};
pub(super) use self::slot::{Body, Facts, Kept, Memory, OVERHEAD, Slot};
pub(super) use self::temporaries::Temporaries;
pub(super) use self::units::{Request, Shortage, Step, Units};
