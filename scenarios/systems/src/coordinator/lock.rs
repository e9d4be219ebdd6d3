//! The `lock` workload: ZooKeeper's lock recipe, guarding a resource outside the cluster.
//!
//! Each operation creates an ephemeral sequential node, waits until no lower one is left, works for
//! a while, writes to the resource and deletes its node. The node's number is its token. A holder
//! that stalls can lose its session, and so the lock, without knowing it. Only a resource that
//! refuses tokens older than the newest that it has seen (*fencing*) is safe from it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_coordinator::{
    client::{Event, Failure},
    wire::{ANY_VERSION, CreateMode, ErrorCode, Request, Response},
};
use caplab_core::{
    Client, Invariant, Operation, Outcome, ScenarioError, Seat, Service, Table, Timeout, Tolerance,
    Workload,
};
use caplab_faults::Kind;
use caplab_history::{
    Check, Completion,
    lock::{PAUSE, mutual_exclusion},
};
use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};

use super::session::{self, Reply, Session};
use crate::coordinator::service::Coordinator;

const LOCK: &str = "/lock";

pub(crate) struct Lock {
    coordinator: Coordinator,
    session_timeout: Duration,
    fencing: bool,
    habits: Habits,
}

/// What a holder does between taking the lock and writing.
#[derive(Clone, Copy)]
struct Habits {
    hold: Duration,
    /// How long it stands still when it does, as in a garbage collection.
    pause: Duration,
    pause_share: f64,
}

impl Lock {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        let any_time = || Duration::ZERO..=Duration::from_secs(3_600);
        Ok(Self {
            coordinator: Coordinator::read(top)?,
            session_timeout: session::read_timeout(top, &[])?,
            fencing: table.flag("fencing", true)?,
            habits: Habits {
                hold: table.duration("hold", Duration::from_millis(2), any_time())?,
                pause: table.duration("pause", Duration::from_secs(10), any_time())?,
                pause_share: table.number("pause_share", 0.0, 0.0..=1.0)?,
            },
        })
    }
}

impl Workload for Lock {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![Arc::new(self.coordinator.clone())]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let resource = Rc::new(Resource {
            fencing: self.fencing,
            newest_token: Cell::new(0),
        });
        let is_recovering = Rc::new(Cell::new(false));
        let client = |seat: Seat| {
            let sleepers = Sleepers::default();
            let woken = sleepers.clone();
            let session = Session::start(&seat, self.session_timeout, move |event| match event {
                Event::Watch(_, path) => drop(woken.borrow_mut().remove(path)),
                Event::Expired => woken.borrow_mut().clear(),
                _ => {}
            });
            Rc::new(Contender {
                seat,
                session,
                sleepers,
                resource: resource.clone(),
                habits: self.habits,
                is_recovering: is_recovering.clone(),
            }) as _
        };
        seats.into_iter().map(client).collect()
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        Tolerance::guarded(hosts)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        let Habits {
            hold,
            pause,
            pause_share,
        } = self.habits;
        vec![
            session::timeout(self.session_timeout),
            Timeout::new("`workload.hold`", hold),
            Timeout::new("`workload.pause`", pause).waits(u32::from(pause_share > 0.0)),
        ]
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        // A pause, or any fault, can keep a holder from its session for longer than the timeout.
        let undisturbed = faults.is_empty() && self.habits.pause_share == 0.0;
        vec![
            Invariant::of_history(Check::MutualExclusion, |it| mutual_exclusion(it.history))
                .promised(self.fencing || undisturbed),
        ]
    }
}

/// What the lock guards. Faults do not reach it.
struct Resource {
    fencing: bool,
    newest_token: Cell<u64>,
}

impl Resource {
    fn write(&self, token: u64) -> Completion {
        if self.fencing && token < self.newest_token.get() {
            return Completion::fail("fenced off by a later token");
        }
        self.newest_token.set(token);
        Completion::ok()
    }
}

/// The operations that wait for each node to go. Dropping a sender wakes one.
type Sleepers = Rc<RefCell<BTreeMap<String, Vec<oneshot::Sender<()>>>>>;

#[derive(Clone)]
struct Contender {
    seat: Seat,
    session: Rc<Session>,
    sleepers: Sleepers,
    resource: Rc<Resource>,
    habits: Habits,
    /// From the first probe on, holders hurry, so that a long queue does not pass for an outage.
    is_recovering: Rc<Cell<bool>>,
}

