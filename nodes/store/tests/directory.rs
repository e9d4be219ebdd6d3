//! One replica on real files, and a directory that every later release must open.
#![expect(
    clippy::disallowed_methods,
    reason = "these tests copy and damage files behind the store's back"
)]

use std::{fs, future::poll_fn, path::Path, pin::pin, time::Duration};

use bytes::Bytes;
use caplab_env::{Address, Env, real};
use caplab_store::{Application, ApplyError, Config, Error, Event, Store};
use futures::future::{Either, select};

/// What [`write`] left in format 1. Never write it again: add a directory for a new format.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// The index of every record. The bodies from the fifth on stay in the journal.
#[derive(Default)]
struct Indexes(Vec<u8>);

impl Application for Indexes {
    fn apply(&mut self, index: u64, _: &Bytes) -> Result<(), ApplyError> {
        self.0.push(index.try_into()?);
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        self.0.clone()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        self.0 = checkpoint.to_vec();
        Ok(())
    }

    fn oldest_needed(&self) -> Option<u64> {
        self.0.iter().take(5).next_back().map(|it| (*it).into())
    }
}

struct Replica(Store, Indexes);

impl Replica {
    async fn open(env: &Env, config: &Config) -> Result<Self, Error> {
        let mut indexes = Indexes::default();
        let store = Store::open(env, config.clone(), &mut indexes).await?;
        let mut replica = Self(store, indexes);
        while !matches!(replica.event().await, Event::Promoted { .. }) {}
        Ok(replica)
    }

    async fn event(&mut self) -> Event {
        poll_fn(|context| self.0.poll(context, &mut self.1))
            .await
            .unwrap()
    }

    async fn body(&mut self, index: u64) -> Bytes {
        let mut body = self.0.read(index);
        while body.is_none() {
            if let Event::Read { record, .. } = self.event().await {
                body = Some(record);
            }
        }
        body.unwrap()
    }
}

fn with_coordinator(test: impl AsyncFnOnce(&Env, Config)) {
    let directory = tempfile::tempdir().unwrap();
    let main = async |env: Env| {
        let any_port = Address::new("127.0.0.1", 0);
        let address = env.listen(&any_port).unwrap().address().clone();
        let data = directory.path().join("coordinator");
        let server = caplab_coordinator::run(
            env.clone(),
            caplab_coordinator::Config::new(address.clone(), data),
        );
        env.spawn(async { server.await.unwrap() });
        let mut config = Config::new(directory.path().join("store"), any_port, vec![address]);
        config.replicas = 1;
        (config.sizes.segment_bytes, config.sizes.checkpoint_bytes) = (1024, 100);
        env.timeout(Duration::from_secs(60), test(&env, config))
            .await
    };
    real::run(main).unwrap().unwrap();
}

/// Ten messages in units of two, over two reigns.
async fn write(env: &Env, config: &Config) {
    for units in [0..3, 3..5] {
        let mut replica = Replica::open(env, config).await.unwrap();
        for unit in units {
            let bodies = [2 * unit, 2 * unit + 1].map(|it| format!("message {it}").into());
            let index = replica.0.append(bodies).unwrap();
            while replica.event().await != (Event::Committed { index }) {}
        }
        replica.0.close().await.unwrap();
    }
}

