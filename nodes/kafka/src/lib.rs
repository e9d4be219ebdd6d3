//! Kafka's protocol, for both of its sides.
//!
//! The messages are those of the `kafka-protocol` crate. Decode them only through [`wire`]: by
//! itself that crate allocates whatever a length on the wire asks for.

pub mod batch;
pub mod client;
pub mod summary;
pub mod wire;

pub use kafka_protocol::{ResponseError, messages, protocol};
