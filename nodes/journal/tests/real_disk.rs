//! The journal on real files. Power loss is tested on the simulated disk, in the `sim` crate.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests damage files behind the journal's back"
)]

use std::{collections::BTreeMap, fs, future::poll_fn, io, path::Path};

use caplab_env::{Env, real};
use caplab_journal::{
    Error, Event, Journal, Options, Record, Recovery, claim_directory,
    files::{self, Stored},
};

fn with_directory(test: impl AsyncFnOnce(&Env, &Path)) {
    let directory = tempfile::tempdir().unwrap();
    real::run(async |env| test(&env, directory.path()).await).unwrap();
}

type Opened = (Journal, Recovery, Vec<(u64, u64)>);

/// Opens a journal with two writes to a segment and no cache.
async fn open(env: &Env, path: &Path) -> Opened {
    let mut options = Options::default();
    (options.segment_bytes, options.cache_bytes) = (2048, 0);
    open_with(env, path, options).await
}

/// Also gives the journal's indexes and tags.
async fn open_with(env: &Env, path: &Path, options: Options) -> Opened {
    let mut seen = Vec::new();
    let visit = |index, record: &Record| seen.push((index, record.tag));
    let (journal, recovery) = Journal::open(env, path, options, visit).await.unwrap();
    (journal, recovery, seen)
}

/// Syncing, unsynced and lazy.
fn modes() -> [Options; 3] {
    [(true, false), (false, false), (false, true)].map(|mode| {
        let mut options = Options::default();
        (options.sync, options.lazy) = mode;
        options
    })
}

async fn write_each(journal: &mut Journal, tags: impl IntoIterator<Item = u64>) {
    for tag in tags {
        journal.append(Record::new(tag, format!("body {tag}")));
        journal.flush().await.unwrap();
    }
}

async fn read(journal: &mut Journal, from: u64) -> Result<Vec<Record>, Error> {
    journal.read(from, 1);
    loop {
        if let Event::Read { records, .. } = poll_fn(|context| journal.poll(context)).await? {
            return Ok(records);
        }
    }
}

fn flip_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn cut(path: &Path, size: u64) {
    let file = fs::OpenOptions::new().write(true).open(path).unwrap();
    file.set_len(size).unwrap();
}

type Files = BTreeMap<String, Vec<u8>>;

fn files_in(path: &Path) -> Files {
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    let name = |entry: &fs::DirEntry| entry.file_name().into_string().unwrap();
    (entries.map(|it| (name(&it), fs::read(it.path()).unwrap()))).collect()
}

fn set_aside(path: &Path) -> Vec<Vec<u8>> {
    let aside = files_in(path).into_iter();
    (aside.filter_map(|(name, bytes)| name.ends_with(".aside").then_some(bytes))).collect()
}

fn restore(path: &Path, files: &Files) {
    fs::remove_dir_all(path).unwrap();
    fs::create_dir(path).unwrap();
    for (name, bytes) in files {
        fs::write(path.join(name), bytes).unwrap();
    }
}

const FIRST: &str = "0000000001.segment";

#[test]
fn cuts_drops_and_resets_outlast_a_restart() {
    with_directory(async |env, path| {
        let (mut journal, recovery, _) = open(env, path).await;
        assert!(recovery.fresh);
        write_each(&mut journal, 1..=6).await;
        journal.truncate_after(5);
        journal.drop_before(4);
        write_each(&mut journal, [60]).await;
        let expected = Record::new(5, "body 5");
        assert_eq!(read(&mut journal, 5).await.unwrap(), [expected]);
        assert_eq!(read(&mut journal, 3).await.unwrap(), []);

        let (mut journal, recovery, seen) = open(env, path).await;
        assert!(!recovery.fresh && recovery.damage.is_none());
        assert_eq!(seen, [(3, 3), (4, 4), (5, 5), (6, 60)]);
        journal.reset(100);
        write_each(&mut journal, [7]).await;
        assert_eq!(open(env, path).await.2, [(101, 7)]);
    });
}

#[test]
fn damage_is_reported_until_it_is_marked_repaired() {
    with_directory(async |env, path| {
        let mut journal = open(env, path).await.0;
        write_each(&mut journal, 1..=6).await;
        flip_bit(&path.join("0000000002.segment"), 1024 + 30);
        let outcome = read(&mut journal, 4).await;
        assert!(matches!(outcome, Err(Error::Damaged(damage)) if damage.index == 4));

        let (mut journal, recovery, seen) = open(env, path).await;
        assert_eq!((recovery.damage.unwrap().index, seen.len()), (4, 3));
        write_each(&mut journal, [4]).await;
        let (mut journal, recovery, _) = open(env, path).await;
        assert_eq!(recovery.damage.unwrap().index, 5);
        journal.mark_repaired();
        journal.flush().await.unwrap();
        assert_eq!(open(env, path).await.1.damage, None);
    });
}

