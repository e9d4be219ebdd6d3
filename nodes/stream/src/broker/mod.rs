//! The one task of a broker, which connects its logs, its sockets and the coordinator.
//!
//! An event changes some state and notes whom that concerns: a replica is *touched*, or a client's
//! connection *woken*. Those are then looked at until none is left.

mod admission;
mod clients;
mod coordination;
mod leading;
mod orders;
mod placement;
mod replication;
mod watermarks;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use caplab_env::{
    ConnectionId, Connections, Env, Instant, ListenerId, NetworkEvent, ReadyList, Role,
};
use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

use self::{admission::Admission, orders::Orders, replication::Links};
pub(crate) use self::{
    clients::{Call, Clients, Pending, Response},
    leading::Gate,
    orders::Outcome,
    replication::{Duty, Replica},
};
use crate::{
    Config, Error,
    api::Refusals,
    calendar::Calendar,
    cluster::{Cluster, Epoch, Key},
    groups::Shard,
    log::{Log, wall_millis},
    registry::Registry,
    reports::Report,
    storage::{Identity, Storage},
};

/// How many events of the network are taken before the logs get a turn.
const NETWORK_TURN: usize = 32;
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// How long a stopping broker waits for the coordinator to take its watermarks.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
// The sources on the ready list. Logs come after these.
const REGISTRY: u64 = 0;
const CHORES: u64 = 1;

/// A log being created, or with `None` one being deleted.
type Chore = LocalBoxFuture<'static, Result<Option<(Key, String, Log)>, Error>>;

/// What a broker is to its cluster.
pub(crate) struct Enrolment {
    pub(crate) identity: Identity,
    pub(crate) epoch: Epoch,
    pub(crate) registry: Registry,
    pub(crate) storage: Storage,
}

pub(crate) struct Broker {
    pub(crate) env: Env,
    pub(crate) config: Rc<Config>,
    /// Of this run.
    pub(crate) epoch: Epoch,
    pub(crate) now: Instant,
    /// The state that the replicas' duties follow from.
    pub(crate) cluster: Rc<Cluster>,
    pub(crate) replicas: BTreeMap<Key, Replica>,
    /// The groups of each partition of the offsets topic that it leads.
    pub(crate) shards: BTreeMap<Key, Shard>,
    pub(crate) clients: Clients,
    pub(crate) hub: Connections,
    pub(crate) touched: BTreeSet<Key>,
    pub(crate) producer_ids: u32,
    pub(crate) refusals: Refusals,
    admission: Admission,
    calendar: Calendar,
    identity: Identity,
    registry: Registry,
    storage: Storage,
    links: Links,
    orders: Orders,
    /// Whether it may want something of the cluster's state that it has not yet tried to write.
    has_wishes: bool,
    ready: ReadyList,
    registry_waker: Waker,
    chores_waker: Waker,
    /// The log behind each further source.
    sources: BTreeMap<u64, Key>,
    last_source: u64,
    chores: FuturesUnordered<Chore>,
    creating: BTreeSet<Key>,
    tick_at: Instant,
    note_at: Instant,
    retention_at: Instant,
    rebalance_at: Instant,
    role: (Role, Epoch),
    /// The sums of the replicas' watermarks and digests.
    totals: (u64, u64),
}

impl Broker {
    pub(crate) fn new(
        env: Env,
        config: Config,
        (hub, ports): (Connections, Vec<ListenerId>),
        enrolment: Enrolment,
        logs: BTreeMap<Key, (String, Log)>,
    ) -> Self {
        let (now, ready) = (env.now(), ReadyList::default());
        let mut broker = Self {
            epoch: enrolment.epoch,
            cluster: Rc::default(),
            replicas: BTreeMap::new(),
            shards: BTreeMap::new(),
            clients: Clients::default(),
            touched: BTreeSet::new(),
            producer_ids: 0,
            refusals: Refusals::default(),
            admission: Admission::new(ports),
            calendar: Calendar::default(),
            identity: enrolment.identity,
            registry: enrolment.registry,
            storage: enrolment.storage,
            links: Links::default(),
            orders: Orders::default(),
            has_wishes: true,
            registry_waker: ready.waker(REGISTRY),
            chores_waker: ready.waker(CHORES),
            sources: BTreeMap::new(),
            last_source: CHORES,
            chores: FuturesUnordered::new(),
            creating: BTreeSet::new(),
            tick_at: now,
            note_at: now,
            retention_at: now + config.retention_check,
            rebalance_at: now + config.leader_rebalance.unwrap_or(Duration::MAX),
            role: (Role::Electing, 0),
            totals: (0, 0),
            config: config.into(),
            env,
            now,
            hub,
            ready,
        };
        broker.calendar.observe(now, wall_millis(&broker.env));
        for (key, (folder, log)) in logs {
            broker.hold(key, folder, log);
        }
        broker.cluster = broker.registry.view.cluster.clone();
        broker.assign_duties();
        // The state may have changed while the broker wrote its files.
        broker.refresh();
        broker
    }

