//! Nodes as real processes, in real time. Crashes, stops and pauses are signals.

mod process;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use caplab_core::{Console, Site};
use caplab_env::{Env, Role};
use caplab_faults::{Fault, Kind, Strike};
use caplab_sim::Stage;
use futures::future::{AbortHandle, abortable};
use rustix::process::Signal;

use self::process::{Group, Process};
use super::{Settings, life, network::Network};

/// All nodes of a run. Dropping it kills them.
pub(super) struct Cluster(Vec<Node>);

struct Node {
    settings: Arc<Settings>,
    env: Env,
    site: Site,
    console: Console,
    running: RefCell<Option<(Rc<Group>, AbortHandle)>>,
    /// How many faults keep it from running.
    holds: Cell<u32>,
    pauses: Cell<u32>,
}

impl Cluster {
    pub(super) fn start(settings: &Arc<Settings>, env: &Env, nodes: Vec<(Site, Console)>) -> Self {
        let node = |(site, console)| Node {
            settings: settings.clone(),
            env: env.clone(),
            site,
            console,
            running: RefCell::default(),
            holds: Cell::default(),
            pauses: Cell::default(),
        };
        let nodes = Vec::from_iter(nodes.into_iter().map(node));
        nodes.iter().for_each(Node::start);
        Self(nodes)
    }

    fn switch(&self, fault: &Fault, strike: &Strike, on: bool) {
        let is_hit = |it: &&Node| strike.places.contains(&it.console.place());
        for node in self.0.iter().filter(is_hit) {
            let (kind, is_pause) = (fault.kind(), fault.kind() == Kind::Pause);
            if kind.is_network() {
                return;
            }
            let faults = if is_pause { &node.pauses } else { &node.holds };
            faults.update(|it| if on { it + 1 } else { it - 1 });
            match (on, is_pause) {
                (true, true) => node.signal(Signal::STOP),
                (true, false) if kind == Kind::Stop => node.signal(Signal::TERM),
                (true, false) => node.kill(),
                (false, _) if faults.get() > 0 => {}
                (false, true) => node.signal(Signal::CONT),
                (false, false) => node.start(),
            }
        }
    }
}

impl Stage for Cluster {
    fn strike(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, true);
    }

    fn heal(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault, strike, false);
    }
}

impl Node {
    fn start(&self) {
        // It may not have stopped when it was asked to.
        self.kill();
        let (process, group) = match Process::start(&self.settings.command, &self.site) {
            Ok(started) => started,
            Err(error) => return self.console.refuse(format!("could not start: {error}")),
        };
        if self.pauses.get() > 0 {
            group.signal(Signal::STOP);
        }
        self.console.guess_role(Role::Electing);
        let network = Network::new(&self.settings, &self.env, &self.console);
        let console = self.console.clone();
        let (life, handle) = abortable(async move {
            // It returns only after a stop. Any other end halts the run.
            let _ = life::live(network, process).await;
            console.guess_role(Role::Down);
        });
        self.env.spawn(life);
        self.running.replace(Some((group, handle)));
    }

    fn signal(&self, signal: Signal) {
        (self.running.borrow().iter()).for_each(|it| it.0.signal(signal));
    }

    fn kill(&self) {
        if let Some((group, life)) = self.running.take() {
            life.abort();
            group.signal(Signal::KILL);
            self.console.guess_role(Role::Down);
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
