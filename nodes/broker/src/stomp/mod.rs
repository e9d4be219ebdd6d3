//! STOMP 1.0 to 1.2, with ActiveMQ's extension headers.
//!
//! As in ActiveMQ, and unlike the specification, a refused request gets an ERROR and leaves the connection
//! usable. Only input that cannot be understood, or a failed CONNECT, closes it.

pub(crate) mod frame;
mod options;
mod session;
mod translate;

pub(crate) use self::session::StompSession;

/// Headers by which a client lets the broker recognise a resend.
pub(crate) const PRODUCER_HEADER: &str = "caplab.producer";
pub(crate) const SEQUENCE_HEADER: &str = "caplab.sequence";
