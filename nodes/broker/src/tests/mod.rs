//! The broker's state machines, stepped by hand: sessions, exchange and ledger, with a list for a store.

mod consumers;
mod format;
mod openwire;
mod queues;
mod stories;
mod story;
mod topics;
mod virtual_topics;

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};
use caplab_env::{ConnectionId, Instant, Instruments};
use proptest::test_runner::RngSeed;

use crate::config::Config;
use crate::delivery::Output;
use crate::exchange::{Exchange, Sources};
use crate::ledger::Ledger;
use crate::session::{Session, Turn};
use crate::stomp::StompSession;
use crate::stomp::frame::{Decoded, Decoder, Version};

pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

struct Peer {
    session: Box<dyn Session>,
    received: BytesMut,
    closed: bool,
}

struct Rig {
    config: Config,
    ledger: Ledger,
    exchange: Exchange,
    /// A record's index is its place here.
    log: Vec<Bytes>,
    /// While set, the store takes nothing.
    stalled: bool,
    wall_millis: u64,
    peers: BTreeMap<ConnectionId, Peer>,
    connections: u64,
}

/// A STOMP frame that a client got.
#[derive(Debug)]
struct Got {
    command: String,
    headers: BTreeMap<String, String>,
    body: String,
}

impl Rig {
    fn new() -> Self {
        Rig::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new(caplab_store::Config::new(
            "data",
            "host:1".parse().unwrap(),
            Vec::new(),
        ));
        adjust(&mut config);
        let ledger = Ledger::default();
        let exchange = Exchange::new(&ledger, config.limits.clone(), Instruments::default());
        let peers = BTreeMap::new();
        Rig {
            config,
            ledger,
            exchange,
            log: Vec::new(),
            stalled: false,
            wall_millis: 1000,
            peers,
            connections: 0,
        }
    }

    /// Another replica takes over. It has replayed the log, and been through a checkpoint.
    fn fail_over(&mut self) {
        let mut replica = Ledger::default();
        for (index, record) in (0..).zip(&self.log) {
            replica.apply(index, record, &mut |_| {}).unwrap();
        }
        assert_eq!(replica.checkpoint(), self.ledger.checkpoint());
        self.ledger = Ledger::restore(&replica.checkpoint()).unwrap();
        self.exchange = Exchange::new(
            &self.ledger,
            self.config.limits.clone(),
            Instruments::default(),
        );
        self.peers.clear();
        self.stalled = false;
    }

    fn accept(&mut self, session: impl FnOnce(&str) -> Box<dyn Session>) -> ConnectionId {
        self.connections += 1;
        let (id, session) = (
            ConnectionId::new(self.connections),
            session(&format!("ID:{}", self.connections)),
        );
        self.peers.insert(
            id,
            Peer {
                session,
                received: BytesMut::new(),
                closed: false,
            },
        );
        id
    }

    fn input(&mut self, client: ConnectionId, mut bytes: &[u8]) {
        let (exchange, config, wall_millis) = (&mut self.exchange, &self.config, self.wall_millis);
        let mut turn = Turn {
            client,
            exchange,
            config,
            now: Instant::ZERO,
            wall_millis,
            evicted: None,
        };
        let session = &mut self.peers.get_mut(&client).unwrap().session;
        while !bytes.is_empty() {
            let used = session.receive(bytes, &mut turn);
            assert_ne!(used, 0, "tests send whole frames");
            bytes = &bytes[used..];
        }
        if let Some(earlier) = turn.evicted {
            self.peers.get_mut(&earlier).unwrap().closed = true;
        }
        self.settle();
    }

    fn hang_up(&mut self, client: ConnectionId) {
        self.exchange.disconnect(client);
        self.settle();
    }

