//! Turns a parsed file into a scenario, or says what is wrong with it.

use std::{path::Path, sync::Arc, time::Duration};

use caplab_faults::{Fault, Kind, Topology};
use caplab_history::Check;
use caplab_report::FORMAT;
use caplab_settings::{Source, canonical, find_name};

use super::{
    LONGEST_RUN, MILLISECOND, Origin, Scenario, Swarm, System, Table, fault, files, network, nodes,
    repeat, system, table::Read, waits::USUAL_RECOVERY,
};
use crate::{Catalog, ScenarioError, Service, run::PROBES};

const HOUR: Duration = Duration::from_secs(3_600);
const MOST_FAULTS: usize = 20_000;

pub(super) fn scenario(
    name: &str,
    mut source: Source,
    origin: Origin,
    catalog: &Catalog,
) -> Read<Scenario> {
    let mut top = Table::top(source.clone());
    if let (Origin::Argument, Some(folder)) = (origin, Path::new(&source.origin).parent()) {
        top.folder = folder.into();
    }
    let format = top.integer("format", FORMAT, 1..=u32::MAX)?;
    if format > FORMAT {
        return Err(top.error(
            "format",
            format!("format {format} needs a newer caplab; this one reads format {FORMAT}"),
        ));
    }
    let hosts = top.hosts()?;
    let duration = top.load_time()?;
    let system = System::read(&top, catalog)?;
    system::check_other_tables(&top, catalog)?;
    let workload = system.workload.clone();
    if system.has_programs() {
        source.insert(files::KEY, top.files()?.to_string_lossy()[..].into());
    }
    let services = system.services.clone();
    let topology = system.topology(hosts);

    let operations = top.operations()?;

    let faults = faults(&top, &system, &topology, duration)?;
    let chaos = chaos_kinds(&top, &system, hosts)?;
    let standings = system.standings(hosts, &faults, chaos.as_deref().unwrap_or_default());
    let invariants = system.invariants(&Vec::from_iter(faults.iter().map(Fault::kind)));
    system::check_names(&top, &invariants)?;
    let checks = Vec::from_iter(standings.iter().map(|it| it.0));
    let promised = standings.iter().filter(|it| it.1).map(|it| it.0);
    let promises = check_list(&top, "promises", &checks)?;
    let mut promises = promises.unwrap_or_else(|| promised.collect());
    for invariant in invariants.iter().filter(|it| it.needs_simulation()) {
        promises.retain(|it| *it != invariant.check || !system.has_programs());
    }
    promises.push(Check::NoPanic);
    promises.sort_unstable();
    promises.dedup();

    let bugs: Vec<_> = services.iter().flat_map(|it| it.bugs()).collect();
    let plant = |name: &str| {
        find_name(
            "bug",
            name,
            bugs.iter().map(|it| (it.name, it.name.to_owned())),
        )
        .map_err(|unknown| {
            let mut own = workload.services().into_iter();
            let has_it = |it: &Arc<dyn Service>| {
                (it.bugs().iter()).any(|it| canonical(it.name) == canonical(name))
            };
            if let Some(service) = own.find(has_it) {
                let service = service.name();
                return format!("`{name}` is a bug of our own {service}, which is not run here");
            }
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
    let mut scenario = Scenario {
        name: name.to_owned(),
        description: top.text("description")?.unwrap_or_default().to_owned(),
        seed: top.integer("seed", 1, 0..=Scenario::LARGEST_SEED)?,
        duration,
        recovery_time: Some(top.duration("recovery_time", USUAL_RECOVERY, MILLISECOND..=HOUR)?)
            .filter(|_| top.has("recovery_time")),
        hosts,
        clients: top.clients()?,
        operations,
        timeout: top.timeout()?,
        demonstrates: check_list(&top, "demonstrates", &checks)?.unwrap_or_default(),
        promises,
        standings: standings.into(),
        reaches: probe_list(&top, &system)?,
        has_drawn_hosts: false,
        plants,
        swarm: Swarm::read(&top, chaos.is_some())?,
        shared_cluster: None,
        is_about_faults: chaos.is_some() || !faults.is_empty(),
        faults,
        survey: Arc::default(),
        chaos,
        chaos_interval: chaos_interval(&top, duration)?,
        maker: None,
        system: Arc::new(system),
        source: Arc::new(source),
        origin,
        settings: Arc::default(),
        workload_keys: top.table("workload")?.asked_keys().into(),
        catalog: catalog.clone(),
    };
    let unlisted = scenario.system.knobs.iter().filter(|it| !it.is_listed);
    let mut settings = top.settings();
    settings.retain(|setting| unlisted.clone().all(|it| it.key != setting.key));
    settings.extend(topology.regions().latencies.iter().map(network::setting));
    scenario.settings = settings.into();
    top.refuse_unknown_keys()?;
    scenario.check_timeouts(&top)?;
    Ok(scenario)
}

/// The file's faults, with each repetition as a fault of its own.
fn faults(
    top: &Table,
    system: &System,
    topology: &Topology,
    duration: Duration,
) -> Read<Vec<Fault>> {
    let hides_roles = topology.has_nodes() && !system.services.iter().any(|it| it.has_leader());
    let (tables, mut faults) = (top.tables("fault")?, Vec::new());
    for (position, table) in tables.iter().enumerate() {
        if faults.len() + tables.len() - position > MOST_FAULTS {
            return Err(too_many_faults(top));
        }
        let first = fault::read(table, topology)?;
        if hides_roles {
            nodes::refuse_ranks(table, &first)?;
        }
        faults.extend(repeat::read(table, first, topology, duration)?);
    }
    match faults.len() > MOST_FAULTS {
        true => Err(too_many_faults(top)),
        false => Ok(faults),
    }
}

fn too_many_faults(top: &Table) -> ScenarioError {
    let limit = format!("a scenario may have {MOST_FAULTS} faults at most");
    top.error("fault", format!("{limit}, counting each repetition"))
}

pub(super) fn chaos_kinds(top: &Table, system: &System, hosts: usize) -> Read<Option<Vec<Kind>>> {
    let listed = top.table("chaos")?.list("kinds", str::parse::<Kind>)?;
    let tolerated = || system.workload.tolerance(hosts).kinds;
    Ok(top.has("chaos").then(|| listed.unwrap_or_else(tolerated)))
}

pub(super) fn chaos_interval(top: &Table, duration: Duration) -> Read<Option<Duration>> {
    let table = top.table("chaos")?;
    // A shorter one would draw too many faults.
    let shortest = Duration::from_millis(duration.as_millis().div_ceil(1_000) as u64);
    let parse = |text| table.parse_duration("interval", text, shortest..=LONGEST_RUN);
    table.duration_text("interval")?.map(parse).transpose()
}

fn probe_list(top: &Table, system: &System) -> Read<Vec<String>> {
    let declared = system.probes();
    let known = declared.iter().chain(PROBES).map(|it| (it.name, it.name));
    let probe = |name: &str| match find_name("probe", name, known.clone()) {
        // A `Test` reaches probes without declaring them.
        Err(_) if declared.is_empty() => Ok(name.to_owned()),
        found => found.map(str::to_owned),
    };
    Ok(top.list("reaches", probe)?.unwrap_or_default())
}

fn check_list(top: &Table, key: &str, fitting: &[Check]) -> Read<Option<Vec<Check>>> {
    let names = || fitting.iter().map(|it| it.name());
    top.list(key, |name| {
        find_name("check", name, names().zip(fitting.iter().copied())).map_err(|unknown| {
            let Ok(check) = name.parse::<Check>() else {
                return unknown.to_string();
            };
            let names = Vec::from_iter(names()).join(", ");
            format!("`{check}` does not fit this workload, which has: {names}")
        })
    })
}
