//! The agent: starts, replaces and stops logical nodes as its file and the coordinator say.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    pin::pin,
    rc::Rc,
};

use caplab_env::Env;
use futures::{
    FutureExt,
    channel::oneshot,
    future::{Either, LocalBoxFuture, Shared, join_all, pending, select},
};

use crate::{
    Allow, Control, Flow, LogicalNode, NodeStatus, State,
    bounds::Bounds,
    check_name,
    control::{self, Assignment, NodeReport},
    health::Health,
    instruments::{NODE_FAILED, RECONFIGURED},
    node::LONGEST_PAUSE,
    patient_disk::patient,
    sink, source,
};

const FORMAT: u32 = 1;

/// An agent's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// What operators call it. An agent whose name is in use takes no flows from the coordinator.
    pub name: String,
    /// Where it keeps its spools, and the flows that it was last given.
    pub directory: PathBuf,
    /// The coordinator that controls it, if any does.
    pub control: Option<Control>,
    /// What centrally set flows may touch.
    pub allow: Allow,
    /// Its own logical nodes by name. They may touch anything, and cannot be changed centrally.
    pub flows: BTreeMap<String, Flow>,
}

impl Config {
    /// An agent with no coordinator and nothing to do.
    pub fn new(name: impl Into<String>, directory: impl AsRef<Path>) -> Self {
        Self {
            name: name.into(),
            directory: directory.as_ref().to_owned(),
            control: None,
            allow: Allow::default(),
            flows: BTreeMap::new(),
        }
    }
}

/// Runs an agent until its process is [asked to stop](Env::terminated).
pub async fn run(env: Env, config: Config) -> io::Result<()> {
    let stop = env.terminated()?;
    run_until(env, config, stop).await
}

/// Runs an agent until `stop`, and then puts what its nodes hold in memory where their levels demand.
pub fn run_until(
    env: Env,
    config: Config,
    stop: LocalBoxFuture<'_, ()>,
) -> LocalBoxFuture<'_, io::Result<()>> {
    Box::pin(drive(env, config, stop))
}

async fn drive(env: Env, config: Config, stop: LocalBoxFuture<'_, ()>) -> io::Result<()> {
    let control = config.control.as_ref().map_or(Ok(()), Control::check);
    check_name(&config.name)
        .and(control)
        .map_err(io::Error::other)?;
    caplab_journal::claim_directory(&env, &config.directory, "agent", FORMAT).await?;
    let own = config.flows.iter();
    let supervisor = Supervisor {
        env,
        own_settings: (own.map(|(name, flow)| (name.clone(), control::settings_of(flow))))
            .collect(),
        config,
        bounds: OnceCell::new(),
        slots: RefCell::default(),
    };
    supervisor.assign(&Assignment::new());
    let mut link = supervisor
        .config
        .control
        .as_ref()
        .map(|it| control::Link::new(&supervisor, it));
    {
        let controlled = async {
            match &mut link {
                Some(link) => {
                    // After the agent's own flows have started, since an allowed disk may hang.
                    let bounds =
                        Bounds::find(supervisor.env.disk(), &supervisor.config.allow).await;
                    supervisor.bounds.get_or_init(|| bounds);
                    link.obey().await
                }
                None => pending().await,
            }
        };
        if let Either::Right((error, _)) = select(pin!(stop), pin!(controlled)).await {
            return Err(error);
        }
    }
    let slots = supervisor.slots.take();
    join_all(Vec::from_iter(slots.into_values().map(|slot| slot.ended))).await;
    if let Some(link) = &mut link {
        link.close().await;
    }
    Ok(())
}

pub(crate) struct Supervisor {
    pub(crate) env: Env,
    pub(crate) config: Config,
    /// The flows of its own file, as each report repeats them.
    own_settings: Assignment,
    bounds: OnceCell<Bounds>,
    slots: RefCell<BTreeMap<String, Slot>>,
}

/// The world as a node's source and sink see it.
struct Views {
    source: Env,
    sink: Env,
}

/// Ends when its sender is dropped.
type Signal = Shared<oneshot::Receiver<()>>;

struct Slot {
    /// The settings, or why they are refused. A deleted node has none, and stays until it has ended.
    wanted: Option<Result<Flow, String>>,
    health: Rc<RefCell<Health>>,
    /// Dropping it stops the node.
    running: Option<oneshot::Sender<()>>,
    ended: Signal,
}

