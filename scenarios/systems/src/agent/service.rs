//! Agents and collectors as services, and their `[agent]` table.

use std::{path::PathBuf, sync::Arc, time::Duration};

use caplab_agent::{Config, Control, Flow, Reliability, SinkKind, SourceKind};
use caplab_core::{Damage, ScenarioError, Service, Site, Table, Timeout, Tolerance};
use caplab_env::{Address, Bug, Env, Probe};
use caplab_faults::{Happening, Kind};
use caplab_servers::AgentToml;
use futures::future::LocalBoxFuture;

use crate::coordinator::service as coordinator;

/// Takes lines, and answers `OK` for each.
pub(crate) const LINES_PORT: u16 = 5140;
/// The same for lines that are stored only on failure.
pub(super) const ASIDES_PORT: u16 = 5141;
pub(crate) const COLLECTOR_PORT: u16 = 35853;
const LEAST_SPOOL: u64 = 4 << 10;

/// The `[agent]` table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Agents {
    pub(crate) reliability: Reliability,
    pub(crate) collector_linger: Duration,
    /// Whether each agent also has a logical node on [`ASIDES_PORT`].
    pub(super) has_asides: bool,
    spool_bytes: u64,
    linger: Duration,
    roll_bytes: u64,
    pub(crate) timeout: Duration,
    stuck_after: Duration,
}

impl Agents {
    pub(crate) fn read(top: &Table, has_collectors: bool) -> Result<Self, ScenarioError> {
        let table = top.table("agent")?;
        let levels = Reliability::ALL.iter().map(|it| (it.name(), *it));
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let usual = Flow::new(
            SourceKind::Tcp(Address::new("", 0)),
            SinkKind::Files("".into()),
        );
        let (spools, lingers) = ([16 << 10, 128 << 10], [20, 200].map(Duration::from_millis));
        let spool_bytes = table.vary_within(
            "spool_bytes",
            usual.spool_bytes,
            &spools,
            LEAST_SPOOL..=1 << 30,
        )?;
        let (rolls, collectors) = ([2 << 10, 16 << 10], table.used_if(has_collectors));
        Ok(Self {
            reliability: table.choice("reliability", Reliability::EndToEnd, levels)?,
            collector_linger: collectors.vary_within(
                "collector_linger",
                Duration::ZERO,
                &[0, 20, 100].map(Duration::from_millis),
                Duration::ZERO..=second,
            )?,
            has_asides: false,
            spool_bytes,
            linger: table.vary("linger", usual.linger, &lingers)?,
            roll_bytes: collectors.vary("roll_bytes", usual.roll_bytes, &rolls)?,
            timeout: collectors.vary_within(
                "timeout",
                3 * second,
                &[second, 5 * second],
                second / 10..=minute,
            )?,
            stuck_after: table.duration("stuck_after", 5 * second, 2 * second..=minute)?,
        })
    }

    /// The service `agent`, whose logical node `lines` carries what [`LINES_PORT`] takes to `sink`.
    pub(crate) fn service(
        self,
        sink: impl Fn(&Site) -> SinkKind + Send + Sync + 'static,
    ) -> Arc<dyn Service> {
        let flow = move |site: &Site, port| {
            let mut flow = self.flow(SourceKind::Tcp(site.listen(port)), sink(site));
            flow.acknowledge = true;
            if port == ASIDES_PORT {
                flow.reliability = Reliability::StoreOnFailure;
            }
            flow
        };
        let mut nodes = vec![("lines", LINES_PORT)];
        nodes.extend(self.has_asides.then_some(("asides", ASIDES_PORT)));
        Arc::new(Agent {
            name: "agent",
            nodes,
            flow: Box::new(flow),
            settings: self,
        })
    }

    /// The service `collector`, which writes rolling files in the host's [`archive`].
    pub(crate) fn collectors(self) -> Arc<dyn Service> {
        let flow = move |site: &Site, port| {
            let source = SourceKind::Collector(site.listen(port));
            let mut flow = self.flow(source, SinkKind::Files(archive(site)));
            flow.roll_bytes = self.roll_bytes;
            (flow.linger, flow.with_ids) = (self.collector_linger, true);
            flow
        };
        Arc::new(Agent {
            name: "collector",
            nodes: vec![("archive", COLLECTOR_PORT)],
            flow: Box::new(flow),
            settings: self,
        })
    }

