//! Each planted bug is found by its ordinary chaos scenario.

use caplab::{Catalog, Scenario, Sweep};

/// Where to start looking for the bugs that few seeds show. A seed here only saves time: if it no
/// longer fails, the search goes on from it.
const HEAD_STARTS: &[(&str, u64)] = &[
    ("acknowledge-before-sync", 14),
    ("damage-as-torn-tail", 10),
    ("early-leader-ack", 61),
    ("ephemeral-after-close", 9),
    ("epoch-before-history", 10),
    ("half-a-unit", 91),
    ("ignore-lost-claim", 17),
    ("never-step-down", 272),
    ("offset-without-epoch", 50),
    ("orphan-kept", 7),
    ("position-before-entries", 41),
    ("rank-by-position", 357),
    ("rejoin-at-stale-watermark", 16),
    ("resync-in-place", 16),
    ("uncommitted-snapshot", 32),
    ("unfenced-worker", 20),
    ("unnoticed-truncation", 24),
    ("wall-clock-sessions", 42),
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
