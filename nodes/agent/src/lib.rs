//! A Flume-style agent that collects events and carries them at three levels of reliability.
//!
//! An event is a line of text. A *logical node* carries events from one [`Source`] to one [`Sink`]
//! as its [`Flow`] says, with a spool on disk between them. An *agent* is a process that [`run`]s
//! any number of logical nodes: those of its own configuration, and those that an [`Operator`] sets
//! through the coordinator. A *collector* is a logical node whose source is other agents.
//!
//! To carry events between a source and a sink of your own, use [`LogicalNode`].
//!
//! It omits decorators, fan-out to several sinks, and authentication between agents.

mod allow;
mod batch;
mod bounds;
mod control;
mod endpoint;
mod flow;
mod health;
mod identity;
mod instruments;
mod lines;
mod node;
mod patient_disk;
pub mod reports;
mod seen;
mod sink;
mod source;
mod spool;
mod supervisor;
#[cfg(test)]
mod tests;

pub use allow::Allow;
pub use batch::{Batch, Event, Reliability};
pub use control::{Control, ControlError, Operator, Row};
pub use endpoint::{SinkKind, SourceKind};
pub use flow::{Flow, check_name};
pub use health::{NodeStatus, State};
pub use identity::{EventId, Flaw};
pub use instruments::{BUGS, PROBES};
pub use lines::{LineSplitter, Lines};
pub use node::{LogicalNode, NodeOptions};
pub use seen::Seen;
pub use sink::Sink;
pub use source::{Intake, Source};
pub use supervisor::{Config, run, run_until};
