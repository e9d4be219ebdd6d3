//! Deterministic simulation tests for distributed systems.
//!
//! Your servers run inside a simulated network, disk and clock, all driven by one seed. caplab
//! cuts links, crashes hosts and slows disks, checks what the clients saw, and shrinks a failure
//! to the few faults that matter. The same seed gives the same run, within one version of caplab.
//!
//! # A first test
//!
//! Three servers keep a register. Host 1 takes each write and copies it to the others, and any
//! host answers a read. Is a read ever stale?
//!
//! ```
//! use std::{cell::Cell, time::Duration};
//! use caplab::{Check, Seat, Test, env::rpc, faults::Kind};
//!
//! // A request is a value to write, or `None` to read. The answer is the register's value.
//! async fn ask(client: &Seat, host: usize, write: Option<u64>) -> std::io::Result<Option<u64>> {
//!     rpc::call(&client.env, &client.site.address(host, 7000), &write).await
//! }
//! let test = Test::new("register")
//!     .server(async |env, site| {
//!         let value = Cell::new(None);
//!         rpc::serve(&env, &site.listen(7000), async |write: Option<u64>| {
//!             value.set(write.or(value.get()));
//!             for backup in site.addresses(7000).iter().skip(1) {
//!                 if site.host() == 1 && write.is_some() {
//!                     let copy = rpc::call::<_, Option<u64>>(&env, backup, &write);
//!                     _ = env.timeout(Duration::from_secs(1), copy).await; // the mistake
//!                 }
//!             }
//!             Ok(value.get())
//!         })
//!         .await
//!     })
//!     .register(
//!         async |client, _key| ask(client, client.site.host(), None).await,
//!         async |client, _key, value| ask(client, 1, Some(value)).await.map(drop),
//!     )
//!     .faults([Kind::Partition]);
//! let sweep = test.sweep(0..20);
//! println!("{sweep}");
//! assert!(sweep.violations.contains_key(&Check::ReadYourWrites));
//! ```
//!
//! It is. The primary gives up on a backup that it cannot reach, and acknowledges the write all the
//! same. A client then reads an older value than the one that it wrote. The printed sweep names
//! those operations and the faults around them, and ends with the line that replays the run.
//!
//! In a test that should pass, end with `sweep.assert_passed()`.
//!
//! # Set-up
//!
//! ```toml
//! # Cargo.toml
//! [dev-dependencies]
//! caplab = { path = "../caplab", default-features = false }   # without the bundled systems
//!
//! [profile.test]
//! opt-level = 1      # a simulation is several times slower without it
//! lto = "off"        # this and the next line only shorten the build
//!
//! [profile.test.package."*"]
//! debug = false
//! ```
//!
//! ```toml
//! # .cargo/config.toml
//! [build]
//! rustflags = ["--cfg", "madsim"]
//! rustdocflags = ["--cfg", "madsim"]
//! ```
//!
//! # Where next
//!
//! | To | Use |
//! |---|---|
//! | Test a set, a queue or operations of your own | [`Test`] |
//! | Cut a failure down, or replay it with a report | [`Test::shrink`], [`Test::run`], [`Run::report`] |
//! | Say what must hold of the history, or of the servers' state | [`Invariant`] |
//! | Get `sweep`, `shrink`, `run` and the other commands for your test | [`main`] |
//! | Give a server files, datagrams, tasks and timers | [`env::Env`], [`journal`] |
//! | Read settings from scenario files, and decide every detail | [`Workload`], [`Service`], [`Client`], [`Catalog`] |
//! | Run the bundled ZooKeeper-, ActiveMQ- and Kafka-style systems | [`Scenario::named`], with default features |

mod cli;

pub use caplab_core::*;
pub use caplab_env as env;
pub use caplab_faults as faults;
pub use caplab_history as history;
pub use caplab_history::Check;
pub use caplab_journal as journal;
// Linking these fills `Catalog::new`.
#[cfg(feature = "programs")]
use caplab_programs as _;
#[cfg(feature = "systems")]
use caplab_systems as _;
pub use cli::{main, start_logging};
