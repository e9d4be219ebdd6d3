//! The report's tiles, and the lines of figures at the end of the terminal text.

use std::collections::BTreeMap;

use crate::audit::Audit;
use crate::expected::Expected;
use crate::figure::Figure;
use crate::outputs::Shown;

/// The only group whose name has several words.
const BY_REGION: &str = "Median by region";

/// The words for the figure at `path`: those of its group, and its own.
fn label(path: &str) -> (String, String) {
    let (group, key) = path.split_once('.').unwrap();
    let group = match group {
        "ops" => "Operations".to_owned(),
        "median_by_region_ms" => BY_REGION.to_owned(),
        _ => group[..1].to_uppercase() + group[1..].trim_end_matches("_ms"),
    };
    let key = match key {
        "majority" | "minority" => format!("on the {key} side"),
        "reads" if group == "Staleness" => "reads served".to_owned(),
        _ => key.trim_end_matches("_ms").replace('_', " "),
    };
    (group, key)
}

fn present(expected: &Expected) -> impl Iterator<Item = (&String, &Figure)> {
    (expected.figures.iter()).filter(|(_, it)| !matches!(it, Figure::Absent))
}

pub(super) fn compare_tiles(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let operations = Figure::Count(expected.history.operations.len());
    let mut due = BTreeMap::from([("Operations".to_owned(), ("ops", operations))]);
    for (path, figure) in present(expected) {
        let (group, key) = label(path);
        let name = match (group.as_str(), key.as_str()) {
            ("Operations", _) | ("Latency", "max") => continue,
            ("Latency", "p50") => "Median latency".to_owned(),
            ("Latency", _) => "99th percentile".to_owned(),
            ("Availability", _) => format!("Served {key}"),
            ("Staleness", "reads served") => "Reads served".to_owned(),
            ("Staleness", "stale") => "Stale reads".to_owned(),
            ("Staleness", "p50") => "Median age of a stale read".to_owned(),
            ("Staleness", "max") => "Greatest age of a stale read".to_owned(),
            _ => format!("{group}: {key}"),
        };
        due.insert(name, (path, figure.clone()));
    }
    if let Some(slowest) = expected.failovers.iter().map(|it| it.took).max() {
        let name = match expected.failovers.len() {
            1 => "Failover".to_owned(),
            many => format!("Slowest of {many} failovers"),
        };
        due.insert(name, ("failover", Figure::Duration(slowest)));
    }

    for (name, value) in &shown.report.tiles {
        match due.remove(name) {
            Some((kind, figure)) => audit.text(&format!("tile {kind}"), value, &figure),
            None => audit.mismatch(format!("nothing works out the tile {name}: {value}")),
        }
    }
    for (name, (_, figure)) in due {
        audit.mismatch(format!("no tile shows {name}: {figure:?}"));
    }
}

pub(super) fn compare_terminal(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let mut due: Vec<_> = present(expected).map(|it| (label(it.0), it)).collect();
    let lines = (shown.terminal.lines())
        .skip_while(|it| !it.starts_with("Operations "))
        .take_while(|it| !it.starts_with("Run "));
    let mut failovers = Vec::new();
    for line in lines {
        let (name, parts) = match line.strip_prefix(BY_REGION) {
            Some(parts) => (BY_REGION, parts),
            None => line.split_once(' ').unwrap(),
        };
        let parts = parts.trim().split(", ");
        if name == "Failover" {
            failovers.extend(parts.filter(|it| *it != "none"));
            continue;
        }
        for part in parts {
            // Such as `12 failed` or `lost 12`.
            let value = |key: &str| part.strip_prefix(key).or(part.strip_suffix(key));
            let is_meant = |(group, key): &(String, String)| group == name && value(key).is_some();
            match due.iter().position(|it| is_meant(&it.0)) {
                Some(position) => {
                    let ((_, key), (path, figure)) = due.remove(position);
                    audit.text(
                        &format!("terminal {path}"),
                        value(&key).unwrap().trim(),
                        figure,
                    );
                }
                None => audit.mismatch(format!("nothing works out the terminal's {name} {part}")),
            }
        }
    }
    for (_, (path, figure)) in due {
        audit.mismatch(format!("the terminal does not show {path}: {figure:?}"));
    }

    audit.count(
        "terminal failovers",
        &failovers.len().to_string(),
        expected.failovers.len(),
    );
    for (time, failover) in failovers.iter().zip(&expected.failovers) {
        audit.text("terminal failover", time, &Figure::Duration(failover.took));
    }
}