/// The lock's nodes in the order of their tokens.
fn queue(reply: &Reply) -> Vec<(u64, String)> {
    let Ok(Response::Children(names, _)) = &reply.outcome else {
        return Vec::new();
    };
    let numbered = |name: &String| {
        Some((
            name.rsplit_once('-')?.1.parse().ok()?,
            format!("{LOCK}/{name}"),
        ))
    };
    let mut queue: Vec<_> = names.iter().filter_map(numbered).collect();
    queue.sort_unstable();
    queue
}

fn list() -> Request {
    Request::GetChildren {
        path: LOCK.into(),
        watch: false,
        with_stat: false,
    }
}

impl Contender {
    /// The node's name starts with the operation's number, so that it can be found again when the
    /// answer to its create is lost.
    async fn contend(self, operation: Operation, done: oneshot::Sender<Outcome>) {
        let (env, recorder) = (&self.seat.env, &self.seat.recorder);
        let prefix = format!("{LOCK}/{}-", operation.number);
        let mut node = Err(Failure::Unknown);
        let invoke = |f, value| recorder.within(operation, || recorder.invoke(f, LOCK, value));
        let call = invoke("acquire", None);
        let acquired = env
            .timeout(
                operation.deadline - env.now(),
                self.acquire(&prefix, &mut node),
            )
            .await;
        let outcome = match acquired.unwrap_or(Err("timed out")) {
            Ok((token, grant)) => {
                call.complete(grant.value(token));
                if !self.is_recovering.get() {
                    env.sleep(self.habits.hold).await;
                }
                let pauses = (env.random() as f64) < self.habits.pause_share * u64::MAX as f64;
                if pauses && !self.is_recovering.get() {
                    let pause = invoke(PAUSE, Some(token));
                    self.session.freeze(self.habits.pause).await;
                    pause.complete(Completion::ok());
                }
                invoke("write", Some(token)).complete(self.resource.write(token))
            }
            Err(reason) => call.complete(Completion::fail(reason)),
        };
        // Nobody listens after the deadline.
        _ = done.send(outcome);
        self.release(&prefix, node).await;
    }

    /// Gives the token. `node` is left as what is known of the create.
    async fn acquire(
        &self,
        prefix: &str,
        node: &mut Result<String, Failure>,
    ) -> Result<(u64, Completion), &'static str> {
        let created = self
            .session
            .call(Request::create(prefix, "", CreateMode::EphemeralSequential))
            .await;
        *node = created.outcome.and_then(|response| match response {
            Response::Created(path, _) => Ok(path),
            _ => Err(Failure::Unknown),
        });
        loop {
            let listing = self.session.insist(list(), None).await;
            let queue = queue(&listing);
            let place = queue.iter().position(|(_, path)| path.starts_with(prefix));
            let Some(ahead) = place.ok_or("its node is not in the queue")?.checked_sub(1) else {
                return Ok((queue[0].0, listing.completion()));
            };
            let (path, (sender, woken)) = (&queue[ahead].1, oneshot::channel());
            self.sleepers
                .borrow_mut()
                .entry(path.clone())
                .or_default()
                .push(sender);
            if self
                .session
                .call(Request::GetData {
                    path: path.clone(),
                    watch: true,
                })
                .await
                .outcome
                .is_ok()
            {
                woken.map(drop).await;
            } else {
                self.sleepers.borrow_mut().remove(path);
            }
        }
    }

    async fn release(&self, prefix: &str, node: Result<String, Failure>) {
        let path = match node {
            Ok(path) => Some(path),
            Err(Failure::Unknown) => {
                let mut paths = queue(&self.session.insist(list(), None).await)
                    .into_iter()
                    .map(|(_, path)| path);
                paths.find(|path| path.starts_with(prefix))
            }
            Err(_) => None,
        };
        if let Some(path) = path {
            self.session
                .insist(
                    Request::Delete {
                        path,
                        version: ANY_VERSION,
                    },
                    Some(ErrorCode::NoNode),
                )
                .await;
        }
    }
}

impl Client for Contender {
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.session.ensure(LOCK))
    }

    /// It runs as a task of its own: a holder goes on past the deadline, and must still release.
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        self.is_recovering.update(|it| it || operation.is_probe);
        let (done, outcome) = oneshot::channel();
        self.seat.env.spawn(self.clone().contend(operation, done));
        outcome
            .map(|it| it.unwrap_or(Outcome::Unknown))
            .boxed_local()
    }
}
