//! Faults among Maelstrom's nodes. A node is called `n0` upward, and is never parted from its
//! clients, so to a fault it is the same as its host.

use caplab_faults::{Fault, Rank, Target, Topology, UnknownName};
use caplab_settings::Table;

use crate::ScenarioError;

/// Reads a target, which may be a node's name.
pub(super) fn target(text: &str, topology: &Topology) -> Result<Target, UnknownName> {
    let (hosts, names) = (1..=topology.hosts(), topology.services().iter());
    let is_named = |host: &usize| topology.host_name(*host).eq_ignore_ascii_case(text.trim());
    if let Some(host) = hosts.clone().find(is_named) {
        return Ok(Target::Host(host));
    }
    let names = Vec::from_iter(names.map(String::as_str));
    let target = Target::parse(text, topology.hosts(), &names);
    if !topology.has_nodes() || target.as_ref().is_ok_and(|it| *it != Target::Clients) {
        return target;
    }
    let others = ["all", "node:leader", "node:follower", "trigger"].map(str::to_owned);
    let valid = hosts.map(|it| topology.host_name(it)).chain(others);
    Err(UnknownName::new("target", text, valid))
}

/// For nodes that tell no roles: refuses a fault that could never find its target.
pub(super) fn refuse_ranks(table: &Table, fault: &Fault) -> Result<(), ScenarioError> {
    let needs_roles = |target: &Target| target.is_by_role() && !target.needs_cue();
    let advice = "to aim at a leader or a follower, give `[node]` the key `roles`";
    match fault.targets.iter().chain(&fault.from).any(needs_roles) {
        true => Err(table.error("targets", advice)),
        false => Ok(()),
    }
}

/// `fault`, with each node's host in the place of the node.
pub(super) fn on_hosts(mut fault: Fault) -> Fault {
    for target in fault.targets.iter_mut().chain(&mut fault.from) {
        *target = match target.clone() {
            Target::Process(_, host) => Target::Host(host),
            Target::Ranked(_, Rank::All) => Target::All,
            Target::Ranked(service, rank) => Target::RankedHost(service, rank),
            Target::Trigger => Target::TriggerHost,
            other => other,
        };
    }
    fault
}

/// The keys of the `[[fault]]` table of `fault`, with its hosts called as `topology` calls them.
pub(super) fn written(fault: &Fault, topology: &Topology) -> String {
    let text = toml::to_string(fault).expect("a fault is a plain table");
    let rename = |text: String, target: &Target| {
        let name = topology.target_name(target);
        text.replace(&format!("\"{target}\""), &format!("\"{name}\""))
    };
    fault.targets.iter().chain(&fault.from).fold(text, rename)
}
