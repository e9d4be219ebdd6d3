//! Listening ports and connections without the conveniences of `Env`, for a guest's sockets.

use std::{
    fmt::Display,
    io,
    rc::Rc,
    task::{Context, Poll},
};

use bytes::BytesMut;
use caplab_env::{Address, backend::Socket};
use caplab_faults::Place;

use super::{Network, connection::End, listener::Backlog};

impl Network {
    pub(crate) fn open_door(&self, place: Place, port: u16) -> io::Result<Door> {
        self.open_backlog(place, port).map(Door)
    }

    pub(crate) async fn dial(
        self: Rc<Self>,
        near: Place,
        host: usize,
        port: u16,
    ) -> io::Result<Wire> {
        Ok(Wire(self.shake_hands(near, host, port).await?))
    }
}

/// A listening port that turns nobody away.
pub struct Door(Rc<Backlog>);

impl Door {
    /// How many connections wait. The task is woken when another comes.
    pub fn waiting(&self, context: &mut Context<'_>) -> usize {
        self.0.watch(context)
    }

    /// Takes the connection that has waited longest, with its caller's address.
    pub fn accept(&self) -> Option<(Wire, Address)> {
        self.0.pop().map(|(end, caller)| (Wire(end), caller))
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// One end of a connection. Its methods are those of a [`Stream`](caplab_env::Stream).
pub struct Wire(End);

#[expect(missing_docs, reason = "documented on the stream")]
impl Wire {
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        self.0.poll_read(context, into)
    }

    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write(context, bytes)
    }

    pub fn label(&mut self, name: &'static str, summary: &dyn Display) {
        self.0.label(name, Some(summary));
    }

    pub fn shutdown(&mut self) {
        self.0.shutdown();
    }

    /// Closes it with a reset, as the kernel does if input is unread.
    pub fn abort(&mut self) {
        self.0.abort();
    }
}
