//! What the benchmarks measure with. They compare CPU times within one run, which a busy machine
//! disturbs far less than wall time.

use std::{io, net::TcpListener, time::Duration};

use caplab::{Scenario, ScenarioError};
use procfs::process::{Process, Status};
use rustix::time::{ClockId, clock_gettime};

/// Runs `work`, and gives the CPU time that all threads of this process took meanwhile.
pub fn cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let before = now();
    let output = work();
    (output, now() - before)
}

/// Runs `work`, and gives the CPU time of the child processes that it has waited for. Linux only.
pub fn cpu_time_of_children<T>(work: impl FnOnce() -> T) -> io::Result<(T, Duration)> {
    let ticks = || {
        let stat = Process::myself().and_then(|it| it.stat());
        stat.map(|it| it.cutime + it.cstime)
            .map_err(io::Error::other)
    };
    let before = ticks()?;
    let output = work();
    let seconds = (ticks()? - before) as f64 / procfs::ticks_per_second() as f64;
    Ok((output, Duration::from_secs_f64(seconds)))
}

/// The mean that suits ratios.
pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|it| it.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// The most memory that this process has had resident, in megabytes. Linux only.
pub fn peak_megabytes() -> io::Result<f64> {
    peak_megabytes_of(std::process::id())
}

/// The same for another process.
pub fn peak_megabytes_of(process: u32) -> io::Result<f64> {
    megabytes_of(process, |status| status.vmhwm)
}

/// Picks one of the sizes in a process's status.
pub type Size = fn(&Status) -> Option<u64>;

/// One of a process's sizes, in megabytes.
pub fn megabytes_of(process: u32, size: Size) -> io::Result<f64> {
    let status = Process::new(process.cast_signed()).and_then(|it| it.status());
    let kibibytes = size(&status.map_err(io::Error::other)?);
    let kibibytes = kibibytes.ok_or_else(|| io::Error::other("the kernel reports no such size"))?;
    Ok(kibibytes as f64 * 1024.0 / 1e6)
}

/// The CPU time that a process has taken, in seconds.
pub fn cpu_seconds_of(process: u32) -> io::Result<f64> {
    let stat = Process::new(process.cast_signed()).and_then(|it| it.stat());
    let stat = stat.map_err(io::Error::other)?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// The first of `count` unused ports in a row on loopback.
pub fn free_ports(count: u16) -> io::Result<u16> {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut bases = (24_000..32_000).step_by(count.into());
    let base = bases.find(|base| (*base..base + count).all(is_free));
    base.ok_or_else(|| io::Error::other("no free ports"))
}

/// A chaos scenario in the shape that costs are compared in: 3 hosts, 6 clients, and 50 operations
/// a second for 60 s. Faults, speeds and sizes are still drawn for each seed.
pub fn plain_chaos(name: &str) -> Result<Scenario, ScenarioError> {
    let shape = [
        ("hosts", "3"),
        ("duration", "60s"),
        ("workload.clients", "6"),
        ("workload.rate", "50"),
        ("workload.timeout", "5s"),
    ];
    // Drills and neglected messages are work beside the operations that are counted.
    let queue = [
        ("workload.neglected", "0"),
        ("workload.drills", "false"),
        ("workload.transactions", "0.05"),
    ];
    let queue = queue.into_iter().filter(|_| name == "activemq-chaos");
    Scenario::named(name)?.set_all(shape.into_iter().chain(queue))
}
