//! The keys that repeat a fault: `every`, `times` and `rolling`.
//!
//! Each repetition becomes a fault of its own. So it finds its targets when it starts, has its own
//! line in a report, and can be removed alone when a failure is shrunk.

use std::time::Duration;

use caplab_faults::{Fault, Kind, Rank, Start, Target, Topology};
use caplab_settings::Table;
use humantime::format_duration;

use super::{LONGEST_RUN, MILLISECOND, table::Read};

const MOST_TIMES: u32 = 1_000;

/// The repetitions that `table` asks for, in a load of `duration`. Most often that is `first` alone.
pub(super) fn read(
    table: &Table,
    first: Fault,
    topology: &Topology,
    duration: Duration,
) -> Read<Vec<Fault>> {
    let parse = |text| table.parse_duration("every", text, MILLISECOND..=LONGEST_RUN);
    let every = table.duration_text("every")?.map(parse).transpose()?;
    let times = Some(table.integer("times", 1, 1..=MOST_TIMES)?).filter(|_| table.has("times"));
    let is_rolling = table.flag("rolling", false)?;
    let key = match (every, times, is_rolling) {
        (None, None | Some(1), false) => return Ok(vec![first]),
        (Some(_), ..) => "every",
        (None, _, true) => "rolling",
        (None, _, false) => "times",
    };
    let Start::At(start) = first.at else {
        return Err(table.error(key, "a fault at `recovery` happens once, and cannot repeat"));
    };
    if every.is_none() && first.on.is_none() {
        let advice = "the time from one start to the next; write for example every = \"10s\"";
        return Err(table.error(key, format!("`{key}` needs `every`, {advice}")));
    }
    let turns = match is_rolling {
        true => turns(table, &first.targets, topology)?,
        false => vec![first.targets.clone()],
    };
    let times = match (times, every) {
        (Some(times), _) => times,
        (None, Some(every)) if !is_rolling => until_the_end(table, every, start, duration)?,
        (None, _) => turns.len() as u32,
    };
    if let Some(every) = every {
        if start + every * (times - 1) > LONGEST_RUN {
            let longest = format_duration(LONGEST_RUN);
            let excess = format!("the last of {times} repetitions would start after {longest}");
            return Err(table.error("every", format!("{excess}, the longest `duration`")));
        } else if times as usize > turns.len() {
            refuse_overlap(table, &first, every * turns.len() as u32)?;
        }
    }
    let repetition = |(number, targets): (u32, &Vec<Target>)| {
        let mut fault = first.clone();
        fault.targets.clone_from(targets);
        match every {
            Some(every) => fault.at = Start::At(start + every * number),
            None => fault.skip = fault.skip.saturating_add(number),
        }
        fault
    };
    Ok((0..times)
        .zip(turns.iter().cycle())
        .map(repetition)
        .collect())
}

/// How many repetitions start before the load ends.
fn until_the_end(table: &Table, every: Duration, start: Duration, end: Duration) -> Read<u32> {
    let times = (end.saturating_sub(start).as_nanos()).div_ceil(every.as_nanos());
    if times > MOST_TIMES.into() {
        let excess = format!("this fault would happen {times} times before the load ends");
        let advice = "make `every` longer, or give `times`";
        return Err(table.error(
            "every",
            format!("{excess}, and the limit is {MOST_TIMES}; {advice}"),
        ));
    }
    Ok((times as u32).max(1))
}

/// The targets of each turn of a rolling fault. A group of hosts or processes takes a turn for each.
fn turns(table: &Table, targets: &[Target], topology: &Topology) -> Read<Vec<Vec<Target>>> {
    let (hosts, mut turns) = (1..=topology.hosts(), Vec::new());
    for target in targets {
        match target {
            Target::All | Target::RankedHost(_, Rank::All) => {
                turns.extend(hosts.clone().map(Target::Host));
            }
            Target::Ranked(service, Rank::All) => {
                turns.extend(hosts.clone().map(|it| Target::Process(service.clone(), it)));
            }
            Target::Region(name) => {
                let region = topology.regions().named(name).into_iter();
                turns.extend(region.flat_map(|it| &it.hosts).copied().map(Target::Host));
            }
            Target::Clients
            | Target::Ranked(_, Rank::Followers)
            | Target::RankedHost(_, Rank::Followers) => {
                let advice = "name hosts, processes or regions, or `all`";
                let message = format!("`rolling` cannot take `{target}` one at a time; {advice}");
                return Err(table.error("targets", message));
            }
            _ => turns.push(target.clone()),
        }
    }
    if turns.len() > MOST_TIMES as usize {
        let message = format!("`rolling` can take {MOST_TIMES} targets at most");
        return Err(table.error("targets", message));
    }
    Ok(turns.into_iter().map(|it| vec![it]).collect())
}

/// Refuses a fault that is still in force when it comes back to the same targets after `period`,
/// since only its first repetition would do anything.
fn refuse_overlap(table: &Table, fault: &Fault, period: Duration) -> Read<()> {
    let kind = fault.kind();
    let adds_up = matches!(
        kind,
        Kind::Latency | Kind::PacketLoss | Kind::SlowDisk | Kind::ClockSkew
    );
    let may_move = fault
        .targets
        .iter()
        .chain(&fault.from)
        .any(Target::is_by_role);
    if kind.is_instant() || adds_up || may_move || fault.length.is_some_and(|it| it < period) {
        return Ok(());
    }
    let (key, period) = (
        fault.length.map_or("every", |_| "for"),
        format_duration(period),
    );
    let flaw = format!("this {kind} would not have ended when it repeats after {period}");
    Err(table.error(
        key,
        format!("{flaw}; give it a `for` that is shorter than that"),
    ))
}
