//! Each planted bug is found by its ordinary chaos scenario, and for the right reason. The report
//! of that find names the event in which the bug acts.

use caplab::{Catalog, Scenario, Sweep, Verdict};
use regex_lite::Regex;

const MOST_SEEDS: u64 = 1_000;

/// For each plant, how a report tells the event in which it acts. `PROCESS` stands for the process
/// that the witness blames first. Where an invariant catches the very act, that is the violation.
const ACTS: &[(&str, &str)] = &[
    (
        "acknowledge-before-sync",
        "PROCESS (acknowledged|committed) index",
    ),
    ("checkpoint-ahead", "PROCESS saved its state as of index"),
    (
        "commit-by-counting",
        "PROCESS committed index .* An earlier epoch's records",
    ),
    (
        "damage-as-torn-tail",
        "PROCESS recovered a log that ends at .* as a voter",
    ),
    (
        "drop-newer-hint",
        "PROCESS heard that node . had stored the copy of",
    ),
    (
        "early-leader-ack",
        "PROCESS (told its leader that it had taken on|acknowledged its leader's history)",
    ),
    ("ephemeral-after-close", "PROCESS ended session"),
    (
        "epoch-before-history",
        "PROCESS saved epoch \\d+ as current",
    ),
    ("forget-promise", "PROCESS promised epoch"),
    (
        "half-a-unit",
        "won the election .* in the middle of a unit of work",
    ),
    (
        "half-is-majority",
        "PROCESS (began to lead|announced the commit|proposed epoch|chose)",
    ),
    (
        "ignore-live-sessions",
        "PROCESS heard from a follower that these were alive",
    ),
    (
        "ignore-lost-claim",
        "PROCESS learnt from the coordinator that its claim to lead was gone",
    ),
    ("never-step-down", "PROCESS kept to epoch"),
    (
        "offset-without-epoch",
        "PROCESS told a follower that its log",
    ),
    (
        "orphan-kept",
        "PROCESS joined the leader of epoch \\d+, and told it that its log ends at",
    ),
    (
        "position-before-entries",
        "PROCESS began to fetch its leader's entries",
    ),
    (
        "rank-by-position",
        "PROCESS(, whose log .* gave its candidacy| won the election)",
    ),
    (
        "rejoin-at-stale-watermark",
        "asked to add broker . to the in-sync set",
    ),
    ("requeue-at-back", "PROCESS took .* back from a consumer"),
    (
        "resync-in-place",
        "PROCESS joined the master .* which had it cut its log back",
    ),
    (
        "retry-failed-sync",
        "PROCESS synced a file, and the sync failed",
    ),
    (
        "skip-directory-sync",
        "PROCESS (began to replace|finished replacing) its file",
    ),
    ("stale-confirmation", "PROCESS answered a read"),
    (
        "stale-election-view",
        "lost its session with the coordinator",
    ),
    ("truncate-to-watermark", "PROCESS cut \\S+ back to batch"),
    (
        "trust-any-cluster",
        "PROCESS joined with another cluster's directory",
    ),
    ("trust-cached-tail", "PROCESS recovered a log that ends at"),
    ("unclosed-log-resent", "had no closing marker"),
    ("uncommitted-snapshot", "PROCESS took a snapshot through"),
    ("unfenced-worker", "PROCESS sent a transaction"),
    (
        "unnoticed-truncation",
        "PROCESS recovered a log that ends at .* as a voter",
    ),
    ("vote-before-catch-up", "PROCESS took its vote back"),
    ("wall-clock-sessions", "the time on .* jumped"),
    ("write-after-move", "PROCESS moved session"),
];

#[track_caller]
fn assert_names_the_act(plant: &str, run: &caplab::Run) {
    let (_, act) = (ACTS.iter().find(|it| it.0 == plant)).expect("each plant has its act");
    let causes = run.causes();
    let process = Regex::new(r"\b(broker|coordinator|kv|stream|analytics)-\d+").unwrap();
    let blamed = process.find(causes.last().expect("a violation has a cause"));
    let act =
        Regex::new(&act.replace("PROCESS", blamed.map_or("nobody", |it| it.as_str()))).unwrap();
    let printed = run.to_string();
    let mut first_ten = printed.lines().take(10);
    assert!(
        first_ten.any(|it| act.is_match(it)),
        "{plant}: no {act} in {causes:#?}"
    );
}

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
        let planted = clean.plant(name).unwrap();
        let seed = first_find(&planted, check);
        let seed = seed.unwrap_or_else(|| panic!("{check} did not catch {name}"));
        assert_names_the_act(name, &planted.run(seed));
        // It may be undecided, since some plants show on a seed whose faults never strike.
        let without = clean.run(seed);
        assert_ne!(
            without.result().verdict,
            Verdict::Fail,
            "{name}, seed {seed}"
        );
    }
}
