//! A [`Rig`] that writes down what happens, and whose store commits only when it is told to.

use std::{collections::BTreeMap, fmt::Write};

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::{Got, Rig};
use crate::message::Message;
use crate::record::Record;

pub(super) const QUEUE: &str = "/queue/q";

struct Client {
    connection: ConnectionId,
    /// Nothing that the broker sends it arrives.
    is_cut_off: bool,
    unread: Vec<String>,
    /// The id of each message that it was sent, by its body.
    ids: BTreeMap<String, String>,
}

pub(super) struct Story {
    rig: Rig,
    clients: BTreeMap<&'static str, Client>,
    /// The records that follow the rig's log.
    uncommitted: Vec<Bytes>,
    /// What was last written down of the queue.
    counts: (usize, usize),
    transcript: String,
}

fn describe(frame: &Got) -> String {
    match &*frame.command {
        "MESSAGE" if frame.headers.contains_key("redelivered") => {
            format!("MESSAGE {}, redelivered", frame.body)
        }
        "MESSAGE" => format!("MESSAGE {}", frame.body),
        "RECEIPT" => format!("RECEIPT {}", frame.headers["receipt-id"]),
        _ => panic!("no story expects {frame:?}"),
    }
}

impl Story {
    pub(super) fn new() -> Self {
        let mut rig = Rig::new();
        rig.stalled = true;
        Story {
            rig,
            clients: BTreeMap::new(),
            uncommitted: Vec::new(),
            counts: (0, 0),
            transcript: String::new(),
        }
    }

    /// With these messages committed in the queue, one in each record.
    pub(super) fn with_messages(bodies: &str) -> Self {
        let mut story = Story::new();
        story.rig.stalled = false;
        story.rig.publish(QUEUE, bodies);
        story.rig.stalled = true;
        story.narrate(&format!(
            "the store has committed {bodies}, from record 0 on"
        ));
        story.follow_up();
        story
    }

    pub(super) fn transcript(&self) -> &str {
        &self.transcript
    }

    pub(super) fn narrate(&mut self, text: &str) {
        writeln!(self.transcript, "# {text}").unwrap();
    }

    fn note(&mut self, who: &str, text: &str) {
        writeln!(self.transcript, "{who:18}  {text}").unwrap();
    }

    /// What a client has got since this was last asked.
    pub(super) fn got(&mut self, name: &str) -> Vec<String> {
        std::mem::take(&mut self.clients.get_mut(name).unwrap().unread)
    }

    /// The bodies that the next master would deliver.
    pub(super) fn stored(mut self) -> String {
        self.rig.fail_over();
        self.rig.drain(QUEUE)
    }

    /// Sends `frame` as [`Rig::say`] takes it, and writes `line` down. A new client first connects.
    fn say(&mut self, name: &'static str, line: &str, frame: &str) {
        let client = self.clients.entry(name).or_insert_with(|| Client {
            connection: self.rig.connect(),
            is_cut_off: false,
            unread: Vec::new(),
            ids: BTreeMap::new(),
        });
        self.rig.say(client.connection, frame);
        self.note(&format!("{name} -> broker"), line.trim_end());
        self.follow_up();
    }

    pub(super) fn command(&mut self, name: &'static str, frame: &str) {
        self.say(name, frame, frame);
    }

    pub(super) fn subscribe(&mut self, name: &'static str, prefetch: usize) {
        let options = format!("ack:client-individual activemq.prefetchSize:{prefetch}");
        let frame = format!("SUBSCRIBE id:0 destination:{QUEUE} {options}");
        self.say(
            name,
            &format!("SUBSCRIBE with a prefetch of {prefetch}"),
            &frame,
        );
    }

    pub(super) fn send(&mut self, name: &'static str, body: &str, headers: &str) {
        let frame = format!("SEND destination:{QUEUE} {headers} | {body}");
        self.say(name, &format!("SEND {body} {headers}"), &frame);
    }

