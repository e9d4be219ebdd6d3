//! Datagrams, as UDP gives them.

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    rc::Rc,
    task::{Context, Poll},
};

use bytes::Bytes;

use crate::{Address, backend::DatagramSocket, summary};

/// A bound port that sends and receives datagrams. Each arrives whole or not at all, and any may be
/// lost, repeated or overtaken. Those that find the receiver's queue full are dropped.
///
/// Cheap to clone, and the port closes with its last clone. Many tasks may send, but let only one
/// wait to receive: only the last to ask is woken.
///
/// ```
/// # async fn echo(env: caplab_env::Env, address: caplab_env::Address) -> std::io::Result<()> {
/// let socket = env.bind(&address)?;
/// loop {
///     let (bytes, sender) = socket.receive_from().await?;
///     socket.label("echo");
///     socket.send_to(&bytes, &sender).await?;
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct UdpSocket {
    socket: Rc<dyn DatagramSocket>,
    address: Address,
}

impl UdpSocket {
    /// The most bytes in one datagram, as over IPv4.
    pub const MAX_BYTES: usize = 65_507;

    /// Wraps a world's socket, bound to `address`.
    pub fn new(socket: Rc<dyn DatagramSocket>, address: Address) -> Self {
        Self { socket, address }
    }

    /// The address that it is bound to, with the port that was picked for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Names the next datagram in reports. One without a label is called `datagram`.
    pub fn label(&self, name: &'static str) {
        self.socket.label(name, None);
    }

    /// Like [`label`](Self::label), with a [summary](crate::Stream::label_with) of the content.
    pub fn label_with<S: Display>(&self, name: &'static str, summary: impl FnOnce() -> S) {
        self.socket.label(name, Some(&summary::lazy(summary)));
    }

    /// Sends one datagram. It is pending only while a real host's name is looked up.
    ///
    /// Success does not say that anyone got it, or even listens there. More than
    /// [`MAX_BYTES`](Self::MAX_BYTES), or port 0, is [`io::ErrorKind::InvalidInput`].
    pub fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
        to: &Address,
    ) -> Poll<io::Result<()>> {
        let refusal = match bytes.len() {
            length if length > Self::MAX_BYTES => {
                format!(
                    "a datagram of {length} bytes is over the limit of {}",
                    Self::MAX_BYTES
                )
            }
            _ if to.port() == 0 => format!("cannot send to {to}: nothing is at port 0"),
            _ => return self.socket.poll_send_to(context, bytes, to),
        };
        self.socket.drop_label();
        Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidInput, refusal)))
    }

    /// Takes the next datagram, if there is one, with the address that a reply goes to. That is
    /// `host-N:port` in simulation, and an IP address in the real world.
    pub fn poll_receive_from(
        &self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<(Bytes, Address)>> {
        self.socket.poll_receive_from(context)
    }

    /// Waits for [`poll_send_to`](Self::poll_send_to).
    pub async fn send_to(&self, bytes: &[u8], to: &Address) -> io::Result<()> {
        poll_fn(|context| self.poll_send_to(context, bytes, to)).await
    }

    /// Waits for [`poll_receive_from`](Self::poll_receive_from). Cancelling this loses nothing.
    pub async fn receive_from(&self) -> io::Result<(Bytes, Address)> {
        poll_fn(|context| self.poll_receive_from(context)).await
    }
}
