//! The broker as a service, and its `[broker]` table.

use std::time::Duration;

use caplab_broker::{Access, Config, Connector, Console, Limits, Protocol};
use caplab_core::{Damage, Invariant, ScenarioError, Service, Site, Table, Timeout};
use caplab_env::{Bug, Env, Probe};
use caplab_faults::{Happening, Kind};
use caplab_history::Check;
use caplab_servers::ActiveMqXml;
use futures::future::LocalBoxFuture;

use crate::{store::Store, vary};

pub(crate) const STOMP_PORT: u16 = 61613;
pub(crate) const OPENWIRE_PORT: u16 = 61616;
pub(crate) const CONSOLE_PORT: u16 = 8161;
const REPLICATION_PORT: u16 = 61619;
const SMALL_BACKLOG: u64 = 64 << 10;
/// More than any run sends.
const VAST_BACKLOG: u64 = 1 << 42;

#[derive(Clone, Debug)]
pub(crate) struct Broker {
    pub(crate) store: Store,
    /// ActiveMQ's `constantPendingMessageLimitStrategy`, for every topic.
    pub(crate) pending_limit: Option<usize>,
    /// Whether some messages wait for one client alone. While that client is cut off, a full store
    /// rightly stops every producer, so a seed must not draw a small `backlog_bytes`.
    has_durable_subscribers: bool,
    /// The most that the load puts into memory alone.
    pub(crate) unstored_bytes: u64,
    limits: Limits,
}

impl Broker {
    /// A seed may draw `memory_bytes` from `memories`.
    pub(crate) fn read(
        top: &Table,
        has_durable_subscribers: bool,
        memories: &[usize],
    ) -> Result<Self, ScenarioError> {
        let table = top.table("broker")?;
        let pending_limit: i64 = table.integer("pending_limit", -1, -1..=100_000_000)?;
        let (pending_limit, store) = (pending_limit.try_into().ok(), Store::read(top)?);
        let mut limits = Limits::default();
        limits.memory_bytes = table.vary_within("memory_bytes", 64 << 20, memories, 1..=1 << 30)?;
        limits.pending_messages = vec![(">".into(), pending_limit)];
        vary!(table, limits, {
            window_bytes: [1 << 10, 16 << 10],
            compaction_bytes: [512, 4 << 10, 64 << 10],
            expiry_period: [Duration::from_secs(2)],
        });
        let backlogs = match has_durable_subscribers {
            true => &[][..],
            false => &[VAST_BACKLOG, VAST_BACKLOG, SMALL_BACKLOG],
        };
        let range = SMALL_BACKLOG..=VAST_BACKLOG;
        limits.backlog_bytes = table.vary_within("backlog_bytes", VAST_BACKLOG, backlogs, range)?;
        Ok(Self {
            store,
            pending_limit,
            has_durable_subscribers,
            unstored_bytes: 0,
            limits,
        })
    }

    pub(crate) fn may_fill_memory(&self) -> bool {
        self.unstored_bytes > self.limits.memory_bytes as u64
    }

    fn config(&self, site: &Site) -> Config {
        let mut config = Config::new(self.store.config(site, REPLICATION_PORT));
        config.name = format!("broker-{}", site.host());
        for (protocol, port) in [
            (Protocol::Stomp, STOMP_PORT),
            (Protocol::OpenWire, OPENWIRE_PORT),
        ] {
            let mut connector = Connector::new(protocol, site.listen(port));
            // A scenario may have more clients than ActiveMQ's usual limit.
            connector.max_connections = 100_000;
            config.connectors.push(connector);
        }
        config.console = Some(Console::new(site.listen(CONSOLE_PORT), Access::default()));
        config.limits = self.limits.clone();
        config
    }
}

impl Service for Broker {
    fn name(&self) -> &'static str {
        "broker"
    }

    fn ports(&self) -> Vec<u16> {
        vec![STOMP_PORT, OPENWIRE_PORT, CONSOLE_PORT, REPLICATION_PORT]
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        let server = caplab_broker::run(env, self.config(site));
        Box::pin(async { server.await.map_err(|error| error.to_string()) })
    }

    fn preferred_leader(&self) -> Option<usize> {
        self.store.preferred_leader
    }

    fn timeouts(&self) -> Vec<Timeout> {
        // A client connects, and greets the broker.
        [self.store.timeouts(), vec![crate::connection_timeout(2)]].concat()
    }

    /// A subscriber that stays cut off rightly stops every producer, once memory or the store is full.
    fn recovers_from(&self, damage: &Damage) -> bool {
        let may_fill = self.may_fill_memory() || self.limits.backlog_bytes < VAST_BACKLOG;
        let needs_everyone = self.has_durable_subscribers && may_fill;
        self.store.recovers_from(damage) && !(needs_everyone && damage.broken() > 0)
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        let text = ActiveMqXml::write(&self.config(site)).map_err(|error| error.to_string())?;
        Ok(vec![("activemq.xml", text)])
    }

    fn client_ports(&self) -> Vec<u16> {
        vec![STOMP_PORT, OPENWIRE_PORT]
    }

    fn listens_only_as_leader(&self) -> bool {
        true
    }

    fn helper(&self) -> Option<&'static str> {
        Some("coordinator")
    }

    fn checks(&self) -> Vec<Check> {
        vec![Check::SingleLeader, Check::ReplicasAgree]
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        self.store.invariants(faults, false)
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        crate::happenings_but(&[])
    }

    fn probes(&self) -> Vec<&'static Probe> {
        let possible =
            |probe: &&Probe| probe.name != "broker.pending-dropped" || self.pending_limit.is_some();
        caplab_broker::PROBES
            .iter()
            .copied()
            .filter(possible)
            .chain(Store::probes())
            .collect()
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        [caplab_broker::BUGS, &Store::bugs()].concat()
    }
}