    pub(crate) async fn run(
        mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let (mut timer, mut turn) = (self.env.timer(), VecDeque::new());
        let serving = poll_fn(|context| {
            if stop.as_mut().poll(context).is_ready() {
                return Poll::Ready(Ok(()));
            }
            while self.step(context, &mut turn)?
                || timer.poll_until(context, self.deadline()).is_ready()
            {}
            Poll::Pending
        });
        match serving.await {
            Ok(()) => self.shut_down().await,
            Err(error) => {
                drop(self.hub);
                Err(self.storage.fail(error, Some(self.identity)).await)
            }
        }
    }

    /// Does what there is to do, and gives whether there was anything.
    fn step(&mut self, context: &mut Context<'_>, turn: &mut VecDeque<u64>) -> Result<bool, Error> {
        self.now = self.env.now();
        let mut busy = false;
        for _ in 0..NETWORK_TURN {
            let Poll::Ready(event) = self.hub.poll_event(context) else {
                break;
            };
            self.on_network(event);
            busy = true;
        }
        if self.now >= self.deadline() {
            self.on_time();
            busy = true;
        }
        self.settle();
        self.hub.flush();
        self.ready.take(turn, context.waker());
        busy |= !turn.is_empty();
        while let Some(source) = turn.pop_front() {
            match source {
                REGISTRY => self.poll_registry()?,
                CHORES => self.poll_chores()?,
                _ => self.poll_log(source)?,
            }
        }
        Ok(busy)
    }

    fn settle(&mut self) {
        loop {
            if let Some(key) = self.touched.pop_first() {
                self.advance(key);
            } else if let Some(connection) = self.clients.next_awake() {
                self.serve(connection);
            } else {
                return self.write_wishes();
            }
        }
    }

    fn on_network(&mut self, event: NetworkEvent) {
        match event {
            NetworkEvent::Accepted(port, connection) => self.on_accepted(port, connection),
            NetworkEvent::Received(connection) if self.links.has(connection) => {
                self.take_answers(connection);
            }
            NetworkEvent::Received(connection) => self.serve(connection),
            NetworkEvent::Drained(connection) => {
                self.touched.append(&mut self.links.congested);
                self.serve(connection);
            }
            NetworkEvent::Ended(connection) => {
                self.clients.end(connection, self.now);
                self.serve(connection);
            }
            NetworkEvent::Closed(connection, _) => self.disconnect(connection),
            _ => {}
        }
    }

    pub(crate) fn disconnect(&mut self, connection: ConnectionId) {
        self.hub.close(connection);
        self.forget(connection);
        self.lose_link(connection);
    }

    fn poll_registry(&mut self) -> Result<(), Error> {
        let waker = self.registry_waker.clone();
        while (self.registry.poll(&mut Context::from_waker(&waker))?).is_ready() {
            self.see()?;
        }
        Ok(())
    }

    fn poll_chores(&mut self) -> Result<(), Error> {
        let waker = self.chores_waker.clone();
        let (mut context, mut created) = (Context::from_waker(&waker), false);
        while let Poll::Ready(Some(outcome)) = self.chores.poll_next_unpin(&mut context) {
            if let Some((key, folder, log)) = outcome? {
                self.creating.remove(&key);
                self.hold(key, folder, log);
                created = true;
            }
        }
        if created {
            self.assign_duties();
        }
        Ok(())
    }

    fn poll_log(&mut self, source: u64) -> Result<(), Error> {
        while let Some(&key) = self.sources.get(&source)
            && let Some(replica) = self.replicas.get_mut(&key)
            && let Poll::Ready(was_read) = replica.log.poll()?
        {
            self.touched.insert(key);
            if was_read {
                self.clients.wake(&mut replica.watchers);
                // What was read is gone after the next poll.
                self.settle();
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Instant {
        let groups = self.shards.values().map(|it| it.deadline);
        let own = self.tick_at.min(self.links.retry_at);
        groups.fold(own.min(self.clients.deadline()), Instant::min)
    }

    fn on_time(&mut self) {
        let now = self.now;
        self.clients.wake_overdue(now);
        self.expire_members();
        self.retry_fetches();
        if now >= self.tick_at {
            self.tick_at = now + LONGEST_TICK.min(self.config.replica_lag / 4);
            self.review_replicas();
            self.env.instruments().state(|| Report::Reviews { now });
            self.review_watermarks();
            self.close_idle();
            self.end_trials();
            self.refusals.expire(now);
            self.has_wishes |= now >= self.rebalance_at;
        }
        if now >= self.retention_at {
            self.retention_at = now + self.config.retention_check;
            self.calendar.observe(now, wall_millis(&self.env));
            self.apply_retention();
            self.expire_groups();
        }
    }

    async fn shut_down(mut self) -> Result<(), Error> {
        let env = self.env.clone();
        // Closes the ports and every connection.
        self.hub = Connections::new(&env);
        // Failing that, the earlier notes stand.
        let _ = (env.timeout(STOP_PATIENCE, self.note_last_watermarks())).await;
        self.registry.close().await;
        for replica in self.replicas.values_mut() {
            replica.log.flush().await?;
        }
        self.identity.unsynced = false;
        self.storage.save(&self.identity).await
    }
}
