//! The report of histories that were checked on their own.

use std::fmt::{Display, Write};

use caplab_history::Finding;
use serde_json::json;

use super::{Report, witness};
use crate::{
    Verdict,
    text::{count, counted, listed},
};

const MOST_FILES: usize = 2_000;
/// The worst comes first, here and in the report.
const RESULTS: [&str; 4] = ["invalid", "unreadable", "unknown", "valid"];

type Checked = (String, Result<(usize, Finding), String>);

fn rank((_, outcome): &Checked) -> usize {
    match outcome {
        Ok((_, Finding::Violated(_))) => 0,
        Err(_) => 1,
        Ok((_, Finding::Unknown(_))) => 2,
        Ok((_, Finding::Held)) => 3,
    }
}

impl Report {
    /// Each history's name, with its number of operations and what `model` found in it, or why it
    /// could not be read.
    pub fn of_histories(model: impl Display, histories: impl IntoIterator<Item = Checked>) -> Self {
        let mut histories = Vec::from_iter(histories);
        histories.sort_by_cached_key(rank);
        let verdict = match histories.first().map(rank) {
            Some(0) => Verdict::Fail,
            Some(3) => Verdict::Pass,
            _ => Verdict::Unknown,
        };
        let groups = histories.chunk_by(|one, next| rank(one) == rank(next));
        let totals = listed(
            groups.map(|it| format!("{} {}", count(it.len() as u64), RESULTS[rank(&it[0])])),
        );
        let judged = |operations: usize| {
            format!(
                "{}, judged as {model}",
                counted(operations as u64, "operation")
            )
        };
        let mut plain = String::new();
        for history in &histories {
            let _ = write!(plain, "{}: {}", history.0, RESULTS[rank(history)]);
            if let Ok((operations, _)) = history.1 {
                let _ = write!(plain, " ({})", judged(operations));
            }
            plain.push('\n');
        }
        let operations = histories.iter().flat_map(|it| &it.1).map(|it| it.0).sum();
        let headline = format!("Histories: {totals} ({})", judged(operations));
        Self::fitted("Checked histories", &plain, |allowance| {
            let shown = allowance.first(&histories, MOST_FILES, "files");
            let describe = |history: &Checked| {
                let (remark, witness) = match &history.1 {
                    Err(remark) | Ok((_, Finding::Unknown(remark))) => (Some(remark), None),
                    Ok((_, finding)) => (None, finding.witness()),
                };
                json!({
                    "file": allowance.text(&history.0),
                    "result": RESULTS[rank(history)],
                    "operations": history.1.as_ref().ok().map(|it| count(it.0 as u64)),
                    "remark": remark.map(|it| allowance.text(it)),
                    "witness": witness.map(|it| witness::describe(it, allowance)),
                })
            };
            let files: Vec<_> = shown.iter().map(describe).collect();
            json!({"kind": "check", "verdict": verdict, "headline": headline, "files": files})
        })
    }
}
