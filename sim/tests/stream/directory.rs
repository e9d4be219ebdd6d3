//! One broker on real files, and a directory that every later release must open.

use std::{fs, path::Path, pin::pin, time::Duration};

use caplab_coordinator::{
    client::{self, Options},
    wire::{CreateMode, Request},
};
use caplab_env::{Address, Env, real};
use caplab_kafka::batch::Sequence;
use caplab_stream::{Config, Error, run_until};
use futures::future::{Either, join, select};

use crate::client::{Client, EARLIEST, TOPIC, batch, create};

/// What [`write`] left in format 1: the data directory, and the coordinator's node. Never write it
/// again: add a directory for a new format.
const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../nodes/stream/tests/fixtures/format-1"
);
const MOMENT: Duration = Duration::from_millis(10);

struct Bench {
    env: Env,
    config: Config,
}

fn with_coordinator(test: impl AsyncFnOnce(&mut Bench)) {
    let directory = tempfile::tempdir().unwrap();
    let main = async |env: Env| {
        let ports = [(); 2].map(|()| env.listen(&Address::new("127.0.0.1", 0)).unwrap());
        let [coordinator, listen] = ports.map(|it| it.address().clone());
        let data = directory.path().join("coordinator");
        let config = caplab_coordinator::Config::new(coordinator.clone(), data);
        let server = caplab_coordinator::run(env.clone(), config);
        env.spawn(async { server.await.unwrap() });
        let mut config = Config::new(1, directory.path().join("data"), listen, vec![coordinator]);
        (config.groups.partitions, config.retention_check) = (1, MOMENT);
        (config.sizes.segment_bytes, config.sizes.index_bytes) = (4096, 1);
        config.session_timeout = Duration::from_secs(40);
        let mut bench = Bench { env, config };
        let env = bench.env.clone();
        env.timeout(Duration::from_secs(120), test(&mut bench))
            .await
    };
    real::run(main).unwrap().unwrap();
}

impl Bench {
    /// Runs the broker until `script` is done with it.
    async fn serve(&self, script: impl AsyncFnOnce(&mut Client)) -> Result<(), Error> {
        let (stop, stopped) = futures::channel::oneshot::channel::<()>();
        let stopped = async { stopped.await.unwrap_or_default() };
        let broker = run_until(self.env.clone(), self.config.clone(), Box::pin(stopped));
        let connect = pin!(self.until(async || {
            Client::connect(&self.env, &self.config.listeners[0].listen).await
        }));
        let (mut client, broker) = match select(connect, broker).await {
            Either::Left(serving) => serving,
            Either::Right((refusal, _)) => return refusal,
        };
        let use_it = async {
            script(&mut client).await;
            drop(stop);
        };
        join(use_it, broker).await.1
    }

    async fn until<T>(&self, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
        loop {
            match attempt().await {
                Some(done) => return done,
                None => self.env.sleep(MOMENT).await,
            }
        }
    }

    async fn coordinator(&self, request: Request) {
        let options = Options::new(
            self.config.coordinators.clone(),
            self.config.session_timeout,
        );
        (client::Client::new(&self.env, options).call(request).await).unwrap();
    }

    async fn load_fixture(&self) {
        copy(&Path::new(FIXTURE).join("data"), &self.config.directory);
        let state = fs::read(Path::new(FIXTURE).join("cluster.json")).unwrap();
        for (path, data) in [("", vec![]), ("/sessions", vec![]), ("/cluster", state)] {
            let path = format!("/stream{path}");
            self.coordinator(Request::create(path, data, CreateMode::Persistent))
                .await;
        }
    }

    fn partition(&self) -> std::path::PathBuf {
        let entries = fs::read_dir(&self.config.directory).unwrap();
        let mut paths = entries.map(|it| it.unwrap().path());
        let is_it = |it: &Path| it.is_dir() && it.to_string_lossy().contains("/orders-0.");
        paths.find(|it| is_it(it)).unwrap()
    }

    async fn refusal(&self) -> String {
        let outcome = self.serve(async |_| panic!("it serves")).await;
        outcome.unwrap_err().to_string()
    }
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        return fs::write(to, fs::read(from).unwrap()).unwrap();
    }
    fs::create_dir_all(to).unwrap();
    let names = fs::read_dir(from)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    names.for_each(|name| copy(&from.join(&name), &to.join(&name)));
}

