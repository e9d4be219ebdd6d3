//! The `[network]` table: regions, and the latencies between them.

use std::time::Duration;

use caplab_faults::{Latency, Region, Regions, Topology, UnknownName};
use caplab_settings::{Setting, Source, canonical};
use humantime::format_duration;
use toml::Value;

use super::{Scenario, Table, table::Read};

const LONGEST_LATENCY: Duration = Duration::from_secs(10);
const LONGEST_NAME: usize = 32;
/// What the dotted key of every latency begins with.
const LATENCY_PREFIX: &str = "network.latency.";

/// Reads the regions of the hosts of `topology`.
pub(super) fn read(top: &Table, topology: &Topology) -> Read<Regions> {
    let network = top.table("network")?;
    let members = inline_table(&network, "regions", "{ east = [1, 2], west = [3] }")?;
    let times = inline_table(&network, "latency", "{ \"east-west\" = \"35ms\" }")?;
    let mut regions = Regions::default();
    for name in members.keys() {
        let region = region(&members, name, &regions, topology)?;
        regions.all.push(region);
    }
    regions.all.sort_by_key(|it| it.hosts[0]);
    for key in times.keys() {
        let latency = latency(&times, key, &regions)?;
        regions.latencies.push(latency);
    }
    Ok(regions)
}

fn inline_table(network: &Table, key: &str, example: &str) -> Read<Table> {
    let advice = || format!("`{key}` must be a table; write for example {key} = {example}");
    network.table(key).map_err(|_| network.error(key, advice()))
}

fn region(table: &Table, name: &str, known: &Regions, topology: &Topology) -> Read<Region> {
    let refuse = |message: String| Err(table.error(name, message));
    let is_plain = |it: char| it.is_alphanumeric() || matches!(it, '-' | '_');
    if !(1..=LONGEST_NAME).contains(&name.chars().count()) || !name.chars().all(is_plain) {
        return refuse(format!(
            "a region's name must be 1 to {LONGEST_NAME} letters, digits, `-` and `_`"
        ));
    }
    let is_namesake = |it: &&Region| canonical(&it.name) == canonical(name);
    if let Some(Region { name: other, .. }) = known.all.iter().find(is_namesake) {
        return refuse(format!("`{other}` and `{name}` name the same region"));
    }
    let listed = match table.get(name)? {
        Some(Value::Array(items)) => items,
        single => Vec::from_iter(single),
    };
    let mut hosts = Vec::new();
    for value in &listed {
        let Some(host) = host(value, topology) else {
            let (count, shown) = (topology.hosts(), value.to_string());
            let shown = String::from_iter(shown.chars().take(LONGEST_NAME));
            return refuse(format!(
                "region `{name}` lists {shown}, which is not a host; \
                 `hosts` is {count}, so write numbers from 1 to {count}"
            ));
        };
        if let Some(Region { name: other, .. }) = known.of_host(host) {
            return refuse(format!(
                "host {host} is in both `{other}` and `{name}`; a host can be in only one region"
            ));
        } else if hosts.contains(&host) {
            return refuse(format!("region `{name}` lists host {host} twice"));
        }
        hosts.push(host);
    }
    if hosts.is_empty() {
        return refuse(format!("region `{name}` has no hosts"));
    }
    hosts.sort_unstable();
    let name = name.to_owned();
    Ok(Region { name, hosts })
}

/// The host that `value` gives by its number or by its name.
fn host(value: &Value, topology: &Topology) -> Option<usize> {
    (1..=topology.hosts()).find(|host| match value {
        Value::Integer(number) => usize::try_from(*number) == Ok(*host),
        Value::String(text) => {
            let names = [
                host.to_string(),
                format!("host-{host}"),
                topology.host_name(*host),
            ];
            names.contains(&canonical(text))
        }
        _ => false,
    })
}

fn latency(table: &Table, key: &str, regions: &Regions) -> Read<Latency> {
    let refuse = |message: String| Err(table.error(key, message));
    let [one, other] = match pairs(key, regions)[..] {
        [pair] => pair,
        [] => return refuse(why_no_pair(key, regions)),
        [[a, b], [c, d], ..] => {
            return refuse(format!(
                "`{key}` could join `{a}` and `{b}`, or `{c}` and `{d}`; rename a region"
            ));
        }
    };
    if one == other {
        return refuse(format!(
            "`{key}` names one region twice; within a region, `hardware.network_delay` applies"
        ));
    } else if regions.latencies.iter().any(|it| it.joins(one, other)) {
        return refuse(format!(
            "the latency between `{one}` and `{other}` is given twice; \
             one value serves both directions"
        ));
    }
    Ok(Latency {
        between: [one, other].map(str::to_owned),
        time: table.duration(key, Duration::ZERO, Duration::ZERO..=LONGEST_LATENCY)?,
    })
}

