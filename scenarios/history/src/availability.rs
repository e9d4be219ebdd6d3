//! Checks of how many requests were served. A compare-and-set that found another value was served.

use std::collections::BTreeMap;

use crate::finding::Moment;
use crate::{Finding, Operation, Witness, count, counted, swaps};

fn error<'a>(request: &Operation<'a>) -> &'a str {
    request.last_event().error.as_deref().unwrap_or("no answer")
}

fn is_served(request: &Operation<'_>) -> bool {
    request.is_ok() || error(request) == swaps::MISMATCH
}

/// At least the share `least` of the `requests` were served. `recipient` says whom one was sent to,
/// which the history does not know of a request that got no answer.
pub fn at_least<'a>(
    least: f64,
    requests: impl Iterator<Item = Operation<'a>>,
    recipient: impl Fn(Operation<'a>) -> String,
) -> Finding {
    let (served, unserved): (Vec<_>, Vec<_>) = requests.partition(is_served);
    let all = served.len() + unserved.len();
    let first = (unserved.first()).filter(|_| (served.len() as f64 / all as f64) < least);
    let witness = first.map(|&first| {
        let needed = match least < 1.0 {
            true => format!("a share of {least}"),
            false => "every one".to_owned(),
        };
        let summary = format!(
            "Only {} of {} got service, and {needed} must. The first that did not was a `{}` sent to {} at {}: {}.",
            count(served.len() as u64),
            counted(all as u64, "request"),
            first.f(),
            recipient(first),
            Moment::of(first.invocation),
            error(&first).trim_end_matches('.'),
        );
        Witness::new(first.invocation.time, summary).with([first])
    });
    witness.into()
}

/// Unknown if no request of some kind was served, since other checks then hold for nothing.
pub fn of_each_kind<'a>(requests: impl Iterator<Item = Operation<'a>>) -> Finding {
    let mut kinds = BTreeMap::new();
    for request in requests {
        let (was_served, last) = kinds.entry(request.f()).or_insert((false, request));
        (*was_served, *last) = (*was_served || is_served(&request), request);
    }
    let unserved = kinds.iter().find(|(_, (was_served, _))| !was_served);
    unserved.map_or(Finding::Held, |(f, (_, last))| {
        let node = last.last_event().node.as_ref();
        let node = node.map(|it| format!(" from {it}")).unwrap_or_default();
        let error = error(last);
        Finding::Unknown(format!(
            "no `{f}` succeeded; the last ended with: {error}{node}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Completion, History};

    #[test]
    fn a_rightly_refused_swap_is_service_and_a_timeout_is_not() {
        let mut history = History::new();
        for (f, completion) in [
            ("read", Completion::ok()),
            ("cas", Completion::fail(swaps::MISMATCH)),
            ("write", Completion::fail("error 11")),
            ("write", Completion::info("timed out")),
        ] {
            let ticket = history.invoke(1, 0, f, 0, ());
            history.complete(ticket, 2, completion);
        }
        let judge = |least| at_least(least, history.operations(), |_| "n0".to_owned());
        assert_eq!(judge(0.5), Finding::Held);
        assert!(judge(0.51).is_violated());
        assert_eq!(of_each_kind(history.operations().take(2)), Finding::Held);
        let reason = "no `write` succeeded; the last ended with: timed out";
        assert_eq!(
            of_each_kind(history.operations()),
            Finding::Unknown(reason.into())
        );
    }
}