fn message(number: i32) -> bytes::Bytes {
    let value = format!("message {number}");
    batch(number.into(), &value, Some(Sequence::new(5, 0, number)))
}

/// Ten messages over two runs, of which retention keeps six, and a group's offset.
async fn write(bench: &Bench) {
    let limit = (6 * message(0).len()).to_string();
    let topic = create(
        TOPIC,
        (1, 1),
        &[("retention.bytes", &limit), ("retention.ms", "-1")],
    );
    for numbers in [0..7, 7..10] {
        let script = async |client: &mut Client| {
            let created = client.create(&topic).await;
            assert_eq!(created.is_ok(), numbers.start == 0);
            for number in numbers.clone() {
                bench
                    .until(async || client.produce(message(number)).await.ok())
                    .await;
            }
            let earliest = Ok(i64::from(numbers.end) - 6);
            bench
                .until(async || (client.offset(EARLIEST).await == earliest).then_some(()))
                .await;
            bench
                .until(async || client.find_coordinator().await.ok())
                .await;
            bench
                .until(async || client.commit(numbers.start.into(), "note").await.ok())
                .await;
        };
        bench.serve(script).await.unwrap();
    }
}

async fn check(bench: &Bench) {
    let script = async |client: &mut Client| {
        let committed = bench.until(async || client.committed().await.ok()).await;
        assert_eq!(committed, Some((7, "note".into())));
        assert_eq!(client.produce(message(9)).await, Ok(9));
        assert_eq!(client.offset(EARLIEST).await, Ok(4));
        let expected: Vec<_> = (4..10).map(|it| format!("message {it}")).collect();
        assert_eq!(client.read(4).await, Ok(expected));
    };
    bench.serve(script).await.unwrap();
}

#[test]
fn what_this_release_writes_is_read_back() {
    with_coordinator(async |bench| {
        write(bench).await;
        check(bench).await;
    });
}

#[test]
fn format_1_is_read() {
    with_coordinator(async |bench| {
        bench.load_fixture().await;
        // The fixture's group is as old as the fixture.
        bench.config.groups.retention = Duration::MAX;
        check(bench).await;
    });
}

#[test]
fn a_directory_that_is_not_this_brokers_is_refused() {
    with_coordinator(async |bench| {
        copy(&Path::new(FIXTURE).join("data"), &bench.config.directory);
        assert!(bench.refusal().await.contains("it is missing"));
        bench.config.id = 2;
        assert!(bench.refusal().await.contains("belongs to broker 1"));
        fs::write(bench.config.directory.join("stream.format-2"), "").unwrap();
        assert!(bench.refusal().await.contains("run a newer release"));
    });
}

#[test]
fn no_log_is_deleted_on_the_word_of_a_state_that_may_not_be_its_own() {
    with_coordinator(async |bench| {
        bench.load_fixture().await;
        let state = fs::read_to_string(Path::new(FIXTURE).join("cluster.json")).unwrap();
        let (name, _) = state.split_once(r#""epoch""#).unwrap();
        let early = format!(r#"{name}"epoch":0,"brokers":{{}},"topics":{{}}}}"#);
        let backup = Request::set_data("/stream/cluster", early, -1);
        bench.coordinator(backup).await;
        let identity = bench.config.directory.join("identity");
        let aside = identity.with_extension("aside");
        fs::rename(&identity, &aside).unwrap();
        assert!(bench.refusal().await.contains("an unknown cluster"));
        fs::rename(&aside, &identity).unwrap();
        assert!(bench.refusal().await.contains("it has gone back"));
        assert!(bench.partition().join("manifest").exists());
    });
}

#[test]
fn the_only_replica_is_left_alone_when_damaged_and_starts_afresh_when_removed() {
    with_coordinator(async |bench| {
        bench.load_fixture().await;
        let (partition, garbage) = (bench.partition(), b"garbage");
        fs::write(partition.join("manifest"), garbage).unwrap();
        assert!(bench.refusal().await.contains("has no other replica"));
        assert_eq!(fs::read(partition.join("manifest")).unwrap(), garbage);

        fs::remove_dir_all(partition).unwrap();
        let script = async |client: &mut Client| {
            let offset = bench.until(async || client.produce(message(0)).await.ok());
            assert_eq!(offset.await, 0);
        };
        bench.serve(script).await.unwrap();
    });
}