#[test]
fn a_small_file_is_missing_intact_or_damaged() {
    with_directory(async |env, path| {
        let path = path.join("epoch");
        assert_eq!(files::read(env, &path).await.unwrap(), Stored::Missing);
        files::write(env, &path, "7".into()).await.unwrap();
        let stored = files::read(env, &path).await.unwrap();
        assert_eq!(stored, Stored::Intact("7".into()));
        flip_bit(&path, 8);
        assert_eq!(files::read(env, &path).await.unwrap(), Stored::Damaged);
    });
}

#[test]
fn a_newer_format_or_another_role_is_refused_untouched() {
    with_directory(async |env, path| {
        claim_directory(env, path, "store", 2).await.unwrap();
        let newer = claim_directory(env, path, "store", 1).await;
        assert!(matches!(newer, Err(Error::NewerFormat { found: 2, .. })));
        let other = claim_directory(env, path, "coordinator", 2).await;
        assert!(matches!(other, Err(Error::OtherRole { .. })));
        assert_eq!(env.disk().list(path).await.unwrap(), ["store.format-2"]);
    });
}

#[test]
fn a_long_segment_is_recovered_piece_by_piece() {
    with_directory(async |env, path| {
        let mut options = Options::default();
        (options.sync, options.lazy) = (false, true);
        // The second group straddles a window's end. The next need the wider window, and then more.
        let sizes = [600 << 10, 600 << 10, 5 << 20, 4 << 20, 9 << 20, 1];
        for recovered in [&[][..], &sizes, &sizes] {
            let mut seen = Vec::new();
            let visit = |_, record: &Record| seen.push(record.body.len());
            let (mut journal, recovery) = Journal::open(env, path, options, visit).await.unwrap();
            assert_eq!((&seen[..], recovery.damage), (recovered, None));
            for size in sizes.into_iter().filter(|_| recovery.fresh) {
                journal.append(Record::new(0, vec![7; size]));
            }
            journal.flush().await.unwrap();
        }
    });
}

#[test]
fn a_cut_at_any_byte_is_damage_and_the_groups_before_it_are_served() {
    with_directory(async |env, path| {
        let options = Options::default();
        write_each(&mut open_with(env, path, options).await.0, 1..=2).await;
        let files = files_in(path);
        for size in (0..files[FIRST].len()).rev() {
            cut(&path.join(FIRST), size as u64);
            let (_, recovery, seen) = open_with(env, path, options).await;
            // A write is a data sector and its parity.
            assert_eq!(seen.len(), ((size + 512) / 1024).min(2), "{size} bytes");
            if recovery.damage.is_none() {
                assert!(size > 2048 + 512, "{size} bytes");
                restore(path, &files);
            }
        }
    });
}

#[test]
fn a_cut_under_a_running_journal_is_damage_whatever_it_writes_next() {
    for options in modes() {
        for (size, later) in [(0, 0), (0, 1), (1024, 1), (1365, 0), (2048, 0), (2048, 500)] {
            with_directory(async |env, path| {
                let mut journal = open_with(env, path, options).await.0;
                let mut append = async || {
                    journal.append(Record::new(0, "body"));
                    poll_fn(|context| journal.poll(context)).await.err()
                };
                for _ in 0..3 {
                    assert!(append().await.is_none());
                }
                cut(&path.join(FIRST), size);
                let mut error = None;
                for _ in 0..later {
                    if error.is_none() {
                        error = append().await;
                    }
                }
                let kind = error.map(|it| io::Error::from(it).kind());
                assert!(later < 500 || kind == Some(io::ErrorKind::UnexpectedEof));
                let damage = open_with(env, path, options).await.1.damage;
                assert_eq!(damage.map(|it| it.index), Some(size / 1024 + 1));
            });
        }
    }
}

#[test]
fn a_read_of_what_was_cut_is_damage() {
    with_directory(async |env, path| {
        let mut journal = open(env, path).await.0;
        write_each(&mut journal, 1..=2).await;
        cut(&path.join(FIRST), 1024);
        let outcome = read(&mut journal, 2).await;
        assert!(matches!(outcome, Err(Error::Damaged(damage)) if damage.index == 2));
    });
}

