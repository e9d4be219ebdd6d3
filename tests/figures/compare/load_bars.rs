//! The bars of requests and latency on the report's timeline, as `docs/guides/finding-bugs.md` defines them.

use crate::audit::Audit;
use crate::availability::Condition;
use crate::cluster::{Place, in_force};
use crate::expected::{Expected, percentile};
use crate::figure::Figure;
use crate::history::{Fault, Operation, SECOND, Type, nanos};
use crate::outputs::Shown;
use crate::wording::items;

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let (load, history) = (&shown.report.load, &expected.history);
    let mut drawn = 0;
    for side in &load.sides {
        let mut bars = vec![Vec::new(); side.bars.len()];
        for operation in history
            .operations
            .iter()
            .filter(|it| is_on(&side.name, it, expected))
        {
            if let Some(bar) = bars.get_mut((operation.scheduled / nanos(load.width)) as usize) {
                bar.push(operation);
                drawn += 1;
            }
        }
        for (shown, operations) in side.bars.iter().zip(bars) {
            for (shown, (kind, figure)) in shown.iter().zip(bar(&operations, &history.faults)) {
                audit.json(kind, shown, &figure);
            }
        }
    }
    audit.json(
        "bars in all",
        &drawn.into(),
        &Figure::Count(history.operations.len()),
    );
}

/// Whether `operation` belongs to the side of this name.
fn is_on(side: &str, operation: &Operation, expected: &Expected) -> bool {
    let client = Place::of_client(operation.client, &expected.settings);
    if let Some(hosts) = side.strip_prefix("Clients beside ") {
        let hosts = hosts.split(" (").next().unwrap();
        return items(hosts).any(|it| Place::named(it).host == client.host);
    }
    side == "All clients" || {
        let faults = in_force(&expected.history.faults, operation.scheduled);
        side.contains("minority") == Condition::Minority.holds(client, &faults, &expected.settings)
    }
}

fn bar(operations: &[&Operation], faults: &[Fault]) -> [(&'static str, Figure); 6] {
    let is_late = |it: &Operation| {
        let outlasted = |fault: &Fault| fault.in_force(it.scheduled) && fault.end <= it.end;
        it.latency()
            .is_some_and(|time| time > SECOND || faults.iter().any(outlasted))
    };
    let ended = |outcome| operations.iter().filter(|it| it.outcome == outcome).count();
    let late = operations.iter().filter(|it| is_late(it)).count();
    let latency = |percent| {
        percentile(percent, operations.iter().filter_map(|it| it.latency()))
            .map_or(Figure::Absent, Figure::Duration)
    };
    [
        ("bar ok", Figure::Count(ended(Type::Ok) - late)),
        ("bar late", Figure::Count(late)),
        ("bar failed", Figure::Count(ended(Type::Fail))),
        ("bar unknown", Figure::Count(ended(Type::Info))),
        ("bar median", latency(50)),
        ("bar slowest", latency(100)),
    ]
}
