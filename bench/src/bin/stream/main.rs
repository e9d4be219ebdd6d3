//! One stream broker beside a plain program that copies the same bytes from a loopback socket to
//! a file. Neither syncs: the broker is given Kafka's flush setting in place of its own default.
//! The two take turns, so that a busy machine slows both alike. The broker keeps all that
//! it is sent, over 5 GB, which is then read back before and after a restart.
//!
//! `cargo run --release -p caplab-bench --bin stream [CAPLABD]` needs Linux, 6 GB in `TMPDIR` and a
//! release build of `caplabd`, by default the one beside this program. It exits 1 on a missed
//! target.

mod broker;
mod load;

use std::{error::Error, path::PathBuf, process::ExitCode};

use self::{broker::Broker, load::Load};

const ROUNDS: usize = 5;
const ROUND_BYTES: usize = 340_000_000;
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
    let mut broker = Broker::start(directory.path(), &caplabd)?;
    let (mut met, mut sent) = (true, 0);
    println!(
        "{:<32}{:>20}{:>20}{:>7}{:>12}",
        "MB/s, median (range)", "broker", "plain copy", "ratio", "records/s"
    );
    for (shape @ (record, batch), place) in SHAPES.into_iter().zip(0..) {
        let load = Load::new(shape, ROUND_BYTES)?;
        let (mut ours, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(load.megabytes() / load.produce(broker.address())?);
            plain.push(load.megabytes() / load.copy(&directory.path().join("copy"))?);
            sent += load.records();
        }
        let [(ours, our_text), (plain, plain_text)] = [ours, plain].map(median);
        let (ratio, records) = (
            ours / plain,
            ours / load.megabytes() * load.records() as f64,
        );
        let name = format!("{record} B records, {} KiB batches", batch >> 10);
        println!("{name:<32}{our_text:>20}{plain_text:>20}{ratio:>7.2}{records:>12.0}");
        met &= place != 0 || ratio >= LEAST_RATIO;
        met &= record != 100 || records >= LEAST_SMALL_RECORDS;
    }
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
    println!(
        "Targets: a ratio of {LEAST_RATIO} in the first row, {LEAST_SMALL_RECORDS} records/s in \
         the last, and {MOST_MEGABYTES} MB. {}",
        if met {
            "All are met."
        } else {
            "One was missed."
        }
    );
    Ok(ExitCode::from(u8::from(!met)))
}

fn median(mut samples: Vec<f64>) -> (f64, String) {
    samples.sort_by(f64::total_cmp);
    let [least, median, most] = [0, samples.len() / 2, samples.len() - 1].map(|it| samples[it]);
    (median, format!("{median:.0} ({least:.0}-{most:.0})"))
}
