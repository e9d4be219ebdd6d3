//! How much of a log's head may be dropped.

use std::collections::BTreeMap;

use caplab_stream::reports::{GroupEntry, Key};

use super::{Verdict, World, demand, lineage::Lineage};
use crate::stream::raw;

#[derive(Clone, Default)]
pub(super) struct Retention {
    /// The last committed batch of the offsets topic that has been read.
    read: u64,
    /// Where it last says what a group's offset in a partition is, or with `None` its generation.
    facts: BTreeMap<(String, Option<Key>), u64>,
}

impl Retention {
    /// Judges a log that now begins after `index`.
    pub(super) fn allows(
        &mut self,
        world: &World,
        key: Key,
        lineage: &Lineage,
        index: u64,
    ) -> Verdict {
        let committed = lineage.committed;
        demand!(
            index <= committed.index,
            "only {} are committed",
            committed.index
        );
        if Some(key) == world.offsets_key() {
            self.read_on(lineage);
            if let Some(((group, _), at)) = self.facts.iter().find(|it| *it.1 <= index) {
                return Err(format!(
                    "no committed batch repeats what batch {at} says of the group {group}"
                ));
            }
        } else if world.topic(key) == raw::TOPIC {
            let kept = lineage
                .back_from(committed)
                .take((committed.index - index) as usize);
            let bytes: usize = kept.map(|it| it.1.size as usize).sum();
            demand!(
                bytes >= raw::RETAINED_BYTES,
                "that leaves only {bytes} bytes"
            );
        }
        Ok(())
    }

    fn read_on(&mut self, lineage: &Lineage) {
        while lineage.get(lineage.committed, self.read + 1).is_some() {
            self.read += 1;
            let Some((group, entry)) = lineage.entry(lineage.committed, self.read) else {
                continue;
            };
            let fact = |key| ((group.to_owned(), key), self.read);
            match entry {
                GroupEntry::Offsets(offsets) => {
                    self.facts.extend(offsets.into_keys().map(Some).map(fact))
                }
                GroupEntry::Generation(..) => self.facts.extend([fact(None)]),
                GroupEntry::Deleted => self.facts.retain(|it, _| it.0 != group),
            }
        }
    }
}
