//! The figures in `result.json`.

use crate::audit::Audit;
use crate::expected::Expected;
use crate::figure::Figure;
use crate::outputs::Shown;

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let result = &shown.result;
    for (path, figure) in &expected.figures {
        let (group, key) = path.split_once('.').unwrap();
        audit.json(&format!("json {path}"), &result[group][key], figure);
    }
    // A history does not show the rare paths that servers took.
    let groups = (result.as_object().unwrap().iter()).filter(|(name, _)| *name != "probes");
    for (group, figures) in groups {
        for key in figures.as_object().into_iter().flat_map(|it| it.keys()) {
            if !expected.figures.contains_key(&format!("{group}.{key}")) {
                audit.mismatch(format!("nothing works out {group}.{key}"));
            }
        }
    }

    let times = &result["failovers_ms"];
    let listed = times.as_array().unwrap().len();
    audit.json(
        "json failovers",
        &listed.into(),
        &Figure::Count(expected.failovers.len()),
    );
    for (position, failover) in expected.failovers.iter().enumerate() {
        audit.json(
            "json failover",
            &times[position],
            &Figure::Duration(failover.took),
        );
    }
}
