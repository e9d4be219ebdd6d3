//! One node's copies: in memory, with a record for the journal at each change.
//!
//! A record holds a key's whole new state, so replay keeps the last one. When most of the journal
//! is outdated, the entries are written again a batch at a time and all before them is dropped.
//!
//! Tombstones age by the table's *uptime*: the running time of all its runs, on the monotonic clock.
//! No step of the wall clock moves that, and a restart only loses a little of it, so a tombstone may
//! be older than it seems but never younger.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use caplab_env::Instruments;
use serde::{Deserialize, Serialize};

use super::{
    key::Key,
    message::Layout,
    object::Object,
    ring::{LEAVES, Leaf, NodeId, PARTITIONS, leaf_of, partition_of},
    steps,
};

/// About what the journal adds to each write, in padding and parity.
const WRITE_OVERHEAD: usize = 1 << 10;

/// The bounds of the time between two records of the uptime, which is what a restart can lose.
const SHORTEST_STEP: Duration = Duration::from_millis(100);
const LONGEST_STEP: Duration = Duration::from_secs(60);
/// The most bytes per second, in the long run, that are rewritten to erase deleted values.
const ERASING_RATE: usize = 64 << 10;

/// Nanoseconds of uptime. A tombstone that came from a peer can date from before 0.
type Uptime = i64;

fn nanos(time: Duration) -> Uptime {
    time.as_nanos().try_into().unwrap_or(Uptime::MAX)
}

/// A key's place in the table, which keeps each leaf together.
type Place = (Leaf, Key);

/// What a node stores for a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holding {
    pub(super) object: Object,
    /// The owners that it is kept for, if this node only stands in.
    pub(super) hints: Vec<NodeId>,
    /// The name under which this copy counts its own writes in the version vector. It goes with
    /// the copy, so a node that lost or dropped one never issues a stamp twice.
    pub(super) actor: Option<u64>,
}

pub(super) struct Entry {
    pub(super) copy: Holding,
    pub(super) digest: u64,
    /// Its record in the journal.
    pub(super) index: u64,
    deleted_at: Option<Uptime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) node: NodeId,
    pub(super) layout: Layout,
    /// It has every write that this node ever acknowledged, or a newer one.
    pub(super) is_whole: bool,
}

/// A record of the journal. Variants are only ever added.
#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Header(Header),
    /// Format 1 wrote tombstones so too. Those date from uptime 0.
    Put(Key, Holding),
    Remove(Key),
    /// Records before this one were lost.
    Damage,
    Tombstone(Key, Holding, Uptime),
    Progress {
        uptime: Uptime,
        floor: u64,
    },
    /// The last counters may be lost, so each copy takes a new actor for its next write.
    RetireActors,
}

pub(super) struct Table {
    pub(super) header: Option<Header>,
    /// It was damaged or wiped, and has yet to refill. A new cluster's tables have lost nothing.
    pub(super) has_lost: bool,
    /// The records that the driver has yet to append. The last has the index `last_index`.
    pub(super) unsaved: Vec<Bytes>,
    pub(super) last_index: u64,
    pub(super) partition_digests: [u64; PARTITIONS],
    pub(super) leaf_digests: Vec<u64>,
    entries: BTreeMap<Place, Entry>,
    hinted: BTreeSet<(NodeId, Key)>,
    tombstones: BTreeSet<(Uptime, Key)>,
    uptime: Uptime,
    saved_uptime: Uptime,
    floor: u64,
    /// When the earliest of the deleted values that are still in the journal was deleted.
    unerased_since: Option<Uptime>,
    last_rewrite: Uptime,
    live_bytes: usize,
    logged_bytes: usize,
    /// The index before which a rewrite is freeing the journal, and the next key to visit.
    rewrite: Option<(u64, Place)>,
    instruments: Instruments,
}

