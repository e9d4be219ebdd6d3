//! An ActiveMQ-style message broker on the replicated store, and a failover [`client`] for it.
//!
//! Every replica applies the store's log to a *ledger* of waiting messages. The master alone opens its
//! ports, and builds an *exchange* from the ledger: consumers, prefetch, transactions and all else that a
//! failover may forget. STOMP and OpenWire are *sessions* that translate between bytes and the exchange.
//! All of these are state machines; the *driver* and the *gateway* connect them to the store and to
//! sockets, on one reactor.
//!
//! It omits selectors, XA, scheduled delivery, message groups, message priorities and networks of brokers.

mod address;
mod application;
pub mod client;
mod config;
mod console;
mod delivery;
mod driver;
mod envelope;
mod exchange;
mod gateway;
mod ledger;
mod message;
mod openwire;
mod probes;
mod record;
mod refusal;
pub mod reports;
mod session;
mod space;
mod stomp;
#[cfg(test)]
mod tests;

pub use config::{Access, Config, Connector, Console, Limits, Protocol};
pub use driver::{Error, run};
pub use probes::{BUGS, PROBES};
