//! A seeded world that implements [`Env`](caplab_env::Env): network, disks, clocks and processes.
//!
//! [`simulate`] builds a [`World`] on a fresh thread. The caller installs servers, takes an `Env`
//! for each client, and lets a [`Nemesis`] apply a fault plan. A [`Monitor`] records the
//! [`Trace`]. madsim supplies the tasks and virtual time; the network and the disk are ours,
//! because its disk never loses an unsynced write and its partitions are not silent.

#[cfg(not(madsim))]
compile_error!(
    "caplab needs `--cfg madsim`: build with RUSTFLAGS=\"--cfg madsim\", or add that flag to \
     `rustflags` under `[build]` in .cargo/config.toml"
);

mod clock;
mod coverage;
mod descriptors;
mod details;
mod disk;
mod events;
mod hardware;
pub mod machine;
mod monitor;
mod nemesis;
mod network;
mod post;
mod process;
mod simulation;
mod steps;
mod summary;
mod tasks;
mod trace;
mod world;

pub use coverage::Visit;
pub use details::{Detail, Details};
pub use disk::DiskImage;
pub use hardware::{Delay, Hardware};
pub use monitor::Monitor;
pub use nemesis::{Episode, Nemesis, Stage};
pub use post::{Delivery, Letter, Mailbox, Overflow, Post};
pub use simulation::{Options, simulate};
pub use steps::Taken;
pub use tasks::log_context;
pub use trace::{Effort, Incident, Mail, Message, Messages, Note, Position, RoleChange, Trace};
pub use world::{Program, World};
