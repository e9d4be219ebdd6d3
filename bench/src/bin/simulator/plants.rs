//! How soon a chaos sweep finds each planted bug, and how small `shrink` makes the finds.
//!
//! Only a violation of the bug's own check counts. It prints a Markdown table, and fails if a bug
//! is missed, if its seed also fails without it, or if a shrunk file passes or keeps many faults.

use std::{error::Error, num::NonZeroUsize, ops::Range, process::ExitCode, time::Duration};

use caplab::{Catalog, Scenario, Shrinker, Sweep, Verdict, env::Bug};
use caplab_bench::cpu_time;

const STARTS: [u64; 5] = [0, 2_000, 4_000, 6_000, 8_000];
const MOST_SEEDS: u64 = 2_000;
const MOST_FAULTS: usize = 6;

pub(crate) fn measure(chosen: &[String]) -> ExitCode {
    let mut bugs = Catalog::new().bugs();
    bugs.retain(|bug| chosen.is_empty() || chosen.iter().any(|it| it == bug.name));
    println!("| Bug | Check | Seeds to find | CPU s | Faults found | Faults shrunk |");
    println!("|---|---|---|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for bug in bugs {
        let (cells, is_met) = row(bug).unwrap_or_else(|error| (error.to_string(), false));
        println!("| `{}` | {cells} |", bug.name);
        if !is_met {
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// The cells, and whether every find shrank far enough.
fn row(bug: &Bug) -> Result<(String, bool), Box<dyn Error>> {
    let clean = Scenario::named(bug.scenario)?;
    let planted = clean.plant(bug.name)?;
    let mut promises = planted.promises().iter().copied();
    let check = promises.find(|it| Some(it.name()) == bug.check);
    let check = check.ok_or("it names no promised check")?;
    let (mut finds, mut spent) = (Vec::new(), Duration::ZERO);
    for start in STARTS {
        let (seed, time) = cpu_time(|| find(&planted, check.name(), start..start + MOST_SEEDS));
        let seed = seed.ok_or(format!("not found from seed {start}"))?;
        if clean.run(seed).result().verdict == Verdict::Fail {
            return Err(format!("seed {seed} also fails without it").into());
        }
        let shrunk = Shrinker::new(&planted, seed).check(check).run(|_| {});
        let shrunk = shrunk.ok_or(format!("seed {seed} does not repeat"))?;
        let small = Scenario::parse("shrunk", shrunk.file())?;
        if !small.run(small.seed()).result().violated(check) {
            return Err(format!("the shrunk file of seed {seed} does not fail").into());
        }
        let seeds = (seed - start + 1) as usize;
        finds.push([seeds, shrunk.faults_before, shrunk.faults_after]);
        spent += time;
    }
    let [seeds, before, after] = [0, 1, 2]
        .map(|column| Vec::from_iter(finds.iter().map(|it| it[column].to_string())).join(", "));
    let seconds = spent.as_secs_f64() / STARTS.len() as f64;
    Ok((
        format!("`{check}` | {seeds} | {seconds:.1} | {before} | {after}"),
        finds.iter().all(|[.., after]| *after <= MOST_FAULTS),
    ))
}

/// The first of `seeds` that violates `check`.
fn find(planted: &Scenario, check: &str, mut seeds: Range<u64>) -> Option<u64> {
    loop {
        let sweep = Sweep::new([planted.clone()], seeds.clone()).jobs(NonZeroUsize::MIN);
        let find = sweep
            .fail_fast(true)
            .run(|_| {})
            .failed
            .into_iter()
            .next()?;
        if find.checks.iter().any(|it| it == check) {
            return Some(find.seed);
        }
        seeds.start = find.seed + 1;
    }
}
