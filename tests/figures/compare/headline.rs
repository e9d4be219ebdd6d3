//! What a run leads with, in the report and at both ends of the terminal text.

use crate::audit::Audit;
use crate::expected::Expected;
use crate::outputs::Shown;
use crate::wording::numbers;

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    compare_text("report", &shown.report.headline, expected, audit);
    // The first paragraph has the name and the description.
    let paragraphs = shown.terminal.split("\n\n").skip(1);
    let is_faults = |it: &&str| it.starts_with("Faults") || it.starts_with("No faults");
    let verdict = shown.terminal.lines().filter_map(|it| {
        let (verdict, headline) = it.split_once(": ")?;
        matches!(verdict, "PASS" | "FAIL" | "UNKNOWN").then_some(headline)
    });
    for text in paragraphs.take_while(|it| !is_faults(it)).chain(verdict) {
        compare_text("terminal", text, expected, audit);
    }
}

pub(super) fn compare_text(output: &str, text: &str, expected: &Expected, audit: &mut Audit) {
    let fates = &expected.fates;
    for clause in text.split([';', '.']).flat_map(|it| it.split(", ")) {
        let says = |words| clause.contains(words);
        for number in numbers(clause) {
            let (what, figure) = if says(" of them between the log and the group") {
                ("lost", fates.skipped)
            } else if says(" lost to one subscriber or more") {
                ("lost", fates.lost_once)
            } else if says(" lost") {
                ("lost", fates.lost + fates.skipped)
            } else if says(" duplicate message") {
                ("duplicated", fates.extra_arrivals)
            } else if says(" stored more than once") {
                ("duplicated", fates.duplicated)
            } else if says(" planned fault") {
                ("faults", expected.settings.planned_faults)
            } else {
                audit.mismatch(format!("no pattern claims the headline: {clause}"));
                continue;
            };
            audit.count(&format!("{output} headline {what}"), number, figure);
        }
    }
}
