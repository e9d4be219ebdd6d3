//! How fast etcd and Apache ZooKeeper run as guests, beside the clock that Jepsen would run them on.

use std::{error::Error, path::Path};

use caplab::{Scenario, Verdict};
use procfs::{CurrentSI, KernelStats};

const EXAMPLES: [(&str, &str); 2] = [
    ("three etcd members", "etcd/linearizable.toml"),
    ("three Apache ZooKeepers", "zookeeper/chaos.toml"),
];
const SECONDS: u64 = 60;

/// The time that all cores have worked. The kernel credits no process with its dead guests' time,
/// so this counts everything on the machine, which should be quiet.
pub(crate) fn busy_seconds() -> Result<f64, Box<dyn Error>> {
    let time = KernelStats::current()?.total;
    let interrupts = time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
    let ticks = time.user + time.nice + time.system + interrupts;
    Ok(ticks as f64 / procfs::ticks_per_second() as f64)
}

pub(crate) fn measure(seeds: u64) -> Result<(), Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/guests");
    println!("{SECONDS} s at 20 operations a second with no fault, start included, {seeds} seeds");
    for (name, file) in EXAMPLES {
        let scenario = Scenario::load(folder.join(file))?.set_all([
            ("duration", format!("{SECONDS}s")),
            ("workload.rate", "20".to_owned()),
            ("swarm", "false".to_owned()),
        ])?;
        let (scenario, before) = (scenario.with_faults(&[])?, busy_seconds()?);
        for seed in 0..seeds {
            let run = scenario.run(seed);
            if run.result().verdict != Verdict::Pass {
                return Err(run.to_string().into());
            }
        }
        let cost = (busy_seconds()? - before) / seeds as f64;
        let speed = SECONDS as f64 / cost;
        println!("{name}: {cost:.2} CPU-seconds a run, {speed:.1} simulated seconds in each");
    }
    Ok(())
}
