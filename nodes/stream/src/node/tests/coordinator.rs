//! Plays the coordinator: it holds the cluster's state, and the brokers' sessions.

use std::{collections::BTreeMap, rc::Rc};

use caplab_env::Instant;

use super::world::{Input, World};
use crate::{
    Config,
    cluster::{BrokerId, Cluster, Epoch, Layout, Member, Order, Settings, View, session_name},
    node::Write,
};

pub(super) struct Coordinator {
    view: View,
    /// The brokers that do not reach it, and when their sessions end.
    silent: BTreeMap<BrokerId, Instant>,
}

impl Coordinator {
    pub(super) fn new() -> Self {
        let view = View {
            cluster: Rc::new(Cluster::new(1)),
            ..View::default()
        };
        let silent = BTreeMap::new();
        Self { view, silent }
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.view.cluster
    }

    /// Does what a broker does at its start.
    pub(super) fn enrol(&mut self, config: &Config) -> Epoch {
        let member = Member {
            address: config.listeners[0].listen.clone(),
            listeners: BTreeMap::new(),
            directory: 0,
            run: 0,
            epoch: 0,
            live: true,
            capacity: None,
        };
        let epoch = Rc::make_mut(&mut self.view.cluster).enrol(config, member, |_| false);
        self.view.sessions.insert(session_name(config.id, epoch));
        epoch
    }

    /// Each of its partitions has a replica on every broker.
    pub(super) fn create(&mut self, topic: &str, partitions: usize, config: &Config) {
        let cluster = Rc::make_mut(&mut self.view.cluster);
        let replicas = cluster.brokers.keys().copied().collect();
        let mut order = Order::Create {
            id: cluster.topics.len() as u64,
            layout: Layout::Given(vec![replicas; partitions]),
            settings: Settings::default(),
        };
        order.apply(topic, cluster, config).unwrap();
    }

    /// Sends a view to each broker that it reaches.
    pub(super) fn notify(&mut self, world: &mut World) {
        self.view.look += 1;
        let brokers = self.view.cluster.brokers.keys();
        for &id in brokers.filter(|it| !self.silent.contains_key(it)) {
            let view = Input::View(self.view.clone());
            world.in_flight.push_back((id, view));
        }
    }

    /// Only a broker that has seen every change may write, so no write loses a race.
    pub(super) fn is_open_to(&self, id: BrokerId, world: &World) -> bool {
        let is_news = |it: &(BrokerId, Input)| it.0 == id && matches!(it.1, Input::View(_));
        !self.silent.contains_key(&id) && !world.in_flight.iter().any(is_news)
    }

    pub(super) fn write(&mut self, write: Write, world: &mut World) {
        match write {
            Write::Session(name) => {
                world.note("opens a new session");
                self.view.sessions.insert(name);
            }
            Write::State(next) => {
                let (before, mut lead) = (facts(self.cluster()), "writes to the coordinator:");
                for fact in facts(&next).iter().filter(|it| !before.contains(it)) {
                    world.note(&format!("{lead:>26} {fact}"));
                    lead = "and";
                }
                self.view.cluster = Rc::new(next);
            }
        }
        self.notify(world);
    }

    pub(super) fn lose(&mut self, id: BrokerId, expiry: Instant) {
        self.silent.insert(id, expiry);
    }

    pub(super) fn heal(&mut self, world: &mut World) {
        self.silent.clear();
        self.notify(world);
    }

    pub(super) fn deadline(&self) -> Instant {
        (self.silent.values()).fold(Instant::NEVER, |first, it| first.min(*it))
    }

    pub(super) fn expire_sessions(&mut self, now: Instant, world: &mut World) {
        while let Some((&id, expiry)) = self.silent.iter_mut().find(|it| *it.1 <= now) {
            *expiry = Instant::NEVER;
            world.narrate(&format!("the session of {id} expires"));
            let name = session_name(id, self.cluster().brokers[&id].epoch);
            self.view.sessions.remove(&name);
            self.notify(world);
        }
    }
}

/// What the stories tell of a state.
fn facts(cluster: &Cluster) -> Vec<String> {
    let controller = cluster
        .controller
        .map(|it| format!("{} is the controller", it.broker));
    let brokers = cluster.brokers.iter().map(|(id, it)| match it.live {
        true => format!("{id} is alive"),
        false => format!("{id} is gone"),
    });
    let partitions = cluster.partitions().flat_map(|(_, _, it)| {
        let leader = match it.leader {
            Some(leader) => format!("{leader} leads in epoch {}", it.epoch),
            None => "nobody leads".to_owned(),
        };
        [format!("the in-sync set is {:?}", it.in_sync), leader]
    });
    controller
        .into_iter()
        .chain(brokers)
        .chain(partitions)
        .collect()
}
