//! Counts the simulator's work for each client operation of each chaos scenario. Unlike times, these
//! figures are the same on every machine. It is a program of its own, since counting allocations
//! slows all else.
//!
//! `effort [SEEDS]`

use std::{alloc::System, error::Error};

use caplab::{Scenario, Sweep};
use caplab_bench::plain_chaos;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() -> Result<(), Box<dyn Error>> {
    let seeds = std::env::args().nth(1).map_or(Ok(16), |it| it.parse())?;
    println!(
        "| For each operation | Messages | Disk operations | Task turns | Polls | Allocations |"
    );
    println!("|---|---|---|---|---|---|");
    for name in Scenario::built_in() {
        if !Scenario::named(name)?.is_chaos() {
            continue;
        }
        let scenario = plain_chaos(name)?;
        // A sweep keeps no detail, which a single run would allocate for.
        let region = Region::new(ALLOCATOR);
        let result = Sweep::new([scenario.clone()], 0..seeds).run(|_| {});
        let heap = region.change();
        let efforts = Vec::from_iter((0..seeds).map(|seed| scenario.run(seed).effort()));
        let counts = [
            result.messages,
            efforts.iter().map(|it| it.disk_operations).sum(),
            efforts.iter().map(|it| it.turns).sum(),
            efforts.iter().map(|it| it.polls).sum(),
            (heap.allocations + heap.reallocations) as u64,
        ];
        let shares = counts.map(|it| format!("{:.1}", it as f64 / result.ops.total() as f64));
        println!("| `{name}` | {} |", shares.join(" | "));
    }
    Ok(())
}
