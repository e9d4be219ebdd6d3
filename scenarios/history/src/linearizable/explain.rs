//! Puts a violation into words, with the few operations that show it.

use super::blocks::{Block, Conflict};
use super::steps::{Action, NEVER, Problem, Step};
use crate::finding::{Moment, Named, On};
use crate::{History, Kind, Model, Operation, Span, Value, Witness};

/// The most overlapping operations that a witness shows.
const NEIGHBOURS: usize = 5;

pub(super) fn conflict(problem: &Problem, conflict: Conflict) -> Witness {
    let name = |step| name(problem.operation(step));
    let is_lock = problem.model == Model::Mutex;
    match conflict {
        Conflict::Unwritten(step) if is_lock => witness(problem, step, "nobody held the lock", &[]),
        Conflict::Unwritten(step) => witness(
            problem,
            step,
            "no operation that could have taken effect wrote that value",
            &[],
        ),
        Conflict::Backwards { earlier, later }
            if earlier.action.makes().is_none()
                && earlier.action.needs() == later.action.needs() =>
        {
            let cause = format!("{} had replaced that value before it began", name(later));
            witness(problem, earlier, &cause, &[later])
        }
        Conflict::Backwards { earlier, later } => {
            let cause = format!(
                "it can only come after {}, which began when it had already ended",
                name(earlier)
            );
            witness(problem, later, &cause, &[earlier])
        }
        Conflict::Fork(first, second) => {
            let cause = match is_lock {
                true => format!("{} had the same effect, and nothing undid it", name(first)),
                false => format!(
                    "{} replaced the same value, which was written only once",
                    name(first)
                ),
            };
            let maker = problem
                .steps
                .iter()
                .find(|step| step.action.makes() == first.action.needs());
            // A timed-out swap is known to have happened from whoever saw its value.
            let unsure = [first, second]
                .into_iter()
                .filter(|swap| !swap.is_certain());
            let seen = unsure.filter_map(|swap| {
                problem
                    .steps
                    .iter()
                    .find(|step| step.action.needs() == swap.action.makes())
            });
            let others: Vec<_> = maker
                .into_iter()
                .chain(seen)
                .copied()
                .chain([first])
                .collect();
            witness(problem, second, &cause, &others)
        }
        Conflict::Interleaved { outer, inner } => interleaved(problem, *outer, inner),
    }
}

fn interleaved(problem: &Problem, outer: Block, inner: Block) -> Witness {
    let (placed, replaced) = (outer.first_to_end, inner.first_to_end);
    let origin = match placed.operation {
        NEVER => "It goes back to the initial value".to_owned(),
        _ => format!(
            "It goes back to {}, which had taken effect by {}",
            name(problem.operation(outer.root)),
            ended(problem, placed)
        ),
    };
    let cause = format!(
        "its value was gone before it began. {origin}; {} came after that, and had taken effect by {}",
        name(problem.operation(inner.root)),
        ended(problem, replaced)
    );
    let late = outer.last_to_start;
    let maker = problem
        .steps
        .iter()
        .find(|step| step.action.makes().is_some() && step.action.makes() == late.action.needs());
    let maker = maker.copied().unwrap_or(late);
    // The replacing write's own start often shows that it came second.
    let second = if inner.root.start > placed.end {
        inner.root
    } else {
        inner.last_to_start
    };
    witness(
        problem,
        late,
        &cause,
        &[outer.root, placed, maker, inner.root, second, replaced],
    )
}

