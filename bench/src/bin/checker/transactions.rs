//! Large histories of transactions, in EDN.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, Write},
};

use caplab_history::Model;

const CLIENTS: usize = 10;
/// As in Elle's generator, a few keys are in use at a time, and each is retired when it is full.
const ACTIVE_KEYS: usize = 10;
const WRITES_PER_KEY: usize = 32;
/// How many transactions a stale read is behind.
const LAG: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    /// Strict-serializable.
    Valid,
    /// The same, but transactions that overlap begin and end in another order than they commit.
    Mixed,
    /// Mixed, with a read skew at the end that shows only if the writes are put in order.
    Skewed,
    /// Every read is stale, so short cycles overlap from the first transaction to the last.
    Stale,
    /// One cycle goes through every transaction.
    Ring,
}

/// A key, and the number that is written to it or the last that is read.
enum Step {
    Read(usize, usize),
    Write(usize, usize),
}

pub(crate) fn write(
    mut out: impl Write,
    model: Model,
    shape: Shape,
    count: usize,
) -> io::Result<()> {
    let transactions = match shape {
        Shape::Valid => random(count, 0),
        Shape::Mixed => mix(random(count, 0)),
        Shape::Skewed => skew(mix(random(count, 0))),
        Shape::Stale => random(count, LAG),
        Shape::Ring => ring(count),
    };
    // Each ends when its client begins the next.
    for turn in 0..transactions.len() + CLIENTS {
        for (kind, number) in [("ok", turn.checked_sub(CLIENTS)), ("invoke", Some(turn))] {
            let Some(steps) = number.and_then(|it| transactions.get(it)) else {
                continue;
            };
            let steps = steps.iter().map(|step| match (step, model) {
                (Step::Write(key, value), Model::ListAppend) => format!("[:append {key} {value}]"),
                (Step::Write(key, value), _) => format!("[:w {key} {value}]"),
                (Step::Read(key, last), _) if kind == "invoke" || *last == 0 => {
                    format!("[:r {key} nil]")
                }
                (Step::Read(key, last), Model::ListAppend) => {
                    format!("[:r {key} {:?}]", Vec::from_iter(1..=*last))
                }
                (Step::Read(key, last), _) => format!("[:r {key} {last}]"),
            });
            let (process, value) = (turn % CLIENTS, String::from_iter(steps));
            writeln!(
                out,
                "{{:process {process} :type :{kind} :f :txn :value [{value}]}}"
            )?;
        }
    }
    out.flush()
}

fn draw(number: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(number)
}

/// Transactions of one to four steps, whose reads miss the last `lag` transactions.
fn random(count: usize, lag: usize) -> Vec<Vec<Step>> {
    let mut draws = (0u64..).map(draw);
    let mut below = |limit| draws.next().unwrap_or(0) as usize % limit;
    let mut active = Vec::from_iter(0..ACTIVE_KEYS);
    // For each key, the transaction that wrote each value, the latest first.
    let mut writers = vec![VecDeque::new(); ACTIVE_KEYS];
    let transaction = |number: usize| {
        let steps = (0..=below(4)).map(|_| {
            let slot = below(ACTIVE_KEYS);
            let key = active[slot];
            let written = writers[key].len();
            if below(2) == 0 {
                let missed = writers[key]
                    .iter()
                    .take_while(|it| **it != number && **it + lag >= number);
                return Step::Read(key, written - missed.count());
            }
            writers[key].push_front(number);
            if written + 1 == WRITES_PER_KEY {
                active[slot] = writers.len();
                writers.push(VecDeque::new());
            }
            Step::Write(key, written + 1)
        });
        steps.collect()
    };
    (0..count).map(transaction).collect()
}

/// Shuffles each run of transactions that all overlap.
fn mix(transactions: Vec<Vec<Step>>) -> Vec<Vec<Step>> {
    let mut numbered = Vec::from_iter(transactions.into_iter().enumerate());
    numbered.sort_by_cached_key(|it| (it.0 / CLIENTS, draw(it.0 as u64)));
    numbered.into_iter().map(|it| it.1).collect()
}

/// Adds two writers of two new keys, and a reader that sees half of each.
fn skew(mut transactions: Vec<Vec<Step>>) -> Vec<Vec<Step>> {
    let (x, y) = (usize::MAX / 4, usize::MAX / 4 + 1);
    transactions.extend([
        vec![Step::Write(x, 1), Step::Write(y, 1)],
        vec![Step::Write(x, 2), Step::Write(y, 2)],
        vec![Step::Read(x, 1), Step::Read(y, 2)],
    ]);
    transactions
}

/// Each writer is seen by a reader that misses the next writer.
fn ring(count: usize) -> Vec<Vec<Step>> {
    let keys = count / 2;
    let pair = |key| {
        [
            vec![Step::Write(key, 1)],
            vec![Step::Read(key, 1), Step::Read((key + 1) % keys, 0)],
        ]
    };
    (0..keys).flat_map(pair).collect()
}
