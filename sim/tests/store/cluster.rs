//! Stores on simulated hosts, each under a small application that checks what it is given.

use std::{
    cell::RefCell,
    collections::{BTreeSet, VecDeque},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use caplab_coordinator::Member;
use caplab_env::{Address, Env, Role};
use caplab_faults::{Fault, Kind, Place, Start, Strike, Target, Topology};
use caplab_sim::{DiskImage, Options, Stage, Trace, World, simulate};
use caplab_store::{Application, ApplyError, Config, Event, Store};

/// The application keeps this many of the latest records readable.
const BACKLOG: usize = 40;

/// Records are a unit's id, how many more it has, and padding that depends on the id.
fn record(id: u64, more: u8) -> Bytes {
    let mut bytes = id.to_be_bytes().to_vec();
    bytes.put_u8(more);
    bytes.put_bytes(id as u8, (id % 300) as usize);
    bytes.into()
}

/// Each record's index, unit and place in the unit.
#[derive(Default)]
struct Ledger(Vec<(u64, u64, u8)>);

impl Application for Ledger {
    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError> {
        let mut fields = &record[..];
        let (id, more) = (fields.get_u64(), fields.get_u8());
        if let Some(&(_, open, left)) = self.0.last().filter(|last| last.2 > 0) {
            assert_eq!((id, more), (open, left - 1), "half a unit was applied");
        }
        self.0.push((index, id, more));
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &(index, id, more) in &self.0 {
            bytes.put_u64(index);
            bytes.put_u64(id);
            bytes.put_u8(more);
        }
        bytes
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        let entry = |mut bytes: &[u8]| (bytes.get_u64(), bytes.get_u64(), bytes.get_u8());
        self.0 = checkpoint.chunks(17).map(entry).collect();
        Ok(())
    }

    fn oldest_needed(&self) -> Option<u64> {
        Some(self.0.get(self.0.len().saturating_sub(BACKLOG))?.0)
    }
}

/// What the masters have told their imagined clients.
#[derive(Default)]
pub(crate) struct Told {
    pub(crate) acknowledged: BTreeSet<u64>,
    /// The units in the state of the last master to confirm that it was one.
    confirmed: BTreeSet<u64>,
    /// Confirmed reads that missed a unit acknowledged before they began.
    pub(crate) stale_reads: u32,
    pub(crate) bodies_read: u32,
    pub(crate) idle: bool,
    /// A store that starts only takes the marks of its cluster and its start out of its directory.
    pub(crate) unmarking: bool,
}

/// While master: writes a unit, reads an old record and confirms its mastership, ten times a second.
async fn serve(
    env: Env,
    config: Config,
    told: Rc<RefCell<Told>>,
) -> Result<(), caplab_store::Error> {
    if told.borrow().unmarking {
        let (disk, directory) = (env.disk(), &config.directory);
        let names = disk.list(directory).await.unwrap();
        let is_mark = |it: &&String| it.starts_with("cluster-") || it.starts_with("store.start-");
        for mark in names.iter().filter(is_mark) {
            disk.remove(directory.join(mark)).await.unwrap();
        }
        disk.sync_directory(directory).await.unwrap();
        return std::future::pending().await;
    }
    let mut ledger = Ledger::default();
    let mut store = Store::open(&env, config, &mut ledger).await?;
    let (mut timer, mut next) = (env.timer(), env.now());
    let (mut units, mut reads) = (VecDeque::new(), VecDeque::new());
    let check_body = |ledger: &Ledger, index, body: Bytes| {
        let (_, id, more) = ledger.0[ledger.0.partition_point(|it| it.0 < index)];
        assert_eq!(body, record(id, more));
    };
    poll_fn(|context| {
        let told = &mut *told.borrow_mut();
        while timer.poll_until(context, next).is_ready() {
            next = env.now() + Duration::from_millis(100);
            if !store.has_room() {
                continue;
            }
            if !told.idle {
                let id = env.random();
                let unit = (0..=id as u8 % 3).rev().map(|more| record(id, more));
                units.push_back((store.append(unit).unwrap(), id));
            }
            if let Some(index) = ledger.oldest_needed() {
                store
                    .read(index)
                    .inspect(|it| check_body(&ledger, index, it.clone()));
            }
            reads.push_back((store.confirm(), told.acknowledged.len()));
        }
        while let Poll::Ready(event) = store.poll(context, &mut ledger)? {
            match event {
                Event::Demoted => (units, reads) = Default::default(),
                Event::Committed { index } => {
                    while let Some((_, id)) = units.pop_front_if(|it| it.0 <= index) {
                        told.acknowledged.insert(id);
                    }
                }
                Event::Confirmed { round } => {
                    let ids = ledger.0.iter().map(|it| it.1);
                    while let Some((_, expected)) = reads.pop_front_if(|it| it.0 <= round) {
                        let known = ledger.0.iter().filter(|it| it.2 == 0).count();
                        told.stale_reads += u32::from(known < expected);
                    }
                    if told.idle {
                        told.confirmed = ids.collect();
                    }
                }
                Event::Read { index, record } => {
                    told.bodies_read += 1;
                    check_body(&ledger, index, record);
                }
                _ => {}
            }
        }
        Poll::Pending
    })
    .await
}

pub(crate) const SERVICES: [&str; 2] = ["coordinator", "store"];

pub(crate) struct Cluster {
    pub(crate) world: World,
    pub(crate) env: Env,
    pub(crate) told: Rc<RefCell<Told>>,
}

/// Starts a cluster, gives it five seconds, and runs `script`. At each start of a store, `tune`
/// gets its host's number.
pub(crate) fn run(
    seed: u64,
    hosts: usize,
    tune: impl Fn(usize, &mut Config) + Send + 'static,
    script: impl AsyncFnOnce(Cluster) + Send + 'static,
) -> Trace {
    run_beside(seed, hosts, Vec::new(), tune, script)
}

/// Like [`run`], with the disks that `foreign-disk` brings.
pub(crate) fn run_beside(
    seed: u64,
    hosts: usize,
    foreign_disks: Vec<DiskImage>,
    tune: impl Fn(usize, &mut Config) + Send + 'static,
    script: impl AsyncFnOnce(Cluster) + Send + 'static,
) -> Trace {
    run_from_the_start(seed, hosts, foreign_disks, tune, async |cluster| {
        cluster.wait(5).await;
        cluster.world.monitor().begin();
        script(cluster).await;
    })
}

/// Like [`run`], before the cluster has formed.
pub(crate) fn run_from_the_start(
    seed: u64,
    hosts: usize,
    foreign_disks: Vec<DiskImage>,
    tune: impl Fn(usize, &mut Config) + Send + 'static,
    script: impl AsyncFnOnce(Cluster) + Send + 'static,
) -> Trace {
    let mut options = Options::new(seed, Topology::new(hosts, &SERVICES));
    if seed > 0 {
        options.hardware = crate::hardware::varied(seed);
    }
    options.foreign_disks = foreign_disks;
    let (finished, trace) = simulate(options, move |world| async move {
        let address = |host, port| Address::new(format!("host-{host}"), port);
        let (told, tune) = (Rc::<RefCell<Told>>::default(), Rc::new(tune));
        for host in 1..=hosts {
            let mut config = caplab_coordinator::Config::new(address(host, 2181), "/coordinator");
            let member = |id| Member::new(id as u8, address(id, 2888), address(id, 3888));
            (config.id, config.members) = (host as u8, (1..=hosts).map(member).collect());
            install(&world, 0, host, move |env| {
                caplab_coordinator::run(env, config.clone())
            });

            let coordinators = (1..=hosts).map(|host| address(host, 2181)).collect();
            let mut config = Config::new("/store", address(host, 61619), coordinators);
            (config.replicas, config.session_timeout) = (hosts, Duration::from_secs(4));
            let (told, tune) = (told.clone(), tune.clone());
            install(&world, 1, host, move |env| {
                let mut config = config.clone();
                tune(host, &mut config);
                serve(env, config, told.clone())
            });
        }
        let env = world.client(0);
        script(Cluster { world, env, told }).await;
    });
    let incidents = [&trace.halt, &trace.second_leader, &trace.disagreement];
    let summaries: Vec<_> = incidents
        .into_iter()
        .flatten()
        .map(|it| &it.summary)
        .collect();
    assert!(
        summaries.is_empty() && finished.is_some(),
        "seed {seed}: {summaries:?}"
    );
    trace
}

/// The disks of another cluster, which has had many elections.
pub(crate) fn foreign_disks(hosts: usize) -> Vec<DiskImage> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let script = async move |cluster: Cluster| {
        for _ in 0..10 {
            cluster.strike(Kind::Crash, &["store:all"], &[])();
            cluster.wait(3).await;
        }
        sender.send(cluster.world.disks()).unwrap();
    };
    run(u64::MAX, hosts, |_, _| (), script);
    receiver.recv().unwrap()
}

