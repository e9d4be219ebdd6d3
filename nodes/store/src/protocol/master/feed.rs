//! A master's stream of records to one slave.

use std::collections::VecDeque;

use bytes::Bytes;
use caplab_env::ConnectionId;
use caplab_journal::{Record, Ticket};

use crate::{
    application::Application,
    format::Standing,
    instruments::RESYNC_IN_PLACE,
    protocol::{
        ballot::Ballot,
        message::{Ack, Attach, Breach, ToSlave},
        outside::Outside,
        replica::Replica,
    },
};

pub(crate) struct Feed {
    /// The next record to send.
    pub(crate) next: u64,
    /// The last that the slave has stored.
    pub(crate) stored: u64,
    pub(crate) copy: bool,
    /// Heartbeats for which the slave has had records and written none.
    pub(crate) stalled: u32,
    /// What is left to send of a copy's checkpoint.
    checkpoint: Bytes,
    /// The last index and the size of each batch that the slave has not written.
    in_flight: VecDeque<(u64, usize)>,
    in_flight_bytes: usize,
    /// The read of records that have left the cache, and then its result.
    reading: Option<Ticket>,
    read: Vec<Record>,
}

impl Feed {
    /// Works out where the slave's log parts from the master's, and what to tell it.
    pub(crate) fn start(
        ballot: &Ballot,
        on_disk: bool,
        replica: &Replica,
        application: &dyn Application,
    ) -> (Self, Attach) {
        let log = &replica.log;
        let mut shared = log
            .outline
            .lineage
            .shared(log.last(), &ballot.lineage, ballot.last);
        if replica.instruments.planted(&RESYNC_IN_PLACE) {
            shared = shared.min(Some(ballot.commit));
        }
        // A state cannot be wound back, and records that are dropped cannot be sent.
        let earliest = ballot.commit.max(log.journal.first_index() - 1);
        let usable = shared.filter(|it| *it >= earliest && ballot.standing != Standing::Damaged);
        let (after, checkpoint) = match usable {
            Some(shared) => (shared, Bytes::new()),
            None => {
                let (checkpoint, state) = replica.checkpoint(application);
                (checkpoint.needed - 1, checkpoint.encode(state))
            }
        };
        assert!(
            after <= log.last(),
            "a slave goes on from a record that the master has"
        );
        let attach = Attach {
            after,
            copy: usable.is_none().then_some(checkpoint.len() as u64),
            target: log.last(),
            on_disk,
        };
        let feed = Self {
            next: after + 1,
            stored: 0,
            copy: usable.is_none(),
            stalled: 0,
            checkpoint,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            reading: None,
            read: Vec::new(),
        };
        (feed, attach)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(crate) fn acknowledged(&mut self, ack: Ack) -> Result<(), Breach> {
        if ack.stored >= self.next {
            return Err(Breach::Rule("it acknowledged records that it was not sent"));
        }
        self.stored = ack.stored;
        while let Some((_, bytes)) = self.in_flight.pop_front_if(|it| it.0 <= ack.written) {
            self.in_flight_bytes -= bytes;
            self.stalled = 0;
        }
        Ok(())
    }

    /// Takes the result of a read, if it was this feed's.
    pub(crate) fn take_read(&mut self, ticket: Ticket, records: &mut Vec<Record>) {
        if self.reading.take_if(|it| *it == ticket).is_some() {
            self.read = std::mem::take(records);
        }
    }

    /// Sends as much of a copy's checkpoint as the link takes, and says whether all has gone.
    pub(crate) fn send_checkpoint(
        &mut self,
        outside: &mut dyn Outside,
        link: ConnectionId,
        batch_bytes: usize,
    ) -> bool {
        while !self.checkpoint.is_empty() {
            if outside.is_backed_up(link) {
                return false;
            }
            let part = self
                .checkpoint
                .split_to(batch_bytes.min(self.checkpoint.len()));
            outside.send_to_slave(link, &ToSlave::Checkpoint(part));
        }
        true
    }

    /// Fills `batch` with the next records, if they are at hand and the slave has room for them,
    /// and gives the index of the first.
    pub(crate) fn next_batch(
        &mut self,
        replica: &mut Replica,
        batch: &mut Vec<Record>,
    ) -> Option<u64> {
        let (journal, sizes) = (&replica.log.journal, replica.sizes);
        let full = self.in_flight_bytes >= sizes.window_bytes;
        if self.next > journal.last_index() || full || self.reading.is_some() {
            return None;
        }
        batch.append(&mut self.read);
        let mut bytes: usize = batch.iter().map(Record::size).sum();
        while bytes < sizes.batch_bytes
            && let Some(record) = journal.get(self.next + batch.len() as u64)
        {
            bytes += record.size();
            batch.push(record.clone());
        }
        if batch.is_empty() {
            self.reading = Some(replica.log.read(self.next, sizes.batch_bytes));
            return None;
        }
        let first = self.next;
        self.next += batch.len() as u64;
        self.in_flight.push_back((self.next - 1, bytes));
        self.in_flight_bytes += bytes;
        Some(first)
    }
}
