//! What faults do to writes at an offset. Each file starts as 700 synced bytes of 1.

use std::{collections::BTreeSet, io::ErrorKind, ops::Range};

use bytes::Bytes;
use caplab_env::{Env, File};
use caplab_faults::Kind;
use caplab_sim::{World, simulate};
use futures::future::join;

use crate::{disk::durable_file, fault, on_two_hosts, options, strike};

/// It lies across the boundary of two sectors, and fills neither.
const MIDDLE: Range<usize> = 400..600;

async fn fill(file: &File, range: Range<usize>, value: u8) {
    let bytes = vec![value; range.len()].into();
    file.write_at(range.start as u64, bytes).await.unwrap();
}

async fn after(world: &World, env: &Env, kind: Kind) -> Bytes {
    strike(world, fault(kind))();
    env.disk().read("/data/log").await.unwrap()
}

/// The value that all of `bytes` have. `None` means that they are garbled.
fn value(bytes: &[u8]) -> Option<u8> {
    bytes.iter().all(|it| *it == bytes[0]).then(|| bytes[0])
}

/// The different outcomes of `case` over many seeds.
fn outcomes<T: Ord + Send + 'static>(
    seeds: u64,
    case: impl AsyncFn(&World, Env, File) -> T + Copy + Send + 'static,
) -> BTreeSet<T> {
    let run = |seed| {
        on_two_hosts(seed, async move |world| {
            let (env, file) = durable_file(&world).await;
            case(&world, env, file).await
        })
    };
    (0..seeds).map(run).collect()
}

/// Syncs on a failing disk, and says whether that failed.
async fn sync_fails(world: &World, file: &File) -> bool {
    let heal = strike(world, fault(Kind::DiskError));
    let failed = file.sync().await.is_err();
    heal();
    failed
}

#[test]
fn a_power_loss_leaves_each_sector_old_new_or_garbled_and_a_crash_leaves_it_new() {
    let fates = outcomes(400, async |world, env, file| {
        fill(&file, MIDDLE, 2).await;
        assert_eq!(
            value(&after(world, &env, Kind::Crash).await[MIDDLE]),
            Some(2)
        );
        let bytes = after(world, &env, Kind::PowerLoss).await;
        assert_eq!([&bytes[..400], &bytes[600..]].concat(), [1; 500]);
        (value(&bytes[400..512]), value(&bytes[512..600]))
    });
    let each = [None, Some(1), Some(2)];
    assert_eq!(
        fates,
        each.iter().flat_map(|a| each.map(|b| (*a, b))).collect()
    );
}

#[test]
fn a_sector_that_was_overwritten_twice_can_end_in_between() {
    let fates = outcomes(150, async |world, env, file| {
        fill(&file, 0..100, 2).await;
        fill(&file, 0..100, 3).await;
        value(&after(world, &env, Kind::PowerLoss).await[..100])
    });
    assert_eq!(fates, [None, Some(1), Some(2), Some(3)].into());
}

#[test]
fn a_sync_covers_only_the_overwrites_that_completed_before_it() {
    let fates = outcomes(150, async |world, env, file| {
        for round in 2..=9 {
            fill(&file, 0..100, round).await;
        }
        let sync = file.sync();
        fill(&file, 0..100, 10).await;
        sync.await.unwrap();
        value(&after(world, &env, Kind::PowerLoss).await[..100])
    });
    assert_eq!(fates, [None, Some(9), Some(10)].into());
}

#[test]
fn a_failed_sync_loses_overwrites_unless_they_are_made_again() {
    let fates = outcomes(150, async |world, env, file| {
        fill(&file, 0..300, 2).await;
        let failed = sync_fails(world, &file).await;
        fill(&file, 100..200, 3).await;
        file.sync().await.unwrap();
        assert_eq!(value(&file.read_at(0, 100).await.unwrap()), Some(2));
        let bytes = after(world, &env, Kind::Crash).await;
        assert_eq!(value(&bytes[100..200]), Some(3));
        (failed, value(&bytes[200..300]))
    });
    let failures = [None, Some(1), Some(2)].map(|it| (true, it));
    assert_eq!(
        fates,
        failures.into_iter().chain([(false, Some(2))]).collect()
    );
}

#[test]
fn a_lasting_cache_can_hide_a_failed_sync_until_the_power_goes() {
    let is_ever_hidden = |lasting_cache| {
        (0..60).any(|seed| {
            let mut options = options(seed);
            options.hardware.lasting_cache = lasting_cache;
            let case = async |world: World| {
                let (env, file) = durable_file(&world).await;
                fill(&file, 0..300, 2).await;
                sync_fails(&world, &file).await;
                let restarted = after(&world, &env, Kind::Crash).await;
                file.sync().await.unwrap();
                restarted != after(&world, &env, Kind::PowerLoss).await
            };
            simulate(options, case).0.unwrap()
        })
    };
    assert!(is_ever_hidden(true));
    assert!(!is_ever_hidden(false));
}

