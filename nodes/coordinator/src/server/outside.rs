//! Carries out the protocol's effects on the sockets and the journal.

use std::rc::Rc;

use bytes::Bytes;
use caplab_env::{
    ConnectionId, Env, Reactor,
    summary::{Unacknowledged, joined},
};
use caplab_journal::{Journal, Record};

use super::greeter::Greeter;
use crate::{
    Config, ServerId,
    report::{Event, tell},
    storage, summary,
    wire::Zxid,
    zab::{Epochs, Message, Outside, Port, SaveId},
};

/// How much may wait behind the journal's write in flight.
const MAX_UNWRITTEN_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// Those of clients and of peers, and the next deadline of either.
    Sockets,
    Journal,
}

pub(super) struct Machine {
    pub(super) env: Env,
    pub(super) config: Rc<Config>,
    pub(super) reactor: Reactor<Source>,
    pub(super) greeter: Greeter,
    pub(super) journal: Journal,
    /// Empty unless the run keeps summaries.
    pub(super) unacknowledged: Unacknowledged,
}

impl Machine {
    /// Notes what a peer's message carries, for the summary of its acknowledgement.
    pub(super) fn note_received(&mut self, message: &Message) {
        if let Message::Propose { zxid, body } = message
            && self.env.instruments().keeps_summaries()
        {
            (self.unacknowledged).receive(*zxid, &summary::transaction(body));
        }
    }
}

impl Outside for Machine {
    fn dial(&mut self, server: ServerId, port: Port) -> ConnectionId {
        let link = self
            .greeter
            .dial(server, port, self.reactor.sockets(Source::Sockets));
        tell(&self.env, || Event::Dialled(link, server, port));
        link
    }

    fn send(&mut self, link: ConnectionId, message: &Message) {
        tell(&self.env, || Event::Sent(link, message.clone()));
        self.reactor.sockets(Source::Sockets).send_frame_with(
            link,
            message.name(),
            message,
            || {
                let carried = match message {
                    Message::Propose { body, .. } | Message::Forward(body) => {
                        summary::transaction(body)
                    }
                    Message::Ack(zxid) => self.unacknowledged.acknowledge(*zxid),
                    Message::Join { .. } => {
                        self.unacknowledged.clear();
                        String::new()
                    }
                    _ => String::new(),
                };
                joined([message.summary(), carried])
            },
        );
    }

    fn close(&mut self, link: ConnectionId) {
        tell(&self.env, || Event::HungUp(link));
        self.greeter.forget(link);
        self.reactor.sockets(Source::Sockets).close(link);
    }

    fn append(&mut self, zxid: Zxid, body: Bytes) {
        tell(&self.env, || Event::Appended(zxid, body.clone()));
        self.journal.append(Record::new(zxid, body));
    }

    fn truncate_after(&mut self, index: u64) {
        tell(&self.env, || Event::CutAfter(index));
        self.journal.truncate_after(index);
    }

    fn save_epochs(&mut self, epochs: Epochs) -> SaveId {
        tell(&self.env, || Event::SavedEpochs(epochs));
        let roll = &mut self.greeter.roll;
        roll.update(roll.mark(), epochs);
        self.journal.save(
            self.config.data_directory.join(storage::EPOCHS),
            storage::encode_epochs(epochs),
        )
    }

    fn save_snapshot(&mut self, snapshot: Bytes, index: u64) -> SaveId {
        tell(&self.env, || Event::SavedSnapshot(snapshot.clone()));
        let save = self
            .journal
            .save(self.config.data_directory.join(storage::SNAPSHOT), snapshot);
        self.journal.drop_before(index + 1);
        save
    }

    fn install_snapshot(&mut self, snapshot: Bytes, index: u64) {
        tell(&self.env, || Event::InstalledSnapshot(snapshot.clone()));
        self.journal
            .save(self.config.data_directory.join(storage::SNAPSHOT), snapshot);
        self.journal.reset(index);
        self.journal.mark_repaired();
    }

    fn durable(&self) -> u64 {
        self.journal.durable()
    }

    fn is_disk_behind(&self) -> bool {
        self.journal.unwritten_bytes() > MAX_UNWRITTEN_BYTES
    }
}
