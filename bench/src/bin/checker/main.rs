//! The linearizability checker beside `porcupine-rs`, and on histories of a million operations;
//! and the transaction checker on 100,000 transactions.
//!
//! `cargo run --release -p caplab-bench --bin checker [SHARED]` reads `histories/` and
//! `tools/register_history.py` from SHARED, by default `../shared`. It exits 1 on a missed target.
//! With `--transactions` it measures only those, and needs no files.

mod peer;
mod transactions;

use std::{
    error::Error,
    fs,
    io::BufWriter,
    path::Path,
    process::{Command, ExitCode},
    time::Duration,
};

use caplab_bench::{cpu_time, peak_megabytes};
use caplab_history::{Finding, History, Limits, Model, Value, read, txn::Consistency};

use self::transactions::Shape;

const ROUNDS: usize = 3;
const SPEEDUP_TARGET: f64 = 3.0;
const GROWTH_TARGET: f64 = 15.0;
const MEGABYTES_TARGET: f64 = 1000.0;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let shared = match &arguments[..] {
        [flag, file, model, consistency @ ..] if flag == "--measure" => {
            let consistency = consistency.iter().map(|it| it.parse());
            let consistency = consistency.collect::<Result<Vec<_>, _>>()?;
            return measure(file, model.parse()?, &consistency).map(|()| ExitCode::SUCCESS);
        }
        [flag] if flag == "--transactions" => None,
        [shared] => Some(Path::new(shared)),
        _ => Some(Path::new("../shared")),
    };
    let mut is_met = true;
    if let Some(shared) = shared {
        is_met &= beside_porcupine(&shared.join("histories"))?;
        is_met &= at_scale(&shared.join("tools/register_history.py"))?;
    }
    is_met &= transactions_at_scale()?;
    if !is_met {
        println!("\nA target was missed.");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn is_valid(history: &History, model: Model) -> bool {
    model.check(history, Limits::default()) == Finding::Held
}

/// The least CPU time of a few runs of a checker, which must give the published verdict.
fn best_of(valid: bool, check: impl Fn() -> bool) -> Duration {
    let runs = (0..ROUNDS).map(|_| {
        let (verdict, time) = cpu_time(&check);
        assert_eq!(verdict, valid, "a checker gave the wrong verdict");
        time
    });
    runs.min().unwrap_or_default()
}

/// Both checkers start from a parsed history, and the peer from one already in its own terms.
fn beside_porcupine(folder: &Path) -> Outcome<bool> {
    let list = folder.join("verdicts.tsv");
    let verdicts = fs::read_to_string(&list).map_err(|it| format!("{}: {it}", list.display()))?;
    println!("histories  files  caplab ms  porcupine-rs ms    ratio (target {SPEEDUP_TARGET})");
    let mut is_fast = true;
    for (name, prefix, model) in [
        ("etcd", "porcupine/jepsen/etcd_", Model::CasRegister),
        ("c50-ok", "porcupine/kv/c50-ok", Model::Kv),
        ("c50-bad", "porcupine/kv/c50-bad", Model::Kv),
    ] {
        let (mut files, mut ours, mut theirs) = (0, Duration::ZERO, Duration::ZERO);
        for row in verdicts.lines().filter(|row| row.starts_with(prefix)) {
            let path = row.split('\t').next().unwrap_or_default();
            let history = read(&fs::read(folder.join(path))?, model)?;
            let valid = row.ends_with("\tvalid");
            files += 1;
            ours += best_of(valid, || is_valid(&history, model));
            theirs += time_peer(&history, model, valid);
        }
        let ratio = theirs.div_duration_f64(ours);
        let [ours, theirs] = [ours, theirs].map(|time| time.as_secs_f64() * 1e3);
        println!("{name:<9} {files:>6} {ours:>10.2} {theirs:>16.2} {ratio:>8.1}");
        is_fast &= ratio >= SPEEDUP_TARGET;
    }
    Ok(is_fast)
}

fn time_peer(history: &History, model: Model, valid: bool) -> Duration {
    if model == Model::Kv {
        let operations = peer::strings(history);
        return best_of(valid, || porcupine_rs::check_operations(&operations));
    }
    // The peer gets whichever reading of a failed compare-and-set is faster for it.
    let [without, with] = [false, true].map(|failed_swaps| {
        let operations = peer::register(history, failed_swaps);
        best_of(valid, || porcupine_rs::check_operations(&operations))
    });
    without.min(with)
}

fn at_scale(generator: &Path) -> Outcome<bool> {
    println!("\nverdict  operations  read s  check s  peak MB   growth (target {GROWTH_TARGET})");
    let mut scales = true;
    for verdict in ["valid", "invalid"] {
        let mut smaller = None;
        for operations in ["100000", "1000000"] {
            let file = tempfile::NamedTempFile::new()?;
            let mut python = Command::new("python3");
            python.arg(generator).stdout(file.reopen()?);
            if !python
                .args([operations, "30", "1000", verdict])
                .status()?
                .success()
            {
                return Err("the generator failed".into());
            }
            print!("{verdict:<8} {operations:>10}");
            scales &= finish_row(file.path(), &["cas-register"], verdict, &mut smaller)?;
        }
    }
    Ok(scales)
}

fn transactions_at_scale() -> Outcome<bool> {
    use {Consistency::*, Model::*, Shape::*};
    println!(
        "\nmodel        judged as           shape  transactions  read s  check s  peak MB   growth (target {GROWTH_TARGET})"
    );
    let mut scales = true;
    let groups: [(_, _, &[_]); 6] = [
        (ListAppend, StrictSerializable, &[Valid, Stale, Ring]),
        (ListAppend, SnapshotIsolation, &[Mixed]),
        (RwRegister, StrictSerializable, &[Valid, Stale, Ring, Mixed]),
        (RwRegister, Serializable, &[Mixed, Skewed]),
        (RwRegister, SnapshotIsolation, &[Mixed]),
        (RwRegister, ReadAtomic, &[Mixed]),
    ];
    let rows = groups
        .iter()
        .flat_map(|it| it.2.iter().map(|shape| (it.0, it.1, *shape)));
    for (model, consistency, shape) in rows {
        let verdict = match shape {
            Valid | Mixed => "valid",
            Stale | Ring | Skewed => "invalid",
        };
        let (standard, mut smaller) = ([model.name(), consistency.name()], None);
        for count in [10_000, 100_000] {
            let file = tempfile::NamedTempFile::new()?;
            transactions::write(BufWriter::new(&file), model, shape, count)?;
            let shape = format!("{shape:?}");
            print!("{model:<12} {consistency:<19} {shape:<6} {count:>12}");
            scales &= finish_row(file.path(), &standard, verdict, &mut smaller)?;
        }
    }
    Ok(scales)
}

/// Prints what `file` costs, and says whether that meets the targets. `smaller` keeps the times of
/// the file before, which is a tenth as long. `standard` names the model and any consistency model.
fn finish_row(
    file: &Path,
    standard: &[&str],
    verdict: &str,
    smaller: &mut Option<[f64; 2]>,
) -> Outcome<bool> {
    let runs = (0..ROUNDS).map(|_| measure_apart(file, standard, verdict));
    let runs = runs.collect::<Outcome<Vec<_>>>()?.into_iter();
    let least = runs.reduce(|a, b| [0, 1, 2].map(|at| a[at].min(b[at])));
    let [reading, checking, megabytes] = least.unwrap_or_default();
    print!(" {reading:>7.3} {checking:>8.3} {megabytes:>8.0}");
    let Some([both, check]) = smaller.replace([reading + checking, checking]) else {
        println!();
        return Ok(true);
    };
    let growth = (reading + checking) / both;
    println!(
        " {growth:>8.1} ({:.1} for the check alone)",
        checking / check
    );
    Ok(growth <= GROWTH_TARGET && megabytes < MEGABYTES_TARGET)
}

/// A process has only one peak of memory, so each measurement gets its own.
fn measure_apart(file: &Path, standard: &[&str], verdict: &str) -> Outcome<[f64; 3]> {
    let mut child = Command::new(std::env::current_exe()?);
    child.arg("--measure").arg(file).args(standard);
    let output = String::from_utf8(child.output()?.stdout)?;
    match output.split_whitespace().collect::<Vec<_>>()[..] {
        [found, reading, checking, megabytes] if found == verdict => {
            Ok([reading.parse()?, checking.parse()?, megabytes.parse()?])
        }
        _ => Err(format!("expected a {verdict} history, but measured `{output}`").into()),
    }
}

fn measure(file: &str, model: Model, consistency: &[Consistency]) -> Outcome<()> {
    let (history, reading) = cpu_time(|| -> Outcome<_> { Ok(read(&fs::read(file)?, model)?) });
    let history = history?;
    let (judged, checking) =
        cpu_time(|| model.judge(&history, &Value::Nil, consistency, Limits::default()));
    let verdict = match judged.finding {
        Finding::Held if judged.is_order_open => "half-judged",
        Finding::Held => "valid",
        Finding::Violated(_) => "invalid",
        Finding::Unknown(_) => "unknown",
    };
    let [reading, checking] = [reading, checking].map(|time| time.as_secs_f64());
    println!("{verdict} {reading} {checking} {}", peak_megabytes()?);
    Ok(())
}