    pub(crate) fn flow(&self, source: SourceKind, sink: SinkKind) -> Flow {
        let mut flow = Flow::new(source, sink);
        flow.reliability = self.reliability;
        (flow.timeout, flow.stuck_after) = (self.timeout, self.stuck_after);
        (flow.spool_bytes, flow.linger) = (self.spool_bytes, self.linger);
        flow
    }

    /// How long an agent waits for its sink.
    pub(crate) fn timeout(&self) -> Timeout {
        Timeout::new("`agent.timeout`", self.timeout)
    }

    /// How long collectors hold up so many `events`. A full spool takes no more until they write.
    pub(crate) fn lingering(&self, events: u64) -> Timeout {
        // In the worst case each event takes a write, and so a block of the spool, to itself.
        let room = self.spool_bytes / LEAST_SPOOL;
        let rounds = events.div_ceil(room) as u32;
        Timeout::new("`agent.collector_linger`", self.collector_linger).waits(rounds)
    }

    /// An event has one copy until it is delivered, so no disk may lose what it has synced.
    pub(crate) fn tolerance(hosts: usize) -> Tolerance {
        let mut tolerance = Tolerance::majority(hosts).without(&[Kind::DiskWipe, Kind::BitRot]);
        tolerance.expendable_hosts = 0;
        tolerance
    }
}

pub(crate) fn control(site: &Site) -> Control {
    let mut control = Control::new(site.addresses(coordinator::CLIENT_PORT));
    (control.session_timeout, control.report_every) =
        (Duration::from_secs(6), Duration::from_secs(2));
    control
}

/// A folder that the processes and the clients of a host share.
fn shared(site: &Site, name: &str) -> PathBuf {
    // Above the processes' own folders, where there are any.
    let root = site.directory().ancestors().take(3).last();
    root.expect("a path is its own ancestor")
        .join(format!("{name}-{}", site.host()))
}

/// Where the host's collector writes.
pub(crate) fn archive(site: &Site) -> PathBuf {
    shared(site, "archive")
}

/// Where centrally set flows may read.
pub(crate) fn logs(site: &Site) -> PathBuf {
    shared(site, "logs")
}

/// Gives the flow of the logical node that listens on a port.
type FlowOn = dyn Fn(&Site, u16) -> Flow + Send + Sync;

struct Agent {
    name: &'static str,
    /// Its own logical nodes, and their ports.
    nodes: Vec<(&'static str, u16)>,
    flow: Box<FlowOn>,
    settings: Agents,
}

impl Agent {
    fn config(&self, site: &Site) -> Config {
        let mut config = Config::new(format!("{}-{}", self.name, site.host()), site.directory());
        config.control = Some(control(site));
        config.allow.read.push(logs(site));
        let hosts = site.addresses(COLLECTOR_PORT);
        config.allow.send = hosts.iter().map(|it| it.host().to_owned()).collect();
        for &(node, port) in &self.nodes {
            config
                .flows
                .insert(node.to_owned(), (self.flow)(site, port));
        }
        config
    }
}

impl Service for Agent {
    fn name(&self) -> &'static str {
        self.name
    }

    fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|it| it.1).collect()
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        let agent = caplab_agent::run(env, self.config(site));
        Box::pin(async { agent.await.map_err(|error| error.to_string()) })
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        let text = AgentToml::write(&self.config(site)).map_err(|error| error.to_string())?;
        Ok(vec![("agent.toml", text)])
    }

    /// At best effort no agent learns that its collector cannot write, so none leaves it.
    fn recovers_from(&self, damage: &Damage) -> bool {
        let cannot_write =
            damage.broken() > 0 && damage.hit_by(&[Kind::DiskFull, Kind::DiskError]) > 0;
        let is_unaware = self.settings.reliability == Reliability::BestEffort;
        damage.broken() <= damage.spare_hosts() && !(cannot_write && is_unaware)
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        let mut all = crate::happenings_but(&[])?;
        // A collector cuts a torn line off its file.
        all.extend(
            self.ports()
                .contains(&COLLECTOR_PORT)
                .then_some(Happening::Truncate),
        );
        Some(all)
    }

    fn probes(&self) -> Vec<&'static Probe> {
        let Agents {
            reliability,
            has_asides,
            ..
        } = self.settings;
        let is_possible = |probe: &&Probe| match probe.name {
            "agent.spilled" => reliability == Reliability::StoreOnFailure || has_asides,
            "agent.dropped" | "agent.silent-collector" => reliability == Reliability::BestEffort,
            _ => true,
        };
        caplab_agent::PROBES
            .iter()
            .copied()
            .filter(is_possible)
            .collect()
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        caplab_agent::BUGS.to_vec()
    }
}