fn install<F, E>(world: &World, service: usize, host: usize, start: impl Fn(Env) -> F + 'static)
where
    F: Future<Output = Result<(), E>> + 'static,
    E: ToString,
{
    world.install(
        world.topology().process(service, host),
        Rc::new(move |env| {
            let life = start(env);
            Box::pin(async { life.await.map_err(|error| error.to_string()) })
        }),
    );
}

impl Cluster {
    pub(crate) async fn wait(&self, seconds: u64) {
        self.env.sleep(Duration::from_secs(seconds)).await;
    }

    fn store(&self, host: usize) -> Place {
        self.world.topology().process(1, host)
    }

    pub(crate) fn role(&self, host: usize) -> Role {
        self.world.monitor().role(self.store(host))
    }

    pub(crate) fn masters(&self) -> Vec<usize> {
        let hosts = 1..=self.world.topology().hosts();
        hosts
            .filter(|host| self.role(*host) == Role::Leader)
            .collect()
    }

    /// Starts a fault, and gives what heals it.
    pub(crate) fn strike(
        &self,
        kind: Kind,
        targets: &[&str],
        from: &[&str],
    ) -> impl FnOnce() + use<> {
        let world = self.world.clone();
        let parse = |name: &&str| Target::parse(name, world.topology().hosts(), &SERVICES).unwrap();
        let mut fault = Fault::new(
            kind,
            Start::At(Duration::ZERO),
            targets.iter().map(parse).collect(),
        );
        if let caplab_faults::Effect::SlowDisk { delay } = &mut fault.effect {
            *delay = Duration::from_secs(3600);
        }
        fault.from = from.iter().map(parse).collect();
        let strike = Strike::aim(&fault, world.topology(), &*world.monitor(), None).unwrap();
        world.strike(&fault, &strike);
        move || world.heal(&fault, &strike)
    }

    /// Whether any write is acknowledged in the next three seconds.
    pub(crate) async fn serves(&self) -> bool {
        let before = self.told.borrow().acknowledged.len();
        self.wait(3).await;
        self.told.borrow().acknowledged.len() > before
    }

    /// Waits for all replicas to agree, and gives how many acknowledged units they lack.
    pub(crate) async fn lost(&self) -> usize {
        self.wait(20).await;
        assert!(self.serves().await, "the cluster recovers");
        self.told.borrow_mut().idle = true;
        self.wait(3).await;
        let applied = |host| self.world.monitor().applied(self.store(host));
        let states: BTreeSet<_> = (1..=self.world.topology().hosts()).map(applied).collect();
        assert_eq!(states.len(), 1, "the replicas agree");
        let told = self.told.borrow();
        told.acknowledged.difference(&told.confirmed).count()
    }
}
