//! What the runs must have compared between them. Without it, the test would also pass if a
//! reworded output made a pattern match nothing.

use crate::audit::Audit;

/// The figures that the JSON, the tiles and the terminal all show.
const EVERYWHERE: &[&str] = &[
    "availability.overall",
    "availability.during_faults",
    "availability.majority",
    "availability.minority",
    "latency_ms.p50",
    "latency_ms.p99",
    "failover",
    "staleness.reads",
    "staleness.stale",
    "staleness.p50_ms",
    "staleness.max_ms",
    "throughput.sent_per_s",
    "throughput.delivered_per_s",
    "deliveries.lost",
    "deliveries.duplicated",
    "deliveries.repeated",
    "health.first_stuck_s",
    "health.most_lag",
    "totals.events",
];

/// What the JSON and the terminal show, and the tiles do not.
const WITHOUT_A_TILE: &[&str] = &["ops.ok", "ops.failed", "ops.unknown", "latency_ms.max"];

/// What is in the witnesses' sentences, wherever they are shown.
const WITNESSED: &[&str] = &[
    "acknowledged by",
    "reported as sent",
    "never delivered",
    "delivered twice",
    "swapped",
    "witness time",
    "no-loss count",
    "no-duplicates count",
    "in-order count",
    "monotonic-reads count",
    "read-your-writes count",
    "mutual-exclusion count",
];

const OTHERS: &[&str] = &[
    "tile ops",
    "json faults planned",
    "json headline lost",
    "json headline duplicated",
    "json fault start",
    "json fault end",
    "json witness operation",
    "terminal fault",
    "terminal witness operation",
    "terminal headline lost",
    "terminal headline duplicated",
    "terminal headline faults",
    "report fault start",
    "report fault end",
    "report witness operation",
    "report headline lost",
    "report headline duplicated",
    "report headline faults",
    "story opening",
    "story moment",
    "story fault start",
    "story fault end",
    "story leaders hit",
    "story while cut off",
    "story minority",
    "story majority",
    "story meanwhile",
    "story afterwards",
    "story failover",
    "story two leaders",
    "story end of a term",
    "story paused holder",
    "story in all",
    "bar ok",
    "bar late",
    "bar failed",
    "bar unknown",
    "bar median",
    "bar slowest",
    "history node",
];

/// The kinds of which `audit` compared none.
pub(crate) fn gaps(audit: &Audit) -> Vec<String> {
    let mut kinds: Vec<_> = OTHERS.iter().map(|it| it.to_string()).collect();
    let mut demand = |outputs: &[&str], figures: &[&str]| {
        for output in outputs {
            kinds.extend(figures.iter().map(|it| format!("{output} {it}")));
        }
    };
    demand(&["json", "terminal", "tile"], EVERYWHERE);
    demand(&["json", "terminal"], WITHOUT_A_TILE);
    demand(&["json", "terminal", "report", "story"], WITNESSED);
    kinds.retain(|it| !audit.compared.contains_key(it));
    kinds
}
