//! Works out every figure of a run's result.

use std::collections::{BTreeMap, BTreeSet};

use crate::availability::{Condition, share};
use crate::failover::{Failover, failovers};
use crate::figure::Figure;
use crate::history::{History, Nanos, Type};
use crate::messages::{Fates, fates, traffic};
use crate::outputs::{Settings, Shown};
use crate::registers;

pub(crate) struct Expected {
    pub(crate) settings: Settings,
    pub(crate) history: History,
    /// By their paths in `result.json`, such as `ops.ok`.
    pub(crate) figures: BTreeMap<String, Figure>,
    /// Those of the service that clients use.
    pub(crate) failovers: Vec<Failover>,
    pub(crate) fates: Fates,
}

type Figures = Vec<(&'static str, Figure)>;

impl Expected {
    /// Of `shown` it reads only what a history lacks: the roles, the end, and whether the drain
    /// finished.
    pub(crate) fn new(settings: Settings, history: History, shown: &Shown) -> Self {
        let fates = fates(&history, &settings.workload);
        let mut figures = of_operations(&history, &settings);
        let lost = match fates.lost == 0 || is_drained(shown) {
            true => Figure::Count(fates.lost),
            false => Figure::Absent,
        };
        let deliveries = [
            ("deliveries.lost", lost),
            ("deliveries.duplicated", Figure::Count(fates.extra_arrivals)),
        ];
        match settings.workload.as_str() {
            "queue" | "topic" => {
                figures.extend(deliveries);
                // A run that halts has had only so much of its load.
                let end = crate::history::nanos(shown.result["simulated_s"].as_f64().unwrap());
                figures.extend(throughput(&history, settings.duration.min(end)));
            }
            "events" => {
                let repeated = Figure::Count(history.ok("repeat").count());
                figures.extend(deliveries);
                figures.push(("deliveries.repeated", repeated));
            }
            "stream" if settings.partitions > 1 => {
                let scope = vec!["partition 0 only".to_owned()];
                figures.push(("leaders.shown_for", Figure::Names(scope)));
            }
            "register" => figures.extend(stale_reads(&history)),
            _ => {}
        }
        if settings.watches {
            figures.extend(health(&history));
        }
        let figures = figures.into_iter().map(|(path, it)| (path.to_owned(), it));
        let figures = figures.chain(regional_medians(&history, &settings));
        Self {
            figures: figures.chain(totals(&history)).collect(),
            failovers: failovers(&shown.report, &history, &settings),
            fates,
            settings,
            history,
        }
    }
}

/// Until the drain has finished, a missing message may be only late, and `no-loss` is undecided.
fn is_drained(shown: &Shown) -> bool {
    let mut checks = shown.result["checks"].as_array().unwrap().iter();
    !checks.any(|it| it["name"] == "no-loss" && it["result"] == "unknown")
}

/// By nearest rank.
pub(crate) fn percentile(percent: usize, times: impl IntoIterator<Item = Nanos>) -> Option<Nanos> {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_unstable();
    let rank = (times.len() * percent).div_ceil(100);
    Some(times[rank.checked_sub(1)?])
}

fn of_operations(history: &History, settings: &Settings) -> Figures {
    let operations = &history.operations;
    let ended =
        |outcome| Figure::Count(operations.iter().filter(|it| it.outcome == outcome).count());
    let faults: Vec<_> = history.faults.iter().collect();
    let served = |condition| match share(condition, operations, &faults, settings) {
        share if share.scheduled == 0 => Figure::Absent,
        share => Figure::Share(share),
    };
    let latency = |percent| {
        percentile(percent, operations.iter().filter_map(|it| it.latency()))
            .map_or(Figure::Absent, Figure::Duration)
    };
    vec![
        ("ops.ok", ended(Type::Ok)),
        ("ops.failed", ended(Type::Fail)),
        ("ops.unknown", ended(Type::Info)),
        ("availability.overall", served(Condition::Overall)),
        (
            "availability.during_faults",
            served(Condition::DuringFaults),
        ),
        ("availability.majority", served(Condition::Majority)),
        ("availability.minority", served(Condition::Minority)),
        ("latency_ms.p50", latency(50)),
        ("latency_ms.p99", latency(99)),
        ("latency_ms.max", latency(100)),
    ]
}

fn regional_medians(history: &History, settings: &Settings) -> Vec<(String, Figure)> {
    let median = |(name, hosts): (&String, &Vec<usize>)| {
        let operations = history.operations.iter();
        let own = operations.filter(|it| hosts.contains(&(it.client % settings.hosts + 1)));
        let median = percentile(50, own.filter_map(|it| it.latency()));
        (
            format!("median_by_region_ms.{name}"),
            median.map_or(Figure::Absent, Figure::Duration),
        )
    };
    settings.regions.iter().map(median).collect()
}

fn throughput(history: &History, duration: Nanos) -> Figures {
    let (sent, delivered) = traffic(history, duration);
    let rate = |messages| Figure::Rate(messages as f64 * 1e9 / duration as f64);
    vec![
        ("throughput.sent_per_s", rate(sent)),
        ("throughput.delivered_per_s", rate(delivered)),
    ]
}

fn stale_reads(history: &History) -> Figures {
    let reads = registers::ages(history);
    let ages = || reads.iter().flatten().copied();
    let age = |percent| Figure::Duration(percentile(percent, ages()).unwrap_or(0));
    vec![
        ("staleness.reads", Figure::Count(reads.len())),
        ("staleness.stale", Figure::Count(ages().count())),
        ("staleness.p50_ms", age(50)),
        ("staleness.max_ms", age(100)),
    ]
}

/// What the operator saw. Each `status` is a state and a lag.
fn health(history: &History) -> Figures {
    let seen = |state| history.ok("status").filter(move |it| it.value[0] == state);
    let nodes = |state| {
        let names: BTreeSet<_> = seen(state).map(|it| it.key.replace('"', "")).collect();
        Figure::Names(names.into_iter().collect())
    };
    let first_stuck = seen("stuck").next().map(|it| Figure::Moment(it.end));
    let lags = history.ok("status").filter_map(|it| it.value[1].as_u64());
    vec![
        ("health.stuck", nodes("stuck")),
        ("health.unreachable", nodes("unreachable")),
        (
            "health.first_stuck_s",
            first_stuck.unwrap_or(Figure::Absent),
        ),
        (
            "health.most_lag",
            Figure::Count(lags.max().unwrap_or(0) as usize),
        ),
    ]
}

/// The pipeline's totals, as a client last read them.
fn totals(history: &History) -> impl Iterator<Item = (String, Figure)> {
    let reads = history
        .ok("read")
        .filter(|it| it.key == r#""analytics:totals""#);
    let tally = reads.last().and_then(|it| it.value.as_array());
    tally.into_iter().flatten().map(|entry| {
        let (name, total) = (entry[0].as_str().unwrap(), entry[1].as_u64().unwrap());
        (format!("totals.{name}"), Figure::Count(total as usize))
    })
}
