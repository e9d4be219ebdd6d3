//! What faults do to the disk of host 1. A client's `Env` reaches it, and outlives them.

use std::{collections::BTreeSet, io::ErrorKind};

use bytes::Bytes;
use caplab_env::{Env, File};
use caplab_faults::{Effect, Kind};
use caplab_sim::World;

use crate::{SECOND, fault, on_two_hosts, strike};

const SYNCED: [u8; 700] = [1; 700];
const UNSYNCED: [u8; 3_000] = [2; 3_000];

/// A file with a durable name and a durable start.
pub(crate) async fn durable_file(world: &World) -> (Env, File) {
    let env = world.client(0);
    env.disk().create_directory("/data").await.unwrap();
    let file = env.disk().create("/data/log").await.unwrap();
    file.append_and_sync(Bytes::from_static(&SYNCED))
        .await
        .unwrap();
    env.disk().sync_directory("/data").await.unwrap();
    (env, file)
}

/// What follows the durable start after `kind` has come and gone.
async fn tail_after(world: &World, env: &Env, kind: Kind) -> Bytes {
    strike(world, fault(kind))();
    let mut bytes = env.disk().read("/data/log").await.unwrap();
    assert_eq!(bytes.split_to(SYNCED.len()), SYNCED[..]);
    bytes
}

fn describe(tail: &[u8]) -> &'static str {
    match tail.iter().position(|it| *it != 2) {
        None if tail.is_empty() => "none",
        None if tail.len() == UNSYNCED.len() => "all",
        None => "prefix",
        Some(_) if tail.iter().any(|it| *it > 2) => "garbled",
        Some(_) => "hole",
    }
}

#[test]
fn power_loss_does_anything_to_unsynced_bytes_and_a_crash_nothing() {
    let fate = |seed| {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            file.append(Bytes::from_static(&UNSYNCED)).await.unwrap();
            assert_eq!(tail_after(&world, &env, Kind::Crash).await, UNSYNCED[..]);
            describe(&tail_after(&world, &env, Kind::PowerLoss).await)
        })
    };
    let fates: BTreeSet<_> = (0..200).map(fate).collect();
    assert_eq!(fates, ["all", "garbled", "hole", "none", "prefix"].into());
}

#[test]
fn a_sync_that_outlives_a_power_loss_brings_nothing_back() {
    for seed in 0..20 {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            file.append(Bytes::from_static(&UNSYNCED)).await.unwrap();
            let sync = file.sync();
            let left = tail_after(&world, &env, Kind::PowerLoss).await;
            sync.await.unwrap();
            file.append(Bytes::from_static(&[3])).await.unwrap();
            let tail = tail_after(&world, &env, Kind::PowerLoss).await;
            file.truncate(0).await.unwrap();
            assert!(tail.starts_with(&left) && tail.len() <= left.len() + 1);
        });
    }
}

#[test]
fn a_sync_covers_only_writes_that_completed_before_it() {
    let survives = |seed| {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            let sync = file.sync();
            file.append(Bytes::from_static(&UNSYNCED)).await.unwrap();
            sync.await.unwrap();
            tail_after(&world, &env, Kind::PowerLoss).await == UNSYNCED[..]
        })
    };
    assert!(!(0..20).all(survives));
}

#[test]
fn a_retried_sync_succeeds_without_writing() {
    let survives = |seed| {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            file.append(Bytes::from_static(&UNSYNCED)).await.unwrap();
            let heal = strike(&world, fault(Kind::DiskError));
            let failed = file.sync().await.is_err();
            heal();
            file.sync().await.unwrap();
            assert_eq!(file.read_at(700, 3_000).await.unwrap(), UNSYNCED[..]);
            (
                failed,
                tail_after(&world, &env, Kind::PowerLoss).await == UNSYNCED[..],
            )
        })
    };
    let outcomes: BTreeSet<_> = (0..100).map(survives).collect();
    assert_eq!(
        outcomes,
        [(false, true), (true, false), (true, true)].into()
    );
}

