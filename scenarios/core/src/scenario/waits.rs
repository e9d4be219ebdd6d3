//! How long a run waits, given the settings, the faults and the speed of the hardware.

use std::time::Duration;

use caplab_faults::{Effect, Fault, Start};
use humantime::format_duration;

use super::{Scenario, Swarm, Table, hardware, network};
use crate::{ScenarioError, Timeout};

/// The recovery time where nothing calls for more.
pub(crate) const USUAL_RECOVERY: Duration = Duration::from_secs(90);
/// For the waits that no setting governs: restarts, back-offs and the clients' own timeouts.
const FIXED_WAITS: Duration = Duration::from_secs(30);
/// How many round trips and syncs a probe may take. Clients may have to take turns, as at a lock.
const STEPS_PER_CLIENT: u32 = 20;
/// A drain or a final read outwaits a shorter delay by itself.
const LONG_DELAY: Duration = Duration::from_secs(3);

/// The limits of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waits {
    /// Until the cluster serves, at the start and after faults.
    pub(crate) recovery: Duration,
    /// Until what a very slow link or disk held up has arrived.
    pub(crate) stragglers: Duration,
    /// Until the clients have drained or read the final state.
    pub(crate) finish: Duration,
}

impl Scenario {
    /// The limits of the run of a scenario that has been [drawn](Self::drawn).
    pub(crate) fn waits(&self) -> Waits {
        let (hardware, workload, plan) =
            (self.system.hardware, &self.system.workload, &self.faults);
        let latency = self.system.longest_latency();
        let transfer = |latency| hardware.transfer(workload.operation_bytes(), latency);
        let each = hardware.step(latency) * workload.operation_steps()
            + transfer(Duration::ZERO).max(transfer(latency));
        // Load is open-loop, so it may come faster than it is served.
        let work = each.mul_f64(self.operations as f64);
        let recovery = self.recovery_time.unwrap_or_else(|| {
            let timeouts = self.timeouts().map(|it| it.length * it.waits);
            let waits = (FIXED_WAITS + timeouts.sum::<Duration>()).div_f64(slowest_clock(plan));
            let backlog = work.saturating_sub(self.duration);
            let distance = 2 * latency * STEPS_PER_CLIENT * self.clients as u32;
            USUAL_RECOVERY.max(waits + backlog + distance + delays(plan, self.clients))
        });
        // A drain takes time in proportion to the load.
        let drain = self.duration.max(work);
        Waits {
            recovery,
            stragglers: plan.iter().map(delay).filter(|it| *it > LONG_DELAY).sum(),
            finish: recovery + drain + workload.settling_time(),
        }
    }

    /// Refuses a timeout within which a healthy cluster cannot do its work.
    pub(super) fn check_timeouts(&self, top: &Table) -> Result<(), ScenarioError> {
        let (speeds, hardware) = match self.swarm {
            Swarm::Off => (self.system.hardware, "on this network and these disks"),
            Swarm::On => (
                hardware::slowest(top, self.system.hardware)?,
                "on the slowest hardware that `swarm` draws",
            ),
            Swarm::Pinned(seed) => (
                self.with_sizes_of(seed).system.hardware,
                "on the hardware that `swarm` draws",
            ),
        };
        for timeout in self.timeouts() {
            let Timeout { name, length, .. } = timeout;
            let (other, inner) = timeout.inner.unwrap_or_default();
            let round_trips = timeout.round_trips.max(timeout.steps);
            let distance = 2 * self.system.longest_latency() * round_trips;
            let least = inner + speeds.step(Duration::ZERO) * timeout.steps + distance;
            if length >= least {
                continue;
            }
            let least = Duration::from_millis(least.as_micros().div_ceil(1_000) as u64);
            let [length, least] = [length, least].map(format_duration);
            let mut message =
                format!("{name} is {length}, and must be at least {least} {hardware}");
            if !inner.is_zero() {
                message += &format!(", since {other} is {}", format_duration(inner));
            }
            if let Some(latency) = self
                .system
                .regions
                .longest()
                .filter(|_| !distance.is_zero())
            {
                let (key, time) = (network::key_of(latency), format_duration(latency.time));
                message += &format!("; `{key}` adds {time} each way");
            }
            let keys = [name, other].map(|it| it.split('`').skip(1).step_by(2));
            let keys = keys.into_iter().flatten();
            let keys = keys.chain((!distance.is_zero()).then_some("network.latency"));
            return Err(top.error_among("workload", keys, message));
        }
        Ok(())
    }

    fn timeouts(&self) -> impl Iterator<Item = Timeout> {
        let services = self.system.services.iter();
        (services.flat_map(|it| it.timeouts())).chain(self.system.workload.timeouts())
    }
}

/// What slow links and disks add to a recovery.
fn delays(plan: &[Fault], clients: usize) -> Duration {
    let added = |fault: &Fault| match fault.at {
        Start::Recovery => delay(fault) * STEPS_PER_CLIENT * clients as u32,
        // What was under way when the fault healed is late all the same.
        _ => delay(fault),
    };
    plan.iter().map(added).sum()
}

fn delay(fault: &Fault) -> Duration {
    match fault.effect {
        Effect::Latency { delay } | Effect::SlowDisk { delay } => delay,
        _ => Duration::ZERO,
    }
}

/// The rate of the slowest clock during recovery.
fn slowest_clock(plan: &[Fault]) -> f64 {
    let rate = |fault: &Fault| match (fault.effect, fault.at) {
        (Effect::ClockSkew { drift, .. }, Start::Recovery) => 1.0 + drift,
        _ => 1.0,
    };
    plan.iter().map(rate).fold(1.0, f64::min)
}
