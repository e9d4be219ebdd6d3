//! What is expected of a program on every host, and what it means that one has ended.

use std::{future::pending, time::Duration};

use caplab_core::{Console, Damage, Tolerance};
use caplab_env::{Env, Role};
use caplab_faults::Kind;
use caplab_guest::Ending;

use crate::command;

/// A start is costly, so a program that keeps stopping soon after one waits ever longer for the next.
const SHORT_LIFE: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(8);

/// Most programs need an operator once synced data is gone.
pub(crate) fn tolerance(hosts: usize) -> Tolerance {
    let mut tolerance = Tolerance::majority(hosts).without(&[Kind::DiskWipe, Kind::BitRot]);
    // Whoever names a kind that destroys data wants it to strike.
    tolerance.expendable_hosts = tolerance.expendable_hosts.max(1);
    tolerance
}

pub(crate) fn recovers_from(damage: &Damage) -> bool {
    let destructive = Kind::ALL.iter().copied().filter(|it| it.is_destructive());
    damage.broken() <= damage.spare_hosts() && damage.hit_by(&Vec::from_iter(destructive)) == 0
}

/// Ends a life of `age`, or the run. `unready` is what the program had yet to do in order to serve,
/// such as "started".
pub(crate) async fn end(
    env: &Env,
    console: &Console,
    ending: Ending,
    age: Duration,
    unready: Option<String>,
) -> Result<(), String> {
    match (ending, unready) {
        (Ending::Stopped, _) => {
            console.remark("it has stopped, as it was asked to");
            return Ok(());
        }
        (Ending::DiskFault(status), _) => {
            let reason = format!("it {}, after a disk fault", command::ending(status));
            console.remark(&reason);
            return rest(env, console, age).await.ok_or(reason);
        }
        (Ending::Refused(refusal), _) => console.refuse(refusal),
        (Ending::Died(status), _) if command::is_missing(status) => {
            console.refuse(command::ending(status));
        }
        (Ending::Died(status), Some(step)) if !console.has_begun() => {
            let ending = command::ending(status);
            console.refuse(format!("{ending} before it had {step}, with no fault"));
        }
        (Ending::Died(status), _) => console.fail(command::ending(status)),
    }
    // The run is over, and a restart would only cost time.
    pending().await
}

/// Holds the next start back after a short life. `Some` if it is asked to stop meanwhile.
async fn rest(env: &Env, console: &Console, age: Duration) -> Option<()> {
    let setbacks = console.setbacks();
    setbacks.update(|it| if age < SHORT_LIFE { it + 1 } else { 0 });
    let doublings = setbacks.get().checked_sub(2)?;
    console.guess_role(Role::Down);
    let rest = Duration::from_secs(2u64.saturating_pow(doublings)).min(LONGEST_REST);
    env.timeout(rest, env.terminated().ok()?).await.ok()
}
