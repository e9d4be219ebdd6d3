//! Turns a parsed file into a scenario, or says what is wrong with it.

use std::{sync::Arc, time::Duration};

use caplab_faults::{Kind, Topology, find_name};
use caplab_history::Check;

use super::{
    LONGEST_RUN, MOST_FAULTS, MOST_OPERATIONS, Scenario, ScenarioError, Swarm, Table, fault,
    source::Source, waits::USUAL_RECOVERY,
};
use crate::{Catalog, Damage, FORMAT, Workload};

type Read<T> = Result<T, ScenarioError>;

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3_600);

pub(super) fn scenario(name: String, source: Source, catalog: Catalog) -> Read<Scenario> {
    let top = Table::top(source.clone());
    let format = top.integer("format", FORMAT, 1..=u32::MAX)?;
    if format > FORMAT {
        return Err(top.error(
            "format",
            format!("format {format} needs a newer caplab; this one reads format {FORMAT}"),
        ));
    }
    let hosts = top.hosts()?;
    let duration = duration(&top)?;
    let workload = workload(&top, &catalog)?;
    let services = workload.services();
    let names: Vec<_> = services.iter().map(|it| it.name()).collect();

    let load = top.table("workload")?;
    let operations = operations(&top)?;

    let tables = top.tables("fault")?;
    if tables.len() > MOST_FAULTS {
        return Err(top.error(
            "fault",
            format!("a scenario may have {MOST_FAULTS} faults at most"),
        ));
    }
    let faults: Vec<_> = tables
        .iter()
        .map(|it| fault::read(it, &names))
        .collect::<Read<_>>()?;
    let chaos = top.table("chaos")?.list("kinds", str::parse::<Kind>)?;
    let chaos = top
        .has("chaos")
        .then(|| chaos.unwrap_or_else(|| workload.tolerance(hosts).kinds));

    let mut checks = workload.checks();
    checks.extend(services.iter().flat_map(|it| it.checks()));
    checks.extend([Check::Recovers, Check::NoPanic]);
    checks.sort();
    checks.dedup();
    let kinds: Vec<_> = faults
        .iter()
        .map(|it| it.kind())
        .chain(chaos.iter().flatten().copied())
        .collect();
    let (topology, tolerance) = (Topology::new(hosts, &names), workload.tolerance(hosts));
    let recovers = services.iter().enumerate().all(|(number, service)| {
        let drawn = chaos.as_deref().unwrap_or_default();
        service.recovers_from(&Damage::to_service(
            number, &topology, &tolerance, &faults, drawn,
        ))
    });
    let promised = |check: &Check| {
        workload.promises(*check, &kinds) && (recovers || *check != Check::Recovers)
    };
    let promises = check_list(&top, "promises", &checks)?;
    let mut promises =
        promises.unwrap_or_else(|| checks.iter().copied().filter(promised).collect());
    promises.push(Check::NoPanic);
    promises.sort();
    promises.dedup();

    let bugs: Vec<_> = services.iter().flat_map(|it| it.bugs()).collect();
    let plant = |name: &str| {
        find_name(
            "bug",
            name,
            bugs.iter().map(|it| (it.name, it.name.to_owned())),
        )
        .map_err(|unknown| {
            match find_name(
                "bug",
                name,
                catalog.bugs().iter().map(|it| (it.name, it.scenario)),
            ) {
                Ok(scenario) => format!(
                    "`{name}` is in a service that this workload does not run; try {scenario}"
                ),
                Err(_) => unknown.to_string(),
            }
        })
    };
    let plants = top.list("plant", plant)?.unwrap_or_default();
    let scenario = Scenario {
        name,
        description: top.text("description")?.unwrap_or_default().to_owned(),
        seed: top.integer("seed", 1, 0..=Scenario::LARGEST_SEED)?,
        duration,
        recovery_time: Some(top.duration("recovery_time", USUAL_RECOVERY, MILLISECOND..=HOUR)?)
            .filter(|_| top.has("recovery_time")),
        hosts,
        clients: top.clients()?,
        operations,
        timeout: load.duration("timeout", Duration::from_secs(5), MILLISECOND..=HOUR)?,
        demonstrates: check_list(&top, "demonstrates", &checks)?.unwrap_or_default(),
        checks,
        promises,
        plants,
        faults,
        swarm: swarm(&top, chaos.is_some())?,
        shared_cluster: None,
        chaos,
        workload,
        source: Arc::new(source),
        settings: top.settings().into(),
        catalog,
    };
    top.refuse_unknown_keys()?;
    scenario.check_timeouts(&top)?;
    Ok(scenario)
}

fn duration(top: &Table) -> Read<Duration> {
    top.duration(
        "duration",
        Duration::from_secs(60),
        MILLISECOND..=LONGEST_RUN,
    )
}

/// How many operations the scenario of the table `top` schedules.
pub(crate) fn operations(top: &Table) -> Read<u64> {
    let load = top.table("workload")?;
    let rate = load.number("rate", 50.0, 0.001..=1e6)?;
    let operations = (rate * duration(top)?.as_secs_f64()).round().max(1.0);
    if operations > MOST_OPERATIONS as f64 {
        let excess = format!(
            "`rate` times `duration` is {operations} operations; the limit is {MOST_OPERATIONS}"
        );
        return Err(if load.has("rate") {
            load.error("rate", excess)
        } else {
            top.error("duration", excess)
        });
    }
    Ok(operations as u64)
}

fn workload(top: &Table, catalog: &Catalog) -> Read<Arc<dyn Workload>> {
    let example = "kind = \"queue\" under [workload]";
    if !top.has("workload") {
        return Err(top.missing("workload", example));
    }
    let table = top.table("workload")?;
    let kind = table
        .text("kind")?
        .ok_or_else(|| table.missing("kind", example))?;
    let read = find_name("workload", kind, catalog.workloads.iter().cloned());
    let workload = read.map_err(|error| table.error("kind", error))?(top)?;

    // The table of a role that this workload does not run is allowed, and checked all the same.
    // It is enough that one workload could run with it.
    let own = top.asked_tables();
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for (_, read) in &catalog.workloads {
        let apart = top.apart();
        let outcome = read(&apart);
        for name in apart.asked_tables() {
            if !own.contains(&name) {
                top.adopt(&apart, &name);
                match &outcome {
                    Ok(_) => accepted.push(name),
                    Err(error) => refused.push((name, error.clone())),
                }
            }
        }
    }
    refused.retain(|(name, _)| top.has(name) && !accepted.contains(name));
    match refused.into_iter().next() {
        Some((_, error)) => Err(error),
        None => Ok(workload),
    }
}

fn swarm(top: &Table, default: bool) -> Read<Swarm> {
    match top.flag("swarm", default) {
        Ok(true) => Ok(Swarm::On),
        Ok(false) => Ok(Swarm::Off),
        Err(error) => {
            let seed = top.integer("swarm", 0, 0..=Scenario::LARGEST_SEED);
            seed.map(Swarm::Pinned).or(Err(error))
        }
    }
}

fn check_list(top: &Table, key: &str, fitting: &[Check]) -> Read<Option<Vec<Check>>> {
    top.list(key, |name| {
        let check: Check = name.parse().map_err(|error| format!("{error}"))?;
        if !fitting.contains(&check) {
            let names: Vec<_> = fitting.iter().map(|it| it.name()).collect();
            return Err(format!(
                "`{check}` does not fit this workload, which has: {}",
                names.join(", ")
            ));
        }
        Ok(check)
    })
}
