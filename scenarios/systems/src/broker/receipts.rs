//! `stored-first`: what a client is told is already so in the committed log. A producer's confirmed
//! messages are there in its order, and a transaction goes there as one unit.

use caplab_broker::reports::{Entry, Report};
use caplab_core::Change;
use rustc_hash::FxHashMap;

use super::{
    Body, VALUES_PER_OPERATION,
    book::{Book, Committed},
};

#[derive(Clone)]
pub(super) struct Receipts {
    transaction_length: i64,
    /// The producer and the sequence number of each stored value that is not confirmed yet.
    senders: FxHashMap<i64, (String, u64)>,
    /// Each producer's last confirmed message: its sequence number, its index and its value.
    confirmed: FxHashMap<String, (u64, u64, i64)>,
}

impl Receipts {
    pub(super) fn new(transaction_length: i64) -> Self {
        Self {
            transaction_length,
            senders: FxHashMap::default(),
            confirmed: FxHashMap::default(),
        }
    }

    pub(super) fn see(
        &mut self,
        change: &Change<Report>,
        book: &Book,
        committed: Committed,
    ) -> Result<(), String> {
        if let Some((_, Entry::Publish { sender, body, .. })) = committed {
            (self.senders).insert(Body::decode(body).value, sender.clone());
        }
        match change.now {
            Report::Sent(value) => self.judge_send(book, *value),
            Report::Removed(ending, value) => {
                let mut mailboxes = book.mailboxes.iter();
                match mailboxes.find(|it| it.0.ends_with(&**ending) && it.1.ids.contains_key(value))
                {
                    Some((name, _)) => Err(format!(
                        "A client was told that message {value} has left {name}, but the \
                         committed log still has it there."
                    )),
                    None => Ok(()),
                }
            }
            Report::Appended(unit) => self.judge_unit(change.host, unit),
            _ => Ok(()),
        }
    }

    fn judge_send(&mut self, book: &Book, value: i64) -> Result<(), String> {
        let Some(&index) = book.stored.get(&value) else {
            return Err(format!(
                "Message {value} has its receipt, but no replica has committed it."
            ));
        };
        let Some((producer, sequence)) = self.senders.remove(&value) else {
            return Ok(());
        };
        match self.confirmed.insert(producer, (sequence, index, value)) {
            Some(other) if (other.0 < sequence) != (other.1 < index) => Err(format!(
                "Messages {} and {value} are stored at the indexes {} and {index}, which is not \
                 their producer's order.",
                other.2, other.1
            )),
            _ => Ok(()),
        }
    }

    fn judge_unit(&self, host: usize, unit: &[Entry]) -> Result<(), String> {
        let values = Vec::from_iter(unit.iter().filter_map(|entry| match entry {
            Entry::Publish { body, .. } => Some(Body::decode(body).value),
            _ => None,
        }));
        // Only a transaction has a message in another place than the first.
        let Some(value) = values.iter().find(|it| *it % VALUES_PER_OPERATION > 0) else {
            return Ok(());
        };
        let first = value - value % VALUES_PER_OPERATION;
        match (first..first + self.transaction_length).find(|it| !values.contains(it)) {
            Some(missing) => Err(format!(
                "broker-{host} stores message {value} in a unit without {missing}, which is of \
                 the same transaction."
            )),
            None => Ok(()),
        }
    }
}
