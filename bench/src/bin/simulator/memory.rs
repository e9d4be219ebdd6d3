//! The peak memory of one long run of each built-in workload, with all that `caplab run` keeps.
//!
//! Each run has a process of its own, since a process's peak never falls.

use std::{
    error::Error,
    process::{Command, ExitCode},
};

use caplab::{Scenario, Verdict};
use caplab_bench::{cpu_time, peak_megabytes};

const RATE: u64 = 50;
const MOST_BYTES: f64 = 1_000.0;
/// Each row's name, and the end of its scenario file.
const WORKLOADS: [(&str, &str); 10] = [
    ("queue", "kind = 'queue'"),
    ("topic", "kind = 'topic'"),
    ("znode", "kind = 'znode'"),
    ("lock", "kind = 'lock'"),
    ("register", "kind = 'register'"),
    ("leaderless", "kind = 'register'\n[kv]\nmode = 'leaderless'"),
    ("set", "kind = 'set'"),
    ("stream", "kind = 'stream'"),
    ("events", "kind = 'events'"),
    ("pipeline", "kind = 'pipeline'"),
];

/// The arguments are the number of operations, and then the workloads, if not all are wanted.
pub(crate) fn measure(arguments: &[String]) -> Result<ExitCode, Box<dyn Error>> {
    let operations = arguments.first().map_or(Ok(1_000_000), |it| it.parse())?;
    let is_met = match arguments {
        [_, name] => run(name, operations)?,
        _ => {
            println!("| Workload | Peak, MB | Bytes for each operation | CPU-seconds |");
            println!("|---|---|---|---|");
            let names = match arguments.get(1..) {
                None | Some([]) => WORKLOADS.map(|it| it.0.to_owned()).into(),
                Some(names) => names.to_vec(),
            };
            let mut is_met = true;
            for name in names {
                let mut child = Command::new(std::env::current_exe()?);
                child.args(["memory", &operations.to_string(), &name]);
                is_met &= child.status()?.success();
            }
            is_met
        }
    };
    Ok(ExitCode::from(u8::from(!is_met)))
}

/// Whether the run passes, and keeps within the target.
fn run(name: &str, operations: u64) -> Result<bool, Box<dyn Error>> {
    let workload = WORKLOADS.iter().find(|it| it.0 == name);
    let (_, rest) = workload.ok_or_else(|| format!("there is no workload `{name}`"))?;
    let seconds = operations / RATE;
    let text = format!("format = 1\nduration = '{seconds}s'\n[workload]\nrate = {RATE}\n{rest}");
    let scenario = Scenario::parse(name, &text)?;
    let (run, time) = cpu_time(|| scenario.run(0));
    let (peak, time) = (peak_megabytes()?, time.as_secs_f64());
    let bytes = peak * 1e6 / scenario.operations() as f64;
    println!("| `{name}` | {peak:.0} | {bytes:.0} | {time:.0} |");
    let has_passed = run.result().verdict == Verdict::Pass;
    if !has_passed {
        eprintln!("{run}");
    }
    Ok(has_passed && bytes <= MOST_BYTES)
}
