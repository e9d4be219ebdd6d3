//! The simulated time that a stop takes. Without any, a busy thread would hold time still.

use libc::{SYS_execve, SYS_lstat, SYS_newfstatat, SYS_open, SYS_openat, SYS_stat};

use super::{Thread, Wake};

const STOP_NANOS: u64 = 1_000;
/// A guest that never rests would cost more than a real second for each simulated one. So after
/// this many stops, far more than a start takes, they take ever more simulated time.
const STOPS_AT_FULL_SPEED: u64 = 200_000;
const STOPS_PER_DOUBLING: u64 = 10_000;
const MOST_DOUBLINGS: u64 = 12;

/// A search along `PATH` is free, so that a longer one gives the same run.
const LOOKUPS: [i64; 6] = [
    SYS_execve,
    SYS_lstat,
    SYS_newfstatat,
    SYS_open,
    SYS_openat,
    SYS_stat,
];
/// A thread that makes more in a row is waiting for a file.
const FREE_LOOKUPS: u32 = 500;

impl Thread {
    pub(super) async fn pay_for_call(&self, number: u64) {
        let is_lookup = LOOKUPS.contains(&(number as i64));
        (self.lookups).update(|it| if is_lookup { it.saturating_add(1) } else { 0 });
        if !(1..=FREE_LOOKUPS).contains(&self.lookups.get()) {
            self.pay_for_stop().await;
        }
    }

    /// Moves the guest's clock on, and gives way if it has passed the horizon.
    pub(super) async fn pay_for_stop(&self) {
        let kernel = &self.kernel;
        kernel.stops_without_rest.update(|it| it + 1);
        let excess = (kernel.stops_without_rest.get()).saturating_sub(STOPS_AT_FULL_SPEED);
        let cost = STOP_NANOS << (excess / STOPS_PER_DOUBLING).min(MOST_DOUBLINGS);
        kernel.cpu_time.update(|it| it + cost);
        kernel.vdso.advance_to(kernel.now() + cost);
        if kernel.now() > kernel.horizon.get() {
            self.park(0, Wake::WhenTold).await;
        }
    }
}