fn place(key: &Key) -> Place {
    (leaf_of(key), key.clone())
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            header: None,
            has_lost: false,
            unsaved: Vec::new(),
            last_index: 0,
            partition_digests: [0; PARTITIONS],
            leaf_digests: vec![0; LEAVES],
            entries: BTreeMap::new(),
            hinted: BTreeSet::new(),
            tombstones: BTreeSet::new(),
            uptime: 0,
            saved_uptime: 0,
            floor: 0,
            unerased_since: None,
            last_rewrite: 0,
            live_bytes: 0,
            logged_bytes: 0,
            rewrite: None,
            instruments: Instruments::default(),
        }
    }

    /// Tells `instruments` what the table holds, and each change from here on.
    pub(super) fn report_to(&mut self, instruments: &Instruments) {
        steps::tell_start(instruments, self.entries.values().map(|it| &it.copy));
        self.instruments = instruments.clone();
    }

    pub(super) fn replay(&mut self, index: u64, record: &[u8]) -> postcard::Result<()> {
        self.last_index = index;
        self.logged_bytes += record.len();
        self.apply(postcard::from_bytes(record)?);
        Ok(())
    }

    pub(super) fn change(&mut self, change: Change) {
        let size = match &change {
            Change::Put(key, copy) | Change::Tombstone(key, copy, _) => {
                key.len() + copy.object.size()
            }
            _ => 0,
        };
        let record = Vec::with_capacity(size + 32);
        let record = postcard::to_extend(&change, record).expect("changes serialise");
        self.last_index += 1;
        self.logged_bytes += record.len();
        self.unsaved.push(record.into());
        self.apply(change);
    }

    /// Stores `copy`. A tombstone is `age` old, or as old as it already was here.
    pub(super) fn put(&mut self, key: Key, copy: Holding, age: Duration) {
        if !copy.object.is_tombstone() {
            return self.change(Change::Put(key, copy));
        }
        let same = self.get(&key).filter(|it| it.copy.object == copy.object);
        let age = age.max(same.map_or(Duration::ZERO, |it| self.age(it)));
        let deleted_at = self.uptime - nanos(age);
        self.change(Change::Tombstone(key, copy, deleted_at));
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Header(header) => {
                self.header = Some(header);
                self.has_lost &= !header.is_whole;
            }
            Change::Put(key, copy) => {
                let deleted_at = copy.object.is_tombstone().then_some(0);
                self.replace(key, Some(copy), deleted_at);
            }
            Change::Tombstone(key, copy, deleted_at) => {
                self.uptime = self.uptime.max(deleted_at);
                self.replace(key, Some(copy), Some(deleted_at));
            }
            Change::Remove(key) => {
                let counter = self.get(&key).map_or(0, |it| it.copy.object.counter());
                self.floor = self.floor.max(counter);
                self.replace(key, None, Some(self.uptime));
            }
            Change::Progress { uptime, floor } => {
                (self.uptime, self.saved_uptime) = (self.uptime.max(uptime), uptime);
                self.floor = self.floor.max(floor);
            }
            Change::Damage => {
                self.has_lost = true;
                self.header.iter_mut().for_each(|it| it.is_whole = false);
                self.retire_actors();
            }
            Change::RetireActors => self.retire_actors(),
        }
    }

    fn retire_actors(&mut self) {
        (self.entries.values_mut()).for_each(|it| it.copy.actor = None);
    }

    fn replace(&mut self, key: Key, copy: Option<Holding>, deleted_at: Option<Uptime>) {
        let place = place(&key);
        let mut digest_change = 0;
        let old = self.entries.get(&place);
        steps::tell_change(
            &self.instruments,
            &key,
            old.map(|it| &it.copy),
            copy.as_ref(),
        );
        if let Some(old) = old {
            digest_change ^= old.digest;
            self.live_bytes -= key.len() + old.copy.object.size();
            for &owner in &old.copy.hints {
                self.hinted.remove(&(owner, key.clone()));
            }
            if let Some(time) = old.deleted_at {
                self.tombstones.remove(&(time, key.clone()));
            } else {
                self.unerased_since = self.unerased_since.into_iter().chain(deleted_at).min();
            }
        }
        let leaf = place.0;
        if let Some(copy) = copy {
            let (digest, index) = (copy.object.digest(&key), self.last_index);
            digest_change ^= digest;
            self.live_bytes += key.len() + copy.object.size();
            let hints = copy.hints.iter().map(|&owner| (owner, key.clone()));
            self.hinted.extend(hints);
            self.tombstones.extend(deleted_at.map(|time| (time, key)));
            let entry = Entry {
                copy,
                digest,
                index,
                deleted_at,
            };
            self.entries.insert(place, entry);
        } else {
            self.entries.remove(&place);
        }
        self.leaf_digests[usize::from(leaf)] ^= digest_change;
        self.partition_digests[partition_of(leaf)] ^= digest_change;
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(&place(key))
    }

    pub(super) fn copies(&self) -> impl Iterator<Item = (&Key, &Object)> {
        (self.entries.iter()).map(|((_, key), entry)| (key, &entry.copy.object))
    }

    pub(super) fn leaf(&self, leaf: Leaf, from: Key) -> impl Iterator<Item = (&Key, &Entry)> {
        let later = self.entries.range((leaf, from)..);
        later.map_while(move |((it, key), entry)| (*it == leaf).then_some((key, entry)))
    }

    /// The keys that are kept for `owner`.
    pub(super) fn hinted(&self, owner: NodeId) -> impl Iterator<Item = &Key> {
        let later = self.hinted.range((owner, Key::default())..);
        later.map_while(move |(it, key)| (*it == owner).then_some(key))
    }

    /// For how long `entry` has been a tombstone; zero if it is none.
    pub(super) fn age(&self, entry: &Entry) -> Duration {
        entry.deleted_at.map_or(Duration::ZERO, |it| self.since(it))
    }

    fn since(&self, time: Uptime) -> Duration {
        Duration::from_nanos(self.uptime.abs_diff(time))
    }

    pub(super) fn has_tombstones(&self) -> bool {
        !self.tombstones.is_empty()
    }

    pub(super) fn tombstone_older_than(&self, age: Duration) -> Option<&Key> {
        let (deleted_at, key) = self.tombstones.first()?;
        (self.since(*deleted_at) > age).then_some(key)
    }

    /// Adds to the uptime, and records it now and then while anything waits for it.
    pub(super) fn pass(&mut self, elapsed: Duration, grace: Duration) {
        self.uptime += nanos(elapsed);
        let is_awaited = !self.tombstones.is_empty() || self.unerased_since.is_some();
        if is_awaited
            && self.since(self.saved_uptime) > (grace / 16).clamp(SHORTEST_STEP, LONGEST_STEP)
        {
            self.save_progress();
        }
    }

    /// No version that this node has forgotten had a greater counter. A write must count on from
    /// here, or it would lose to a tombstone that a slower replica still has.
    pub(super) fn floor(&self) -> u64 {
        self.floor
    }

    pub(super) fn raise_floor(&mut self, floor: u64) {
        if floor > self.floor {
            self.floor = floor;
            self.save_progress();
        }
    }

    fn save_progress(&mut self) {
        let (uptime, floor) = (self.uptime, self.floor);
        self.change(Change::Progress { uptime, floor });
    }

    /// The numbers of keys, of tombstones among them, and of hints.
    pub(super) fn counts(&self) -> [usize; 3] {
        [self.entries.len(), self.tombstones.len(), self.hinted.len()]
    }

    /// Counts one write of the journal, and returns whether a rewrite begins with the next record.
    ///
    /// One is also due before the tombstone of a value that the journal still has can expire.
    /// Damage between the two records would otherwise bring the value back.
    pub(super) fn begin_rewrite(&mut self, slack_bytes: usize, grace: Duration) -> bool {
        self.logged_bytes += WRITE_OVERHEAD;
        // Ending a rewrite takes a few writes, which must not set off the next.
        let allowed = 3 * self.live_bytes + slack_bytes.max(8 * WRITE_OVERHEAD);
        let rest = Duration::from_secs((self.live_bytes / ERASING_RATE) as u64);
        let must_erase = self.since(self.last_rewrite) >= rest
            && (self.unerased_since).is_some_and(|it| self.since(it) > grace / 2);
        let begins = self.rewrite.is_none() && (self.logged_bytes > allowed || must_erase);
        if begins {
            self.force_rewrite();
        }
        begins
    }

    /// Begins a rewrite with the next record, due or not.
    pub(super) fn force_rewrite(&mut self) {
        self.rewrite = Some((self.last_index + 1, Place::default()));
        (self.last_rewrite, self.unerased_since) = (self.uptime, None);
    }

    /// Takes one step of a rewrite, if there is one. After the last step it gives the index before
    /// which the journal is no longer needed.
    pub(super) fn continue_rewrite(&mut self, batch_bytes: usize) -> Option<u64> {
        let (boundary, from) = self.rewrite.take()?;
        let (mut batch, mut size) = (Vec::new(), 0);
        for (place, entry) in self.entries.range(from..) {
            if entry.index >= boundary {
                continue;
            }
            if size >= batch_bytes.max(1) {
                self.rewrite = Some((boundary, place.clone()));
                break;
            }
            size += place.1.len() + entry.copy.object.size();
            batch.push((place.1.clone(), entry.copy.clone()));
        }
        for (key, copy) in batch {
            self.put(key, copy, Duration::ZERO);
        }
        if self.rewrite.is_some() {
            return None;
        }
        if let Some(header) = self.header {
            self.change(Change::Header(header));
        }
        if self.has_lost {
            self.change(Change::Damage);
        }
        self.save_progress();
        self.logged_bytes = self.live_bytes;
        Some(boundary)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{
        super::object::{Content, Stamp},
        *,
    };

    fn contents(table: &Table) -> Vec<(&Place, &Holding)> {
        let entries = table.entries.iter();
        entries.map(|(place, it)| (place, &it.copy)).collect()
    }

    fn version(counter: u64, value: Option<&'static str>) -> Holding {
        let (value, written_at) = (value.map(Bytes::from), 0);
        Holding {
            object: Object::single(Stamp { counter, actor: 0 }, Content { value, written_at }),
            ..Holding::default()
        }
    }

    /// The table of a run that finds the records from `first` on.
    fn restarted(table: &Table, first: u64) -> Table {
        let mut replayed = Table::new();
        for (index, record) in (1..).zip(&table.unsaved).filter(|(it, _)| *it >= first) {
            replayed.replay(index, record).unwrap();
        }
        replayed.unsaved = table.unsaved.clone();
        replayed
    }

    #[test]
    fn a_tombstone_ages_across_restarts_and_its_counter_outlasts_it() {
        let (mut table, key) = (Table::new(), Key::from("k"));
        let (run, grace) = (Duration::from_secs(3), Duration::from_secs(10));
        table.put(key.clone(), version(9, None), Duration::ZERO);
        for _ in 0..4 {
            assert_eq!(table.tombstone_older_than(grace), None);
            table.pass(run, grace);
            table = restarted(&table, 1);
        }
        assert_eq!(table.tombstone_older_than(grace), Some(&key));
        table.change(Change::Remove(key));
        assert_eq!(restarted(&table, 1).floor(), 9);
        while !table.begin_rewrite(0, grace) {}
        let boundary = table.continue_rewrite(1).unwrap();
        assert_eq!(restarted(&table, boundary).floor(), 9);
    }

    #[test]
    fn a_deleted_value_leaves_the_journal_once_and_before_its_tombstone_expires() {
        let (mut table, grace) = (Table::new(), Duration::from_secs(10));
        table.put("k".into(), version(1, Some("v")), Duration::ZERO);
        table.put("k".into(), version(2, None), Duration::ZERO);
        assert!(!table.begin_rewrite(1 << 20, grace));
        table.pass(Duration::from_secs(6), grace);
        table = restarted(&table, 1);
        assert!(table.begin_rewrite(1 << 20, grace));
        let boundary = table.continue_rewrite(1).unwrap();
        assert!(!table.begin_rewrite(1 << 20, grace));
        assert!(!restarted(&table, boundary).begin_rewrite(1 << 20, grace));
    }

    #[test]
    fn a_retired_actor_stays_retired_after_a_restart() {
        let (mut table, mut copy) = (Table::new(), version(1, Some("v")));
        copy.actor = Some(7);
        table.put("k".into(), copy.clone(), Duration::ZERO);
        assert_eq!(contents(&restarted(&table, 1))[0].1, &copy);
        table.change(Change::RetireActors);
        copy.actor = None;
        assert_eq!(contents(&restarted(&table, 1))[0].1, &copy);
    }

    #[test]
    fn records_of_format_1_keep_their_meaning() {
        let put = |key| [1, 1, key, 1, 7, 1, 1, 1, 7, 1, 1, b'v', 9, 1, 2, 1, 7];
        let mut table = Table::new();
        for record in [
            &[0, 1, 5, 3, 2, 1][..],
            &put(b'j'),
            &put(b'k'),
            &[2, 1, b'j'],
        ] {
            table.replay(1, record).unwrap();
        }
        let header = table.header.unwrap();
        assert_eq!((header.node, header.is_whole), (1, true));
        assert_eq!(
            header.layout.to_string(),
            "5 members, n = 3 and vector versions"
        );
        let mut object = Object::default();
        let content = Content {
            value: Some("v".into()),
            written_at: 9,
        };
        object.supersede(&Default::default(), 7, content);
        let mut copy = Holding {
            object,
            hints: vec![2],
            actor: Some(7),
        };
        assert_eq!(contents(&table), [(&place(&"k".into()), &copy)]);
        assert_eq!(
            leaf_of(b"k"),
            2077,
            "keys stay with the nodes that have them"
        );

        table.replay(2, &[3]).unwrap();
        copy.actor = None;
        assert_eq!(contents(&table)[0].1, &copy);
        assert!(!table.header.unwrap().is_whole);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// The journal drops whole segments, so replay may begin anywhere before the boundary.
        #[test]
        fn a_compacted_journal_replays_to_the_same_table(
            steps in prop::collection::vec((0..5u8, 0..6u8), 300),
            kept_extra in 0..5u64,
        ) {
            let (mut table, mut first) = (Table::new(), 1);
            for (counter, (what, key)) in (1..).zip(steps) {
                let key = Key::new(&[key]);
                let content = Content { value: (what > 2).then(|| vec![0; 40].into()), written_at: counter };
                let object = Object::single(Stamp { counter, actor: 0 }, content);
                match what {
                    0 => {
                        table.pass(Duration::from_secs(1), Duration::MAX);
                        table.begin_rewrite(0, Duration::MAX);
                        first = table.continue_rewrite(1).unwrap_or(first);
                    }
                    1 => table.change(Change::Remove(key)),
                    _ => table.put(key, Holding { object, hints: vec![what.into()], actor: None }, Duration::from_secs(counter % 3)),
                }
            }
            prop_assert!(first > 1, "it was compacted");
            let mut replayed = Table::new();
            for (index, record) in (1..).zip(&table.unsaved).filter(|(index, _)| index + kept_extra >= first) {
                replayed.replay(index, record).unwrap();
            }
            prop_assert_eq!(contents(&replayed), contents(&table));
            prop_assert_eq!(replayed.partition_digests, table.partition_digests);
            prop_assert!(replayed.uptime <= table.uptime && replayed.uptime >= table.saved_uptime);
            prop_assert!(replayed.tombstones.iter().all(|(at, _)| *at <= replayed.uptime));
            prop_assert_eq!((replayed.hinted, replayed.tombstones), (table.hinted, table.tombstones));
        }
    }
}
