//! The workers' safety argument, judged on each transaction as it leaves.
//!
//! One that demands the position that it replaces applies at most once, whoever else writes. It
//! must also count exactly the records that it moves past, after their dead letters are stored.

use std::collections::BTreeSet;

use bytes::Bytes;
use caplab_analytics::{Config, Keys, Report};
use caplab_core::{Change, Invariant};
use caplab_history::Witness;
use caplab_kv::Transaction;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone)]
struct Fencing {
    keys: Keys,
    /// The digest of each position that was written in a partition, and of the one that it replaces.
    replaced: FxHashMap<(i32, u64), Option<u64>>,
    /// The partition and the offset of each record whose dead letter is stored.
    buried: BTreeSet<(i32, i64)>,
}

pub(super) fn invariant(config: &Config) -> Invariant {
    let mut fencing = Fencing {
        keys: Keys::new(&config.name),
        replaced: FxHashMap::default(),
        buried: BTreeSet::new(),
    };
    let see = move |change: &Change<'_, Report>| match change.now {
        Report::Starts => None,
        Report::Buried { partition, offset } => {
            fencing.buried.insert((*partition, *offset));
            None
        }
        Report::Submits {
            partition,
            transaction,
        } => {
            let (flaw, host) = (fencing.judge(*partition, transaction).err()?, change.host);
            let summary = format!(
                "analytics-{host} sent a transaction for partition {partition} that {flaw}."
            );
            Some(Witness::new(change.time().as_nanos() as u64, summary))
        }
    };
    Invariant::of_state("counts-are-fenced", see).demands(
        "A worker's transaction demands the position that it replaces, and counts the records in \
         between",
    )
}

/// What matters here of a stored position. All is 0 before the first.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Position {
    offset: i64,
    replay_end: i64,
}

impl Position {
    fn read(json: Option<&Bytes>) -> Self {
        (json.and_then(|it| serde_json::from_slice(it).ok())).unwrap_or_default()
    }
}

impl Fencing {
    fn judge(&mut self, partition: i32, transaction: &Transaction) -> Result<(), String> {
        let (position, seen) = (self.keys.position(partition), self.keys.seen(partition));
        let after = transaction
            .value_set(&position)
            .ok_or("writes no position")?;
        let before = (transaction.required(&position))
            .ok_or("does not demand the position that it replaces, and so could apply twice")?;
        let replaces = before.map(|it| xxh3_64(it));
        let earlier = (self.replaced).insert((partition, xxh3_64(after)), replaces);
        if before == Some(after) || earlier.is_some_and(|it| it != replaces) {
            return Err("writes a position that was there before, and so fences nobody".into());
        }
        (transaction.required(&self.keys.catalog()))
            .ok_or("does not demand the catalog, and so could add to a deleted window")?;

        let (before, after) = (Position::read(before), Position::read(Some(after)));
        let (from, to) = (before.offset, after.offset);
        if transaction.value_set(&seen).is_none()
            && (from != to || transaction.required(&seen).is_none())
        {
            return Err("leaves the events that were seen out of step with the position".into());
        }
        // After the stream has lost records, some are passed over on purpose.
        if to < from || after.replay_end > 0 {
            return Ok(());
        }
        let totals = self.keys.totals();
        let total = |name| transaction.added(&totals, name) as i64;
        let counted: i64 = ["events", "dead", "duplicates", "missed"]
            .map(total)
            .iter()
            .sum();
        if counted != to - from {
            return Err(format!(
                "moves from offset {from} to {to}, and counts {counted} records"
            ));
        }
        let (dead, stored) = (
            total("dead"),
            self.buried
                .range((partition, from)..(partition, to))
                .count(),
        );
        if dead > stored as i64 {
            return Err(format!(
                "counts {dead} dead letters, of which the stream has acknowledged {stored}"
            ));
        }
        Ok(())
    }
}
