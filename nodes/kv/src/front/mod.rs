//! The clients' port: turns connections into commands, and writes their replies in order.
//!
//! A connection's commands take effect in the order sent. So each waits for those before it,
//! except that a mode which keeps writes in order by itself may have several in flight. Every
//! command that has arrived is carried out, even if its client has stopped sending or is gone.

mod link;

use std::{collections::VecDeque, io};

use caplab_env::{Address, ConnectionId, Connections, Event, NetworkEvent};
use rustc_hash::FxHashMap;

use self::link::{Link, Progress};
use crate::{command::Command, resp::Reply};

/// Whom a reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    connection: ConnectionId,
    number: u64,
}

impl From<Caller> for caplab_store::Reader {
    fn from(caller: Caller) -> Self {
        (caller.connection, caller.number)
    }
}

#[cfg(test)]
impl Caller {
    pub(crate) const ANY: Self = Self {
        connection: ConnectionId::new(0),
        number: 0,
    };
}

pub(crate) struct Front {
    links: FxHashMap<ConnectionId, Link>,
    runnable: VecDeque<ConnectionId>,
    /// The links that wait to write, which take turns.
    held: VecDeque<ConnectionId>,
    holds_writes: bool,
    write_window: usize,
}

impl Front {
    /// Listens on `address`, and on loopback too if asked. A connection may have `write_window`
    /// writes in flight.
    pub(crate) fn new(
        hub: &mut Connections,
        (address, also_on_loopback): (&Address, bool),
        max_clients: usize,
        write_window: usize,
    ) -> io::Result<Self> {
        let listener = hub.listen(address, max_clients)?;
        if also_on_loopback {
            hub.add_loopback(listener)?;
        }
        Ok(Self {
            links: FxHashMap::default(),
            runnable: VecDeque::new(),
            held: VecDeque::new(),
            holds_writes: false,
            write_window,
        })
    }

    /// Makes writes wait, or lets them go on.
    pub(crate) fn hold_writes(&mut self, holds: bool) {
        self.holds_writes = holds;
    }

    /// The next command, which must get one [`reply`](Self::reply). Ask again after replying.
    pub(crate) fn next_command(&mut self, hub: &mut Connections) -> Option<(Caller, Command)> {
        loop {
            if !self.holds_writes
                && let Some(connection) = self.held.pop_front()
            {
                self.links
                    .entry(connection)
                    .and_modify(|it| it.is_held = false);
                self.runnable.push_front(connection);
            }
            match self.advance(*self.runnable.front()?, hub) {
                None => self.runnable.pop_front(),
                command => return command,
            };
        }
    }

    pub(crate) fn reply(&mut self, Caller { connection, number }: Caller, reply: Reply) {
        let link = self.links.get_mut(&connection);
        link.expect("a link outlasts its commands")
            .handle_reply(number, reply);
        if self.runnable.back() != Some(&connection) {
            self.runnable.push_back(connection);
        }
    }

    fn advance(
        &mut self,
        connection: ConnectionId,
        hub: &mut Connections,
    ) -> Option<(Caller, Command)> {
        let link = self.links.get_mut(&connection)?;
        match link.advance(hub, self.write_window, self.holds_writes) {
            Progress::Command(caller, command) => return Some((caller, command)),
            Progress::Held if !link.is_held => {
                link.is_held = true;
                self.held.push_back(connection);
            }
            Progress::Held | Progress::Waiting => {}
            Progress::Finished => drop(self.links.remove(&connection)),
        }
        None
    }

    pub(crate) fn handle(&mut self, event: Event, hub: &mut Connections) {
        let Event::Network(event) = event else { return };
        match event {
            NetworkEvent::Accepted(_, connection) => {
                hub.allow_half_close(connection);
                self.links.insert(connection, Link::new(connection));
            }
            NetworkEvent::Received(connection) | NetworkEvent::Drained(connection) => {
                self.runnable.push_back(connection);
            }
            NetworkEvent::Ended(connection) => {
                self.links.entry(connection).and_modify(Link::handle_end);
                self.runnable.push_back(connection);
            }
            _ => {}
        }
    }
}
