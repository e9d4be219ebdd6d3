//! Three coordinators beside three of Apache's servers, under one client: throughput with fsync on,
//! memory and failover. The two take turns, so that a busy machine slows both alike.
//!
//! `cargo run --release -p caplab-bench --bin zookeeper [CAPLABD]` needs Linux, Debian's `zookeeper`
//! and a release build of `caplabd`, by default the one beside this program. The data goes in
//! `TMPDIR`, which must be on a real disk. It exits 1 on a missed target.

mod ensemble;
mod session;

use std::{error::Error, io, path::PathBuf, process::ExitCode, thread, time::Instant};

use self::{
    ensemble::{Ensemble, Failure, SERVERS},
    session::{Request, Session},
};

const NODES_PER_SESSION: i32 = 1000;
const VALUE: [u8; 100] = [b'x'; 100];
/// Unanswered requests of each session: the most that Apache's server takes without throttling.
const WINDOW: i32 = 1000;
const WRITES_PER_SESSION: i32 = 40_000;
const READS_PER_SESSION: i32 = 100_000;
/// Rounds that are not counted, in which Java compiles its hot paths.
const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 5;
const PAUSES: usize = 3;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// What ours divided by Apache's has to be.
#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    Untargeted,
}

/// Ours, then Apache's.
struct Bench {
    ensembles: [Ensemble; 2],
    missed: bool,
}

fn main() -> Outcome<ExitCode> {
    let beside = std::env::current_exe()?.with_file_name("caplabd");
    let caplabd = std::env::args_os().nth(1).map_or(beside, PathBuf::from);
    let directory = tempfile::tempdir()?;
    let mut bench = Bench {
        ensembles: [
            Ensemble::start(&directory.path().join("ours"), Some(&caplabd))?,
            Ensemble::start(&directory.path().join("apache"), None)?,
        ],
        missed: false,
    };
    for ensemble in &bench.ensembles {
        load(ensemble, NODES_PER_SESSION, |path| {
            Request::create(path, &VALUE)
        })?;
    }
    println!(
        "{:<26}{:>28}{:>28}{:>8}  target",
        "median (range)", "caplabd", "Apache", "ratio"
    );
    bench.memory("resident MB before load", |it| it.vmrss)?;
    bench.throughput("write", WRITES_PER_SESSION, |path| {
        Request::set(path, &VALUE)
    })?;
    bench.throughput("read", READS_PER_SESSION, Request::get)?;
    bench.memory("peak resident MB", |it| it.vmhwm)?;
    bench.failover("failover ms, kill -9", ROUNDS, Failure::Crash)?;
    bench.failover("failover ms, SIGSTOP", PAUSES, Failure::Pause)?;
    if bench.missed {
        println!("\nA target was missed.");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives each server a session that makes `count` requests. Says how many seconds that took.
fn load(ensemble: &Ensemble, count: i32, request: fn(&str) -> Request) -> Outcome<f64> {
    let mut sessions = Vec::new();
    for (server, address) in ensemble.addresses.iter().enumerate() {
        let paths = (0..NODES_PER_SESSION).map(|node| format!("/{server}-{node}"));
        let requests: Vec<_> = paths.map(|path| request(&path)).collect();
        sessions.push((Session::open(address)?, requests));
    }
    let start = Instant::now();
    thread::scope(|scope| -> io::Result<()> {
        let threads: Vec<_> = sessions
            .iter_mut()
            .map(|(session, requests)| scope.spawn(|| session.pipeline(requests, count, WINDOW)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|it| it.join().expect("a session does not panic"))
    })?;
    let seconds = start.elapsed().as_secs_f64();
    sessions
        .into_iter()
        .try_for_each(|(session, _)| session.close())?;
    Ok(seconds)
}

impl Bench {
    fn throughput(&mut self, name: &str, count: i32, request: fn(&str) -> Request) -> Outcome<()> {
        let total = f64::from(count) * SERVERS as f64;
        let mut round = |ensemble: &mut Ensemble| {
            let before = ensemble.cpu_seconds()?;
            let seconds = load(ensemble, count, request)?;
            Ok((
                total / seconds,
                (ensemble.cpu_seconds()? - before) * 1e6 / total,
            ))
        };
        self.sample(WARM_UP_ROUNDS, &mut round)?;
        let [ours, theirs]: [(Vec<_>, Vec<_>); 2] =
            self.sample(ROUNDS, round)?.map(|it| it.into_iter().unzip());
        self.report(
            &format!("{name}s a second"),
            [ours.0, theirs.0],
            Target::AtLeast(2.0),
        );
        self.report(
            &format!("server CPU µs a {name}"),
            [ours.1, theirs.1],
            Target::Untargeted,
        );
        Ok(())
    }

    fn memory(&mut self, name: &str, size: caplab_bench::Size) -> Outcome<()> {
        let samples = self.sample(1, |ensemble| ensemble.megabytes(size))?;
        self.report(name, samples, Target::AtMost(0.2));
        Ok(())
    }

    fn failover(&mut self, name: &str, rounds: usize, failure: Failure) -> Outcome<()> {
        let samples = self.sample(rounds, |it| Ok(it.fail_over(failure)?.as_secs_f64() * 1e3))?;
        self.report(name, samples, Target::AtMost(1.0));
        Ok(())
    }

    fn sample<T>(
        &mut self,
        rounds: usize,
        mut measure: impl FnMut(&mut Ensemble) -> Outcome<T>,
    ) -> Outcome<[Vec<T>; 2]> {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (ensemble, samples) in self.ensembles.iter_mut().zip(&mut samples) {
                samples.push(measure(ensemble)?);
            }
        }
        Ok(samples)
    }

    fn report(&mut self, name: &str, samples: [Vec<f64>; 2], target: Target) {
        let [(ours, our_text), (theirs, their_text)] = samples.map(|mut samples| {
            samples.sort_by(f64::total_cmp);
            let median = samples[samples.len() / 2];
            let digits = usize::from(median < 100.0);
            let range = match samples[..] {
                [least, .., most] => format!(" ({least:.digits$}-{most:.digits$})"),
                _ => String::new(),
            };
            (median, format!("{median:.digits$}{range}"))
        });
        let ratio = ours / theirs;
        let (met, wanted) = match target {
            Target::AtLeast(least) => (ratio >= least, format!("at least {least}")),
            Target::AtMost(most) => (ratio <= most, format!("at most {most}")),
            Target::Untargeted => (true, String::new()),
        };
        self.missed |= !met;
        println!("{name:<26}{our_text:>28}{their_text:>28}{ratio:>8.3}  {wanted}");
    }
}
