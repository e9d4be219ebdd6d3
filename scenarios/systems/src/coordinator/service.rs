//! The coordinator as a service, and its `[coordinator]` table.

use std::time::Duration;

use bytes::BytesMut;
use caplab_coordinator::{Config, Member, ServerId};
use caplab_core::{Damage, Invariant, ScenarioError, Service, Site, Table, Timeout};
use caplab_env::{Address, Bug, Env, Probe, Role};
use caplab_faults::{Happening, Kind};
use caplab_history::Check;
use caplab_servers::ZooCfg;
use futures::future::LocalBoxFuture;

use super::audit;
use crate::{
    recovery::{LOSE_SYNCED, may_limp},
    vary,
};

pub(crate) const CLIENT_PORT: u16 = 2181;
const QUORUM_PORT: u16 = 2888;
const ELECTION_PORT: u16 = 3888;

#[derive(Clone, Debug)]
pub(crate) struct Coordinator {
    pub(crate) tick_time: Duration,
    /// The settings that all servers share.
    shared: Config,
}

impl Coordinator {
    /// For a system that rests on it, and whose own timeouts must suit its ticks.
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        Self::read_drawing(top, &[], &[], &[])
    }

    /// For a test of the coordinator itself. Short ticks make for many elections in a run.
    pub(super) fn read_varied(top: &Table) -> Result<Self, ScenarioError> {
        let tick_times = [250, 500, 500, 500, 1_000].map(Duration::from_millis);
        let mut this = Self::read_drawing(top, &tick_times, &[3, 10], &[3, 5, 5])?;
        vary!(top.table("coordinator")?, this.shared, {
            container_interval: [Duration::from_secs(1)],
        });
        Ok(this)
    }

    fn read_drawing(
        top: &Table,
        tick_times: &[Duration],
        init_limits: &[u32],
        sync_limits: &[u32],
    ) -> Result<Self, ScenarioError> {
        let table = top.table("coordinator")?;
        let ticks = Duration::from_millis(10)..=Duration::from_secs(60);
        let mut config = Config::new(Address::new("", 0), "");
        config.tick_time = table.vary_within("tick_time", config.tick_time, tick_times, ticks)?;
        config.init_limit =
            table.vary_within("init_limit", config.init_limit, init_limits, 1..=1_000)?;
        config.sync_limit =
            table.vary_within("sync_limit", config.sync_limit, sync_limits, 1..=1_000)?;
        // Any number of clients may sit beside one host.
        config.max_connections_per_address = 0;
        vary!(table, config, {
            snapshot_count: [10, 50, 300, 1_000],
            segment_bytes: [4 << 10, 16 << 10, 64 << 10, 256 << 10],
            diff_bytes: [0, 2 << 10, 32 << 10, 4 << 20],
            window_bytes: [1 << 10, 8 << 10, 64 << 10],
            chunk_bytes: [100, 4 << 10],
            connection_buffer_bytes: [600, 64 << 10],
            outstanding_bytes: [1 << 10, 64 << 10],
        });
        Ok(Self {
            tick_time: config.tick_time,
            shared: config,
        })
    }

    fn config(&self, site: &Site) -> Config {
        let member = |host| {
            let address = |port| {
                if host == site.host() {
                    site.listen(port)
                } else {
                    site.address(host, port)
                }
            };
            Member::new(
                host as ServerId,
                address(QUORUM_PORT),
                address(ELECTION_PORT),
            )
        };
        let mut config = self.shared.clone();
        config.client_address = site.listen(CLIENT_PORT);
        config.data_directory = site.directory().to_owned();
        config.id = site.host() as ServerId;
        config.members = (1..=site.hosts()).map(member).collect();
        config
    }
}

impl Service for Coordinator {
    fn name(&self) -> &'static str {
        "coordinator"
    }

    fn ports(&self) -> Vec<u16> {
        vec![CLIENT_PORT, QUORUM_PORT, ELECTION_PORT]
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        let server = caplab_coordinator::run(env, self.config(site));
        Box::pin(async { server.await.map_err(|error| error.to_string()) })
    }

    fn checks(&self) -> Vec<Check> {
        vec![Check::SingleLeader, Check::ReplicasAgree]
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        audit::invariants(&self.shared)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        let ticks = |name, count| Timeout::new(name, self.tick_time * count);
        vec![
            // The shortest session that it grants, and the pauses of an election.
            ticks("twice `coordinator.tick_time`", 2).waits(3),
            ticks(
                "`coordinator.tick_time` times `coordinator.init_limit`",
                self.shared.init_limit,
            )
            .waits(2)
            .spans(5)
            .round_trips(10),
            ticks(
                "`coordinator.tick_time` times `coordinator.sync_limit`",
                self.shared.sync_limit,
            )
            .waits(2)
            .spans(3)
            // A candidate gets half of it to gather a quorum.
            .round_trips(8),
        ]
    }

    /// A server that has lost data has no vote. The rest must be a majority, or half if all are up.
    fn recovers_from(&self, damage: &Damage) -> bool {
        let voters = damage.hosts() - damage.broken_or_hit_by(LOSE_SYNCED);
        2 * voters + usize::from(damage.broken() == 0) > damage.hosts()
            && !may_limp(
                damage,
                2 * self.tick_time,
                self.tick_time * self.shared.sync_limit,
            )
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        let text = ZooCfg::write(&self.config(site)).map_err(|error| error.to_string())?;
        Ok(vec![
            ("zoo.cfg", text),
            ("data/myid", format!("{}\n", site.host())),
        ])
    }

    fn ask_role(&self, env: &Env, site: &Site) -> LocalBoxFuture<'static, Option<(Role, u64)>> {
        let connecting = env.connect(&site.listen(CLIENT_PORT));
        Box::pin(async {
            let (mut stream, mut answer) = (connecting.await.ok()?, BytesMut::new());
            stream.write_all(b"srvr").await.ok()?;
            while stream.read(&mut answer).await.ok()? > 0 {}
            let answer = str::from_utf8(&answer).ok()?;
            let field = |name| answer.lines().find_map(|line| line.strip_prefix(name));
            let role = match field("Mode: ") {
                Some("leader" | "standalone") => Role::Leader,
                Some("follower") => Role::Follower,
                _ => return Some((Role::Electing, 0)),
            };
            Some((
                role,
                u64::from_str_radix(field("Zxid: 0x")?, 16).ok()? >> 32,
            ))
        })
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        crate::happenings_but(&[])
    }

    fn probes(&self) -> Vec<&'static Probe> {
        // It keeps what it may need of its log in memory, and so never reads the journal back.
        let journal = caplab_journal::PROBES
            .iter()
            .filter(|it| it.name != "journal.disk-read");
        caplab_coordinator::PROBES
            .iter()
            .chain(journal)
            .copied()
            .collect()
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        [caplab_coordinator::BUGS, caplab_journal::BUGS].concat()
    }
}
