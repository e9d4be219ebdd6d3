//! What a socket takes in from the network, and what it is then ready for.

use std::{net::SocketAddrV4, task::Poll};

use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP};

use super::{Connection, Socket, State};
use crate::{
    address,
    platform::{epoll::Pollable, failure::number, kernel::Kernel},
};

impl Socket {
    /// Takes in what the network has for it, and sees that the scheduler is woken for more.
    pub(crate) fn refresh(&self, kernel: &Kernel) {
        let state = &mut *self.state.borrow_mut();
        while self.take_one_change(kernel, state) {
            self.edges.update(|it| it + 1);
            kernel.stir();
        }
    }

    fn take_one_change(&self, kernel: &Kernel, state: &mut State) -> bool {
        kernel.poll(|context| match state {
            State::Idle | State::Failed => false,
            State::Connecting(connecting) => {
                *state = match connecting.as_mut().poll(context) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(wire)) => State::Connected(Connection::new(wire)),
                    Poll::Ready(Err(error)) => {
                        self.error.set(number(&error));
                        State::Failed
                    }
                };
                true
            }
            State::Listening(door, waiting) => {
                std::mem::replace(waiting, door.waiting(context)) < *waiting
            }
            State::Connected(it) => {
                if it.is_full && it.wire.poll_write(context, &[]).is_ready() {
                    it.is_full = false;
                    return true;
                }
                if it.is_drained || it.inbox.len() >= Connection::INBOX_BYTES {
                    return false;
                }
                match it.wire.poll_read(context, &mut it.inbox) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(length)) => it.is_drained = length == 0,
                    Poll::Ready(Err(error)) => {
                        self.error.set(number(&error));
                        (it.is_drained, it.is_broken) = (true, true);
                    }
                }
                true
            }
            State::Datagrams(socket, next) => {
                while next.is_none()
                    && let Poll::Ready(Ok((bytes, sender))) = socket.poll_receive_from(context)
                {
                    let sender = kernel.socket_address(&sender);
                    let is_it = |it: SocketAddrV4| {
                        it.port() == sender.port()
                            && kernel.host_at(*it.ip()).ok().map(address) == Some(*sender.ip())
                    };
                    if self.peer.get().is_none_or(is_it) {
                        *next = Some((bytes, self.peer.get().unwrap_or(sender)));
                        return true;
                    }
                }
                false
            }
        })
    }
}

impl Pollable for Socket {
    fn events(&self) -> u32 {
        let when = |is_so: bool, events: i32| if is_so { events } else { 0 };
        let events = match &*self.state.borrow() {
            State::Idle => EPOLLOUT | when(self.is_stream, EPOLLHUP),
            State::Connecting(_) => 0,
            State::Failed => EPOLLIN | EPOLLOUT | EPOLLHUP | EPOLLRDHUP,
            State::Listening(_, waiting) => when(*waiting > 0, EPOLLIN),
            State::Datagrams(_, next) => EPOLLOUT | when(next.is_some(), EPOLLIN),
            State::Connected(it) => {
                when(!it.inbox.is_empty(), EPOLLIN)
                    | when(it.is_drained, EPOLLIN | EPOLLRDHUP)
                    | when(!it.is_full || it.is_shut || it.is_broken, EPOLLOUT)
                    | when(it.is_broken || (it.is_drained && it.is_shut), EPOLLHUP)
            }
        };
        (events | when(self.error.get() != 0, EPOLLERR)) as u32
    }

    fn edges(&self) -> Option<u64> {
        Some(self.edges.get())
    }
}
