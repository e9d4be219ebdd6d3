//! Open-loop load: each client's operations start on schedule, whether or not earlier ones ended.

use std::{collections::VecDeque, future::poll_fn, task::Poll, time::Duration};

use caplab_env::Instant;
use caplab_faults::stream;
use caplab_report::Sample;
use caplab_sim::Monitor;
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable},
    stream::FuturesUnordered,
};
use rand::Rng;

use crate::{Client, Operation, Outcome, Scenario, Seat};

/// How long after its deadline an operation may still say how it ended.
pub(super) const GRACE: Duration = Duration::from_millis(5);

/// The number and the time of each of a client's operations.
///
/// Each falls at random within its own share of the duration: evenly spaced operations would
/// never overlap. `workload.burst` gathers them into bursts.
pub(super) fn schedule(
    scenario: &Scenario,
    seat: &Seat,
) -> impl Iterator<Item = (u64, Duration)> + use<> {
    let numbers = (seat.number + 1..scenario.operations as usize + 1).step_by(scenario.clients);
    let share = scenario.duration.as_nanos() as u64 / numbers.len().max(1) as u64;
    let burst = (scenario.system.burst.as_nanos() as u64).max(1);
    let mut random = stream(
        scenario.seed,
        &format!("schedule of client {}", seat.number),
    );
    numbers.zip(0..).map(move |(number, position)| {
        let time = position * share + random.random_range(0..share.max(1));
        (number as u64, Duration::from_nanos(time - time % burst))
    })
}

/// Runs a client's `schedule`, counted from `origin`, and keeps a sample of each operation.
pub(super) async fn apply(
    seat: &Seat,
    client: &dyn Client,
    monitor: &Monitor,
    origin: Instant,
    schedule: impl Iterator<Item = (u64, Duration)>,
) {
    let Seat { env, recorder, .. } = seat;
    let mut schedule = schedule.peekable();
    let mut running = FuturesUnordered::new();
    let mut deadlines: VecDeque<(Instant, AbortHandle)> = VecDeque::new();
    let mut timer = env.timer();
    poll_fn(|context| {
        loop {
            let now = env.now();
            while let Some((number, time)) = schedule.next_if(|(_, time)| origin + *time <= now) {
                monitor.report_operation(seat.site.host());
                let deadline = origin + time + seat.timeout;
                let (handle, registration) = AbortHandle::new_pair();
                deadlines.push_back((deadline + GRACE, handle));
                let operation = Operation {
                    number,
                    deadline,
                    is_probe: false,
                };
                // It counts from now, also in a run that halts before it ends.
                let position = recorder.note(|it| {
                    it.samples.push(Sample {
                        client: seat.number,
                        number,
                        scheduled: time.as_nanos() as u64,
                        latency: 0,
                        outcome: Outcome::Unknown,
                    });
                    it.samples.len() - 1
                });
                let mut work = recorder.within(operation, || client.operation(operation));
                let work = poll_fn(move |it| recorder.within(operation, || work.poll_unpin(it)));
                let work = Abortable::new(work, registration);
                running.push(work.map(move |outcome| (position, time, outcome)));
            }
            while let Some((_, handle)) = deadlines.pop_front_if(|(deadline, _)| *deadline <= now) {
                handle.abort();
            }
            while let Poll::Ready(Some(ended)) = running.poll_next_unpin(context) {
                let (position, time, outcome) = ended;
                let latency = env.now() - (origin + time);
                let in_time =
                    |outcome: &Outcome| *outcome != Outcome::Ok || latency <= seat.timeout;
                recorder.note(|notes| {
                    let sample = &mut notes.samples[position?];
                    sample.latency = latency.as_nanos() as u64;
                    sample.outcome = outcome.ok().filter(in_time)?;
                    Some(())
                });
            }
            if running.is_empty() {
                deadlines.clear();
            }
            let next_start = schedule.peek().map(|(_, time)| origin + *time);
            match next_start
                .into_iter()
                .chain(deadlines.front().map(|it| it.0))
                .min()
            {
                Some(next) => std::task::ready!(timer.poll_until(context, next)),
                None => return Poll::Ready(()),
            }
        }
    })
    .await;
}