impl Supervisor {
    /// Makes the logical nodes those of the agent's file and of `central`.
    pub(crate) fn assign(&self, central: &Assignment) {
        let permitted = |flow: Flow| self.config.allow.check(&flow).map(|()| flow);
        let central = central.iter().zip(1..).map(|((name, settings), count)| {
            (
                name,
                control::check_count(count)
                    .and(control::flow_of(settings))
                    .and_then(permitted),
            )
        });
        let own = self
            .config
            .flows
            .iter()
            .map(|(name, flow)| (name, Ok(flow.clone())));
        // The agent's own come last, and so win.
        let mut wanted: BTreeMap<_, _> = central.chain(own).collect();
        for (name, flow) in &mut wanted {
            if let Err(cause) = check_name(name).and(flow.as_ref().map_or(Ok(()), Flow::check)) {
                *flow = Err(cause);
            }
        }
        let slots = &mut *self.slots.borrow_mut();
        for (name, slot) in slots
            .iter_mut()
            .filter(|(name, _)| !wanted.contains_key(name))
        {
            if slot.wanted.take().is_some() {
                tracing::info!("{name} is deleted");
            }
            slot.running = None;
        }
        slots
            .retain(|_, slot| slot.wanted.is_some() || slot.ended.clone().now_or_never().is_none());
        for (name, flow) in wanted {
            if slots
                .get(name)
                .is_none_or(|slot| slot.wanted.as_ref() != Some(&flow))
            {
                let slot = self.start(name, flow, slots.remove(name));
                slots.insert(name.clone(), slot);
            }
        }
    }

    fn start(&self, name: &str, wanted: Result<Flow, String>, before: Option<Slot>) -> Slot {
        if before.is_some() {
            self.env.instruments().probe(&RECONFIGURED);
        }
        match &wanted {
            Ok(flow) if flow.stopped => tracing::info!("{name} is stopped"),
            Ok(flow) => tracing::info!(
                "{name} carries {} to {}, {}",
                flow.source,
                flow.sink,
                flow.reliability
            ),
            Err(cause) => tracing::warn!("{name:?} is refused: {cause}"),
        }
        let (health, predecessor) = before.map(|it| (it.health, it.ended)).unzip();
        let health = health.unwrap_or_default();
        let ((running, stop), (ending, ended)) = (oneshot::channel(), oneshot::channel());
        let work = wanted
            .clone()
            .ok()
            .filter(|flow| !flow.stopped)
            .map(|flow| {
                let directory = self.config.directory.join("nodes").join(name);
                let mut node = LogicalNode::new(&self.env, directory, flow.node_options());
                node.health = health.clone();
                let views = self.views(name, &flow);
                let name = format!("{}.{name}", self.config.name);
                keep_running(views, node, name, flow, stop.shared())
            });
        self.env.spawn(async move {
            // Two must never have one spool.
            join_all(predecessor).await;
            if let Some(work) = work {
                work.await;
            }
            drop::<oneshot::Sender<()>>(ending);
        });
        Slot {
            wanted: Some(wanted),
            health,
            running: Some(running),
            ended: ended.shared(),
        }
    }

    fn views(&self, name: &str, flow: &Flow) -> Views {
        let (env, disk) = (&self.env, self.env.disk());
        let (source, sink) = match self.config.flows.contains_key(name) {
            true => (disk.clone(), disk.clone()),
            false => {
                let bounds = self
                    .bounds
                    .get()
                    .expect("central flows come after the bounds");
                (bounds.for_source(disk, flow), bounds.for_sink(disk))
            }
        };
        Views {
            source: env.with_disk(source),
            sink: patient(&env.with_disk(sink)),
        }
    }

    /// Names this agent's directory on this host until the host restarts. The directory is locked,
    /// so another process that gave the same has ended.
    pub(crate) async fn whereabouts(&self) -> io::Result<String> {
        let (disk, directory) = (self.env.disk(), &self.config.directory);
        let mark = disk.open_read_only(directory.join(format!("agent.format-{FORMAT}")));
        let (inode, boot) = (mark.await?.status().await?.number, disk.boot().unwrap_or(0));
        Ok(format!(
            "{} (inode {inode}, boot {boot:x})",
            directory.display()
        ))
    }

    pub(crate) fn report(&self) -> BTreeMap<String, NodeReport<&serde_json::Value>> {
        let report = |name: &String, slot: &Slot| {
            let health = slot.health.borrow();
            let idle = |state, error| NodeStatus {
                state,
                error,
                ..health.counts.clone()
            };
            let status = match slot.wanted.as_ref()? {
                Err(cause) => idle(State::Refused, Some(cause.clone())),
                Ok(flow) if flow.stopped => idle(State::Stopped, None),
                Ok(flow) => health.status(self.env.now(), flow.stuck_after),
            };
            let own = self.own_settings.get(name);
            Some((name.clone(), NodeReport { status, own }))
        };
        self.slots
            .borrow()
            .iter()
            .filter_map(|(name, slot)| report(name, slot))
            .collect()
    }
}

/// A disk error ends this node's run and no other's. Opening its spool again is safe.
async fn keep_running(views: Views, node: LogicalNode, name: String, flow: Flow, stop: Signal) {
    let env = &views.source;
    while stop.clone().now_or_never().is_none() {
        let (source, sink) = (
            source::of_flow(&views.source, &flow, node.health.clone()),
            sink::of_flow(&views.sink, &name, &flow),
        );
        let Err(error) = node.carry(source, sink, stop.clone().map(drop)).await else {
            return;
        };
        env.instruments().probe(&NODE_FAILED);
        node.health.borrow().disk_wait.set(None);
        if node
            .health
            .borrow_mut()
            .fault
            .replace(error.to_string())
            .is_none()
        {
            tracing::error!("{name}: {error}");
        }
        env.sleep(LONGEST_PAUSE).await;
    }
}
