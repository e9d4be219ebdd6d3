//! The short way in: a workload made of closures, with no trait to implement and no file to write.

mod client;
mod queue;
mod register;
mod scenario;
mod set;

use std::{io, marker::PhantomData, rc::Rc, sync::Arc, time::Duration};

use caplab_env::Env;
use caplab_faults::Kind;
use caplab_history::{Check, Value};
use futures::future::LocalBoxFuture;

pub use self::client::refused;
use self::client::{Connect, Custom, Ready};
use crate::{Invariant, Seat, Service, Site};

/// A test of your own system: closures for its servers and its clients, and what must hold.
///
/// It needs a [`server`](Self::server), and something for clients to do: a
/// [`register`](Self::register), a [`set`](Self::set), a [`queue`](Self::queue), or an
/// [`operation`](Self::operation) of your own. Then [`sweep`](Self::sweep) runs it under many
/// seeds, each with its own faults. The crate's front page has a whole example.
///
/// Each client closure gets a `&C` first: the client's [`Seat`], or what [`client`](Self::client)
/// makes of it. An `Err` from it means that the operation may or may not have taken effect, unless
/// it is [`refused`]. A client has several operations in flight when they are slow.
pub struct Test<C = Seat> {
    parts: Parts,
    client: PhantomData<fn(&C)>,
}

/// A [`Test`] without the type of its clients.
#[derive(Clone)]
struct Parts {
    name: &'static str,
    servers: Vec<Server>,
    connect: Connect,
    ready: Option<Arc<dyn Ready>>,
    customs: Vec<Custom>,
    invariants: Vec<Invariant>,
    /// The checks whose usual standing is overruled.
    promises: Vec<(Check, bool)>,
    kinds: Option<Vec<Kind>>,
    spare_hosts: usize,
    keys: u64,
    /// Whether each seed draws the shape that `settings` leave open.
    is_varied: bool,
    /// Dotted keys of its scenario file.
    settings: Vec<(&'static str, toml::Value)>,
}

type Start = dyn Fn(Env, Site) -> LocalBoxFuture<'static, Result<(), String>> + Send + Sync;

#[derive(Clone)]
struct Server {
    name: &'static str,
    start: Arc<Start>,
    checks: Vec<Check>,
}

impl Service for Server {
    fn name(&self) -> &'static str {
        self.name
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        (self.start)(env, site.clone())
    }

    fn checks(&self) -> Vec<Check> {
        self.checks.clone()
    }
}

impl Test {
    /// A test called `name`, of three hosts and six clients that do 20 operations a second in all,
    /// for 20 seconds.
    pub fn new(name: &'static str) -> Self {
        let parts = Parts {
            name,
            servers: Vec::new(),
            connect: Arc::new(|_| Rc::new(())),
            ready: None,
            customs: Vec::new(),
            invariants: Vec::new(),
            promises: Vec::new(),
            kinds: None,
            spare_hosts: 0,
            keys: 1,
            is_varied: false,
            settings: Vec::new(),
        };
        let client = PhantomData;
        Self { parts, client }
    }

    /// Gives each client a state of its own, such as a connection or the leader that it last saw.
    /// The closures that are added after this get that state instead of the seat.
    pub fn client<C: 'static>(
        mut self,
        new: impl Fn(Seat) -> C + Send + Sync + 'static,
    ) -> Test<C> {
        self.parts.connect = Arc::new(move |seat| Rc::new(new(seat)));
        Test {
            parts: self.parts,
            client: PhantomData,
        }
    }
}

