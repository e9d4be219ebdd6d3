//! What programs wrote, for the report of a run.

use serde_json::{Value, json};

use super::Allowance;
use crate::{Recording, count, log::Line};

const MOST_LINES: usize = 8_000;
/// So many lines at each end of a log are kept before any other.
const EDGE: usize = 20;

pub(super) fn describe(run: &Recording, allowance: &mut Allowance) -> Vec<Value> {
    let (logs, focus) = (&run.record.output, run.focus() as i64);
    let share = MOST_LINES.div_ceil(logs.len().max(1));
    let mut described = Vec::new();
    for log in logs {
        if log.omitted > 0 {
            let (name, lines) = (&log.name, count(log.omitted));
            allowance.omit(format!(
                "{lines} lines in the middle of the output of {name} were not recorded."
            ));
        }
        let lines = Vec::from_iter(log.first.iter().chain(&log.last).enumerate());
        let middle = EDGE..lines.len().saturating_sub(EDGE);
        let distance = |(position, line): &(usize, &Line)| match middle.contains(position) {
            true => line.time.abs_diff(focus),
            false => 0,
        };
        let lines = allowance.nearest(lines, share, &format!("lines of {}", log.name), distance);
        let lines = (lines.iter()).map(|(_, it)| json!([it.seconds(), allowance.text(&it.text)]));
        described.push(json!({"name": log.name, "lines": lines.collect::<Vec<_>>()}));
    }
    described
}
