//! Infers the order of a register's versions. A read shows only the latest, so the order is partial:
//!
//! 1. Nil is before every value.
//! 2. What a transaction writes is after what it had read of that key.
//! 3. Where the model keeps an order in time, what a transaction writes is after what earlier ones
//!    read or wrote. From snapshot isolation up, so is any other value that it reads.
//!
//! What these rules leave open is then searched for.

use rustc_hash::FxHashMap;

use super::analysis::{Analysis, Version};
use super::anomaly::Anomaly;
use super::consistency::Order;
use super::graph::{Basis, Graph, scope};
use super::reads;
use super::table::{Key, StepId};
use crate::Kind;

/// How many pairs of versions the third rule may keep, and how many more for each step. A step
/// needs about as many as there are writers that overlap on its key.
const PAIRS: (usize, usize) = (1_000_000, 10);
/// How many comparisons count as much as one pair, which also takes memory.
const PAIR_COST: usize = 32;

/// That the version of one final write is before that of another.
type Pair = (StepId, StepId, Basis);

pub(super) fn analyse<'a>(analysis: &mut Analysis<'a>) {
    let table = analysis.table;
    table.keys.iter().for_each(|key| trace(analysis, key));
    reads::check(analysis, |analysis, read, write| {
        match analysis.seen[read]? {
            Version::Initial => Some(Basis::Evident),
            version => reads::before(table, write)
                .find(|it| {
                    table.steps[*it].is_external_read() && analysis.seen[*it] == Some(version)
                })
                .map(Basis::ReadFirst),
        }
    });
    let mut pairs = writes_after_reads(analysis);
    // At weaker levels, a cycle through a pair of the third rule is one without it too.
    let is_timed = analysis.model.order() != Order::None && analysis.forbids(Anomaly::GSingle);
    let mut search = |analysis: &mut Analysis<'a>, orders_reads| {
        if is_timed {
            add_timed(analysis, orders_reads, &mut pairs);
        }
        let mut graph = connect(analysis, &mut pairs);
        analysis.search(&mut graph);
        graph
    };
    // Writes alone come first, so that a stale read is blamed, and not the writes before it.
    let mut graph = search(analysis, false);
    if is_timed && !analysis.is_violated() {
        drop(graph);
        graph = search(analysis, true);
    }
    analysis.order_writes(graph, |_| true);
}

/// Judges each read of `key`, and notes which write it saw.
fn trace(analysis: &mut Analysis, key: &Key) {
    let (table, writers) = (analysis.table, analysis.writers(key));
    for &read in &key.reads {
        let step = &table.steps[read];
        let (value, writer) = (step.value, writers.of(step.value));
        let latest = step
            .previous_read
            .max(step.previous_write)
            .map(|it| &table.steps[it]);
        if let Some(latest) = latest.filter(|it| it.value != value) {
            analysis.report(Anomaly::Internal, &[read], || {
                let deed = if latest.is_write { "written" } else { "read" };
                format!(
                    "but the same transaction had just {deed} {} there",
                    latest.value
                )
            });
        }
        if writers.is_repeated(value) || value.is_nil() && writer.is_some() {
            analysis.doubt_repeated(read, value);
        } else if value.is_nil() {
            analysis.seen[read] = Some(Version::Initial);
        } else {
            analysis.observe(read, value, writer);
            analysis.seen[read] = writer.map(Version::Written);
            if let Some(later) =
                writer.filter(|it| *it > read && table.owner(*it) == step.transaction)
            {
                reads::report_future(analysis, read, later);
            }
        }
    }
}

/// The version that `step` leaves or finds, if a committed transaction installed it.
fn installed(analysis: &Analysis, step: StepId) -> Option<StepId> {
    let table = analysis.table;
    let write = match analysis.seen[step] {
        _ if table.steps[step].is_write => step,
        Some(Version::Written(write)) if table.owner(write) != table.owner(step) => write,
        _ => return None,
    };
    (table.steps[write].is_final_write() && analysis.is_committed(write)).then_some(write)
}