/// Explains a step that no order of the steps before it can satisfy.
pub(super) fn dead_end(problem: &Problem, stuck: Step) -> Witness {
    // The search may have been given a summary of the step; the witness shows the real one.
    let stuck = *problem
        .steps
        .iter()
        .find(|step| step.operation == stuck.operation)
        .unwrap_or(&stuck);
    let needed = stuck.action.needs();
    let others = problem
        .steps
        .iter()
        .filter(|step| step.operation != stuck.operation && step.start < stuck.end);
    let maker = others
        .clone()
        .filter(|step| step.action.makes() == needed)
        .max_by_key(|step| step.end);
    let settled = others.clone().filter(|step| step.end < stuck.start);
    let leaves_other = |step: &&Step| step.action.makes().or(step.action.needs()) != needed;
    let replacement = settled
        .clone()
        .filter(leaves_other)
        .max_by_key(|step| step.start);

    if problem.prefixes.is_none() {
        if maker.is_none() && needed != Some(problem.initial) {
            return witness(
                problem,
                stuck,
                "nothing that began before its end could have made it possible",
                &[],
            );
        }
        if let Some(&replacement) = replacement
            && maker.is_none_or(|maker| maker.end < replacement.start)
        {
            let cause = format!(
                "{} had ended before it began, and nothing could have changed the {} back",
                name(problem.operation(replacement)),
                if problem.model == Model::Mutex {
                    "lock"
                } else {
                    "value"
                }
            );
            return witness(
                problem,
                stuck,
                &cause,
                &[*maker.unwrap_or(&stuck), replacement],
            );
        }
    }

    let overlapping = others
        .clone()
        .filter(|step| step.is_certain() && step.end > stuck.start);
    let changes = overlapping.filter(|step| !matches!(step.action, Action::Read(_)));
    let mut shown: Vec<_> = changes.rev().take(NEIGHBOURS).copied().collect();
    let last_change = settled
        .clone()
        .rfind(|step| !matches!(step.action, Action::Read(_)));
    shown.extend(
        maker
            .into_iter()
            .chain(replacement)
            .chain(last_change)
            .chain(settled.max_by_key(|step| step.end)),
    );
    let timeouts = match others.filter(|step| !step.is_certain()).count() {
        0 => String::new(),
        count => format!(", whichever of the {count} with unknown outcomes took effect"),
    };
    let cause = format!(
        "no order of the operations up to its end allows it{timeouts}. The nearest ones are shown"
    );
    witness(problem, stuck, &cause, &shown)
}

/// The search never sees a failed write. If `witness` saw a value that only such a one wrote, that
/// is the one to look at.
pub(super) fn with_failed_write(
    history: &History,
    initial: &Value,
    mut witness: Witness,
) -> Witness {
    let failed_write = |span: &Span| {
        let seen = match (&*span.f, span.outcome) {
            ("read", Kind::Ok) => &span.value,
            ("cas", Kind::Ok) => span.value.as_pair()?.0,
            _ => return None,
        };
        let writes_it = |it: &Operation| match it.f() {
            "write" => it.argument() == seen,
            "cas" => it.argument().as_pair().is_some_and(|it| it.1 == seen),
            _ => false,
        };
        let of_key = history.operations().filter(|it| *it.key() == span.key);
        let mut writes = of_key.filter(writes_it);
        let write = writes.next().filter(|_| seen != initial)?;
        (write.outcome() == Kind::Fail && writes.next().is_none()).then_some(write)
    };
    let Some(write) = witness.operations.iter().find_map(failed_write) else {
        return witness;
    };
    let error = write.last_event().error.as_ref();
    let error = error.map_or(String::new(), |it| format!(" ({})", it.escape_debug()));
    witness.summary += &format!(
        " Only {} wrote it, and that was reported to have had no effect{error}.",
        name(write)
    );
    witness.with([write])
}

fn witness(problem: &Problem, culprit: Step, cause: &str, others: &[Step]) -> Witness {
    let operation = problem.operation(culprit);
    let summary = format!(
        "At {}, {}{} is impossible: {cause}.",
        ended(problem, culprit),
        name(operation),
        On(operation.key())
    );
    let real = others.iter().filter(|step| step.operation != NEVER);
    Witness::new(operation.last_event().time, summary)
        .with(real.map(|step| problem.operation(*step)).chain([operation]))
}

fn ended(problem: &Problem, step: Step) -> Moment {
    Moment::of(problem.operation(step).last_event())
}

fn name(operation: Operation) -> String {
    let (f, value) = (
        operation.f(),
        if operation.f() == "cas" {
            operation.argument()
        } else {
            operation.value()
        },
    );
    match (f, value.as_pair()) {
        ("cas", Some((old, new))) => format!("the cas from {old} to {new}"),
        ("acquire" | "release", _) => {
            let process = Named(operation.invocation.process, operation.process_name);
            format!("the {f} by {process}")
        }
        ("write", _) if *value == Value::Nil => "the delete".to_owned(),
        _ => format!("the {f} of {value}"),
    }
}