impl<C: 'static> Test<C> {
    /// What each host runs, as the processes `server-1`, `server-2` and so on. It is called anew
    /// at each restart, and when it returns, the process has stopped and is soon restarted.
    #[must_use]
    pub fn server(
        self,
        run: impl AsyncFn(Env, Site) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.service("server", run)
    }

    /// The same under another name, for a system with several kinds of server. The kind that
    /// clients use comes last.
    #[must_use]
    pub fn service(
        mut self,
        name: &'static str,
        run: impl AsyncFn(Env, Site) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let run = Arc::new(run);
        self.parts.servers.push(Server {
            name,
            start: Arc::new(move |env, site| {
                let run = run.clone();
                Box::pin(async move { run(env, site).await.map_err(|error| error.to_string()) })
            }),
            checks: Vec::new(),
        });
        self
    }

    /// Says that the server which was added last reports enough through its instruments for these
    /// checks: [`Check::SingleLeader`], [`Check::ReplicasAgree`] or both. With the first, chaos
    /// aims at the leader, and each run waits for one leader that all others follow.
    #[must_use]
    #[track_caller]
    pub fn reports(mut self, checks: impl IntoIterator<Item = Check>) -> Self {
        let server = self.parts.servers.last_mut();
        let server = server.expect("`reports` is about a server, so it comes after one");
        server.checks.extend(checks);
        self
    }

    /// Adds an operation of your own to the load, as often as each other kind. It gets a number
    /// that is unique in the run. The history has it under `name`, with that number as its
    /// argument and the closure's result as its value, for an [`Invariant::of_history`] to judge.
    #[must_use]
    pub fn operation<V: Into<Value>>(
        mut self,
        name: &'static str,
        perform: impl AsyncFn(&C, u64) -> io::Result<V> + Send + Sync + 'static,
    ) -> Self {
        let perform =
            client::erase(async move |client, number| Ok(perform(client, number).await?.into()));
        self.parts.customs.push(Custom { name, perform });
        self
    }

    /// Adds something that must hold.
    #[must_use]
    pub fn invariant(mut self, invariant: Invariant) -> Self {
        self.parts.invariants.push(invariant);
        self
    }

    /// Says whether a violation of `check` fails a run. It is judged and reported either way.
    #[must_use]
    pub fn promise(mut self, check: impl Into<Check>, is_promised: bool) -> Self {
        self.parts.promises.push((check.into(), is_promised));
        self
    }

    /// The kinds of fault to draw from. With none, runs have no faults. By default they are all
    /// those that leave synced data whole.
    #[must_use]
    pub fn faults(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.parts.kinds = Some(kinds.into_iter().collect());
        self
    }

    /// Promises that the others serve while so many hosts stay broken. By default the system need
    /// only recover once every fault has healed.
    #[must_use]
    pub fn spare_hosts(mut self, hosts: usize) -> Self {
        self.parts.spare_hosts = hosts;
        self
    }

    /// How many registers, sets or queues there are. Closures get their numbers, from 0.
    #[must_use]
    pub fn keys(mut self, keys: u64) -> Self {
        self.parts.keys = keys;
        self
    }

    /// How many hosts there are.
    #[must_use]
    pub fn hosts(self, hosts: u32) -> Self {
        self.with("hosts", hosts)
    }

    /// Lets each seed draw the hosts, from 1 to 7, and the clients, rate, duration and timeout,
    /// as far as this test does not set them.
    #[must_use]
    pub fn varied(mut self) -> Self {
        self.parts.is_varied = true;
        self
    }

    /// How many clients there are. They sit beside the hosts in turn.
    #[must_use]
    pub fn clients(self, clients: u32) -> Self {
        self.with("workload.clients", clients)
    }

    /// How many operations all clients together start in a second.
    #[must_use]
    pub fn rate(self, rate: f64) -> Self {
        self.with("workload.rate", rate)
    }

    /// How long the load and the faults go on, in simulated time.
    #[must_use]
    pub fn duration(self, duration: Duration) -> Self {
        self.with("duration", humantime::format_duration(duration).to_string())
    }

    /// How long an operation may take before it is dropped, and counts as unknown: 5 s by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(
            "workload.timeout",
            humantime::format_duration(timeout).to_string(),
        )
    }

    fn with(mut self, key: &'static str, value: impl Into<toml::Value>) -> Self {
        self.parts.settings.push((key, value.into()));
        self
    }

    #[track_caller]
    fn with_ready(mut self, ready: impl Ready) -> Self {
        let earlier = self.parts.ready.replace(Arc::new(ready));
        assert!(
            earlier.is_none(),
            "a test has one register, set or queue workload; make a test for each"
        );
        self
    }
}

impl<C> Clone for Test<C> {
    fn clone(&self) -> Self {
        Self {
            parts: self.parts.clone(),
            client: PhantomData,
        }
    }
}
