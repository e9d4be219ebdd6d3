//! Infers the order of appends. A list only grows, so every read of a key is a prefix of the
//! longest, and what that one lacks was appended later.

use std::iter::successors;

use super::analysis::{Analysis, Version, Writers};
use super::anomaly::Anomaly;
use super::graph::{Basis, Graph};
use super::micro::Tail;
use super::reads;
use super::table::{Key, StepId};

/// The longest read of a key, and the appends that it shows.
struct Listing {
    read: StepId,
    appends: Vec<StepId>,
}

pub(super) fn analyse(analysis: &mut Analysis) {
    let table = analysis.table;
    // The place of each append in its list, if a read shows it.
    let mut places = vec![None; table.steps.len()];
    let listings = Vec::from_iter(
        table
            .keys
            .iter()
            .map(|key| list(analysis, key, &mut places)),
    );
    for read in (0..table.steps.len()).filter(|it| !table.steps[*it].is_write) {
        check_own_steps(analysis, read, &places);
    }
    reads::check(analysis, |_, read, append| {
        let is_missed = places[append].is_none_or(|it| it >= table.elements(read).len());
        is_missed.then_some(Basis::Evident)
    });
    let mut graph = Graph::new(table);
    for (key, listing) in table.keys.iter().zip(&listings) {
        if let Some(listing) = listing {
            connect(analysis, &mut graph, key, listing, &places);
        }
    }
    analysis.search(&mut graph);
    // Appends that no read shows are ordered by `ww` alone. A topological order adds no cycle, but
    // it can where some cycles are allowed.
    if analysis.forbids(Anomaly::GSingle) && !analysis.forbids(Anomaly::G2Item) {
        analysis.order_writes(graph, |append| places[append].is_none());
    }
}

/// Examines the reads of `key`, and gives its order if they agree on one.
fn list(analysis: &mut Analysis, key: &Key, places: &mut [Option<usize>]) -> Option<Listing> {
    let table = analysis.table;
    let reads = key.reads.iter().copied();
    let longest = reads
        .clone()
        .rev()
        .max_by_key(|it| table.elements(*it).len())?;
    let writers = analysis.writers(key);
    let mut appends = trace(analysis, longest, &writers);
    for read in reads.clone() {
        let mut pairs = table.elements(read).iter().zip(table.elements(longest));
        if let Some((place, (own, other))) = pairs.by_ref().enumerate().find(|(_, it)| it.0 != it.1)
        {
            analysis.report(Anomaly::IncompatibleOrder, &[read, longest], || {
                let (list, place) = (Tail(table.steps[longest].value), place + 1);
                format!(
                    "but it was also read as {list}. Element number {place} is {own} in one and {other} in the other, though a list only grows at its end"
                )
            });
            trace(analysis, read, &writers);
            appends = None;
        }
    }
    let appends = appends?;
    for (place, &append) in appends.iter().enumerate() {
        let step = &table.steps[append];
        if let Some(earlier) = step.previous_write.filter(|it| places[*it].is_none()) {
            analysis.report(Anomaly::IncompatibleOrder, &[longest, append], || {
                let (first, second) = (table.steps[earlier].value, step.value);
                format!("but one transaction appended {first} and then {second}, and the list has no {first} before {second}")
            });
        }
        places[append] = Some(place);
    }
    for read in reads {
        let last = table.elements(read).len().checked_sub(1);
        analysis.seen[read] =
            Some(last.map_or(Version::Initial, |it| Version::Written(appends[it])));
        if !table.steps[read].is_external_read() && analysis.forbids(Anomaly::FracturedRead) {
            let shown = &appends[..table.elements(read).len()];
            let other = shown
                .iter()
                .rfind(|it| table.owner(**it) != table.owner(read));
            analysis.built_on.extend(other.map(|it| (read, *it)));
        }
    }
    Some(Listing {
        read: longest,
        appends,
    })
}