/// Each way to read `key` as two regions. A region's own name may have hyphens too.
fn pairs<'a>(key: &str, regions: &'a Regions) -> Vec<[&'a str; 2]> {
    let pair = |[one, other]: [String; 2]| Some([find(&one, regions)?, find(&other, regions)?]);
    halves(key).into_iter().filter_map(pair).collect()
}

/// `key`, cut in two at each of its hyphens. Word processors turn a hyphen into a dash.
fn halves(key: &str) -> Vec<[String; 2]> {
    let key = canonical(key).replace(['–', '—'], "-");
    let cut = |(at, _)| [&key[..at], &key[at + 1..]].map(canonical);
    key.match_indices('-')
        .take(2 * LONGEST_NAME)
        .map(cut)
        .collect()
}

fn find<'a>(name: &str, regions: &'a Regions) -> Option<&'a str> {
    let mut names = regions.all.iter().map(|it| it.name.as_str());
    names.find(|it| canonical(it) == name)
}

fn why_no_pair(key: &str, regions: &Regions) -> String {
    let names = Vec::from_iter(regions.all.iter().map(|it| it.name.as_str()));
    let stranger = halves(key).into_iter().find_map(|[one, other]| {
        match (find(&one, regions), find(&other, regions)) {
            (Some(_), _) => Some(other),
            (_, Some(_)) => Some(one),
            _ => None,
        }
    });
    match (stranger, &names[..]) {
        (Some(stranger), _) => UnknownName::new("region", &stranger, names).to_string(),
        (None, [one, other, ..]) => {
            format!("`{key}` must be two regions with a hyphen between, such as \"{one}-{other}\"")
        }
        (None, _) => format!(
            "`{key}` needs its two regions; \
             write for example regions = {{ east = [1, 2], west = [3] }}"
        ),
    }
}

/// The dotted `key` of a `--set`, with a pair of regions spelled as `source` spells it. A change to
/// `west-east` then replaces `east-west`, and does not repeat it.
pub(super) fn key_in(source: &Source, key: &str, regions: &Regions) -> String {
    let Some(typed) = key.trim().strip_prefix(LATENCY_PREFIX) else {
        return key.to_owned();
    };
    let typed = typed.trim_matches(['"', '\'']);
    let is_same_pair = |known: &&str| match (&pairs(known, regions)[..], &pairs(typed, regions)[..])
    {
        (&[[a, b]], &[wanted]) => wanted == [a, b] || wanted == [b, a],
        _ => false,
    };
    let known = keys(source, "latency").find(is_same_pair);
    format!("{LATENCY_PREFIX}{}", known.unwrap_or(typed))
}

impl Table {
    /// The round trip between the scenario's two farthest regions, for a default that depends on it.
    pub fn longest_round_trip(&self) -> Read<Duration> {
        let topology = match Topology::new(self.hosts()?, &[]) {
            hosts if self.has_nodes() => hosts.of_nodes(),
            hosts => hosts,
        };
        let regions = read(&Self::around(self.top.clone()), &topology)?;
        Ok(regions.longest().map_or(Duration::ZERO, |it| 2 * it.time))
    }
}

impl Scenario {
    /// The dotted keys that its file has in one `table` of `[network]`.
    pub(crate) fn network_keys(&self, table: &str) -> Vec<String> {
        let dotted = |key| format!("network.{table}.{key}");
        keys(&self.source, table).map(dotted).collect()
    }
}

fn keys<'a>(source: &'a Source, table: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let table = (source.document.get("network")).and_then(|it| it.get(table)?.as_table());
    table
        .into_iter()
        .flat_map(|it| it.keys())
        .map(String::as_str)
}

/// The dotted key of `latency`.
pub(super) fn key_of(latency: &Latency) -> String {
    format!("{LATENCY_PREFIX}{}", latency.between.join("-"))
}

/// `latency` as one of [`Scenario::settings`].
pub(super) fn setting(latency: &Latency) -> Setting {
    let text = |time| format_duration(time).to_string();
    Setting {
        key: key_of(latency),
        value: text(latency.time),
        choices: Vec::new(),
        range: Some([Duration::ZERO, LONGEST_LATENCY].map(text)),
    }
}
