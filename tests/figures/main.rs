//! Works out each figure of a run again from its history, and compares it with the story, the
//! tiles, the terminal text and the JSON.
//!
//! The code follows `docs/reference/commands.md` and uses no crate of caplab, so that a mistake there is not
//! repeated here. Each chaos scenario gets two more seeds, or as many as `CAPLAB_FIGURES_SEEDS`
//! says. `--nocapture` shows how many figures of each kind were compared.

mod audit;
mod availability;
mod cluster;
mod compare;
mod coverage;
mod doctored;
mod expected;
mod failover;
mod figure;
mod history;
mod messages;
mod outputs;
mod registers;
mod wording;

use std::sync::Mutex;
use std::thread;

use audit::Audit;
use expected::Expected;
use outputs::Shown;

/// What no built-in scenario has on its own.
const VARIANTS: [&str; 8] = [
    // The leader is cut off one way, and is the far end of a cut.
    "async-replication-loss --set fault.0.one_way=true",
    r#"async-replication-loss --set fault.0.targets=["broker:followers"] --set fault.0.from=["broker:leader"]"#,
    // Requests outlast a cut that is shorter than their timeout.
    "kafka-failover --set fault.0.for=3s",
    "async-replication-loss --set fault.0.kind=pause",
    "async-replication-loss --set hosts=4",
    // Both subscribers miss the same messages.
    "power-outage --set workload={kind=\"topic\"} --set demonstrates=[]",
    // No fault strikes, since no process has this role.
    r#"last-write-wins --set fault=[{kind="crash",targets=["kv:leader"]}]"#,
    // A panic halts the run.
    "activemq-chaos --seed 91 --plant half-a-unit",
];

fn run(arguments: &str) -> (Shown, Expected) {
    let (settings, history, shown) = outputs::run(arguments);
    let expected = Expected::new(settings, history, &shown);
    (shown, expected)
}

/// Audits each of `runs`, on all cores.
fn audit(runs: &[String]) -> Audit {
    let (waiting, total) = (Mutex::new(runs.iter()), Mutex::new(Audit::default()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(arguments) = next() {
                    let (shown, expected) = run(arguments);
                    let audit = compare::all(&shown, &expected);
                    total.lock().unwrap().absorb(arguments, audit);
                }
            });
        }
    });
    total.into_inner().unwrap()
}

#[test]
fn every_figure_follows_from_the_history() {
    let seeds = std::env::var("CAPLAB_FIGURES_SEEDS").map_or(2, |it| it.parse().unwrap());
    let mut runs = VARIANTS.map(str::to_owned).to_vec();
    for name in outputs::built_in_scenarios() {
        if name.ends_with("-chaos") {
            // Seed 1 is the default.
            runs.extend(
                (2..)
                    .take(seeds)
                    .map(|seed: u64| format!("{name} --seed {seed}")),
            );
        }
        runs.push(name);
    }
    let audit = audit(&runs);
    println!("{} runs: {:#?}", runs.len(), audit.compared);
    assert!(
        audit.mismatches.is_empty(),
        "{}",
        audit.mismatches.join("\n")
    );
    assert_eq!(coverage::gaps(&audit), [""; 0], "these were never compared");
}
