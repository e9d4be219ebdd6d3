//! One stream broker beside a plain program that copies the same bytes from a loopback socket to
//! a file. The two take turns, so that a busy machine slows both alike.
//!
//! First neither syncs. That broker keeps all that it is sent, over 5 GB, which is read back before
//! and after a restart. Then both sync, as a broker does by default.
//!
//! `cargo run --release -p caplab-bench --bin stream [CAPLABD]` needs Linux, 6 GB in `TMPDIR` and a
//! release build of `caplabd`, by default the one beside this program. It exits 1 on a missed
//! target.

mod broker;
mod load;

use std::{
    error::Error,
    path::{Path, PathBuf},
    process::ExitCode,
};

use self::{broker::Broker, load::Load};

const ROUNDS: usize = 5;
const ROUND_BYTES: usize = 340_000_000;
const SYNCED_ROUND_BYTES: usize = 100_000_000;
const LEAST_RATIO: f64 = 0.5;
const LEAST_SMALL_RECORDS: f64 = 1e6;
const MOST_MEGABYTES: f64 = 150.0;
/// Bytes in a record and in a batch. A busy librdkafka fills batches of up to 1 MB, and Java's
/// client stops at 16 KiB.
const SHAPES: [(usize, usize); 3] = [(1 << 10, 512 << 10), (1 << 10, 16 << 10), (100, 512 << 10)];

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<ExitCode> {
    let beside = std::env::current_exe()?.with_file_name("caplabd");
    let caplabd = std::env::args_os().nth(1).map_or(beside, PathBuf::from);
    let directory = tempfile::tempdir()?;
    let mut broker = Broker::start(directory.path(), &caplabd, false)?;
    let [large, small, tiny] = compare(&broker, directory.path(), false)?;
    let sent = large.records + small.records + tiny.records;
    let mut met = large.ratio.min(small.ratio) >= LEAST_RATIO;
    met &= tiny.records_a_second >= LEAST_SMALL_RECORDS;
    for when in ["after the writes", "after kill -9"] {
        let read = broker.read_all()?;
        if read.records != sent {
            return Err(format!("{sent} records were sent, and {} read", read.records).into());
        }
        let (megabytes, peak) = (read.bytes as f64 / 1e6, broker.peak_megabytes()?);
        println!(
            "{when}: served in {:.1} s, read {megabytes:.0} MB of values at {:.0} MB/s, peak \
             resident {peak:.0} MB",
            read.waited,
            megabytes / read.seconds
        );
        met &= peak <= MOST_MEGABYTES;
        broker.restart()?;
    }
    drop((broker, directory));
    let directory = tempfile::tempdir()?;
    let broker = Broker::start(directory.path(), &caplabd, true)?;
    compare(&broker, directory.path(), true)?;
    println!(
        "Targets without syncs: a ratio of {LEAST_RATIO} in the first two rows, \
         {LEAST_SMALL_RECORDS} records/s in the third, and {MOST_MEGABYTES} MB. {}",
        if met {
            "All are met."
        } else {
            "One was missed."
        }
    );
    Ok(ExitCode::from(u8::from(!met)))
}

#[derive(Default)]
struct Row {
    ratio: f64,
    records_a_second: f64,
    /// In all rounds.
    records: usize,
}

/// Prints a row for each of the [`SHAPES`].
fn compare(broker: &Broker, directory: &Path, syncs: bool) -> Outcome<[Row; 3]> {
    let (title, bytes) = match syncs {
        true => ("MB/s, with syncs", SYNCED_ROUND_BYTES),
        false => ("MB/s, without syncs", ROUND_BYTES),
    };
    println!(
        "{title:<32}{:>20}{:>20}{:>7}{:>12}",
        "broker", "plain copy", "ratio", "records/s"
    );
    let mut rows: [Row; 3] = Default::default();
    for (shape @ (record, batch), row) in SHAPES.into_iter().zip(&mut rows) {
        let load = Load::new(shape, bytes)?;
        let (mut ours, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(load.megabytes() / load.produce(broker.address())?);
            plain.push(load.megabytes() / load.copy(&directory.join("copy"), syncs)?);
        }
        let [(ours, our_text), (plain, plain_text)] = [ours, plain].map(median);
        *row = Row {
            ratio: ours / plain,
            records_a_second: ours / load.megabytes() * load.records() as f64,
            records: ROUNDS * load.records(),
        };
        let name = format!("{record} B records, {} KiB batches", batch >> 10);
        println!(
            "{name:<32}{our_text:>20}{plain_text:>20}{:>7.2}{:>12.0}",
            row.ratio, row.records_a_second
        );
    }
    Ok(rows)
}

fn median(mut samples: Vec<f64>) -> (f64, String) {
    samples.sort_by(f64::total_cmp);
    let [least, median, most] = [0, samples.len() / 2, samples.len() - 1].map(|it| samples[it]);
    (median, format!("{median:.0} ({least:.0}-{most:.0})"))
}
