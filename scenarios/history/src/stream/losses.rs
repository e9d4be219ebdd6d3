//! The records that the log dropped, or that the group passed over.

use rustc_hash::FxHashSet;

use super::{acknowledged, called, records};
use crate::finding::{Acknowledged, first_of};
use crate::{Finding, Harm, History, Operation, Value, Witness, count};

pub(super) struct Losses<'a> {
    /// Each value that is not in its partition at the end, after the send or poll that had it there.
    dropped: Vec<(Operation<'a>, &'a Value)>,
    /// The sends whose records are in the log, and were never polled.
    unseen: Vec<Operation<'a>>,
}

fn seen_by<'a>(history: &'a History, f: &'static str) -> FxHashSet<(&'a Value, &'a Value)> {
    let seen = called(history, f).flat_map(records);
    seen.map(|it| it.record()).collect()
}

impl<'a> Losses<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let (kept, polled) = (seen_by(history, "read"), seen_by(history, "poll"));
        let sends = acknowledged(history).map(|it| (it, it.argument()));
        let polls = called(history, "poll").flat_map(records);
        let mut reported = FxHashSet::default();
        let dropped = (sends.chain(polls.map(|it| (it.by, it.value)))).filter(|&(by, value)| {
            let record = (by.key(), value);
            !kept.contains(&record) && reported.insert(record)
        });
        let unseen = acknowledged(history).filter(|send| {
            let record = (send.key(), send.argument());
            kept.contains(&record) && !polled.contains(&record)
        });
        Self {
            dropped: dropped.collect(),
            unseen: unseen.collect(),
        }
    }

    /// For each lost record, the operation that vouched for it.
    pub(super) fn vouchers(&self) -> impl Iterator<Item = Operation<'a>> {
        (self.dropped.iter().map(|it| it.0)).chain(self.unseen.iter().copied())
    }

    pub(super) fn describe(&self) -> Option<String> {
        let loss = Harm::describe_loss("record", self.vouchers());
        match (self.dropped.len(), self.unseen.len()) {
            (0, 0) => None,
            (_, 0) => Some(loss),
            (0, _) => Some(format!("{loss} between the log and the group")),
            (_, unseen) => Some(format!(
                "{loss}, {} of them between the log and the group",
                count(unseen as u64)
            )),
        }
    }

    pub(super) fn all_are_kept(&self) -> Finding {
        first_of(self.dropped.iter(), |&(by, value)| {
            let (how, partition) = (Acknowledged(by), by.key());
            let summary = format!(
                "Record {value} was {how}, and is not in partition {partition} at the end."
            );
            Witness::new(by.last_event().time, summary).with([by])
        })
    }

    pub(super) fn all_are_polled(&self) -> Finding {
        first_of(self.unseen.iter(), |&send| {
            let summary = format!(
                "Record {} of partition {} was {}, and the group never saw it.",
                send.argument(),
                send.key(),
                Acknowledged(send)
            );
            Witness::new(send.last_event().time, summary).with([send])
        })
    }
}