async fn check(env: &Env, config: &Config) {
    let mut replica = Replica::open(env, config).await.unwrap();
    assert_eq!(replica.1.0, [2, 3, 4, 5, 6, 7, 9, 10, 11, 12]);
    assert_eq!(replica.0.status().epoch, 3);
    for number in 4..10 {
        let body = replica.body(replica.1.0[number].into()).await;
        assert_eq!(body, format!("message {number}"));
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[test]
fn what_this_release_writes_it_reads() {
    with_coordinator(async |env, config| {
        write(env, &config).await;
        check(env, &config).await;
    });
}

#[test]
fn a_standalone_store_needs_no_coordinator_and_leaves_a_cluster_s_directory_alone() {
    with_coordinator(async |env, config| {
        let mut alone = Config::standalone(config.directory.with_file_name("alone"));
        alone.sizes = config.sizes;
        write(env, &alone).await;
        check(env, &alone).await;

        write(env, &config).await;
        alone.directory = config.directory;
        let refusal = Replica::open(env, &alone).await.err().unwrap();
        assert!(matches!(refusal, Error::Unwelcome(_)), "{refusal}");
    });
}

#[test]
fn a_directory_in_format_1_opens() {
    with_coordinator(async |env, config| {
        copy(FIXTURE.as_ref(), &config.directory);
        check(env, &config).await;
    });
}

#[test]
fn a_lone_replica_names_its_damaged_file_and_leaves_it() {
    for name in ["vote", "checkpoint", "journal-a/manifest"] {
        with_coordinator(async |env, config| {
            copy(FIXTURE.as_ref(), &config.directory);
            let path = config.directory.join(name);
            let mut bytes = fs::read(&path).unwrap();
            bytes[9] ^= 1;
            fs::write(&path, &bytes).unwrap();
            let refusal = Replica::open(env, &config).await.err().unwrap();
            assert!(matches!(refusal, Error::BeyondRepair(named) if named == path));
            assert_eq!(fs::read(&path).unwrap(), bytes);
        });
    }
}

#[test]
fn a_lone_replica_whose_directory_was_emptied_starts_afresh() {
    with_coordinator(async |env, config| {
        write(env, &config).await;
        fs::remove_dir_all(&config.directory).unwrap();
        assert!(Replica::open(env, &config).await.unwrap().1.0.is_empty());
    });
}

#[test]
fn bad_frames_on_the_replication_port_close_only_their_connection() {
    with_coordinator(async |env, config| {
        let mut replica = Replica::open(env, &config).await.unwrap();
        let oversized = &[0x7f, 0, 0, 0][..];
        let (malformed, out_of_turn) = (&[0, 0, 0, 1, 9][..], &[0, 0, 0, 4, 2, 0, 0, 0][..]);
        for frame in [oversized, malformed, out_of_turn] {
            let mut stream = env.connect(replica.0.address()).await.unwrap();
            stream.write_all(frame).await.unwrap();
            let mut answer = bytes::BytesMut::new();
            let (closed, event) = (pin!(stream.read(&mut answer)), pin!(replica.event()));
            assert!(matches!(
                select(closed, event).await,
                Either::Left((Ok(0), _))
            ));
        }
        let index = replica.0.append(["still here".into()]).unwrap();
        assert_eq!(replica.event().await, Event::Committed { index });
    });
}

/// Needs every record until an empty one comes.
#[derive(Default)]
struct Backlog {
    oldest: Option<u64>,
    bytes: u64,
}

impl Application for Backlog {
    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError> {
        self.oldest.get_or_insert(index);
        self.bytes += record.len() as u64;
        if record.is_empty() {
            *self = Self::default();
        }
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self, _: &[u8]) -> Result<(), ApplyError> {
        Err("this test never restarts".into())
    }

    fn oldest_needed(&self) -> Option<u64> {
        self.oldest
    }

    fn needed_bytes(&self) -> u64 {
        self.bytes
    }
}

impl Backlog {
    async fn append(&mut self, store: &mut Store, length: usize) {
        while !store.has_room() {
            poll_fn(|context| store.poll(context, self)).await.unwrap();
        }
        let index = store.append([vec![0; length].into()]).unwrap();
        while store.status().applied < index {
            poll_fn(|context| store.poll(context, self)).await.unwrap();
        }
    }
}

fn segments(config: &Config) -> usize {
    let entries = fs::read_dir(config.directory.join("journal-a")).unwrap();
    let paths = entries.map(|it| it.unwrap().path());
    (paths.filter(|it| it.extension() == Some("segment".as_ref()))).count()
}

#[test]
fn small_segments_do_not_pile_up_between_checkpoints() {
    with_coordinator(async |env, mut config| {
        config.sizes.checkpoint_bytes = u64::MAX;
        let mut backlog = Backlog::default();
        let mut store = Store::open(env, config.clone(), &mut backlog)
            .await
            .unwrap();
        for length in [1024, 0].repeat(200) {
            backlog.append(&mut store, length).await;
        }
        assert!(segments(&config) <= 2 * 64);
    });
}

#[test]
fn disk_space_comes_back_when_one_small_record_ends_a_backlog() {
    with_coordinator(async |env, mut config| {
        config.sizes.checkpoint_bytes = 50_000;
        let mut backlog = Backlog::default();
        let mut store = Store::open(env, config.clone(), &mut backlog)
            .await
            .unwrap();
        for length in [60_000, 60_000, 60_000, 60_000, 0] {
            backlog.append(&mut store, length).await;
        }
        assert!(segments(&config) > 3);
        while segments(&config) > 1 {
            let idle = poll_fn(|context| store.poll(context, &mut backlog));
            assert!(env.timeout(Duration::from_millis(10), idle).await.is_err());
        }
    });
}
