//! Datagram sockets. What becomes of a datagram on its way is up to its [link](super::link).

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use caplab_env::{Address, UdpSocket, backend::DatagramSocket};
use caplab_faults::Place;

use super::{
    EPHEMERAL_PORTS, Network,
    mailbox::{Datagram, Mailbox},
};
use crate::descriptors::Descriptor;

const DEFAULT_NAME: &str = "datagram";

impl Network {
    pub(crate) fn bind(
        self: &Rc<Self>,
        place: Place,
        descriptor: Descriptor,
        address: &Address,
    ) -> io::Result<UdpSocket> {
        let host = self.own_host(place, address)?;
        let open = |port| {
            let mailbox = self.mailbox(host, port);
            let opening = mailbox.borrow_mut().open(self, place)?;
            Some((port, mailbox, opening))
        };
        let opened = match address.port() {
            0 => EPHEMERAL_PORTS
                .into_iter()
                .find_map(|_| open(self.ephemeral_port())),
            port => open(port),
        };
        let (port, mailbox, opening) = opened.ok_or(io::ErrorKind::AddrInUse)?;
        let socket = Socket {
            network: self.clone(),
            place,
            port,
            mailbox,
            opening,
            label: Cell::new(None),
            _descriptor: descriptor,
        };
        Ok(UdpSocket::new(Rc::new(socket), self.address(place, port)))
    }

    /// A port that nobody has bound has one too, since someone may before a datagram arrives.
    fn mailbox(&self, host: usize, port: u16) -> Rc<RefCell<Mailbox>> {
        let unbound = || Rc::new(Mailbox::new(self.monitor.topology().process(0, host)).into());
        let mut mailboxes = self.mailboxes.borrow_mut();
        mailboxes
            .entry((host, port))
            .or_insert_with(unbound)
            .clone()
    }
}

/// The name and the summary of a message.
type Label = (&'static str, Option<Box<str>>);

struct Socket {
    network: Rc<Network>,
    place: Place,
    port: u16,
    mailbox: Rc<RefCell<Mailbox>>,
    opening: u64,
    label: Cell<Option<Label>>,
    _descriptor: Descriptor,
}

impl Socket {
    /// A dead process's tasks are dropped a little later, and must then do nothing to the port.
    fn is_alive(&self) -> bool {
        self.mailbox.borrow().is_held_by(self.opening)
    }

    fn send(&self, bytes: &[u8], address: &Address) -> io::Result<()> {
        let (network, from) = (&*self.network, self.place);
        let (name, summary) = self.label.take().unwrap_or((DEFAULT_NAME, None));
        let host = network.known_host(from, address)?;
        if !self.is_alive() {
            return Ok(());
        }
        let mailbox = network.mailbox(host, address.port());
        let mut mailbox = mailbox.borrow_mut();
        let (now, to) = (network.clock.now(), mailbox.owner);
        let ports = u64::from(self.port) << 48 | u64::from(address.port()) << 32;
        let route = ports | (from.index() << 16 | to.index()) as u64;
        network.monitor.hash(now, route, bytes);
        let datagram = Datagram {
            bytes: Bytes::copy_from_slice(bytes),
            sender: from,
            sender_port: self.port,
            message: network.monitor.sent(name, summary, from, to),
        };
        let arrivals = network.links.borrow_mut().datagram_arrivals(from, to, now);
        for arrives in arrivals.into_iter().flatten() {
            mailbox.post(network, arrives, datagram.clone());
        }
        Ok(())
    }
}

impl DatagramSocket for Socket {
    fn poll_send_to(
        &self,
        _: &mut Context<'_>,
        bytes: &[u8],
        to: &Address,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(self.send(bytes, to))
    }

    fn poll_receive_from(&self, context: &mut Context<'_>) -> Poll<io::Result<(Bytes, Address)>> {
        if !self.is_alive() {
            return Poll::Pending;
        }
        let network = &*self.network;
        let datagram = ready!(self.mailbox.borrow_mut().poll_take(network, context));
        if let Some(number) = datagram.message {
            network.monitor.received(number);
        }
        let sender = network.address(datagram.sender, datagram.sender_port);
        Poll::Ready(Ok((datagram.bytes, sender)))
    }

    fn label(&self, name: &'static str, summary: Option<&dyn Display>) {
        let summary = self.network.monitor.summarize(summary);
        self.label.set(Some((name, summary)));
    }

    fn drop_label(&self) {
        self.label.take();
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_alive() {
            self.mailbox.borrow_mut().close();
        }
    }
}
