//! The lists of faults in the result, the report and the terminal text.

use serde_json::json;

use crate::audit::Audit;
use crate::expected::Expected;
use crate::figure::Figure;
use crate::history::{Fault, NEVER};
use crate::outputs::Shown;
use crate::wording::{find, is_time};

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let struck = |number| (expected.history.faults.iter()).find(|it| it.number == number);
    let planned = expected.settings.planned_faults;

    let listed = shown.result["faults"].as_array().unwrap();
    audit.json(
        "json faults planned",
        &listed.len().into(),
        &Figure::Count(planned),
    );
    for (number, entry) in listed.iter().enumerate() {
        let fault = struck(number);
        audit.claim(
            "json fault struck",
            entry["applied"] == fault.is_some(),
            entry,
        );
        if let Some(fault) = fault {
            audit.claim("json fault hit", entry["hit"] == json!(fault.near), entry);
            audit.json(
                "json fault start",
                &entry["start_s"],
                &Figure::Moment(fault.start),
            );
            audit.json("json fault end", &entry["end_s"], &end(fault));
        }
    }

    for entry in shown.report.faults.as_array().unwrap() {
        let fault = struck(entry["number"].as_u64().unwrap() as usize);
        audit.claim(
            "report fault struck",
            entry["applied"] == fault.is_some(),
            entry,
        );
        if let Some(fault) = fault {
            audit.json(
                "report fault start",
                &entry["start"],
                &Figure::Moment(fault.start),
            );
            audit.json("report fault end", &entry["end"], &end(fault));
        }
    }

    let lines = shown.terminal.lines().skip_while(|it| *it != "Faults");
    let mut lines: Vec<_> = lines.skip(1).take_while(|it| !it.is_empty()).collect();
    let more = lines.last().and_then(|it| find("  and {} more", it));
    lines.truncate(lines.len() - usize::from(more.is_some()));
    let unlisted = planned.saturating_sub(lines.len());
    audit.count(
        "terminal faults unlisted",
        more.map_or("0", |[it]| it),
        unlisted,
    );
    let mut unclaimed: Vec<_> = expected.history.faults.iter().collect();
    for line in lines.iter().filter(|it| !it.contains(" did nothing")) {
        let position = unclaimed.iter().position(|it| describes(line, it));
        audit.claim("terminal fault", position.is_some(), line);
        position.map(|it| unclaimed.remove(it));
    }
    if unclaimed.len() > unlisted {
        audit.mismatch(format!(
            "the terminal leaves out {} faults",
            unclaimed.len()
        ));
    }
}

fn end(fault: &Fault) -> Figure {
    match fault.end {
        NEVER => Figure::Absent,
        end => Figure::Moment(end),
    }
}

/// Whether a line such as `10.000 to  25.000 s  partition of host-3` is about `fault`.
fn describes(line: &str, fault: &Fault) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    let ends_so = match words[1..] {
        ["to", "the", "halt", ..] => fault.end == NEVER,
        ["to", end, ..] => is_time(end, fault.end),
        _ => fault.end == fault.start,
    };
    let direction = if fault.one_way { "one-way " } else { "" };
    let what = format!("  {direction}{} of {}", fault.kind, fault.near.join(", "));
    is_time(words[0], fault.start) && ends_so && line.contains(&what)
}