#[test]
fn either_manifest_can_be_flipped_cut_or_lost() {
    with_directory(async |env, path| {
        let mut journal = open(env, path).await.0;
        write_each(&mut journal, 1..=6).await;
        journal.drop_before(3);
        journal.truncate_after(5);
        journal.flush().await.unwrap();
        let files = files_in(path);
        let check = async |harm: &dyn Fn()| {
            restore(path, &files);
            harm();
            let (_, recovery, seen) = open(env, path).await;
            assert_eq!((recovery.fresh, recovery.damage), (false, None));
            assert_eq!(seen, [(3, 3), (4, 4), (5, 5)]);
            let files = files_in(path);
            assert_eq!(files["manifest"], files["manifest.copy"]);
        };
        for name in ["manifest", "manifest.copy"] {
            let file = path.join(name);
            for offset in 0..files[name].len() {
                check(&|| flip_bit(&file, offset)).await;
                check(&|| cut(&file, offset as u64)).await;
            }
            check(&|| fs::remove_file(&file).unwrap()).await;
        }
    });
}

#[test]
fn a_copy_of_the_manifest_that_is_older_than_the_segments_is_not_believed() {
    with_directory(async |env, path| {
        let mut journal = open(env, path).await.0;
        write_each(&mut journal, 1..=2).await;
        let old = fs::read(path.join("manifest.copy")).unwrap();
        journal.truncate_after(1);
        write_each(&mut journal, [20]).await;
        fs::write(path.join("manifest.copy"), old).unwrap();
        flip_bit(&path.join("manifest"), 9);
        let (_, recovery, seen) = open(env, path).await;
        assert!(recovery.damage.is_some() && seen.is_empty());
    });
}

#[test]
fn what_recovery_cannot_use_is_set_aside_until_it_is_repaired() {
    for spoiled in [&["manifest", "manifest.copy"][..], &[FIRST]] {
        with_directory(async |env, path| {
            write_each(&mut open(env, path).await.0, 1..=6).await;
            (spoiled.iter()).for_each(|name| flip_bit(&path.join(name), 9));
            let mut files = files_in(path);
            let mut journal = open(env, path).await.0;
            assert_eq!(files_in(path), files);
            files.remove("manifest.copy");
            // Neither later runs nor the segments that they drop add to it.
            for _ in 0..3 {
                journal.reset(0);
                write_each(&mut journal, 1..=6).await;
                journal = open(env, path).await.0;
                assert!(set_aside(path).iter().eq(files.values()));
            }
            journal.mark_repaired();
            journal.flush().await.unwrap();
            assert!(set_aside(path).is_empty());
        });
    }
}

#[test]
fn what_cannot_be_repaired_stays_for_good() {
    with_directory(async |env, path| {
        write_each(&mut open(env, path).await.0, 1..=6).await;
        flip_bit(&path.join(FIRST), 1024 + 30);
        let mut files = files_in(path);
        files.remove("manifest.copy");
        let mut journal = open(env, path).await.0;
        journal.mark_unrepairable();
        write_each(&mut journal, 2..=6).await;
        let (mut journal, recovery, _) = open(env, path).await;
        assert_eq!(recovery.damage, None);
        // The damaged segment was still in use, for its first record.
        journal.drop_before(5);
        journal.flush().await.unwrap();

        flip_bit(&path.join("manifest"), 9);
        flip_bit(&path.join("manifest.copy"), 9);
        let mut journal = open(env, path).await.0;
        journal.mark_repaired();
        journal.flush().await.unwrap();
        assert!(set_aside(path).iter().eq(files.values()));
    });
}

#[test]
fn a_segment_without_padding_opens_whole_under_a_manifest_without_a_trailer() {
    for options in modes() {
        with_directory(async |env, path| {
            write_each(&mut open_with(env, path, options).await.0, 1..=3).await;
            cut(&path.join(FIRST), 3072);
            fs::remove_file(path.join("manifest.copy")).unwrap();
            // One segment, number 1 from index 1; nothing synced; no damage.
            let manifest = files::write(env, path.join("manifest"), vec![1, 1, 1, 0, 0].into());
            manifest.await.unwrap();
            for _ in 0..2 {
                let (_, recovery, seen) = open_with(env, path, options).await;
                assert_eq!((seen.len(), recovery.damage), (3, None));
            }
        });
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_journal_holds_one_file_at_rest_and_few_at_work() {
    with_directory(async |env, path| {
        let held = || {
            let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
            let files = entries.filter_map(|it| fs::read_link(it.path()).ok());
            files.filter(|it| it.starts_with(path)).count()
        };
        let mut journal = open(env, path).await.0;
        write_each(&mut journal, 1..=40).await;
        for index in 1..=40 {
            journal.read(index, 1);
            journal.append(Record::new(0, vec![0; 2048]));
            journal.barrier();
        }
        let (mut answers, mut most) = (0, 0);
        while answers < 80 {
            let event = poll_fn(|context| {
                most = most.max(held());
                journal.poll(context)
            });
            answers += usize::from(!matches!(event.await.unwrap(), Event::Progress));
        }
        // The listing is not atomic, and can see a file that was closed beside its successor.
        assert!((2..=4).contains(&most), "{most}");
        assert_eq!(held(), 1);
    });
}
