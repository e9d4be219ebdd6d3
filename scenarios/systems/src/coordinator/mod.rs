//! The ZooKeeper-style coordinator, with the workloads `znode` and `lock`.

mod audit;
mod lock;
pub(crate) mod service;
mod session;
mod znode;

pub(crate) use self::{lock::Lock, znode::Znode};
