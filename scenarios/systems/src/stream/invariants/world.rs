//! What all judges remember: the cluster's state, who leads, and each partition's batches.

use std::{collections::BTreeMap, sync::Arc};

use caplab_faults::Kind;
use caplab_stream::{
    Flush,
    reports::{Key, OFFSETS_TOPIC, Placement, Position, Report, View},
};
use rustc_hash::FxHashMap;

use super::{Event, Rules, lineage::Lineage};
use crate::strikes;

#[derive(Clone)]
pub(super) struct World {
    pub(super) rules: Rules,
    /// Each version is written by a broker that saw the one before, so the coordinator is at most
    /// one ahead of this, and nobody has acted on that one.
    pub(super) latest: Arc<View>,
    offsets_key: Option<Key>,
    /// What each broker saw last.
    views: BTreeMap<usize, Arc<View>>,
    /// The epoch in which a broker believes that it leads.
    leaders: FxHashMap<(usize, Key), i32>,
    lineages: FxHashMap<Key, Lineage>,
    /// The coordinator may have lost the state, on which every promise rests.
    is_void: bool,
}

/// A broker that believes that it leads a partition.
#[derive(Clone, Copy)]
pub(super) struct Leadership<'a> {
    pub(super) epoch: i32,
    pub(super) end: Position,
    pub(super) lineage: &'a Lineage,
}

/// The replicas that may be elected, and so must hold every committed batch.
pub(super) fn trusted(placement: &Placement) -> impl Iterator<Item = i32> + Clone {
    placement.in_sync.union(&placement.eligible).copied()
}

impl World {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            latest: Arc::default(),
            offsets_key: None,
            views: BTreeMap::new(),
            leaders: FxHashMap::default(),
            lineages: FxHashMap::default(),
            is_void: false,
        }
    }

    /// Whether `event` is to be judged.
    pub(super) fn admits(&mut self, event: &Event<'_>) -> bool {
        let is_read = matches!(event.now, Report::Sees(_) | Report::Opens { .. });
        if is_read && event.disk(event.host).is_foreign() {
            return false;
        }
        if let Report::Sees(_) = event.now {
            let hosts = event.topology().hosts();
            let harmed = (1..=hosts).filter(|it| event.disk(*it).harms() > 0);
            self.is_void |= 2 * harmed.count() >= hosts;
        }
        !self.is_void
    }

    pub(super) fn see(&mut self, event: &Event<'_>) {
        let host = event.host;
        match event.now {
            Report::Starts { .. } => self.leaders.retain(|it, _| it.0 != host),
            Report::Sees(view) => {
                self.leaders.retain(|(leader, key), epoch| {
                    let stands = |it: &Placement| it.leader.is_some() && it.epoch == *epoch;
                    *leader != host || view.state.partitions.get(key).is_some_and(stands)
                });
                self.views.insert(host, view.clone());
                if view.version > self.latest.version {
                    self.latest = view.clone();
                    self.offsets_key = self.key(OFFSETS_TOPIC, 0);
                }
            }
            Report::Leads {
                key, epoch, end, ..
            } => {
                self.leaders.insert((host, *key), *epoch);
                let is_of_offsets = self.offsets_key == Some(*key);
                let lineage = self.lineages.entry(*key);
                (lineage.or_insert_with(|| Lineage::new(is_of_offsets))).begin(*epoch, *end);
            }
            Report::Appends { key, batch, .. } => {
                if let Some((epoch, lineage)) = self.led_mut(host, *key) {
                    lineage.append(epoch, batch);
                }
            }
            Report::Commits { key, watermark } => {
                if let Some((epoch, lineage)) = self.led_mut(host, *key)
                    && watermark.index > lineage.committed.index
                {
                    (lineage.committed, lineage.committed_in) = (*watermark, epoch);
                }
            }
            _ => {}
        }
    }

    fn led_mut(&mut self, host: usize, key: Key) -> Option<(i32, &mut Lineage)> {
        let epoch = *self.leaders.get(&(host, key))?;
        Some((epoch, self.lineages.get_mut(&key)?))
    }

    pub(super) fn led(&self, host: usize, key: Key) -> Option<Leadership<'_>> {
        let (epoch, lineage) = (*self.leaders.get(&(host, key))?, self.lineage(key)?);
        Some(Leadership {
            epoch,
            end: lineage.end(epoch)?,
            lineage,
        })
    }

    pub(super) fn lineage(&self, key: Key) -> Option<&Lineage> {
        self.lineages.get(&key)
    }

    /// The same, unless an unclean election has ended the promise that commits last.
    pub(super) fn clean(&self, key: Key) -> Option<&Lineage> {
        let placement = self.latest.state.partitions.get(&key)?;
        self.lineage(key).filter(|_| placement.unclean_epoch == 0)
    }

    pub(super) fn view(&self, host: usize) -> &View {
        self.views.get(&host).unwrap_or(&self.latest)
    }

    pub(super) fn key(&self, topic: &str, partition: i32) -> Option<Key> {
        let topic = *self.latest.state.topics.get(topic)?;
        Some(Key { topic, partition })
    }

    /// A scenario's offsets topic has one partition.
    pub(super) fn offsets_key(&self) -> Option<Key> {
        self.offsets_key
    }

    pub(super) fn topic(&self, key: Key) -> &str {
        let mut topics = self.latest.state.topics.iter();
        (topics.find(|it| *it.1 == key.topic)).map_or("?", |it| it.0)
    }

    /// Such as `events-0`.
    pub(super) fn name(&self, key: Key) -> String {
        format!("{}-{}", self.topic(key), key.partition)
    }

    /// How often a fault may have taken from `host` what counts as stored.
    pub(super) fn harms(&self, event: &Event<'_>, host: usize) -> usize {
        let kinds = [Kind::PowerLoss, Kind::DiskError];
        event.disk(host).harms() as usize + self.unsynced_losses(event, host, &kinds)
    }

    /// How many faults of these `kinds` have hit `host`, if it acknowledges what it has not synced.
    pub(super) fn unsynced_losses(&self, event: &Event<'_>, host: usize, kinds: &[Kind]) -> usize {
        if self.rules.flush == Flush::EveryBatch {
            return 0;
        }
        strikes::on_host(event, host, kinds)
    }
}
