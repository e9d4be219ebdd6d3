//! Races that a sweep meets too rarely, stepped by hand on whole nodes.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use bytes::Bytes;
use caplab_env::{Address, ConnectionId, Instant, Instruments};

use super::{
    Config, ReadRepair, Versions,
    key::Key,
    message::{Answer, Request, Topic},
    node::Node,
    ring::{NodeId, leaf_of, partition_of},
    table::{Change, Header, Table},
};
use crate::{
    command::{Command, Form, Write},
    front::Caller,
    resp::Reply,
};

enum Message {
    Request(Request),
    Answer(Answer),
}

/// Nodes are numbered by their rank in the preference list of the one key in use.
struct Cluster {
    template: Config,
    key: Bytes,
    nodes: Vec<Node>,
    in_flight: Vec<(NodeId, NodeId, Topic, Message)>,
    /// Messages on these links wait.
    blocked: Vec<(NodeId, NodeId)>,
    stalled_disks: Vec<NodeId>,
    starts: u64,
    incarnations: BTreeMap<NodeId, u64>,
    now: Instant,
}

impl Cluster {
    fn new(size: u16, adjust: impl FnOnce(&mut Config)) -> Self {
        let members = (0..size).map(|port| Address::new("host", port)).collect();
        let mut template = Config::new(1, members, Address::new("host", 6379), "data".into());
        adjust(&mut template);
        let mut keys = (0..).map(|number: u32| Bytes::from(number.to_string()));
        let mut cluster = Self {
            template,
            key: keys.find(|it| partition_of(leaf_of(it)) == 0).unwrap(),
            nodes: Vec::new(),
            in_flight: Vec::new(),
            blocked: Vec::new(),
            stalled_disks: Vec::new(),
            starts: 0,
            incarnations: BTreeMap::new(),
            now: Instant::ZERO,
        };
        cluster.nodes = (0..size).map(|node| cluster.empty_node(node)).collect();
        for from in 0..size {
            (0..size).for_each(|to| cluster.connect(from, to));
        }
        cluster.settle();
        cluster
    }

    fn empty_node(&mut self, node: NodeId) -> Node {
        let mut config = self.template.clone();
        config.id = usize::from(node) + 1;
        let mut table = Table::new();
        table.change(Change::Header(Header {
            node,
            layout: config.layout(),
            is_whole: false,
        }));
        self.starts += 1;
        let instruments = Instruments::default();
        self.incarnations.insert(node, self.starts);
        let mut node = Node::new(Rc::new(config), &instruments, table, 0, self.starts << 32);
        node.set_time(self.now, 0);
        node.handle_agreement();
        node
    }

    fn node(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[usize::from(node)]
    }

    /// Opens a connection in place of any before it.
    fn connect(&mut self, from: NodeId, to: NodeId) {
        if from != to {
            self.in_flight.retain(|(a, b, _, message)| match message {
                Message::Request(_) => (*a, *b) != (from, to),
                Message::Answer(_) => (*b, *a) != (from, to),
            });
            self.node(from).handle_link(to, true);
            let (incarnation, is_whole) =
                (self.incarnations[&from], self.node(from).replica.is_whole());
            if !is_whole && self.node(to).handle_refilling(from, incarnation) {
                self.connect(to, from);
            }
        }
    }

