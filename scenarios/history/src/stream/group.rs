//! How the members of the group move through their partitions.

use rustc_hash::FxHashMap;

use super::{Sighting, called, records};
use crate::finding::{Acknowledged, first_of};
use crate::{Finding, History, Kind, Operation, Value, Witness};

/// A polled record that is not the next one.
struct Jump<'a> {
    expected: i64,
    /// The poll or the assignment that left the member there.
    after: Operation<'a>,
    got: Sighting<'a>,
}

impl Jump<'_> {
    fn witness(self, verb: &str) -> Witness {
        let (partition, offset) = self.got.place();
        let summary = format!(
            "Client {} {verb} in partition {partition}: offset {} was next, and it polled {offset}.",
            self.got.by.client(),
            self.expected,
        );
        Witness::new(self.got.time(), summary).with([self.after, self.got.by])
    }
}

/// The generation of an assignment or a commit.
fn generation(operation: Operation<'_>) -> Option<i64> {
    operation.value().as_pair()?.0.as_int()
}

/// An assignment's shares, or a commit's offset.
fn payload(operation: Operation<'_>) -> Option<&Value> {
    Some(operation.value().as_pair()?.1)
}

/// Each partition of an assignment, with the offset that had been committed.
fn shares(assign: Operation<'_>) -> impl Iterator<Item = (&Value, Option<i64>)> {
    let shares = payload(assign)
        .and_then(Value::as_list)
        .unwrap_or_default()
        .iter();
    (shares.filter_map(Value::as_pair)).map(|(partition, offset)| (partition, offset.as_int()))
}

fn jumps(history: &History) -> Vec<Jump<'_>> {
    let mut positions = FxHashMap::<i64, FxHashMap<&Value, (i64, Operation)>>::default();
    let mut jumps = Vec::new();
    for operation in history.operations().filter(Operation::is_ok) {
        let positions = positions.entry(operation.client()).or_default();
        if operation.f() == "assign" {
            let known =
                |(partition, offset): (_, Option<_>)| Some((partition, (offset?, operation)));
            *positions = shares(operation).filter_map(known).collect();
        }
        for got in records(operation).filter(|it| it.by.f() == "poll") {
            let next = (got.offset.saturating_add(1), operation);
            if let Some((expected, after)) = positions.insert(operation.key(), next)
                && expected != got.offset
            {
                jumps.push(Jump {
                    expected,
                    after,
                    got,
                });
            }
        }
    }
    jumps
}

pub(super) fn no_skips(history: &History) -> Finding {
    let skips = (jumps(history).into_iter()).filter(|it| it.got.offset > it.expected);
    first_of(skips, |jump| jump.witness("skipped ahead"))
}

/// No poll goes back within an assignment, and each assignment resumes at the group's last commit.
pub fn monotonic_reads(history: &History) -> Finding {
    let returns = (jumps(history).into_iter()).filter(|it| it.got.offset < it.expected);
    first_of(returns, |jump| jump.witness("went back")).and_then(|| commits_are_kept(history))
}

/// A commit is outdated by another that followed it and was acknowledged before the member began
/// to join. One in doubt may take effect until a later generation has begun.
fn commits_are_kept(history: &History) -> Finding {
    let mut commits = FxHashMap::<_, Vec<_>>::default();
    for commit in called(history, "commit").filter(|it| it.outcome() != Kind::Fail) {
        commits.entry(commit.key()).or_default().push(commit);
    }
    let assigns = Vec::from_iter(called(history, "assign").filter(Operation::is_ok));
    let settled = |commit: Operation| {
        let later = assigns
            .iter()
            .filter(|it| generation(**it) > generation(commit));
        later
            .map(|it| it.end().max(commit.start()))
            .fold(commit.end(), Ord::min)
    };
    let resumptions =
        (assigns.iter()).flat_map(|&assign| shares(assign).map(move |share| (assign, share)));
    let wrong = resumptions.filter_map(|(assign, (partition, offset))| {
        let mut commits = commits.get(partition).into_iter().flatten().copied();
        let last = commits.clone().rfind(|it| it.end() < assign.start());
        let is_current = |commit: Operation| {
            payload(commit).and_then(Value::as_int) == offset
                && commit.start() < assign.end()
                && last.is_none_or(|last| settled(commit) >= last.start())
        };
        let is_right = (offset.is_none() && last.is_none()) || commits.any(is_current);
        (!is_right).then_some((assign, partition, offset, last))
    });
    first_of(wrong, |(assign, partition, offset, last)| {
        let resumed = offset.map_or("with no offset".to_owned(), |it| format!("at offset {it}"));
        let cause = last.map_or("nobody had committed that".to_owned(), |it| {
            format!(
                "a commit of {} was {}",
                payload(it).unwrap_or(&Value::Nil),
                Acknowledged(it)
            )
        });
        let client = assign.client();
        let summary =
            format!("Client {client} was given partition {partition} {resumed}, but {cause}.");
        Witness::new(assign.last_event().time, summary)
            .with(last)
            .with([assign])
    })
}

/// A partition has one owner in each generation, and no commit is accepted once a later
/// generation has begun.
pub fn mutual_exclusion(history: &History) -> Finding {
    let assigns: Vec<_> = called(history, "assign").filter(Operation::is_ok).collect();
    let mut owners = FxHashMap::default();
    let owned = (assigns.iter()).flat_map(|&assign| shares(assign).map(move |it| (assign, it.0)));
    let shared = owned.filter_map(|(assign, partition)| {
        let other = owners.insert((generation(assign)?, partition), assign)?;
        (other.client() != assign.client()).then_some((other, assign, partition))
    });
    let commits = called(history, "commit").filter(Operation::is_ok);
    let late = commits.filter_map(|commit| {
        let fences =
            |it: &&Operation| it.end() < commit.start() && generation(**it) > generation(commit);
        Some((*assigns.iter().find(fences)?, commit))
    });
    first_of(shared, |(one, other, partition)| {
        let summary = format!(
            "Clients {} and {} were both given partition {partition} in one generation.",
            one.client(),
            other.client()
        );
        Witness::new(other.last_event().time, summary).with([one, other])
    })
    .and_then(|| {
        first_of(late, |(assign, commit)| {
            let summary = format!(
                "Client {}'s commit was {}, although its generation had ended before it was sent.",
                commit.client(),
                Acknowledged(commit)
            );
            Witness::new(commit.last_event().time, summary).with([assign, commit])
        })
    })
}
