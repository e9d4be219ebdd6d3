//! The system under test, as a scenario file sets it up.

use std::{sync::Arc, time::Duration};

use caplab_env::Probe;
use caplab_faults::{Fault, Kind, Regions, Topology};
use caplab_history::Check;
use caplab_report::Varied;
use caplab_settings::{canonical, find_name};
use caplab_sim::Hardware;

use super::{Table, hardware, network, swarm::Knob, table::Read};
use crate::{Catalog, Damage, Invariant, Programs, Service, Workload};

/// All that can depend on what swarm testing draws.
pub(crate) struct System {
    pub(crate) workload: Arc<dyn Workload>,
    /// The workload's, or the programs that stand in their place.
    pub(crate) services: Vec<Arc<dyn Service>>,
    pub(crate) hardware: Hardware,
    pub(crate) regions: Regions,
    /// Operations start only at multiples of this time, so that they come in bursts.
    pub(crate) burst: Duration,
    pub(super) knobs: Vec<Knob>,
}

impl System {
    pub(crate) fn read(top: &Table, catalog: &Catalog) -> Read<Self> {
        let first_kind = catalog.workloads.first().map_or("mine", |it| it.0);
        let first_kind = if top.has_nodes() {
            "lin-kv"
        } else {
            first_kind
        };
        let example = &format!("kind = \"{first_kind}\" under [workload]");
        if !top.has("workload") {
            return Err(top.missing("workload", example));
        }
        let table = top.table("workload")?;
        let kind = table
            .text("kind")?
            .ok_or_else(|| table.missing("kind", example))?;
        let read = find_name("workload", kind, catalog.workloads.iter().cloned());
        let bursts = [0, 0, 50, 400].map(Duration::from_millis);
        let workload = read.map_err(|error| table.error("kind", error))?(top)?;
        let services = services(top, &*workload)?;
        Ok(Self {
            regions: network::read(top, &places(&services, top.hosts()?))?,
            services,
            workload,
            hardware: hardware::read(top)?,
            burst: table.vary("burst", Duration::ZERO, &bursts)?,
            knobs: top.knobs.take(),
        })
    }

    pub(crate) fn has_programs(&self) -> bool {
        self.services.iter().any(|it| it.is_program())
    }

    pub(super) fn topology(&self, hosts: usize) -> Topology {
        places(&self.services, hosts).in_regions(self.regions.clone())
    }

    /// What distance adds to a message between the farthest hosts, one way.
    pub(super) fn longest_latency(&self) -> Duration {
        self.regions.longest().map_or(Duration::ZERO, |it| it.time)
    }

    /// The rare paths that its services and its clients declare.
    pub(crate) fn probes(&self) -> Vec<&'static Probe> {
        let of_services = self.services.iter().flat_map(|it| it.probes());
        of_services.chain(self.workload.probes()).collect()
    }

    /// The speeds and sizes that are not usual.
    pub(crate) fn varied(&self) -> Vec<Varied> {
        let mut varied = Vec::from_iter(self.knobs.iter().filter_map(Knob::varied));
        varied.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        varied
    }

    /// Each check, and whether the settings promise it under `faults` and the kinds of `chaos`.
    pub(super) fn standings(
        &self,
        hosts: usize,
        faults: &[Fault],
        chaos: &[Kind],
    ) -> Vec<(Check, bool)> {
        let (topology, tolerance) = (self.topology(hosts), self.workload.tolerance(hosts));
        let recovers = self.services.iter().enumerate().all(|(number, service)| {
            let damage = Damage::to_service(number, &topology, &tolerance, faults, chaos);
            service.recovers_from(&damage)
        });
        let kinds = Vec::from_iter(faults.iter().map(Fault::kind).chain(chaos.iter().copied()));
        let standing = |it: Invariant| {
            let is_promised = it.is_promised && (recovers || it.check != Check::Recovers);
            (it.check, is_promised)
        };
        self.invariants(&kinds).into_iter().map(standing).collect()
    }

    /// Every check of a run with these kinds of fault, in the order of reports.
    pub(crate) fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let workload = &self.workload;
        let mut names = workload.checks();
        names.extend(self.services.iter().flat_map(|it| it.checks()));
        names.extend([Check::Recovers, Check::NoPanic]);
        names.sort_unstable();
        names.dedup();
        let by_name = |check| {
            let judge = workload.clone();
            Invariant::of_the_runner(check).unwrap_or_else(|| {
                Invariant::of_history(check, move |evidence| judge.judge(check, evidence))
            })
        };
        let mut all = workload.invariants(faults);
        all.extend(self.services.iter().flat_map(|it| it.invariants(faults)));
        all.extend(names.into_iter().map(by_name));
        for invariant in &mut all {
            invariant.is_promised &= workload.promises(invariant.check, faults);
            if invariant.check == Check::NoPanic && self.has_programs() {
                invariant.demand = "No program panics, or ends by itself".to_owned();
            }
        }
        all.sort_unstable_by_key(|it| it.check);
        all
    }
}

fn places(services: &[Arc<dyn Service>], hosts: usize) -> Topology {
    let names = Vec::from_iter(services.iter().map(|it| it.name()));
    let topology = Topology::new(hosts, &names);
    match services.iter().any(|it| it.is_node()) {
        true => topology.of_nodes(),
        false => topology,
    }
}

fn services(top: &Table, workload: &dyn Workload) -> Read<Vec<Arc<dyn Service>>> {
    // A workload that reads such a table itself gives it its meaning.
    let is_taken = |table| top.asked_tables().iter().any(|it| it == table);
    if top.has_nodes() && !is_taken("node") {
        let advice = "`[node]` needs one of Maelstrom's workloads, such as `lin-kv`";
        return Err(top.table("workload")?.error("kind", advice));
    }
    if is_taken("server") || !top.keys().any(|it| it == "server") {
        return Ok(workload.services());
    }
    let advice = "`[server]` needs caplab's feature `programs`; add it in Cargo.toml";
    let programs = Programs::linked().ok_or_else(|| top.error("server", advice))?;
    (programs.replace)(top, workload.services())
}

/// Refuses a name that could not tell its check from the others, in a file or in a result.
pub(super) fn check_names(top: &Table, invariants: &[Invariant]) -> Read<()> {
    let mut names = Vec::new();
    for Invariant { check, .. } in invariants {
        let name = canonical(check.name());
        let flaw = if name.is_empty() {
            "an invariant with no name".to_owned()
        } else if names.contains(&name) {
            format!("two checks called `{check}`; give your invariant another name")
        } else {
            names.push(name);
            continue;
        };
        let table = top.table("workload")?;
        return Err(table.error("kind", format!("this workload has {flaw}")));
    }
    Ok(())
}

/// The table of a role that this workload does not run is allowed, and checked all the same. It is
/// enough that one workload of `catalog` could run with it.
pub(super) fn check_other_tables(top: &Table, catalog: &Catalog) -> Read<()> {
    let own = top.asked_tables();
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for (_, read) in &catalog.workloads {
        let apart = Table::around(top.apart());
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
    refused.into_iter().next().map_or(Ok(()), |it| Err(it.1))
}
