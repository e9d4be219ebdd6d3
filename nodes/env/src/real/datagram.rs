//! UDP through tokio.

use std::{
    cell::RefCell,
    io,
    net::SocketAddr,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use rustix::{io::Errno, net::SendFlags};
use tokio::io::ReadBuf;

use super::names;
use crate::{Address, UdpSocket, backend::DatagramSocket};

/// How long the outcome of a lookup is used. One for each datagram would be far too slow.
const NAME_LIFE: Duration = Duration::from_secs(5);
/// IPv6 carries a little more than [`UdpSocket::MAX_BYTES`].
const LARGEST_ARRIVAL: usize = 64 << 10;

pub(super) fn bind(address: &Address) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind((address.host(), address.port()))?;
    socket.set_nonblocking(true)?;
    let bound = socket.local_addr()?;
    let socket = RealSocket {
        socket: tokio::net::UdpSocket::from_std(socket)?,
        is_ipv4: bound.is_ipv4(),
        buffer: RefCell::new(vec![0; LARGEST_ARRIVAL]),
        lookups: Rc::default(),
    };
    Ok(UdpSocket::new(Rc::new(socket), bound.into()))
}

enum Lookup {
    UnderWay(Vec<Waker>),
    Done(Instant, io::Result<Vec<SocketAddr>>),
}

impl Lookup {
    fn is_current(&self) -> bool {
        !matches!(self, Self::Done(time, _) if time.elapsed() > NAME_LIFE)
    }
}

struct RealSocket {
    socket: tokio::net::UdpSocket,
    is_ipv4: bool,
    buffer: RefCell<Vec<u8>>,
    lookups: Rc<RefCell<FxHashMap<Address, Lookup>>>,
}

impl RealSocket {
    fn poll_resolve(
        &self,
        context: &mut Context<'_>,
        to: &Address,
    ) -> Poll<io::Result<SocketAddr>> {
        if let Ok(ip) = to.host().parse() {
            return Poll::Ready(Ok(SocketAddr::new(ip, to.port())));
        }
        let mut lookups = self.lookups.borrow_mut();
        match lookups.get_mut(to).filter(|it| it.is_current()) {
            Some(Lookup::Done(_, Ok(found))) => {
                let best = found.iter().min_by_key(|it| it.is_ipv4() != self.is_ipv4);
                return Poll::Ready(best.copied().ok_or(io::ErrorKind::NotFound.into()));
            }
            Some(Lookup::Done(_, Err(error))) => {
                return Poll::Ready(Err(io::Error::new(error.kind(), error.to_string())));
            }
            Some(Lookup::UnderWay(waiters)) => {
                waiters.retain(|it| !it.will_wake(context.waker()));
                waiters.push(context.waker().clone());
            }
            None => {
                lookups.retain(|_, it| it.is_current());
                lookups.insert(to.clone(), Lookup::UnderWay(vec![context.waker().clone()]));
                self.look_up(to.clone());
            }
        }
        Poll::Pending
    }

    /// In a task of its own, so that a sender who gives up holds up no other.
    fn look_up(&self, address: Address) {
        let lookups = self.lookups.clone();
        tokio::task::spawn_local(async move {
            let found = names::resolve(&address).await;
            let done = Lookup::Done(Instant::now(), found);
            if let Some(Lookup::UnderWay(waiters)) = lookups.borrow_mut().insert(address, done) {
                waiters.into_iter().for_each(Waker::wake);
            }
        });
    }
}

impl DatagramSocket for RealSocket {
    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
        to: &Address,
    ) -> Poll<io::Result<()>> {
        let to = ready!(self.poll_resolve(context, to))?;
        Poll::Ready(
            match rustix::net::sendto(&self.socket, bytes, SendFlags::empty(), &to) {
                // A full queue or a missing route is one more way to lose it, and silent in simulation.
                Ok(_)
                | Err(Errno::AGAIN | Errno::NOBUFS | Errno::NETUNREACH | Errno::HOSTUNREACH) => {
                    Ok(())
                }
                Err(error) => Err(error.into()),
            },
        )
    }

    fn poll_receive_from(&self, context: &mut Context<'_>) -> Poll<io::Result<(Bytes, Address)>> {
        let mut buffer = self.buffer.borrow_mut();
        let mut buffer = ReadBuf::new(&mut buffer);
        let mut sender = ready!(self.socket.poll_recv_from(context, &mut buffer))?;
        // A socket on `::` sees IPv4 peers as `::ffff:a.b.c.d`, which no configuration calls them.
        sender.set_ip(sender.ip().to_canonical());
        Poll::Ready(Ok((Bytes::copy_from_slice(buffer.filled()), sender.into())))
    }
}
