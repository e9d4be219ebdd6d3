//! `DiskView` and `KeptLog` foretell what a crash leaves, and a power loss that keeps nothing
//! unsynced.

use std::time::Duration;

use caplab_env::{DiskView, Env};
use caplab_faults::Kind;
use caplab_journal::{KeptLog, Record, files, inspect};
use caplab_sim::World;
use proptest::{collection::vec, prelude::*};

use crate::{Blow, Case, SAVED, cases, config, install, strike, with_disk};

/// A log that is refreshed all through a run, so that stale parts of it would show.
struct Follower {
    view: DiskView,
    log: KeptLog,
}

impl Follower {
    fn new(view: DiskView) -> Self {
        let log = KeptLog::new("/data");
        Self { view, log }
    }

    fn records(&self) -> Vec<(u64, Record)> {
        let indexes = self.log.first_index()..=self.log.last_index();
        Vec::from_iter(indexes.map(|it| (it, self.log.get(it).unwrap().clone())))
    }

    fn refresh(&mut self) {
        let (revision, before) = (self.log.revision(), self.records());
        self.log.refresh(&self.view);
        assert!(self.log.revision() != revision || self.records().starts_with(&before));
    }

    /// Recovers the disk, and compares that with the last look at it.
    async fn compare(&self, env: &Env, saved: files::Stored) {
        env.disk().create_directory("/data").await.unwrap();
        let mut found = Vec::new();
        let visit = |index, record: &Record| found.push((index, record.clone()));
        let recovery = inspect(env, "/data", visit).await.unwrap();
        if recovery.damage.is_some() {
            // Recovery stops at a sector that parity could mend.
            assert!(self.records().starts_with(&found));
        } else {
            assert_eq!((self.records(), self.log.is_damaged()), (found, false));
        }
        assert_eq!(files::read(env, SAVED).await.unwrap(), saved);
    }
}

async fn follow_a_journal(world: &World, env: &Env, case: Case) {
    let model = install(world, case.options, case.steps);
    model.borrow_mut().lost_unsynced = true;
    let view = world.disk_views().remove(0);
    let mut followers = [view.with_unsynced(), view].map(Follower::new);
    let mut watch = async |micros: u64| {
        for _ in 0..micros / 150 {
            env.sleep(Duration::from_micros(150)).await;
            followers.iter_mut().for_each(Follower::refresh);
        }
        followers.iter_mut().for_each(Follower::refresh);
        let copy = |it: &Follower| Follower {
            view: it.view.clone(),
            log: it.log.clone(),
        };
        followers.each_ref().map(copy)
    };
    for (delay, blow) in case.faults {
        let Blow::Fault(kind) = blow else { continue };
        watch(delay).await;
        if kind.is_instant() {
            model.borrow_mut().rotten = true;
            drop(strike(world, kind));
        } else if matches!(kind, Kind::DiskError | Kind::DiskFull) {
            let heal = strike(world, kind);
            watch(3000).await;
            heal();
        }
        let restart = strike(world, Kind::Crash);
        let follower = &watch(0).await[usize::from(kind == Kind::PowerLoss)];
        let saved = files::kept(&follower.view, SAVED);
        if kind == Kind::PowerLoss {
            world.lose_unsynced(1);
        }
        follower.compare(env, saved).await;
        restart();
    }
}

#[derive(Clone, Debug)]
enum Change {
    Append(usize),
    Overwrite(u64, usize),
    Truncate(u64),
    Sync,
    /// A sync on a failing disk, which mostly fails.
    RiskySync,
    Rename,
    SyncNames,
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        3 => (1..900usize).prop_map(Change::Append),
        3 => (0..2000u64, 1..900usize).prop_map(|(at, length)| Change::Overwrite(at, length)),
        1 => (0..2000u64).prop_map(Change::Truncate),
        2 => Just(Change::Sync),
        1 => Just(Change::RiskySync),
        1 => Just(Change::Rename),
        2 => Just(Change::SyncNames),
    ];
    vec(change, 0..20)
}

async fn change_a_file(world: &World, env: &Env, changes: Vec<Change>, loses_power: bool) {
    let (disk, mut paths) = (env.disk(), ["/data/one", "/data/other"]);
    disk.create_directory("/data").await.unwrap();
    let file = disk.create(paths[0]).await.unwrap();
    for (value, change) in (1..).zip(changes) {
        let outcome = match change {
            Change::Append(length) => file.append(vec![value; length].into()).await,
            Change::Overwrite(at, length) => file.write_at(at, vec![value; length].into()).await,
            Change::Truncate(size) => file.truncate(size).await,
            Change::Sync => file.sync().await,
            Change::RiskySync => {
                let heal = strike(world, Kind::DiskError);
                drop(file.sync().await);
                heal();
                Ok(())
            }
            Change::Rename => {
                paths.reverse();
                disk.rename(paths[1], paths[0]).await
            }
            Change::SyncNames => disk.sync_directory("/data").await,
        };
        outcome.unwrap();
    }
    let mut view = world.disk_views().remove(0);
    if !loses_power {
        view = view.with_unsynced();
    }
    let (names, generation) = (view.list("/data"), view.generation("/data"));
    let foretold = paths.map(|it| [0, 700].map(|offset| view.read_from(it, offset)));
    if loses_power {
        world.lose_unsynced(1);
        assert_ne!(view.generation("/data"), generation);
    }
    assert_eq!(disk.list("/data").await.unwrap(), names);
    for (path, foretold) in paths.into_iter().zip(foretold) {
        let bytes = disk.read(path).await.ok();
        let from = |offset| Some(bytes.as_ref()?.get(offset..).unwrap_or_default().to_vec());
        assert_eq!(foretold, [0, 700].map(from));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_kept_log_has_the_records_that_recovery_finds(case in cases()) {
        with_disk(case.seed, async |world, env| follow_a_journal(world, env, case).await);
    }

    #[test]
    fn a_view_has_the_bytes_that_are_left(seed: u64, changes in changes(), loses_power: bool) {
        with_disk(seed, async move |world, env| {
            change_a_file(world, env, changes, loses_power).await;
        });
    }
}
