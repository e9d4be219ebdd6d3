//! A server that every host runs, and what it is told about where it is.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use caplab_env::{Address, Bug, Env, Probe, Role};
use caplab_faults::{Happening, Kind};
use caplab_history::Check;
use caplab_sim::Stage;
use futures::future::LocalBoxFuture;

use crate::{Console, Damage, Invariant, Timeout};

/// A server, with its settings.
pub trait Service: Send + Sync + 'static {
    /// Its name in targets: `broker` has the processes `broker-1`, `broker-2` and so on.
    fn name(&self) -> &'static str;

    /// The ports that it listens on. No two services of a workload may share one.
    fn ports(&self) -> Vec<u16>;

    /// Runs one process. If the future ends, the process has stopped and is soon started again.
    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>>;

    /// The invariants that its processes report enough for: [`Check::SingleLeader`] if they report
    /// their roles and one leads, and [`Check::ReplicasAgree`] if they report what they apply.
    fn checks(&self) -> Vec<Check> {
        Vec::new()
    }

    /// Further invariants among its processes, in a run with these kinds of fault. They go with it
    /// into every workload.
    fn invariants(&self, _faults: &[Kind]) -> Vec<Invariant> {
        Vec::new()
    }

    /// Whether one of its processes leads, so that faults can aim at it. By default that is so if
    /// it has the check [`Check::SingleLeader`].
    fn has_leader(&self) -> bool {
        self.checks().contains(&Check::SingleLeader)
    }

    /// The events of its processes that chaos may time a fault on. By default a few short runs
    /// find out, which may miss a rare one.
    fn happenings(&self) -> Option<Vec<Happening>> {
        None
    }

    /// Its settings that make it wait. Without any, it has 90 seconds to recover.
    fn timeouts(&self) -> Vec<Timeout> {
        Vec::new()
    }

    /// Whether it serves again after `damage`, with no operator. If not, `recovers` is not promised.
    fn recovers_from(&self, damage: &Damage) -> bool {
        damage.broken() <= damage.spare_hosts()
    }

    /// For a real process or a program in its place, the files of the server at `site`: each one's path, from the
    /// folder above the data directory, and its text. The first is the configuration file.
    fn files(&self, _site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        Ok(Vec::new())
    }

    /// For a run on another implementation, asks the server at `site` for its role and epoch.
    fn ask_role(&self, _env: &Env, _site: &Site) -> LocalBoxFuture<'static, Option<(Role, u64)>> {
        Box::pin(async { None })
    }

    /// The ports that clients use. A program in its place has started once it listens on one.
    fn client_ports(&self) -> Vec<u16> {
        self.ports().into_iter().take(1).collect()
    }

    /// The host that should lead when the load starts. Its server must win any election that it
    /// takes part in with an equal log. If another leads at first, the runner forces an election.
    fn preferred_leader(&self) -> Option<usize> {
        None
    }

    /// Whether only its leader listens on those ports.
    fn listens_only_as_leader(&self) -> bool {
        false
    }

    /// The service that only this one uses, and that another implementation may do without.
    fn helper(&self) -> Option<&'static str> {
        None
    }

    /// Whether it is an unmodified program, which tells the simulator nothing of its state.
    #[doc(hidden)]
    fn is_program(&self) -> bool {
        false
    }

    /// What the simulator calls in place of [`start`](Self::start).
    #[doc(hidden)]
    fn start_with(
        &self,
        env: Env,
        site: &Site,
        _console: &Console,
    ) -> LocalBoxFuture<'static, Result<(), String>> {
        self.start(env, site)
    }

    /// Whether its processes are Maelstrom's nodes, whose messages the runner carries.
    #[doc(hidden)]
    fn is_node(&self) -> bool {
        false
    }

    /// Starts such nodes as real processes, which last as long as what it gives.
    #[doc(hidden)]
    fn start_piped(&self, _env: &Env, _nodes: Vec<(Site, Console)>) -> Option<Rc<dyn Stage>> {
        None
    }

    /// Its rare paths, so that a sweep can name those that it never reached.
    fn probes(&self) -> Vec<&'static Probe> {
        Vec::new()
    }

    /// The bugs that can be planted in it.
    fn bugs(&self) -> Vec<&'static Bug> {
        Vec::new()
    }
}

/// Where a process or a client is, and how it reaches the others. Hosts count from 1.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) host: usize,
    /// The name by which each host is reached.
    pub(crate) host_names: Arc<[Arc<str>]>,
    /// The name that this host listens on, which differs when a proxy stands before it.
    pub(crate) bind_name: Arc<str>,
    pub(crate) directory: PathBuf,
}

impl Site {
    /// This host's number.
    pub fn host(&self) -> usize {
        self.host
    }

    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.host_names.len()
    }

    /// Where others reach `port` on `host`. This is also the address to advertise.
    pub fn address(&self, host: usize, port: u16) -> Address {
        Address::new(self.host_names[host - 1].clone(), port)
    }

    /// The [`address`](Self::address) of `port` on each host, in order.
    pub fn addresses(&self, port: u16) -> Vec<Address> {
        (1..=self.hosts())
            .map(|host| self.address(host, port))
            .collect()
    }

    /// The host of one of those addresses.
    pub fn host_of(&self, address: &Address) -> Option<usize> {
        Some(
            self.host_names
                .iter()
                .position(|it| **it == *address.host())?
                + 1,
        )
    }

    /// The address to listen on for `port`.
    pub fn listen(&self, port: u16) -> Address {
        Address::new(self.bind_name.clone(), port)
    }

    /// This process's data directory, which may not exist yet.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The same site, with the data directory at another path.
    #[must_use]
    pub fn with_directory(&self, directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            ..self.clone()
        }
    }
}