    /// Runs until nothing more happens. Every body comes from the "disk".
    fn settle(&mut self) {
        loop {
            let (mut reads, applied) = (Vec::new(), self.log.len());
            let mut read = |location| {
                reads.push(location);
                None
            };
            let (ledger, wall_millis) = (&self.ledger, self.wall_millis);
            self.exchange
                .dispatch(&mut Sources {
                    ledger,
                    now: Instant::ZERO,
                    wall_millis,
                    read: &mut read,
                })
                .unwrap();
            for &location in reads.iter().rev() {
                self.exchange
                    .loaded(location, &self.log[location as usize])
                    .unwrap();
            }
            if !self.stalled {
                self.exchange.write(|unit| {
                    self.log.extend(unit);
                    true
                });
            }
            for (index, record) in (0..).zip(&self.log).skip(applied) {
                self.exchange
                    .applied(&mut self.ledger, index, record)
                    .unwrap();
            }
            self.send_outputs();
            if reads.is_empty() && applied == self.log.len() && !self.exchange.is_stirred() {
                return;
            }
        }
    }

    fn send_outputs(&mut self) {
        while let Some((id, output)) = self.exchange.next_output() {
            let Peer {
                session,
                received,
                closed,
            } = self.peers.get_mut(&id).unwrap();
            match output {
                Output::Delivery(delivery) => session.deliver(&delivery, received).unwrap(),
                Output::Exhausted(consumer) => session.exhausted(consumer, received),
                Output::Temporary { address, exists } => {
                    session.temporary(&address, exists, received)
                }
                Output::Answer(answer) => {
                    received.extend_from_slice(&answer.bytes);
                    *closed |= answer.last;
                }
            }
            self.exchange.set_unsent(id, 0);
        }
    }

    /// A STOMP 1.1 client that has sent CONNECT.
    fn greeted(&mut self, headers: &str) -> ConnectionId {
        let client = self.accept(|name| Box::new(StompSession::new(name, 1 << 20)));
        self.say(client, &format!("CONNECT {headers} accept-version:1.1"));
        client
    }

    fn connect(&mut self) -> ConnectionId {
        self.connect_with("")
    }

    fn connect_with(&mut self, headers: &str) -> ConnectionId {
        let client = self.greeted(headers);
        assert_eq!(self.commands(client), ["CONNECTED"]);
        client
    }

    /// Sends `COMMAND name:value name:value | body`.
    fn say(&mut self, client: ConnectionId, frame: &str) {
        let (head, body) = frame.split_once(" | ").unwrap_or((frame, ""));
        let head: Vec<_> = head.split_whitespace().collect();
        self.input(
            client,
            format!("{}\n\n{body}\0", head.join("\n")).as_bytes(),
        );
    }

    fn publish(&mut self, destination: &str, bodies: &str) {
        let client = self.connect();
        for body in bodies.split(' ') {
            self.say(
                client,
                &format!("SEND destination:{destination} persistent:true | {body}"),
            );
        }
        self.hang_up(client);
    }

    /// A new client with one subscription, whose id is 0.
    fn subscriber(&mut self, headers: &str) -> ConnectionId {
        let client = self.connect();
        self.say(client, &format!("SUBSCRIBE id:0 {headers}"));
        client
    }

    fn answer(&mut self, client: ConnectionId, command: &str, message: &Got) {
        let id = message.headers["message-id"].replace(':', "\\c");
        self.say(client, &format!("{command} subscription:0 message-id:{id}"));
    }

    fn frames(&mut self, client: ConnectionId) -> Vec<Got> {
        let (received, mut frames) = (
            &mut self.peers.get_mut(&client).unwrap().received,
            Vec::new(),
        );
        while let Decoded::Frame(frame, used) = Decoder::default()
            .decode(received, Version::V1_1, 1 << 20)
            .unwrap()
        {
            frames.push(Got {
                command: frame.command.into(),
                headers: frame
                    .headers
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
                body: String::from_utf8_lossy(frame.body).into(),
            });
            received.advance(used);
        }
        frames
    }

    fn commands(&mut self, client: ConnectionId) -> Vec<String> {
        self.frames(client)
            .into_iter()
            .map(|frame| frame.command)
            .collect()
    }

    /// The bodies that a client got, with a `*` after each redelivery.
    fn bodies(&mut self, client: ConnectionId) -> String {
        let mark = |it: Got| {
            if it.headers.contains_key("redelivered") {
                it.body + "*"
            } else {
                it.body
            }
        };
        self.frames(client)
            .into_iter()
            .map(mark)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn drain(&mut self, queue: &str) -> String {
        let client = self.subscriber(&format!("destination:{queue}"));
        self.hang_up(client);
        self.bodies(client)
    }
}
