//! Smaller versions of a plan, for a search that keeps whichever still fails.

use std::time::Duration;

use crate::{Effect, Fault, Start, Target};

/// The plan without one run of faults: first without each half, last without each single fault.
pub fn removals(plan: &[Fault]) -> Vec<Vec<Fault>> {
    let mut candidates = Vec::new();
    let mut size = plan.len().div_ceil(2);
    while size > 0 {
        candidates.extend(removals_of(plan, size));
        size = if size == 1 { 0 } else { size.div_ceil(2) };
    }
    candidates
}

/// The plan without each run of `size` faults. Late ones go first: they change least of the run.
pub fn removals_of(plan: &[Fault], size: usize) -> Vec<Vec<Fault>> {
    let without = |start: usize| [&plan[..start], &plan[plan.len().min(start + size)..]].concat();
    (0..plan.len()).step_by(size).rev().map(without).collect()
}

/// The plan for a cluster without `host`. The hosts after it move down, and a fault that had no
/// other target goes.
pub fn without_host(plan: &[Fault], host: usize) -> Vec<Fault> {
    let renumber = |targets: &mut Vec<Target>| {
        let had_some = !targets.is_empty();
        targets.retain_mut(|target| match target {
            Target::Host(number) | Target::Process(_, number) => {
                let stays = *number != host;
                *number -= usize::from(*number > host);
                stays
            }
            _ => true,
        });
        !(had_some && targets.is_empty())
    };
    let mut plan = plan.to_vec();
    plan.retain_mut(|fault| renumber(&mut fault.targets) && renumber(&mut fault.from));
    plan
}

/// The plan with two faults of one kind made into one, which has the targets of both and the times
/// of either. The generator draws an outage of several hosts as a fault for each.
pub fn mergers(plan: &[Fault]) -> Vec<Vec<Fault>> {
    let mut candidates = Vec::new();
    for (kept, fault) in plan.iter().enumerate() {
        for (gone, other) in plan.iter().enumerate() {
            if kept != gone && are_simultaneous(fault, other) {
                let mut candidate = plan.to_vec();
                let added = other
                    .targets
                    .iter()
                    .filter(|it| !fault.targets.contains(it));
                candidate[kept].targets.extend(added.cloned());
                candidate.remove(gone);
                candidates.push(candidate);
            }
        }
    }
    candidates
}

fn are_simultaneous(one: &Fault, other: &Fault) -> bool {
    let (Start::At(first), Start::At(second)) = (one.at, other.at) else {
        return false;
    };
    let is_alike = (one.kind(), &one.on, &one.from) == (other.kind(), &other.on, &other.from);
    is_alike && first.abs_diff(second) <= Duration::from_secs(2)
}

/// The plan with one fault made plainer: without its event, with a target fewer, or with rounder
/// times. Repeating this always comes to an end.
pub fn simplifications(plan: &[Fault]) -> Vec<Vec<Fault>> {
    let mut candidates = Vec::new();
    for (position, fault) in plan.iter().enumerate() {
        for plainer in plainer(fault) {
            let mut candidate = plan.to_vec();
            candidate[position] = plainer;
            candidates.push(candidate);
        }
    }
    candidates
}

fn plainer(fault: &Fault) -> Vec<Fault> {
    let mut versions = Vec::new();
    let mut attempt = |change: &dyn Fn(&mut Fault)| {
        let mut version = fault.clone();
        change(&mut version);
        if version != *fault && !versions.contains(&version) {
            versions.push(version);
        }
    };
    if !fault
        .targets
        .iter()
        .chain(&fault.from)
        .any(|it| it.needs_cue())
    {
        attempt(&|it| (it.on, it.skip, it.after) = (None, 0, Duration::ZERO));
    }
    attempt(&|it| (it.skip, it.after) = (0, Duration::ZERO));
    attempt(&|it| {
        if let Effect::ClockSkew { drift, .. } = &mut it.effect {
            *drift = 0.0;
        }
    });
    if fault.targets.len() > 1 {
        (0..fault.targets.len())
            .for_each(|position| attempt(&|it| drop(it.targets.remove(position))));
    }
    for unit in [1_000, 100] {
        let rounded = |time: Duration| {
            Duration::from_millis((time.as_millis() as u64 + unit / 2) / unit * unit)
        };
        attempt(&|it| {
            if let Start::At(time) = &mut it.at {
                *time = rounded(*time);
            }
            it.length = it.length.map(|length| {
                Some(rounded(length))
                    .filter(|it| !it.is_zero())
                    .unwrap_or(length)
            });
        });
    }
    versions
}
