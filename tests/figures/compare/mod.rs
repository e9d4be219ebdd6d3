//! Compares each part of the outputs with what was worked out.

mod acknowledgements;
mod cut_off;
mod fault_lists;
mod fault_story;
mod headline;
mod json;
mod load_bars;
mod story;
mod summary;
mod witnesses;

use crate::audit::Audit;
use crate::expected::Expected;
use crate::outputs::Shown;

pub(crate) fn all(shown: &Shown, expected: &Expected) -> Audit {
    let parts = [
        json::compare,
        summary::compare_tiles,
        summary::compare_terminal,
        fault_lists::compare,
        story::compare,
        headline::compare,
        witnesses::compare,
        acknowledgements::compare,
        load_bars::compare,
    ];
    let mut audit = Audit::default();
    for compare in parts {
        compare(shown, expected, &mut audit);
    }
    audit
}
