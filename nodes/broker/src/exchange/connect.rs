//! Clients come and go.

use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::Exchange;
use crate::address;
use crate::delivery::Answer;
use crate::probes;
use crate::refusal::Refusal;
use crate::reports::Report;

impl Exchange {
    /// Admits an authenticated connection. `name` is its JMS client id.
    pub(crate) fn connect(&mut self, id: ConnectionId, name: Option<&str>) -> Result<(), Refusal> {
        let name: Option<Rc<str>> = name.map(Rc::from);
        if let Some(name) = &name {
            address::check_name("bytes in a client id", name)?;
            if !self.clients.names.insert(name.clone()) {
                return Err(Refusal::DuplicateClient(name.to_string()));
            }
        }
        let client = self.clients.all.entry(id).or_default();
        // An OpenWire client may connect again on the same socket, also among its last requests.
        if let Some(name) = name.as_ref().filter(|_| client.leaving) {
            self.clients.names.remove(name);
        }
        client.name = name;
        Ok(())
    }

    /// Notes that `id` is the client's connection `identity`. If that is a reconnection, the earlier
    /// socket may look alive for a while yet; it is forgotten at once, and returned to be closed.
    pub(crate) fn take_over(&mut self, id: ConnectionId, identity: &str) -> Option<ConnectionId> {
        let mut others = self.clients.all.iter().filter(|(other, _)| **other != id);
        let earlier = others
            .find(|(_, it)| it.identity.as_deref() == Some(identity))
            .map(|(other, _)| *other);
        self.clients.all.entry(id).or_default().identity = Some(identity.into());
        earlier.inspect(|earlier| self.disconnect(*earlier))
    }

    /// Gives up all that a client has, but lets it wait for its answers.
    pub(crate) fn sign_off(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.all.get_mut(&id) else {
            return;
        };
        let (transactions, consumers) = (
            std::mem::take(&mut client.transactions),
            client.consumers.clone(),
        );
        let temporaries = client.temporaries.clone();
        (client.transaction_bytes, client.identity) = (0, None);
        if let Some(name) = client.name.take().filter(|_| !client.leaving) {
            self.clients.names.remove(&name);
        }
        self.temporaries.watchers.remove(&id);
        for transaction in transactions.into_values() {
            self.instruments.probe(&probes::TRANSACTION_ABANDONED);
            self.roll_back(transaction);
        }
        for consumer in consumers {
            self.unsubscribe(consumer, u64::MAX);
        }
        for temporary in temporaries {
            self.drop_temporary(id, &temporary);
        }
    }

    /// Notes that a client's input has ended. It keeps what it holds, since acknowledgements may be among
    /// the requests still to be read, but its id is free for its successor.
    pub(crate) fn note_leaving(&mut self, id: ConnectionId) {
        self.instruments.state(|| Report::Leaving(id));
        let Some(client) = self.clients.all.get_mut(&id) else {
            return;
        };
        client.leaving = true;
        if let Some(name) = &client.name {
            self.clients.names.remove(name);
        }
        for consumer in client.consumers.clone() {
            self.recall_parcels(id, consumer);
        }
    }

    /// Ends a client whose last request has been read. Its connection closes after the answers that it is owed.
    pub(crate) fn hang_up(&mut self, id: ConnectionId) {
        self.sign_off(id);
        let end = Answer {
            name: "end",
            summary: String::new(),
            bytes: Bytes::new(),
            last: true,
        };
        self.finish(id, Some(end));
    }

    /// Forgets a connection. What it already sent or acknowledged still takes effect.
    pub(crate) fn disconnect(&mut self, id: ConnectionId) {
        self.sign_off(id);
        self.clients.remove(id);
    }
}