#[test]
fn names_last_only_after_a_directory_sync() {
    let names = |seed, sync| {
        on_two_hosts(seed, async move |world| {
            let (env, _) = durable_file(&world).await;
            env.disk().rename("/data/log", "/data/old").await.unwrap();
            env.disk().create("/data/new").await.unwrap();
            if sync {
                env.disk().sync_directory("/data").await.unwrap();
            }
            strike(&world, fault(Kind::PowerLoss))();
            env.disk().list("/data").await.unwrap().join(" ")
        })
    };
    let unsynced: BTreeSet<_> = (0..100).map(|seed| names(seed, false)).collect();
    assert_eq!(
        Vec::from_iter(unsynced),
        ["log", "log new", "new old", "old"]
    );
    assert!((0..20).all(|seed| names(seed, true) == "new old"));
}

#[test]
fn an_unsynced_truncation_can_be_undone() {
    let size = |seed| {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            file.truncate(100).await.unwrap();
            strike(&world, fault(Kind::PowerLoss))();
            env.disk().read("/data/log").await.unwrap().len()
        })
    };
    let sizes: BTreeSet<_> = (0..30).map(size).collect();
    assert_eq!((sizes.first(), sizes.last()), (Some(&100), Some(&700)));
}

#[test]
fn a_full_disk_takes_part_of_an_append_and_a_slow_one_is_late() {
    on_two_hosts(1, async |world| {
        let (env, file) = durable_file(&world).await;
        let heal = strike(&world, fault(Kind::DiskFull));
        let error = file
            .append(Bytes::from_static(&UNSYNCED))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        assert!((701..3_700).contains(&file.size()));
        heal();
        let slow = fault(Effect::SlowDisk { delay: SECOND });
        let (_heal, start) = (strike(&world, slow), env.now());
        file.sync().await.unwrap();
        assert_eq!((env.now() - start).as_secs(), 1);
    });
}

#[test]
fn rot_flips_one_synced_bit_and_a_wipe_takes_everything() {
    on_two_hosts(1, async |world| {
        let (env, _) = durable_file(&world).await;
        drop(strike(&world, fault(Kind::BitRot)));
        let bytes = env.disk().read("/data/log").await.unwrap();
        assert_eq!(bytes.iter().map(|it| (it ^ 1).count_ones()).sum::<u32>(), 1);
        strike(&world, fault(Kind::DiskWipe))();
        assert_eq!(
            env.disk().list("/data").await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    });
}

#[test]
fn a_truncation_takes_a_tail_of_what_was_synced() {
    let sizes = (0..30).map(|seed| {
        on_two_hosts(seed, async |world| {
            let (env, file) = durable_file(&world).await;
            let whole = file.size() as usize;
            drop(strike(&world, fault(Kind::FileTruncate)));
            strike(&world, fault(Kind::PowerLoss))();
            let bytes = env.disk().read("/data/log").await.unwrap();
            assert!(bytes.len() < whole && bytes.iter().all(|it| *it == 1));
            bytes.len()
        })
    });
    let sizes: Vec<_> = sizes.collect();
    assert!(sizes.contains(&0) && sizes.contains(&512), "{sizes:?}");
}

#[test]
fn a_foreign_disk_stands_in_until_the_fault_ends() {
    let mut options = crate::options(1);
    options.foreign_disks = on_two_hosts(2, async |world| {
        let (_, file) = durable_file(&world).await;
        file.append_and_sync(vec![9].into()).await.unwrap();
        world.disks()
    });
    let (last_bytes, _) = caplab_sim::simulate(options, async |world| {
        let (env, _) = durable_file(&world).await;
        let last = async || env.disk().read("/data/log").await.unwrap().last().copied();
        let heal = strike(&world, fault(Kind::ForeignDisk));
        let foreign = last().await;
        heal();
        [foreign, last().await]
    });
    assert_eq!(last_bytes, Some([Some(9), Some(1)]));
}
