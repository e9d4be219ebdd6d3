//! OpenWire, the protocol of ActiveMQ's JMS client, in versions 10 to 12.
//!
//! Both sides open with the options that they would like, and an option is on only if both want it. This
//! broker wants neither tight encoding nor the object cache, which leaves the plain "loose" encoding:
//! a length, a type byte, and the fields in order.
//!
//! It omits XA, broker networks, and all advisories but those for temporary destinations, without which
//! the Java client refuses to send to one.

pub(crate) mod body;
pub(crate) mod codec;
pub(crate) mod commands;
pub(crate) mod json;
pub(crate) mod properties;
mod session;
pub(crate) mod translate;

pub(crate) use self::session::OpenWireSession;