/// Judges each element that `read` returned, and gives their appends if each has its own.
fn trace(analysis: &mut Analysis, read: StepId, writers: &Writers) -> Option<Vec<StepId>> {
    let table = analysis.table;
    let (mut appends, mut aborted) = (Vec::new(), None);
    for element in table.elements(read) {
        let writer = writers.of(element);
        if writers.is_repeated(element) {
            analysis.doubt_repeated(read, element);
            continue;
        }
        analysis.observe(read, element, writer);
        let Some(append) = writer else { continue };
        if table.has_failed(append) {
            aborted = Some(append);
        } else if let Some(aborted) = aborted {
            analysis.report(Anomaly::DirtyUpdate, &[read, aborted, append], || {
                let dirty = table.steps[aborted].value;
                format!("so {element} was appended after {dirty}, whose transaction failed")
            });
        }
        appends.push(append);
    }
    let mut sorted = appends.clone();
    sorted.sort_unstable();
    if let Some(&[twice, _]) = sorted.windows(2).find(|it| it[0] == it[1]) {
        analysis.report(Anomaly::DuplicateElements, &[read, twice], || {
            format!(
                "which repeats {}, though that was appended once",
                table.steps[twice].value
            )
        });
        return None;
    }
    Some(appends).filter(|it| it.len() == table.elements(read).len())
}

/// Compares `read` with what its own transaction did to the key, before and after.
fn check_own_steps(analysis: &mut Analysis, read: StepId, places: &[Option<usize>]) {
    let table = analysis.table;
    let (step, mut rest) = (&table.steps[read], table.elements(read));
    if let Some(later) = step
        .next_write
        .filter(|it| places[*it].is_some_and(|at| at < rest.len()))
    {
        reads::report_future(analysis, read, later);
    }
    let appends = successors(step.previous_write, |it| table.steps[*it].previous_write);
    for append in appends.take_while(|it| Some(*it) > step.previous_read) {
        let value = table.steps[append].value;
        match rest.split_last() {
            Some((last, others)) if last == value => rest = others,
            _ => {
                return analysis.report(Anomaly::Internal, &[read], || {
                    format!("but the same transaction had just appended {value}, and the list does not end with its appends")
                });
            }
        }
    }
    if let Some(earlier) = step.previous_read.filter(|it| table.elements(*it) != rest) {
        analysis.report(Anomaly::Internal, &[read], || {
            let list = Tail(table.steps[earlier].value);
            format!("but the same transaction had read it as {list}, and did not make that change")
        });
    }
}

fn connect(
    analysis: &Analysis,
    graph: &mut Graph,
    key: &Key,
    listing: &Listing,
    places: &[Option<usize>],
) {
    let (table, basis) = (analysis.table, Basis::Listed(listing.read));
    let is_committed = |step: &StepId| analysis.is_committed(*step);
    let listed: Vec<_> = listing
        .appends
        .iter()
        .copied()
        .filter(is_committed)
        .collect();
    for pair in listed.windows(2) {
        graph.add_overwrite(pair[0], pair[1], basis);
    }
    // The order among these is unknown.
    let unlisted = (key.writes.iter().copied().filter(is_committed))
        .filter(|it| places[*it].is_none() && table.steps[*it].is_final_write());
    let unlisted: Vec<_> = unlisted.map(|it| (it, Basis::Evident)).collect();
    if let Some(&last) = listed.last() {
        unlisted
            .iter()
            .for_each(|it| graph.add_overwrite(last, it.0, basis));
    }
    if !analysis.forbids(Anomaly::GSingle) {
        return;
    }
    let mut complete = Vec::new();
    for &read in key
        .reads
        .iter()
        .filter(|it| table.steps[**it].is_external_read())
    {
        match listing.appends.get(table.elements(read).len()) {
            Some(next) if is_committed(next) => {
                graph.add_misses(&[read], &[(*next, Basis::Evident)])
            }
            Some(_) => {}
            None => complete.push(read),
        }
    }
    graph.add_misses(&complete, &unlisted);
}
