//! Reads a `[[fault]]` table.

use std::time::Duration;

use caplab_faults::{Cue, Effect, Fault, Kind, Offset, Start, Target, Topology};
use caplab_settings::{Table, canonical, find_name};

use super::{LONGEST_RUN, nodes};
use crate::ScenarioError;

const LONGEST_DELAY: Duration = Duration::from_secs(3_600);
const LARGEST_CLOCK_STEP: Duration = Duration::from_secs(10 * 31_557_600);

pub(super) fn read(table: &Table, topology: &Topology) -> Result<Fault, ScenarioError> {
    let services = &Vec::from_iter(topology.services().iter().map(String::as_str));
    let kind = table
        .text("kind")?
        .ok_or_else(|| table.missing("kind", "kind = \"partition\""))?;
    let kind: Kind = kind.parse().map_err(|error| table.error("kind", error))?;
    let any_time = Duration::ZERO..=LONGEST_RUN;
    let at = match table.duration_text("at")? {
        None => Start::At(Duration::ZERO),
        Some(text) if canonical(text) == "recovery" => Start::Recovery,
        Some(text) => Start::At(table.parse_duration("at", text, any_time.clone())?),
    };
    let targets = |key| {
        let targets = table.list(key, |text| target(text, topology))?;
        match &targets {
            Some(list) if list.is_empty() => {
                Err(table.error(key, format!("`{key}` names nothing")))
            }
            Some(list) if list.iter().any(Target::needs_cue) && !table.has("on") => {
                Err(table.error(key, "`trigger` needs `on`, the event that starts the fault"))
            }
            _ => Ok(targets),
        }
    };
    let example = format!("targets = [\"{}\"]", topology.host_name(1));
    let missing_targets = || table.missing("targets", &example);
    let mut fault = Fault::new(kind, at, targets("targets")?.ok_or_else(missing_targets)?);
    if table.has("for") {
        fault.length = Some(table.duration("for", Duration::ZERO, any_time.clone())?);
    }
    if let Some(cue) = table.text("on")? {
        if at == Start::Recovery {
            return Err(table.error("on", "a fault at `recovery` cannot wait for an event"));
        }
        fault.on = Some(Cue::parse(cue, services).map_err(|error| table.error("on", error))?);
        fault.skip = table.integer("skip", 0, 0..=u32::MAX)?;
        fault.after = table.duration("after", Duration::ZERO, any_time)?;
    }
    if kind.is_network() {
        fault.from = targets("from")?.unwrap_or_default();
    }
    read_parameters(table, &mut fault.effect)?;
    Ok(fault)
}

fn target(text: &str, topology: &Topology) -> Result<Target, String> {
    let regions = &topology.regions().all;
    let target = nodes::target(text, topology).map_err(|unknown| unknown.to_string());
    let is_name = |name: &str| {
        regions
            .iter()
            .any(|it| canonical(&it.name) == canonical(name))
    };
    match text.split_once(':') {
        _ if target.is_ok() => target,
        None if is_name(text) => Err(format!("`{text}` is a region; write \"region:{text}\"")),
        Some((word, _)) if canonical(word) != "region" => target,
        Some(_) if regions.is_empty() => Err(format!(
            "`{text}` needs a region; write for example regions = {{ east = [1, 2], west = [3] }} under [network]"
        )),
        Some((_, name)) => find_name(
            "region",
            name,
            regions.iter().map(|it| (&it.name, &it.name)),
        )
        .map(|name| Target::Region(name.clone()))
        .map_err(|unknown| unknown.to_string()),
        None => target,
    }
}

/// Replaces the usual parameters in `effect` by those that `table` gives.
fn read_parameters(table: &Table, effect: &mut Effect) -> Result<(), ScenarioError> {
    match effect {
        Effect::Partition { one_way } => *one_way = table.flag("one_way", *one_way)?,
        Effect::Latency { delay } | Effect::SlowDisk { delay } => {
            *delay = table.duration("delay", *delay, Duration::ZERO..=LONGEST_DELAY)?;
        }
        Effect::PacketLoss { share } => *share = table.number("share", *share, 0.0..=1.0)?,
        Effect::ClockSkew { offset, drift } => {
            *drift = table.number("drift", *drift, -0.9..=10.0)?;
            if let Some(text) = table.duration_text("offset")?.map(str::trim) {
                let size = text.trim_start_matches(['-', '−', '+']);
                let size =
                    table.parse_duration("offset", size, Duration::ZERO..=LARGEST_CLOCK_STEP)?;
                *offset = Offset::new(size, text.starts_with(['-', '−']));
            } else if table.has("drift") {
                *offset = Offset::default();
            }
        }
        Effect::DescriptorLimit { spare } => {
            *spare = table.integer("spare", *spare, 64..=10_000)?
        }
        Effect::ConnectionReset
        | Effect::Crash
        | Effect::Stop
        | Effect::Pause
        | Effect::PowerLoss
        | Effect::DiskFull
        | Effect::DiskError
        | Effect::DiskWipe
        | Effect::BitRot
        | Effect::FileTruncate
        | Effect::ForeignDisk => {}
    }
    Ok(())
}
