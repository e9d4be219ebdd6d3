//! Reads `history.jsonl` into calls, scheduled operations and faults.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// A time since the load began, or a length of time.
pub(crate) type Nanos = i64;

pub(crate) const SECOND: Nanos = 1_000_000_000;
/// The end of what never ended.
pub(crate) const NEVER: Nanos = Nanos::MAX;
/// The history has nanoseconds and the outputs whole microseconds, so the difference of two of
/// their times can be off by this much.
pub(crate) const PRECISION: Nanos = 1_100;

pub(crate) fn nanos(seconds: f64) -> Nanos {
    (seconds * 1e9).round() as Nanos
}

pub(crate) fn coincide(one: Nanos, other: Nanos) -> bool {
    one.abs_diff(other) <= PRECISION as u64
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    Invoke,
    Ok,
    Fail,
    Info,
}

#[derive(Deserialize)]
struct Event {
    index: usize,
    time: Nanos,
    process: Value,
    r#type: Type,
    f: String,
    key: Value,
    value: Value,
    client: Option<usize>,
    node: Option<String>,
    request: Option<u64>,
    scheduled: Option<Nanos>,
    #[serde(default)]
    served: bool,
    #[serde(default)]
    unanswered: bool,
    fault: Option<usize>,
    #[serde(default)]
    from: Vec<String>,
    #[serde(default)]
    one_way: bool,
}

/// An invocation and its completion. One that has none is `Info`, and ends `NEVER`.
pub(crate) struct Call {
    pub(crate) index: usize,
    pub(crate) end_index: usize,
    pub(crate) client: usize,
    pub(crate) f: String,
    /// As JSON, so a name has its quotes.
    pub(crate) key: String,
    pub(crate) argument: Value,
    pub(crate) value: Value,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) outcome: Type,
    pub(crate) node: Option<String>,
    /// The number of the scheduled operation that it belongs to, and when that was due.
    pub(crate) request: Option<(u64, Nanos)>,
    /// It succeeded without waiting for a server.
    pub(crate) unanswered: bool,
    /// It failed, and that was the right answer.
    served: bool,
}

/// A scheduled operation. It is `Ok` if it was served.
pub(crate) struct Operation {
    pub(crate) client: usize,
    pub(crate) scheduled: Nanos,
    pub(crate) end: Nanos,
    pub(crate) outcome: Type,
}

impl Operation {
    pub(crate) fn latency(&self) -> Option<Nanos> {
        (self.outcome == Type::Ok).then(|| self.end - self.scheduled)
    }
}

/// A fault that struck.
#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) number: usize,
    pub(crate) kind: String,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) near: Vec<String>,
    pub(crate) far: Vec<String>,
    pub(crate) one_way: bool,
}

impl Fault {
    pub(crate) fn in_force(&self, time: Nanos) -> bool {
        (self.start..self.end).contains(&time)
    }
}

pub(crate) struct History {
    pub(crate) calls: Vec<Call>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) faults: Vec<Fault>,
}

impl History {
    pub(crate) fn parse(text: &str, timeout: Nanos) -> Self {
        let (mut calls, mut faults) = (Vec::new(), Vec::new());
        let mut in_flight = BTreeMap::new();
        for line in text.lines() {
            let event: Event = serde_json::from_str(line).unwrap();
            match event.process.as_u64() {
                None => note_fault(&mut faults, event),
                Some(process) if event.r#type == Type::Invoke => {
                    in_flight.insert(process, calls.len());
                    calls.push(invocation(event));
                }
                Some(process) => complete(&mut calls[in_flight.remove(&process).unwrap()], event),
            }
        }
        Self {
            operations: operations(&calls, timeout),
            calls,
            faults,
        }
    }

    /// The calls of `f` that succeeded, in the order of their invocations.
    pub(crate) fn ok(&self, f: &str) -> impl Iterator<Item = &Call> {
        (self.calls.iter()).filter(move |it| it.outcome == Type::Ok && it.f == f)
    }
}

fn invocation(event: Event) -> Call {
    Call {
        index: event.index,
        end_index: usize::MAX,
        client: event.client.unwrap(),
        f: event.f,
        key: event.key.to_string(),
        argument: event.value,
        value: Value::Null,
        start: event.time,
        end: NEVER,
        outcome: Type::Info,
        node: None,
        request: event.request.zip(event.scheduled),
        unanswered: false,
        served: false,
    }
}

fn complete(call: &mut Call, event: Event) {
    call.end_index = event.index;
    call.end = event.time;
    call.outcome = event.r#type;
    call.value = event.value;
    call.node = event.node;
    call.unanswered = event.unanswered;
    call.served = event.served;
}

fn note_fault(faults: &mut Vec<Fault>, event: Event) {
    let (number, time) = (event.fault.unwrap(), event.time);
    let Some(kind) = event.f.strip_prefix("start-") else {
        let fault = faults.iter_mut().find(|it| it.number == number).unwrap();
        fault.end = time;
        return;
    };
    let happens_once = matches!(kind, "connection-reset" | "bit-rot" | "file-truncate");
    faults.push(Fault {
        number,
        kind: kind.to_owned(),
        start: time,
        end: if happens_once { time } else { NEVER },
        near: serde_json::from_value(event.value).unwrap(),
        far: event.from,
        one_way: event.one_way,
    });
}

/// An operation ends with the last of its calls.
fn operations(calls: &[Call], timeout: Nanos) -> Vec<Operation> {
    let mut last_calls = BTreeMap::new();
    for call in calls {
        if let Some(request) = call.request {
            let last = last_calls.entry(request).or_insert(call);
            if call.end_index > last.end_index {
                *last = call;
            }
        }
    }
    let operation = |((_, scheduled), last): ((u64, Nanos), &Call)| Operation {
        client: last.client,
        scheduled,
        end: last.end,
        outcome: match last.outcome == Type::Ok || last.served {
            true if last.end - scheduled <= timeout => Type::Ok,
            // The answer was right, but came too late.
            true => Type::Info,
            false => last.outcome,
        },
    };
    last_calls.into_iter().map(operation).collect()
}
