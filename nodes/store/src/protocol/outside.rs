//! What goes into the state machine, and what comes out.

use std::rc::Rc;

use caplab_env::{Address, ConnectionId, Instant, frame::FrameError};

use super::message::{ToMaster, ToSlave};
use crate::registry::{View, Write};

/// Something that has happened to a replica.
pub(crate) enum Input {
    /// Another replica has dialled this one.
    Accepted(ConnectionId),
    /// Bytes have come, though perhaps not yet a whole message.
    Receiving(ConnectionId),
    FromSlave(ConnectionId, ToMaster),
    FromMaster(ConnectionId, ToSlave),
    /// What has come is no message.
    Garbled(ConnectionId, FrameError),
    /// A link that was backed up has room again.
    Drained,
    Closed(ConnectionId),
    /// From the journal in this slot.
    Journal(usize, Result<caplab_journal::Event, caplab_journal::Error>),
    Coordinator(News),
    Deadline,
}

/// What the session with the coordinator has to tell.
pub(crate) enum News {
    /// It has read the claim and the registry.
    Seen(Rc<View>),
    /// It has ended, and its claim with it. Another follows.
    Expired,
    Other,
}

/// The effects of a step, apart from the work that it queues in its logs. None of them waits.
pub(crate) trait Outside {
    fn dial(&mut self, address: &Address) -> ConnectionId;
    fn send_to_master(&mut self, link: ConnectionId, message: &ToMaster);
    fn send_to_slave(&mut self, link: ConnectionId, message: &ToSlave);
    /// Whether the link has not taken all that was sent. [`Input::Drained`] follows.
    fn is_backed_up(&mut self, link: ConnectionId) -> bool;
    fn close(&mut self, link: ConnectionId);
    fn close_after_flush(&mut self, link: ConnectionId);
    /// The other end, for warnings.
    fn peer(&self, link: ConnectionId) -> Option<&Address>;

    /// Asks for a new view if the last is stale. Unless the last is one to write on, the error says
    /// when to ask again, should no news come before.
    fn refresh_view(&mut self) -> Result<(), Instant>;
    /// It takes effect only if the registry is still as the last view has it.
    fn write_registry(&mut self, write: Write);
    /// From when the session may have expired unnoticed.
    fn session_doubtful_from(&self) -> Instant;

    fn random(&mut self) -> u64;
}
