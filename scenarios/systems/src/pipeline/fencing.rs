//! The workers' safety argument, judged on each transaction as it leaves.
//!
//! One that demands the position that it replaces applies at most once, whoever else writes. It
//! must also count exactly the records that it moves past, after their dead letters are stored.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use caplab_analytics::{Config, Keys, Report};
use caplab_core::{Change, Invariant};
use caplab_history::Witness;
use caplab_kv::Transaction;

#[derive(Clone)]
struct Fencing {
    keys: Keys,
    /// Each position that was written in a partition, with the one that it replaces.
    replaced: BTreeMap<(i32, Bytes), Option<Bytes>>,
    /// The partition and the offset of each record whose dead letter is stored.
    buried: BTreeSet<(i32, i64)>,
}

pub(super) fn invariant(config: &Config) -> Invariant {
    let mut fencing = Fencing {
        keys: Keys::new(&config.name),
        replaced: BTreeMap::new(),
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

/// A number in a stored position. All are 0 before the first.
fn field(position: Option<&Bytes>, name: &str) -> i64 {
    let json = position.and_then(|it| serde_json::from_slice::<serde_json::Value>(it).ok());
    json.and_then(|it| it[name].as_i64()).unwrap_or(0)
}

impl Fencing {
    fn judge(&mut self, partition: i32, transaction: &Transaction) -> Result<(), String> {
        let (position, seen) = (self.keys.position(partition), self.keys.seen(partition));
        let after = transaction
            .value_set(&position)
            .ok_or("writes no position")?;
        let before = (transaction.required(&position))
            .ok_or("does not demand the position that it replaces, and so could apply twice")?;
        let earlier = (self.replaced).insert((partition, after.clone()), before.cloned());
        if before == Some(after) || earlier.is_some_and(|it| it.as_ref() != before) {
            return Err("writes a position that was there before, and so fences nobody".into());
        }
        (transaction.required(&self.keys.catalog()))
            .ok_or("does not demand the catalog, and so could add to a deleted window")?;

        let (from, to) = (field(before, "offset"), field(Some(after), "offset"));
        if transaction.value_set(&seen).is_none()
            && (from != to || transaction.required(&seen).is_none())
        {
            return Err("leaves the events that were seen out of step with the position".into());
        }
        // After the stream has lost records, some are passed over on purpose.
        if to < from || field(Some(after), "replay_end") > 0 {
            return Ok(());
        }
        let total = |name| transaction.added(&self.keys.totals(), name) as i64;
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
