//! The last batches of each idempotent producer, by which a resend is recognised.
//!
//! Every replica derives this from the batches' headers, so it outlasts failover and restart.

use std::collections::{BTreeMap, VecDeque};

use caplab_kafka::{ResponseError, batch::Sequence};
use serde::{Deserialize, Serialize};

/// The most batches that the protocol lets a producer have unanswered.
const WINDOW: usize = 5;
/// Beyond so many, the half that has been quiet the longest is forgotten.
const MAX_PRODUCERS: usize = 10_000;

/// A batch in the log. Stored in postcard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) index: u64,
    pub(crate) base_offset: i64,
    producer_epoch: i16,
    sequence: i32,
    count: i32,
}

impl Receipt {
    pub(super) fn new(index: u64, base_offset: i64, first: Sequence, count: i32) -> Self {
        Self {
            index,
            base_offset,
            producer_epoch: first.producer_epoch,
            sequence: first.base,
            count,
        }
    }
}

/// Stored in postcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Producers {
    recent: BTreeMap<i64, VecDeque<Receipt>>,
}

impl Producers {
    /// The receipt of a batch that the log already has, or `None` for one that comes next. An unknown
    /// producer may start anywhere, since the log may have lost or forgotten its batches, unless the
    /// batch `follows_refused`: taking it would leave no place for the one that is sent again.
    pub(crate) fn check(
        &self,
        first: Sequence,
        count: i32,
        follows_refused: bool,
    ) -> Result<Option<Receipt>, ResponseError> {
        let recent = self.recent.get(&first.producer_id);
        let expected = match recent.and_then(VecDeque::back) {
            None if !follows_refused => first.base,
            Some(last) if first.producer_epoch < last.producer_epoch => {
                return Err(ResponseError::InvalidProducerEpoch);
            }
            Some(last) if first.producer_epoch == last.producer_epoch => {
                let start = Sequence::new(first.producer_id, last.producer_epoch, last.sequence);
                start.after(last.count).base
            }
            // Had its first batch been refused, taking the second would reorder them.
            _ => 0,
        };
        if first.base == expected {
            return Ok(None);
        }
        let is_same = |it: &&Receipt| **it == Receipt::new(it.index, it.base_offset, first, count);
        let earlier = recent.into_iter().flatten().rfind(is_same);
        earlier
            .map(|it| Some(*it))
            .ok_or(ResponseError::OutOfOrderSequenceNumber)
    }

    pub(super) fn record(&mut self, producer: i64, receipt: Receipt, committed: u64) {
        let recent = self.recent.entry(producer).or_default();
        recent.push_back(receipt);
        // A whole window must be left if all that is uncommitted is cut.
        while recent.get(WINDOW).is_some_and(|it| it.index <= committed) {
            recent.pop_front();
        }
        if self.recent.len() > MAX_PRODUCERS {
            let latest = |recent: &VecDeque<Receipt>| recent.back().map_or(0, |it| it.index);
            let mut indexes: Vec<_> = self.recent.values().map(latest).collect();
            let (_, median, _) = indexes.select_nth_unstable(MAX_PRODUCERS / 2);
            self.recent.retain(|_, recent| latest(recent) > *median);
        }
    }

    /// The index of each producer's last batch.
    pub(super) fn latest(&self) -> BTreeMap<i64, u64> {
        let all = self.recent.iter();
        all.filter_map(|(id, it)| Some((*id, it.back()?.index)))
            .collect()
    }

    /// Forgets the batches after `index`.
    pub(super) fn cut_after(&mut self, index: u64) {
        self.recent.retain(|_, recent| {
            recent.retain(|it| it.index <= index);
            !recent.is_empty()
        });
    }
}
