//! The anomalies that show in which version each read saw, for lists and registers alike.

use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};

use super::analysis::{Analysis, Version};
use super::anomaly::Anomaly;
use super::consistency::Isolation;
use super::graph::{Basis, Link};
use super::picture::Relation;
use super::table::{StepId, Table};

/// `missed` tells of a read and a write of its key how the write is known to be later, if it is.
pub(super) fn check(
    analysis: &mut Analysis,
    missed: impl Fn(&Analysis, StepId, StepId) -> Option<Basis>,
) {
    intermediate_reads(analysis);
    if analysis.forbids(Anomaly::LostUpdate)
        && let Some(cycle) = lost_update(analysis)
    {
        analysis.report_cycle(Anomaly::LostUpdate, &cycle);
    }
    if analysis.forbids(Anomaly::FracturedRead)
        && let Some(cycle) = fractured_read(analysis, missed)
    {
        analysis.report_cycle(Anomaly::FracturedRead, &cycle);
    }
}

/// The earlier reads of the same key by the same transaction, from the latest back.
pub(super) fn before(table: &Table, step: StepId) -> impl Iterator<Item = StepId> {
    successors(table.steps[step].previous_read, |it| {
        table.steps[*it].previous_read
    })
}

pub(super) fn report_future(analysis: &mut Analysis, read: StepId, write: StepId) {
    let value = analysis.table.steps[write].value;
    analysis.report(Anomaly::FutureRead, &[read], || {
        format!("but the same transaction wrote {value} only afterwards")
    });
}

/// The write of another transaction that `read` saw.
pub(super) fn source(analysis: &Analysis, read: StepId) -> Option<StepId> {
    match analysis.seen[read]? {
        Version::Written(it) if analysis.table.owner(it) != analysis.table.owner(read) => Some(it),
        _ => None,
    }
}

fn intermediate_reads(analysis: &mut Analysis) {
    let steps = &analysis.table.steps;
    for read in 0..steps.len() {
        if let Some(write) = source(analysis, read)
            && let Some(next) = steps[write].next_write
        {
            analysis.report(Anomaly::G1b, &[read, write], || {
                let (value, next) = (steps[write].value, steps[next].value);
                format!("but the transaction that wrote {value} went on to write {next} there")
            });
        }
    }
}

/// Two transactions that read one version of a key and then wrote the key. Whichever wrote second
/// had missed the other, so this needs no order of versions.
fn lost_update(analysis: &Analysis) -> Option<[Link; 2]> {
    let table = analysis.table;
    table.keys.iter().find_map(|key| {
        let mut updates = FxHashMap::default();
        key.reads.iter().find_map(|&read| {
            let step = &table.steps[read];
            let write = step.next_write.filter(|_| step.is_external_read())?;
            let version = analysis.seen[read]?;
            if version != Version::Initial {
                source(analysis, read)?;
            }
            let (first_read, first_write) = *updates.entry(version).or_insert((read, write));
            let miss = |steps, own| Link::new(table, Relation::Rw, steps, Basis::ReadFirst(own));
            (first_write != write).then(|| {
                [
                    miss((first_read, write), read),
                    miss((read, first_write), first_read),
                ]
            })
        })
    })
}

/// A transaction that saw one write of another, and missed a second. Monotonic atomic view allows
/// that if the miss came first.
fn fractured_read(
    analysis: &Analysis,
    missed: impl Fn(&Analysis, StepId, StepId) -> Option<Basis>,
) -> Option<[Link; 2]> {
    let table = analysis.table;
    let allows_earlier = analysis.model.isolation() == Isolation::MonotonicAtomicView;
    let (mut last_reads, mut last_writes) = (FxHashMap::default(), FxHashMap::default());
    for (id, step) in table.steps.iter().enumerate() {
        if step.is_write {
            last_writes.insert((step.transaction, step.key), id);
        } else if step.is_external_read() && analysis.seen[id].is_some() {
            last_reads.insert((step.transaction, step.key), id);
        }
    }
    let mut compared = FxHashSet::default();
    (0..table.steps.len()).find_map(|sight| {
        let seen = source(analysis, sight).or_else(|| analysis.built_on.get(&sight).copied());
        let seen = seen.filter(|it| analysis.is_committed(*it))?;
        let (reader, writer) = (table.owner(sight), table.owner(seen));
        compared.insert((reader, writer)).then_some(())?;
        let both = [reader, writer].map(|it| table.transactions[it].steps.clone());
        let shorter = both.into_iter().min_by_key(ExactSizeIterator::len)?;
        table.steps[shorter].iter().find_map(|step| {
            let write = *last_writes.get(&(writer, step.key))?;
            let last = *last_reads.get(&(reader, step.key))?;
            let reads = std::iter::once(last).chain(before(table, last));
            let mut reads = reads.take_while(|it| *it > sight || !allows_earlier);
            let (read, basis) = reads.find_map(|it| Some((it, missed(analysis, it, write)?)))?;
            Some([
                Link::new(table, Relation::Wr, (seen, sight), Basis::Evident),
                Link::new(table, Relation::Rw, (read, write), basis),
            ])
        })
    })
}
