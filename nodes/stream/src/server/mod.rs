//! Connects the [node](crate::node) to its sockets, its disk and the coordinator.

mod admission;
mod clients;
mod driver;
mod links;
mod logs;
mod registry;
mod source;
mod startup;
mod storage;

pub(crate) use self::startup::start;