    fn settle(&mut self) {
        loop {
            for (me, node) in (0..).zip(&mut self.nodes) {
                if !self.stalled_disks.contains(&me) {
                    node.handle_durable(node.replica.table.last_index);
                }
                for (to, topic, request) in node.peers.outbox.drain(..) {
                    self.in_flight
                        .push((me, to, topic, Message::Request(request)));
                }
                for (origin, topic, answer) in node.answers.drain(..) {
                    let to = origin.unwrap().number() as NodeId;
                    self.in_flight
                        .push((me, to, topic, Message::Answer(answer)));
                }
            }
            let mut links = self.in_flight.iter().map(|(from, to, ..)| (*from, *to));
            let Some(next) = links.position(|link| !self.blocked.contains(&link)) else {
                return;
            };
            let (from, to, topic, message) = self.in_flight.remove(next);
            let origin = Some(ConnectionId::new(from.into()));
            match message {
                Message::Request(request) => self.node(to).handle_request(origin, topic, request),
                Message::Answer(answer) => self.node(to).handle_answer(from, topic, answer),
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        for node in &mut self.nodes {
            node.set_time(self.now, self.now.as_nanos() / 1000);
            node.rounds.review(&mut node.peers);
        }
        self.settle();
    }

    fn reply(&mut self, node: NodeId) -> Option<Reply> {
        self.settle();
        self.node(node).rounds.replies.pop().map(|(_, reply)| reply)
    }

    fn set(&mut self, node: NodeId, value: &'static str) -> Option<Reply> {
        let command = Command::Write(self.key.clone(), Write::Set(value.into()));
        self.node(node).handle_command(Caller::ANY, command);
        self.reply(node)
    }

    fn delete(&mut self, node: NodeId) -> Option<Reply> {
        let command = Command::Write(self.key.clone(), Write::Delete);
        self.node(node).handle_command(Caller::ANY, command);
        self.reply(node)
    }

    /// Every node pulls from every other.
    fn exchange(&mut self) {
        for _ in 1..self.nodes.len() {
            self.nodes.iter_mut().for_each(Node::handle_tick);
            self.settle();
        }
    }

    fn get(&mut self, node: NodeId) -> Option<Reply> {
        let command = Command::Read(self.key.clone(), Form::Value);
        self.node(node).handle_command(Caller::ANY, command);
        self.reply(node)
    }

    fn holders(&self) -> Vec<usize> {
        let holds = |node: &usize| {
            self.nodes[*node]
                .replica
                .table
                .get(&Key::new(&self.key))
                .is_some()
        };
        (0..self.nodes.len()).filter(holds).collect()
    }
}

fn wall_clock(config: &mut Config) {
    config.versions = Versions::WallClock;
}

#[test]
fn neither_a_write_nor_a_read_of_it_is_answered_before_it_is_durable() {
    let mut cluster = Cluster::new(3, wall_clock);
    cluster.stalled_disks = vec![1, 2];
    assert_eq!(cluster.set(0, "v"), None);
    assert_eq!(cluster.get(1), None);
    cluster.stalled_disks = vec![2];
    assert_eq!(cluster.reply(0), Some(Reply::OK));
    assert_eq!(cluster.reply(1), Some(Reply::Value(Some("v".into()))));
}

#[test]
fn only_blocking_repair_keeps_a_later_read_from_missing_a_half_done_write() {
    for (repair, later) in [
        (ReadRepair::Off, None),
        (ReadRepair::Blocking, Some("v".into())),
    ] {
        let mut cluster = Cluster::new(3, |config| {
            config.read_repair = repair;
            wall_clock(config);
        });
        cluster.blocked = vec![(0, 1), (0, 2)];
        assert_eq!(cluster.set(0, "v"), None);
        // Node 0's requests stay held up, but its answers get through.
        let held_up = std::mem::take(&mut cluster.in_flight);
        assert_eq!(held_up.len(), 2);
        cluster.blocked = vec![(1, 2)];
        assert_eq!(cluster.get(1), Some(Reply::Value(Some("v".into()))));
        cluster.blocked = vec![(2, 0)];
        assert_eq!(cluster.get(2), Some(Reply::Value(later)));
    }
}

#[test]
fn an_acknowledgement_from_a_replica_that_was_since_wiped_does_not_count() {
    let mut cluster = Cluster::new(4, wall_clock);
    cluster.blocked = vec![(3, 1), (3, 2)];
    assert_eq!(cluster.set(3, "v"), None);
    assert_eq!(cluster.holders(), [0]);

    *cluster.node(0) = cluster.empty_node(0);
    (1..4).for_each(|peer| cluster.connect(0, peer));
    cluster.blocked = vec![(3, 0), (3, 2)];
    assert_eq!(cluster.reply(3), None);
    cluster.blocked = vec![(3, 2)];
    assert_eq!(cluster.reply(3), Some(Reply::OK));
    assert_eq!(cluster.holders(), [0, 1]);
}

#[test]
fn a_refill_finds_a_write_that_completed_after_its_first_pull() {
    let mut cluster = Cluster::new(4, wall_clock);
    cluster.blocked = vec![(3, 1), (3, 2)];
    assert_eq!(cluster.set(3, "v"), None);

    *cluster.node(0) = cluster.empty_node(0);
    (1..3).for_each(|peer| cluster.connect(0, peer));
    cluster.settle();
    cluster.blocked = vec![(3, 2)];
    assert_eq!(cluster.reply(3), Some(Reply::OK));
    assert_eq!(cluster.holders(), [1]);
    assert!(!cluster.node(0).replica.serves_reads());

    cluster.connect(0, 3);
    cluster.settle();
    assert!(cluster.node(0).replica.serves_reads());
    assert_eq!(cluster.holders(), [0, 1]);
}

#[test]
fn a_refill_is_unsure_only_if_a_write_quorum_of_some_key_lost_data() {
    for (size, w, wiped, is_unsure) in [
        (3, 2, &[0][..], false),
        (3, 2, &[0, 1], true),
        (3, 3, &[0, 1], false),
        (3, 1, &[0], true),
        (8, 2, &[0, 4], false),
    ] {
        let mut cluster = Cluster::new(size, |it| it.w = w);
        for &node in wiped {
            *cluster.node(node) = cluster.empty_node(node);
            cluster.node(node).replica.table.change(Change::Damage);
        }
        // One finishes before the next has pulled from it.
        for &node in wiped {
            (0..size).for_each(|peer| cluster.connect(node, peer));
            cluster.settle();
        }
        for node in 0..size {
            let replica = &cluster.node(node).replica;
            assert!(replica.is_whole());
            let expected = is_unsure && wiped.contains(&node);
            assert_eq!(replica.may_lack_writes, expected, "{size} {w} {wiped:?}");
        }
    }
}

#[test]
fn a_stand_in_takes_a_write_hands_it_over_and_drops_it() {
    let mut cluster = Cluster::new(4, |config| {
        (config.sloppy, config.w) = (true, 3);
        wall_clock(config);
    });
    cluster.blocked = vec![(0, 2)];
    assert_eq!(cluster.set(0, "v"), None);
    cluster.pass(cluster.template.patience);
    assert_eq!(cluster.reply(0), Some(Reply::OK));
    assert_eq!(cluster.holders(), [0, 1, 3]);
    cluster.node(3).handle_tick();
    cluster.settle();
    assert_eq!(cluster.holders(), [0, 1, 2]);
}

#[test]
fn a_timeout_says_whether_the_write_may_have_happened() {
    for (versions, word) in [
        (Versions::Logical, "TRYAGAIN"),
        (Versions::WallClock, "UNKNOWN"),
    ] {
        let mut cluster = Cluster::new(3, |config| config.versions = versions);
        cluster.blocked = vec![(0, 1), (0, 2)];
        assert_eq!(cluster.set(0, "v"), None);
        cluster.pass(cluster.template.timeout);
        let reply = cluster.reply(0);
        assert!(
            matches!(&reply, Some(Reply::Error(it)) if it.starts_with(word)),
            "{reply:?}"
        );
        assert_eq!(cluster.holders().is_empty(), word == "TRYAGAIN");
    }
}

#[test]
fn a_stand_in_hands_over_only_what_is_durable() {
    let mut cluster = Cluster::new(4, |it| (it.sloppy, it.versions) = (true, Versions::Vector));
    cluster.stalled_disks = vec![3];
    let content = super::object::Content {
        value: Some("v".into()),
        written_at: 0,
    };
    let (key, context) = (Key::new(&cluster.key), Default::default());
    let mint = Request::Mint {
        key,
        context,
        content,
        hint: Some(0),
    };
    cluster
        .node(3)
        .handle_request(Some(ConnectionId::new(1)), Topic::Round(99), mint);
    cluster.node(3).handle_tick();
    cluster.settle();
    assert_eq!(cluster.holders(), [3]);
}

#[test]
fn no_step_of_a_wall_clock_purges_a_tombstone() {
    const YEAR: u64 = 365 * 24 * 3_600_000_000;
    for (stamper, others) in [(0, 50 * YEAR), (50 * YEAR, 51 * YEAR), (90 * YEAR, 0)] {
        let mut cluster = Cluster::new(3, |_| {});
        cluster.node(0).set_time(Instant::ZERO, stamper);
        assert_eq!(cluster.delete(0), Some(Reply::Integer(0)));
        (0..3).for_each(|it| cluster.node(it).set_time(Instant::ZERO, others));
        cluster.pass(cluster.template.tombstone_grace);
        assert_eq!(cluster.holders(), [0, 1, 2]);
        cluster.pass(Duration::from_secs(1));
        assert_eq!(cluster.holders(), [0; 0]);
    }
}

#[test]
fn a_tombstone_keeps_its_age_when_it_is_pulled_or_repaired() {
    for is_read in [false, true] {
        let mut cluster = Cluster::new(3, |it| (it.r, it.w) = (3, 3));
        let most = cluster.template.tombstone_grace * 2 / 3;
        cluster.delete(0);
        cluster.pass(most);
        let key = Key::new(&cluster.key);
        cluster.node(2).replica.table.change(Change::Remove(key));
        match is_read {
            true => assert_eq!(cluster.get(1), Some(Reply::Value(None))),
            false => cluster.exchange(),
        }
        assert_eq!(cluster.holders(), [0, 1, 2]);
        cluster.pass(most);
        assert_eq!(cluster.holders(), [0; 0]);
    }
}

#[test]
fn a_write_outranks_a_tombstone_that_only_a_slow_replica_still_has() {
    // Node 3 owns nothing here and has read nothing, so it knows no counter of its own.
    let mut cluster = Cluster::new(4, |_| {});
    cluster.set(0, "old");
    cluster.delete(0);
    let later = cluster.now + 2 * cluster.template.tombstone_grace;
    (0..2).for_each(|it| cluster.node(it).set_time(later, 0));
    assert_eq!(cluster.holders(), [2]);

    cluster.blocked = vec![(3, 2)];
    assert_eq!(cluster.set(3, "new"), Some(Reply::OK));
    cluster.blocked.clear();
    assert_eq!(cluster.get(2), Some(Reply::Value(Some("new".into()))));
    cluster.exchange();
    assert_eq!(cluster.get(0), Some(Reply::Value(Some("new".into()))));
}

#[test]
fn a_context_is_refused_by_versions_that_cannot_honour_it() {
    let mut cluster = Cluster::new(3, |_| {});
    let command = Command::Supersede {
        key: cluster.key.clone(),
        context: Bytes::new(),
        value: "v".into(),
    };
    cluster.node(0).handle_command(Caller::ANY, command);
    assert!(matches!(cluster.reply(0), Some(Reply::Error(it)) if it.contains("vector")));
    assert_eq!(cluster.holders(), [0; 0]);
}