    pub(super) fn acknowledge(&mut self, name: &'static str, body: &str, headers: &str) {
        let id = self.clients[name].ids[body].replace(':', "\\c");
        let frame = format!("ACK subscription:0 message-id:{id} {headers}");
        self.say(name, &format!("ACK {body} {headers}"), &frame);
    }

    pub(super) fn hang_up(&mut self, name: &str) {
        self.narrate(&format!("{name} hangs up"));
        self.rig
            .hang_up(self.clients.remove(name).unwrap().connection);
        self.follow_up();
    }

    pub(super) fn cut_off(&mut self, name: &str) {
        self.narrate(&format!("what the broker sends to the {name} is lost (-x)"));
        self.clients.get_mut(name).unwrap().is_cut_off = true;
    }

    /// The store commits all that it was given.
    pub(super) fn commit(&mut self) {
        let Rig {
            exchange,
            ledger,
            log,
            ..
        } = &mut self.rig;
        assert!(
            !self.uncommitted.is_empty(),
            "the store has nothing to commit"
        );
        for record in self.uncommitted.drain(..) {
            exchange.applied(ledger, log.len() as u64, &record).unwrap();
            log.push(record);
        }
        let last = log.len() - 1;
        self.note("store -> broker", &format!("committed through {last}"));
        self.rig.settle();
        self.follow_up();
    }

    pub(super) fn fail_over(&mut self) {
        self.narrate("another broker takes over, with the committed records and no clients");
        self.rig.fail_over();
        self.rig.stalled = true;
        self.clients.clear();
        self.uncommitted.clear();
        self.follow_up();
    }

    /// Writes down what the broker has made of the last step.
    fn follow_up(&mut self) {
        self.take_units();
        self.take_frames();
        let summaries = self.rig.exchange.summaries(&self.rig.ledger);
        let queue = summaries.iter().find(|it| &*it.name == QUEUE);
        let counts = queue.map_or((0, 0), |it| (it.pending - it.in_flight, it.in_flight));
        if std::mem::replace(&mut self.counts, counts) != counts {
            let (waiting, held) = counts;
            self.note("queue", &format!("{waiting} waiting, {held} held"));
        }
    }

    fn take_units(&mut self) {
        let mut units = Vec::<Vec<_>>::new();
        self.rig.exchange.write(|unit| {
            units.push(unit.collect());
            true
        });
        for unit in units {
            let first = self.rig.log.len() + self.uncommitted.len();
            let records = (first..).zip(&unit);
            let records =
                records.map(|(index, it)| format!("{index}: {}", self.describe_record(it)));
            let line = format!("append [{}]", records.collect::<Vec<_>>().join(", "));
            self.note("broker -> store", &line);
            self.uncommitted.extend(unit);
        }
    }

    fn describe_record(&self, record: &[u8]) -> String {
        let body = |record| str::from_utf8(Message::decode(record).unwrap().body).unwrap();
        match Record::decode(record).unwrap().0 {
            Record::Publish(_) => format!("publish {}", body(record)),
            Record::Remove { ids, .. } => {
                let bodies: Vec<_> = ids
                    .iter()
                    .map(|it| body(&self.rig.log[*it as usize]))
                    .collect();
                format!("remove {}", bodies.join(" "))
            }
            other => panic!("no story expects {other:?}"),
        }
    }

    fn take_frames(&mut self) {
        let mut lines = Vec::new();
        for (name, client) in &mut self.clients {
            for frame in self.rig.frames(client.connection) {
                let arrow = if client.is_cut_off { "-x" } else { "->" };
                lines.push((format!("broker {arrow} {name}"), describe(&frame)));
                if !client.is_cut_off {
                    client.unread.push(describe(&frame));
                    let id = frame.headers.get("message-id").cloned();
                    client.ids.extend(id.map(|it| (frame.body, it)));
                }
            }
        }
        lines.iter().for_each(|(who, text)| self.note(who, text));
    }
}
