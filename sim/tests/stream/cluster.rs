//! Brokers on the first three simulated hosts. The fourth has the coordinator and the clients.

use std::{cell::RefCell, rc::Rc, time::Duration};

use caplab_env::{Address, Env};
use caplab_faults::{Fault, Kind, Start, Strike, Target, Topology};
use caplab_kafka::messages::metadata_response::MetadataResponsePartition;
use caplab_sim::{Options, Trace, World, simulate};
use caplab_stream::Config;
use futures::FutureExt;

use crate::client::{Client, TOPIC, metadata};

const SERVICES: [&str; 2] = ["coordinator", "stream"];
const HOSTS: usize = 4;

pub(crate) struct Cluster {
    pub(crate) env: Env,
    /// Why brokers have stopped.
    pub(crate) errors: Rc<RefCell<Vec<String>>>,
    world: World,
    tune: fn(&mut Config),
}

fn address(host: usize, port: u16) -> Address {
    Address::new(format!("host-{host}"), port)
}

/// Starts a cluster whose brokers' settings pass through `tune`, and runs `script`.
pub(crate) fn run(
    tune: fn(&mut Config),
    script: impl AsyncFnOnce(&Cluster) + Send + 'static,
) -> Trace {
    run_with(3, tune, script)
}

/// The same, with only so many `brokers` to begin with.
pub(crate) fn run_with(
    brokers: usize,
    tune: fn(&mut Config),
    script: impl AsyncFnOnce(&Cluster) + Send + 'static,
) -> Trace {
    let options = Options::new(1, Topology::new(HOSTS, &SERVICES));
    let (finished, trace) = simulate(options, async move |world| {
        let coordinator = |env| {
            let config = caplab_coordinator::Config::new(address(HOSTS, 2181), "/coordinator");
            let life = caplab_coordinator::run(env, config);
            life.map(|it| it.map_err(|error| error.to_string()))
                .boxed_local()
        };
        world.install(world.topology().process(0, HOSTS), Rc::new(coordinator));
        let cluster = Cluster {
            env: world.client(HOSTS - 1),
            errors: Rc::default(),
            world,
            tune,
        };
        (1..=brokers).for_each(|host| cluster.install(host, host as i32));
        cluster.wait(2).await;
        let limit = Duration::from_secs(600);
        cluster.env.timeout(limit, script(&cluster)).await
    });
    assert_eq!((finished, &trace.halt), (Some(Ok(())), &None));
    assert_eq!(trace.second_leader, None);
    trace
}

impl Cluster {
    pub(crate) fn install(&self, host: usize, id: i32) {
        let coordinators = vec![address(HOSTS, 2181)];
        let mut config = Config::new(id, "/stream", address(host, 9092), coordinators);
        config.groups.partitions = 1;
        (config.session_timeout, config.replica_lag) =
            (Duration::from_secs(4), Duration::from_secs(2));
        (self.tune)(&mut config);
        let errors = self.errors.clone();
        let program = move |env| {
            let (life, errors) = (caplab_stream::run(env, config.clone()), errors.clone());
            let note = move |error: &String| errors.borrow_mut().push(error.clone());
            life.map(|it| it.map_err(|error| error.to_string()).inspect_err(note))
                .boxed_local()
        };
        let place = self.world.topology().process(1, host);
        self.world.install(place, Rc::new(program));
    }

    pub(crate) async fn wait(&self, seconds: u64) {
        self.env.sleep(Duration::from_secs(seconds)).await;
    }

    pub(crate) async fn client(&self, host: usize) -> Client {
        let client = Client::connect(&self.env, &address(host, 9092)).await;
        client.unwrap_or_else(|| panic!("broker {host} is down: {:?}", self.errors))
    }

    /// The topic's first partition, as the broker on `host` knows it. Asking creates the topic.
    pub(crate) async fn partition(&self, host: usize) -> MetadataResponsePartition {
        let mut response = self.client(host).await.call(9, &metadata(TOPIC)).await;
        self.wait(1).await;
        response.topics[0].partitions.remove(0)
    }

    /// A client of that partition's leader.
    pub(crate) async fn leader(&self, host: usize) -> Client {
        let leader = self.partition(host).await.leader_id.0;
        self.client(leader.try_into().expect("there is a leader"))
            .await
    }

    pub(crate) async fn coordinator(&self, host: usize) -> Client {
        let id = self.client(host).await.find_coordinator().await.unwrap();
        self.wait(1).await;
        self.client(id).await
    }

    /// Starts a fault on the brokers of `hosts`, and gives what heals it.
    pub(crate) fn strike(&self, kind: Kind, hosts: &[usize]) -> impl FnOnce() + use<> {
        use caplab_sim::Stage;
        let targets = hosts.iter().map(|it| Target::Process("stream".into(), *it));
        let fault = Fault::new(kind, Start::At(Duration::ZERO), targets.collect());
        let world = self.world.clone();
        let strike = Strike::aim(&fault, world.topology(), &*world.monitor(), None).unwrap();
        world.strike(&fault, &strike);
        move || world.heal(&fault, &strike)
    }

    /// Whether the first three brokers have committed the same batches.
    pub(crate) fn agrees(&self) -> bool {
        let applied = |host| (self.world.monitor()).applied(self.world.topology().process(1, host));
        applied(1).is_some() && applied(1) == applied(2) && applied(1) == applied(3)
    }
}
