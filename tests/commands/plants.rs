//! Each planted bug is found by its ordinary chaos scenario, and for the right reason.

use caplab::{Catalog, Scenario, Sweep, Verdict};

const MOST_SEEDS: u64 = 1_000;

/// The first seed that violates `check`. A plant may break other promises on earlier ones.
fn first_find(planted: &Scenario, check: &str) -> Option<u64> {
    let mut start = 0;
    loop {
        let sweep = Sweep::new([planted.clone()], start..MOST_SEEDS).fail_fast(true);
        let find = sweep.run(|_| {}).failed.into_iter().next()?;
        if find.checks.iter().any(|it| it == check) {
            return Some(find.seed);
        }
        start = find.seed + 1;
    }
}

#[test]
fn each_plant_is_caught_by_its_check_on_a_seed_that_does_not_fail_without_it() {
    for bug in Catalog::new().bugs() {
        let (name, clean) = (bug.name, Scenario::named(bug.scenario).unwrap());
        let check = bug.check.unwrap_or_else(|| panic!("{name} names no check"));
        let seed = first_find(&clean.plant(name).unwrap(), check);
        let seed = seed.unwrap_or_else(|| panic!("{check} did not catch {name}"));
        // It may be undecided, since some plants show on a seed whose faults never strike.
        let without = clean.run(seed);
        assert_ne!(
            without.result().verdict,
            Verdict::Fail,
            "{name}, seed {seed}"
        );
    }
}