#[test]
fn a_power_loss_spares_the_reserved_zeros_that_a_write_has_skipped() {
    let fates = outcomes(100, async |world, env, file| {
        file.reserve(9_000).await.unwrap();
        file.sync().await.unwrap();
        fill(&file, 8_192..8_300, 2).await;
        let bytes = after(world, &env, Kind::PowerLoss).await;
        assert_eq!([&bytes[700..8_192], &bytes[8_300..]].concat(), [0; 8_192]);
        value(&bytes[8_192..8_300])
    });
    assert_eq!(fates, [None, Some(0), Some(2)].into());
}

#[test]
fn a_truncation_that_is_undone_brings_back_what_was_synced() {
    let fates = outcomes(40, async |world, env, file| {
        fill(&file, MIDDLE, 2).await;
        file.truncate(450).await.unwrap();
        after(world, &env, Kind::PowerLoss).await == [1; 700][..]
    });
    assert_eq!(fates, [false, true].into());
}

#[test]
fn a_full_disk_takes_overwrites_and_only_a_part_of_what_extends() {
    let sizes = outcomes(5, async |world, _, file| {
        let _heal = strike(world, fault(Kind::DiskFull));
        fill(&file, MIDDLE, 2).await;
        let error = file.write_at(600, vec![2; 900].into()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        assert_eq!(value(&file.read_at(400, 9_999).await.unwrap()), Some(2));
        file.size()
    });
    assert!(
        sizes.iter().all(|it| (700..1_500).contains(it)),
        "{sizes:?}"
    );
}

#[test]
fn rot_and_a_lost_tail_reach_overwritten_bytes() {
    let lengths = outcomes(20, async |world, env, file| {
        fill(&file, 0..700, 0).await;
        file.sync().await.unwrap();
        drop(strike(world, fault(Kind::BitRot)));
        let bytes = after(world, &env, Kind::PowerLoss).await;
        assert_eq!(bytes.iter().map(|it| it.count_ones()).sum::<u32>(), 1);
        fill(&file, MIDDLE, 2).await;
        drop(strike(world, fault(Kind::FileTruncate)));
        after(world, &env, Kind::PowerLoss).await.len()
    });
    assert!(
        lengths.len() > 1 && lengths.iter().all(|it| *it < 700),
        "{lengths:?}"
    );
}

#[test]
fn the_digest_covers_the_offset_and_the_bytes() {
    let digest = |(range, value)| {
        let main = async move |world| fill(&durable_file(&world).await.1, range, value).await;
        simulate(options(1), main).1.digest
    };
    let digests = [(0..9, 2), (0..9, 2), (1..10, 2), (0..9, 3)].map(digest);
    assert_eq!((digests[0], BTreeSet::from(digests).len()), (digests[1], 3));
}

/// What a program may rely on: for each byte, its value and whether it is safe.
struct Model(Vec<(u8, Safety)>);

#[derive(Clone, Copy, PartialEq)]
enum Safety {
    Durable,
    Dirty,
    /// A sync of it failed, and no later one will write it.
    Forsaken,
}

impl Model {
    /// Makes a random write, both in the file and here.
    async fn write(&mut self, env: &Env, file: &File) {
        let start = env.random_below(self.0.len() as u64 + 300) as usize;
        let range = start..start + 1 + env.random_below(700) as usize;
        let value = env.random() as u8;
        fill(file, range.clone(), value).await;
        self.0
            .resize(self.0.len().max(range.end), (0, Safety::Dirty));
        self.0[range].fill((value, Safety::Dirty));
    }

    fn settle(&mut self, safety: Safety) {
        let dirty = self.0.iter_mut().filter(|it| it.1 == Safety::Dirty);
        dirty.for_each(|it| it.1 = safety);
    }
}

#[test]
fn no_mix_of_writes_and_failures_harms_a_byte_that_was_synced() {
    let checked = outcomes(150, async |world, env, file| {
        let (mut model, mut checked) = (Model(vec![(1, Safety::Durable); 700]), 0);
        for _ in 0..60 {
            match env.random_below(10) {
                0..4 => model.write(&env, &file).await,
                4 | 5 => {
                    file.sync().await.unwrap();
                    model.settle(Safety::Durable);
                }
                6 => {
                    // A write overlaps the sync, which is taken to have failed even if it did not.
                    let sync = file.sync();
                    model.settle(Safety::Forsaken);
                    model.write(&env, &file).await;
                    let heal = strike(world, fault(Kind::DiskError));
                    drop(sync.await);
                    heal();
                }
                7 => {
                    let size = file.size().saturating_sub(env.random_below(900));
                    let (synced, cut) = join(file.sync(), file.truncate(size)).await;
                    synced.and(cut).unwrap();
                    model.settle(Safety::Durable);
                    model.0.truncate(size as usize);
                }
                _ => {
                    let bytes = after(world, &env, Kind::PowerLoss).await;
                    for (offset, (value, safety)) in model.0.iter().enumerate() {
                        if *safety == Safety::Durable {
                            assert_eq!(bytes.get(offset), Some(value), "at {offset}");
                            checked += 1;
                        }
                    }
                    model = Model(bytes.iter().map(|it| (*it, Safety::Durable)).collect());
                }
            }
        }
        checked > 0
    });
    assert_eq!(checked, [true].into());
}
