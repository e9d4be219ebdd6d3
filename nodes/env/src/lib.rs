//! The seam between a node and the world: clock, random numbers, tasks, network and disk.
//!
//! A node takes an [`Env`] and touches nothing else, so the same code runs in the simulator and,
//! through [`real::run`], as a server. All of a process's tasks share one thread in both worlds,
//! so its state needs no locks and its futures need not be `Send`.
//!
//! The smallest server is one call of [`rpc::serve`]. One with a protocol of its own can use
//! [`Stream`] and [`frame`] with a task per connection, or a [`UdpSocket`]. A busy one drives its
//! state machines from one [`Reactor`].

mod address;
mod async_io;
pub mod backend;
mod backoff;
mod connections;
mod datagram;
mod disk;
mod disk_view;
mod env;
pub mod frame;
mod instruments;
mod network;
mod reactor;
mod ready;
pub mod real;
pub mod rpc;
mod step;
pub mod summary;
mod task;
mod time;

pub use address::{Address, AddressError, is_loopback};
pub use async_io::ReadBuffer;
pub use backoff::Backoff;
pub use connections::{ConnectionId, Connections, ListenerId, NetworkEvent};
pub use datagram::UdpSocket;
pub use disk::{Disk, File, FileStatus, Io, lacks_descriptors};
pub use disk_view::{DiskView, Generation};
pub use env::Env;
pub use instruments::{Bug, Instruments, Probe, Role};
pub use network::{Listener, Stream};
pub use reactor::{Event, Reactor};
pub use step::{Step, StepKind};
pub use task::{Aborted, JoinHandle};
pub use time::{Instant, TimedOut, Timer};
