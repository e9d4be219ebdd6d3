//! What the server asks of a wire protocol. A session is one connection's state machine: bytes and the
//! time go in, requests to the exchange come out.

use std::time::Duration;

use bytes::BytesMut;
use caplab_env::{ConnectionId, Instant};

use crate::config::Config;
use crate::delivery::{ConsumerId, Delivery};
use crate::exchange::Exchange;
use crate::record::RecordError;

/// How long a new connection may take to say who it is.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// What a session may use while it handles input.
pub(crate) struct Turn<'a> {
    pub(crate) client: ConnectionId,
    pub(crate) exchange: &'a mut Exchange,
    pub(crate) config: &'a Config,
    pub(crate) now: Instant,
    pub(crate) wall_millis: u64,
    /// Set by a session that has replaced another connection, which must then be closed.
    pub(crate) evicted: Option<ConnectionId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pulse {
    /// The longest that the broker may stay silent.
    pub(crate) send_every: Option<Duration>,
    /// The longest that the client may.
    pub(crate) expect_within: Option<Duration>,
}

pub(crate) trait Session {
    /// Handles the request at the front of `input`, and gives the bytes it took: 0 if it is not all there.
    /// Every reply, errors included, goes through [`Exchange::finish`], which keeps them in order.
    fn receive(&mut self, input: &[u8], turn: &mut Turn<'_>) -> usize;

    /// The client's input has ended in the middle of a request.
    fn cut_short(&mut self, turn: &mut Turn<'_>);

    fn deliver(&mut self, delivery: &Delivery, output: &mut BytesMut) -> Result<(), RecordError>;

    /// Tells a consumer that nothing more is coming.
    fn exhausted(&mut self, consumer: ConsumerId, output: &mut BytesMut);

    /// Tells a client that watches temporary destinations of one.
    fn temporary(&mut self, _address: &str, _exists: bool, _output: &mut BytesMut) {}

    /// What reports call a delivery.
    fn delivery_name(&self) -> &'static str;

    /// `None` until the two sides have greeted each other.
    fn pulse(&self) -> Option<Pulse>;

    fn heart_beat(&self, output: &mut BytesMut);
}
