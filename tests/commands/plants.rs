//! Each planted bug is found by its ordinary chaos scenario.

use caplab::{Catalog, Scenario, Sweep};

/// Where to start looking for the bugs that few seeds show. A seed here only saves time: if it no
/// longer fails, the search goes on from it.
const HEAD_STARTS: &[(&str, u64)] = &[
    ("acknowledge-before-sync", 5),
    ("ephemeral-after-close", 9),
    ("epoch-before-history", 38),
    ("half-a-unit", 228),
    ("ignore-lost-claim", 386),
    ("never-step-down", 272),
    ("orphan-kept", 7),
    ("rank-by-position", 25),
    ("rejoin-at-stale-watermark", 95),
    ("resync-in-place", 214),
    ("uncommitted-snapshot", 14),
    ("unfenced-worker", 14),
    ("unnoticed-truncation", 65),
    ("wall-clock-sessions", 10),
];

#[test]
fn each_plant_is_found_by_a_seed_that_passes_without_it() {
    for bug in Catalog::new().bugs() {
        let clean = Scenario::named(bug.scenario).unwrap();
        let head_start = HEAD_STARTS.iter().find(|(name, _)| *name == bug.name);
        let start = head_start.map_or(0, |(_, seed)| *seed);
        let sweep = Sweep::new([clean.plant(bug.name).unwrap()], start..start + 2_000);
        let result = sweep.fail_fast(true).run(|_| {});
        let find = result.failed.first();
        let find = find.unwrap_or_else(|| panic!("{} was not found", bug.name));
        println!("(\"{}\", {}),", bug.name, find.seed);
        clean.run(find.seed).assert_passed();
    }
}
