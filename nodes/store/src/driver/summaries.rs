//! Adds to the summaries of appends and acknowledgements what their records carry.

use bytes::Bytes;
use caplab_env::summary::{Unacknowledged, joined};

use crate::protocol::{ToMaster, ToSlave};

/// A replica has this only in a run that keeps summaries.
pub(super) struct Summaries {
    of_record: fn(&Bytes) -> String,
    unacknowledged: Unacknowledged,
}

impl Summaries {
    pub(super) fn new(of_record: fn(&Bytes) -> String) -> Self {
        Self {
            of_record,
            unacknowledged: Unacknowledged::default(),
        }
    }

    pub(super) fn sent_to_slave(&self, message: &ToSlave) -> String {
        let ToSlave::Append { records, .. } = message else {
            return String::new();
        };
        joined(records.iter().map(|it| (self.of_record)(&it.body)))
    }

    pub(super) fn received_from_master(&mut self, message: &ToSlave) {
        match message {
            ToSlave::Attach(_) => self.unacknowledged.clear(),
            ToSlave::Append { first, records, .. } => {
                for (index, record) in (*first..).zip(records) {
                    let summary = (self.of_record)(&record.body);
                    self.unacknowledged.receive(index, &summary);
                }
            }
            ToSlave::Checkpoint(_) | ToSlave::Refusal(_) => {}
        }
    }

    pub(super) fn sent_to_master(&mut self, message: &ToMaster) -> String {
        match message {
            ToMaster::Hello(_) => self.unacknowledged.clear(),
            ToMaster::Ack(ack) => return self.unacknowledged.acknowledge(ack.stored),
            ToMaster::Ballot(_) | ToMaster::Knock(_) => {}
        }
        String::new()
    }
}