fn writes_after_reads(analysis: &Analysis) -> Vec<Pair> {
    let table = analysis.table;
    let mut pairs = Vec::new();
    for write in (0..table.steps.len()).filter(|it| table.steps[*it].is_final_write()) {
        for read in reads::before(table, write).filter(|it| table.steps[*it].is_external_read()) {
            pairs.extend(installed(analysis, read).map(|it| (it, write, Basis::ReadFirst(read))));
        }
    }
    pairs
}

/// Applies the third rule, to writes or also to reads.
fn add_timed(analysis: &Analysis, orders_reads: bool, pairs: &mut Vec<Pair>) {
    let table = analysis.table;
    // For each key, the versions that ended transactions had and that none is yet known to follow:
    // each with the step that had it, and the event at which that ended.
    let mut frontiers = FxHashMap::<_, Vec<(StepId, StepId, usize)>>::default();
    let mut allowed = PAIR_COST * (PAIRS.0 + PAIRS.1 * table.steps.len());
    for &(id, kind) in &table.events {
        let transaction = &table.transactions[id];
        let scope = scope(table, analysis.model.order(), id);
        for at in transaction.steps.clone() {
            let (step, Some(version)) = (&table.steps[at], installed(analysis, at)) else {
                continue;
            };
            let frontier = frontiers.entry((scope, step.key)).or_default();
            let makes_pairs = kind == Kind::Invoke && step.is_write != orders_reads;
            let cost = frontier.len() * if makes_pairs { PAIR_COST } else { 1 };
            let Some(left) = allowed.checked_sub(cost) else {
                // The search for an order of versions does without the rest.
                return;
            };
            allowed = left;
            let follows = step.is_write || orders_reads;
            if kind == Kind::Ok {
                let operation = transaction.operation;
                frontier.retain(|it| !follows || it.0 == version || it.2 > operation.start());
                if step.next_write.is_none() && frontier.iter().all(|it| it.0 != version) {
                    frontier.push((version, at, operation.end()));
                }
            } else if makes_pairs {
                let earlier = frontier.iter().filter(|it| it.0 != version);
                pairs.extend(earlier.map(|it| (it.0, version, Basis::Timed(it.1, at))));
            }
        }
    }
}

fn connect<'a>(analysis: &Analysis<'a>, pairs: &mut Vec<Pair>) -> Graph<'a> {
    let table = analysis.table;
    // The sort is stable, so a pair keeps its earliest and plainest basis.
    pairs.sort_by_key(|it| (it.0, it.1));
    pairs.dedup_by_key(|it| (it.0, it.1));
    let mut graph = Graph::new(table);
    for &(earlier, later, basis) in pairs.iter() {
        // Where time orders a write, the graph has a path for that already.
        if !matches!(basis, Basis::Timed(_, step) if step == later) {
            graph.add_overwrite(earlier, later, basis);
        }
    }
    if !analysis.forbids(Anomaly::GSingle) {
        return graph;
    }
    let mut readers = vec![Vec::new(); table.steps.len()];
    for key in &table.keys {
        let mut of_nil = Vec::new();
        for &read in key
            .reads
            .iter()
            .filter(|it| table.steps[**it].is_external_read())
        {
            match analysis.seen[read] {
                Some(Version::Initial) => of_nil.push(read),
                Some(Version::Written(write)) => readers[write].push(read),
                None => {}
            }
        }
        let versions = key.writes.iter().filter_map(|it| installed(analysis, *it));
        graph.add_misses(
            &of_nil,
            &Vec::from_iter(versions.map(|it| (it, Basis::Evident))),
        );
    }
    for group in pairs.chunk_by(|one, next| one.0 == next.0) {
        let later = Vec::from_iter(group.iter().map(|it| (it.1, it.2)));
        graph.add_misses(&readers[group[0].0], &later);
    }
    graph
}
