//! Brokers stepped by hand: messages arrive in the order sent, disks finish when the network is
//! quiet, and time passes only when nothing else can happen.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc, time::Duration};

use bytes::BytesMut;
use caplab_env::{Address, Instant};
use caplab_kafka::{protocol::Request, wire};

use super::{
    broker::{Broker, unframe},
    coordinator::Coordinator,
    world::{World, value},
};
use crate::{
    Config,
    cluster::{BrokerId, Partition},
    node::Node,
};

pub(super) const TOPIC: &str = "orders";

/// Filled when the broker answers.
pub(super) type Reply<T> = Rc<OnceCell<T>>;

pub(super) struct Bench {
    now: Instant,
    brokers: BTreeMap<BrokerId, Broker>,
    coordinator: Coordinator,
    pub(super) world: World,
}

impl Bench {
    /// A cluster at rest, in which 1 is the controller and leads each partition of these topics.
    pub(super) fn new(brokers: u16, topics: &[(&str, usize)]) -> Self {
        let mut bench = Self {
            now: Instant::ZERO,
            brokers: BTreeMap::new(),
            coordinator: Coordinator::new(),
            world: World::default(),
        };
        for port in 1..=brokers {
            let config = Config::new(port.into(), "data", Address::new("host", port), Vec::new());
            let epoch = bench.coordinator.enrol(&config);
            bench.brokers.insert(config.id, Broker::new(config, epoch));
        }
        for (topic, partitions) in topics {
            let config = &bench.brokers[&1].node.config;
            bench.coordinator.create(topic, *partitions, config);
        }
        bench.coordinator.notify(&mut bench.world);
        bench.wait(1);
        bench.world.transcript.clear();
        bench
    }

    pub(super) fn narrate(&mut self, text: &str) {
        self.world.narrate(text);
    }

    pub(super) fn transcript(&self) -> &str {
        &self.world.transcript
    }

    pub(super) fn node(&self, id: BrokerId) -> &Node {
        &self.brokers[&id].node
    }

    /// The topic's first partition, as the coordinator has it.
    pub(super) fn partition(&self) -> &Partition {
        self.coordinator.cluster().partition(TOPIC, 0).unwrap().1
    }

    /// Each running broker's log of that partition, with a `|` at its watermark.
    pub(super) fn logs(&self) -> Vec<String> {
        let (key, _) = self.coordinator.cluster().partition(TOPIC, 0).unwrap();
        let describe = |broker: &Broker| {
            let log = &broker.node.replicas.all[&key].log;
            let indexes = 1..=log.ledger().end().index;
            let mut values: Vec<_> = indexes.map(|it| value(log.batch(it).unwrap())).collect();
            values.insert(log.ledger().committed().index as usize, "|");
            values.concat()
        };
        self.brokers.values().map(describe).collect()
    }

    pub(super) fn stall_disk(&mut self, id: BrokerId, is_stalled: bool) {
        let verb = if is_stalled { "stalls" } else { "goes on" };
        self.narrate(&format!("the disk of {id} {verb}"));
        self.brokers.get_mut(&id).unwrap().is_disk_stalled = is_stalled;
    }

    pub(super) fn cut_off(&mut self, id: BrokerId) {
        self.narrate(&format!("{id} is cut off from the other brokers"));
        self.world.cut_off.push(id);
    }

    pub(super) fn isolate(&mut self, id: BrokerId) {
        self.narrate(&format!(
            "{id} is cut off from the other brokers and the coordinator"
        ));
        self.silence(id);
    }

    pub(super) fn crash(&mut self, id: BrokerId) {
        self.narrate(&format!("{id} loses power"));
        self.silence(id);
        self.brokers.remove(&id);
    }

    fn silence(&mut self, id: BrokerId) {
        self.world.cut_off.push(id);
        let expiry = self.now + self.node(id).config.session_timeout;
        self.coordinator.lose(id, expiry);
    }

    pub(super) fn heal(&mut self) {
        self.narrate("the network heals");
        self.coordinator.heal(&mut self.world);
        self.world.heal();
    }

    /// Sends a request in its wire form, and lets all happen that takes no time. `read` gives what
    /// the client makes of the response, and what to write down of it, if anything.
    pub(super) fn ask<R: Request, T: 'static>(
        &mut self,
        (client, id): (&'static str, BrokerId),
        (request, version): (R, i16),
        read: impl FnOnce(R::Response) -> (T, Option<String>) + 'static,
    ) -> Reply<T> {
        let (mut frame, reply) = (BytesMut::new(), Reply::default());
        wire::put_request(&mut frame, 0, &client.into(), version, &request).unwrap();
        let cell = reply.clone();
        let on_answer = Box::new(move |frame, world: &mut World| {
            let (outcome, text) = read(wire::decode_response(frame, version).unwrap().1);
            cell.get_or_init(|| outcome);
            if let Some(text) = text {
                world.note_message(id, client, &text);
            }
        });
        self.step(id, |it, world| {
            it.take_request(unframe(frame), on_answer, world)
        });
        self.run(Duration::ZERO);
        reply
    }

    /// Lets time pass, and says so.
    pub(super) fn wait(&mut self, seconds: u64) {
        let unit = if seconds == 1 {
            "second passes"
        } else {
            "seconds pass"
        };
        self.narrate(&format!("{seconds} {unit}"));
        self.run(Duration::from_secs(seconds));
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..10_000 {
            if let Some((id, input)) = self.world.in_flight.pop_front() {
                self.step(id, |it, world| it.take(input, world));
            } else if !self.work_disk() && !self.reach_deadline(end) {
                return self.now = end;
            }
        }
        panic!("the brokers never come to rest:\n{}", self.transcript());
    }

    /// Does something to a broker, if it runs, and lets it act on that.
    fn step<T>(
        &mut self,
        id: BrokerId,
        action: impl FnOnce(&mut Broker, &mut World) -> T,
    ) -> Option<T> {
        let (broker, world) = (self.brokers.get_mut(&id)?, &mut self.world);
        (world.current, broker.node.replicas.now) = (id, self.now);
        let outcome = action(broker, world);
        broker.settle(world);
        if self.coordinator.is_open_to(id, world)
            && let Some(write) = broker.node.next_write()
        {
            self.coordinator.write(write, world);
        }
        Some(outcome)
    }

    fn work_disk(&mut self) -> bool {
        let ids: Vec<_> = self.brokers.keys().copied().collect();
        (ids.into_iter()).any(|id| self.step(id, Broker::work_disk) == Some(true))
    }

    /// Goes on to the next deadline, unless that is after `end`.
    fn reach_deadline(&mut self, end: Instant) -> bool {
        let deadlines = self.brokers.iter().map(|(id, it)| (it.deadline(), *id));
        let ((deadline, id), expiry) = (deadlines.min().unwrap(), self.coordinator.deadline());
        if deadline.min(expiry) > end {
            return false;
        }
        self.now = self.now.max(deadline.min(expiry));
        match deadline <= expiry {
            true => _ = self.step(id, Broker::tick),
            false => self.coordinator.expire_sessions(self.now, &mut self.world),
        }
        true
    }
}
