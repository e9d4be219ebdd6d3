//! The network between the brokers, and the transcript.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::{Display, Write},
};

use caplab_env::{Address, ConnectionId};
use caplab_kafka::batch::Batch;

use crate::{
    cluster::{BrokerId, Epoch, Position, View},
    replication::{Answer, Fetch, Outside, Verdict},
};

/// What is on its way to a broker.
pub(super) enum Input {
    Fetch(ConnectionId, Fetch),
    Answer(Answer),
    Closed(ConnectionId),
    View(View),
}

struct Link {
    follower: BrokerId,
    leader: BrokerId,
    /// Once something is lost on a connection, nothing later arrives.
    is_broken: bool,
    /// The last that were written down. A message that only repeats them is an idle heartbeat.
    fetched: Option<(Epoch, Position)>,
    watermark: u64,
}

#[derive(Default)]
pub(super) struct World {
    /// The broker whose step this is.
    pub(super) current: BrokerId,
    pub(super) in_flight: VecDeque<(BrokerId, Input)>,
    links: BTreeMap<ConnectionId, Link>,
    last_number: u64,
    /// These brokers reach no other.
    pub(super) cut_off: Vec<BrokerId>,
    pub(super) transcript: String,
}

/// The value of a batch's first record.
pub(super) fn value(batch: &[u8]) -> &str {
    let mut records = Batch::parse(batch).unwrap().records().unwrap();
    str::from_utf8(records.next().unwrap().unwrap().value.unwrap()).unwrap()
}

/// The stories' batches have one record each, so that a batch's index follows from its offset.
fn describe(batch: &[u8]) -> String {
    let header = Batch::parse(batch).unwrap().header();
    format!(
        "{}.{} {}",
        header.leader_epoch(),
        header.next_offset(),
        value(batch)
    )
}

impl World {
    pub(super) fn narrate(&mut self, text: &str) {
        writeln!(self.transcript, "# {text}").unwrap();
    }

    pub(super) fn note(&mut self, text: &str) {
        writeln!(self.transcript, "{}       {text}", self.current).unwrap();
    }

    pub(super) fn note_message(&mut self, from: impl Display, to: impl Display, text: &str) {
        writeln!(self.transcript, "{from} -> {to}  {text}").unwrap();
    }

    pub(super) fn new_connection(&mut self) -> ConnectionId {
        self.last_number += 1;
        ConnectionId::new(self.last_number)
    }

    /// Lets every broker reach every other. The follower on a broken link learns that it is.
    pub(super) fn heal(&mut self) {
        self.cut_off.clear();
        let broken = self.links.extract_if(.., |_, it| it.is_broken);
        (self.in_flight).extend(broken.map(|(id, it)| (it.follower, Input::Closed(id))));
    }

    /// Sends `input` to the other end of a link, and writes `text` down.
    fn post(&mut self, id: ConnectionId, input: Input, text: Option<String>) {
        let link = self.links.get_mut(&id).unwrap();
        let (from, ends) = (self.current, [link.leader, link.follower]);
        let to = ends[usize::from(ends[0] == from)];
        link.is_broken |= ends.iter().any(|it| self.cut_off.contains(it));
        if let Some(text) = text {
            let arrow = if link.is_broken { "-x" } else { "->" };
            writeln!(self.transcript, "{from} {arrow} {to}  {text}").unwrap();
        }
        if !link.is_broken {
            self.in_flight.push_back((to, input));
        }
    }
}

impl Outside for World {
    fn dial(&mut self, address: &Address) -> ConnectionId {
        let id = self.new_connection();
        let link = Link {
            follower: self.current,
            leader: address.port().into(),
            is_broken: false,
            fetched: None,
            watermark: 0,
        };
        self.links.insert(id, link);
        id
    }

    fn send_fetch(&mut self, id: ConnectionId, fetch: &Fetch) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        let fetched = (fetch.leader_epoch, fetch.end);
        let is_news = link.fetched.replace(fetched) != Some(fetched);
        let text = format!("fetch after {}.{}", fetch.end.epoch, fetch.end.index);
        self.post(id, Input::Fetch(id, *fetch), is_news.then_some(text));
    }

    fn send_answer(&mut self, id: ConnectionId, answer: &Answer) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        let text = match &answer.verdict {
            Verdict::Batches {
                batches, committed, ..
            } => {
                let batches: Vec<_> = batches.iter().map(|it| describe(it)).collect();
                let is_news = std::mem::replace(&mut link.watermark, *committed) < *committed;
                match batches.is_empty() {
                    false => Some(format!("{}; watermark {committed}", batches.join(", "))),
                    true => is_news.then(|| format!("watermark {committed}")),
                }
            }
            Verdict::Diverged(Position { epoch, index }) => Some(format!(
                "diverged: in my log, epoch {epoch} ends at {index}"
            )),
            other => Some(other.name().to_owned()),
        };
        let copy = postcard::from_bytes(&postcard::to_stdvec(answer).unwrap()).unwrap();
        self.post(id, Input::Answer(copy), text);
    }

    fn is_congested(&mut self, _: ConnectionId, _: usize) -> bool {
        false
    }

    fn close(&mut self, id: ConnectionId) {
        self.links.remove(&id);
    }
}
