//! A run's figures in words: lines for the terminal, and tiles for a page.

use serde_json::Value;

use super::{count, percent, printable, time};
use crate::RunResult;

/// How many of a workload's own figures get a tile.
const MOST_MEASURES: usize = 24;

/// A name and a value.
type Figure = (String, String);

impl RunResult {
    pub(super) fn figure_lines(&self) -> Vec<Figure> {
        let [ok, failed, unknown] = [self.ops.ok, self.ops.failed, self.ops.unknown].map(count);
        let shares = self.shares().map(|(when, share)| format!("{share} {when}"));
        let latency = self.latency_ms;
        let latencies = [
            ("p50", latency.p50),
            ("p99", latency.p99),
            ("max", latency.max),
        ];
        let latencies =
            (latencies.into_iter()).filter_map(|(name, it)| Some(format!("{name} {}", time(it?))));
        let mut failovers: Vec<_> = self.failovers_ms.iter().copied().map(time).collect();
        if failovers.is_empty() {
            failovers.push("none".to_owned());
        }
        let line = |name: &str, parts: Vec<String>| (name.to_owned(), parts.join(", "));
        let mut lines = vec![
            line(
                "Operations",
                vec![format!("{ok} ok, {failed} failed, {unknown} unknown")],
            ),
            line("Availability", shares.collect()),
            line("Latency", latencies.collect()),
            line("Failover", failovers),
        ];
        for (name, parts) in self.measures() {
            let part = |(key, value): Figure| match (&*name, &*key) {
                ("Staleness", "reads") => format!("{value} reads served"),
                ("Staleness", "stale") => format!("{value} stale"),
                _ => format!("{key} {value}").trim_start().to_owned(),
            };
            lines.push(line(&name, parts.into_iter().map(part).collect()));
        }
        lines.retain(|(_, value)| !value.is_empty());
        lines
    }

    pub(crate) fn tiles(&self) -> Vec<Figure> {
        let mut tiles = vec![("Operations".to_owned(), count(self.ops.total()))];
        tiles.extend(
            self.shares()
                .map(|(when, it)| (format!("Served {when}"), it)),
        );
        let failover = match self.failovers_ms.len() {
            0 | 1 => "Failover".to_owned(),
            many => format!("Slowest of {many} failovers"),
        };
        let times = [
            ("Median latency".to_owned(), self.latency_ms.p50),
            ("99th percentile".to_owned(), self.latency_ms.p99),
            (failover, self.failovers_ms.iter().copied().reduce(f64::max)),
        ];
        tiles.extend((times.into_iter()).filter_map(|(name, it)| Some((name, time(it?)))));
        let measures = self.measures().flat_map(|(name, parts)| {
            parts.into_iter().map(move |(key, value)| match &*key {
                "" => (name.clone(), value),
                key => (tile_name(&name, key), value),
            })
        });
        tiles.extend(measures.take(MOST_MEASURES));
        tiles
    }

    fn shares(&self) -> impl Iterator<Item = (&'static str, String)> {
        let shares = self.availability;
        let all = [
            ("overall", Some(shares.overall)),
            ("during faults", shares.during_faults),
            ("on the majority side", shares.majority),
            ("on the minority side", shares.minority),
        ];
        (all.into_iter()).filter_map(|(when, share)| Some((when, percent(share?))))
    }

    /// The workload's own figures, each with its parts. A plain value is one part with no name.
    fn measures(&self) -> impl Iterator<Item = (String, Vec<Figure>)> {
        self.measures.iter().filter_map(|(name, value)| {
            let (name, parts) = match value.as_object() {
                Some(fields) => {
                    // The unit in a figure's name is that of each of its parts.
                    let (name, unit) = name
                        .strip_suffix("_ms")
                        .map_or((&**name, ""), |it| (it, "_ms"));
                    let mut fields = Vec::from_iter(fields);
                    // By name it would come before the percentiles.
                    fields.sort_by_key(|(key, _)| *key == "max");
                    if name == "staleness" {
                        // The counts of reads come before the ages of the stale ones.
                        fields.sort_by_key(|(key, _)| (key.ends_with("_ms"), *key == "max_ms"));
                    }
                    let parts = (fields.into_iter())
                        .filter_map(|(key, it)| measure(&format!("{key}{unit}"), it));
                    (name.replace('_', " "), parts.collect())
                }
                None => {
                    let (name, value) = measure(name, value)?;
                    (name, vec![(String::new(), value)])
                }
            };
            Some((super::capitalised(&name), parts))
        })
    }
}

/// A tile is read alone, where "Staleness: reads" would pass for the number of stale reads.
fn tile_name(measure: &str, part: &str) -> String {
    match (measure, part) {
        ("Staleness", "reads") => "Reads served".to_owned(),
        ("Staleness", "stale") => "Stale reads".to_owned(),
        ("Staleness", "p50") => "Median age of a stale read".to_owned(),
        ("Staleness", "max") => "Greatest age of a stale read".to_owned(),
        _ => format!("{measure}: {part}"),
    }
}

/// A value that is null was not measured, and is left out.
fn measure(key: &str, value: &Value) -> Option<Figure> {
    let (key, value) = match (key.strip_suffix("_ms"), value) {
        (_, Value::Null) => return None,
        (Some(key), Value::Number(number)) => (key, time(number.as_f64()?)),
        (_, Value::String(text)) if text.is_empty() => (key, "none".to_owned()),
        (_, Value::String(text)) => (key, printable(text)),
        _ => (key, value.as_u64().map_or_else(|| value.to_string(), count)),
    };
    Some((printable(key).replace('_', " "), value))
}
