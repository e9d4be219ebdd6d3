//! What led to a violation, in a few sentences.
//!
//! The search starts from the witness, and knows nothing of any system or planted bug. It asks:
//!
//! - Which value or log entry is the witness about? Which replicas had that, from when, and what
//!   removed or hid it (`subject`, `custody`, `trail`)?
//! - Which process does the witness blame? What were its last turning points (`suspects`, `stall`)?
//! - Which faults hit the processes that came up, and who took over meanwhile (`circumstances`)?
//!
//! Each answer is a clue with a rank. The best are told in the order of their times.

mod circumstances;
mod custody;
mod stall;
mod subject;
mod suspects;
mod trail;

use caplab_faults::{Place, Topology};
use caplab_history::{Check, Witness};
use caplab_sim::{Taken, Trace};

use self::subject::unmarked;
use super::story::Sentence;
use crate::{CheckResult, Recording, clip, html::keep_least, metrics::seconds};

/// With a title and a heading, these fit the first ten lines of a terminal.
const MOST_SENTENCES: usize = 8;
/// How much of a step is quoted, in characters.
const LONGEST_STEP: usize = 200;
/// A clue of a higher rank is not worth its line.
const LAST_RANK: u32 = 10;
/// How much of a witness's summary is quoted, in characters.
const LONGEST_SUMMARY: usize = 320;

/// The events that led to a run's first violation, and then that violation.
pub(crate) struct Cause {
    pub(crate) check: Check,
    pub(crate) sentences: Vec<Sentence>,
    /// When the harm was done, which may be long before a check could see it.
    pub(crate) moment: u64,
}

/// An event that may have led to the violation.
struct Clue {
    time: u64,
    /// The lower, the more it says.
    rank: u32,
    tone: &'static str,
    /// A sentence that goes on from "At 1.5 s ".
    text: String,
}

impl Clue {
    fn new(time: u64, rank: u32, text: String) -> Self {
        Self {
            time,
            rank,
            tone: "plain",
            text,
        }
    }

    fn toned(self, tone: &'static str) -> Self {
        Self { tone, ..self }
    }
}

/// The violation whose cause is sought.
struct Case<'a> {
    run: &'a Recording,
    topology: &'a Topology,
    check: &'a CheckResult,
    witness: &'a Witness,
    /// When the violation was complete. Nothing later led to it.
    horizon: u64,
    /// How many steps had been taken by then.
    step_count: usize,
}

impl Recording {
    /// What led to the first violation, in a few sentences that end with it. Empty if there is none.
    pub fn causes(&self) -> Vec<String> {
        let sentences = self.cause().into_iter().flat_map(|it| &it.sentences);
        sentences.map(|it| it.text.clone()).collect()
    }

    pub(crate) fn cause(&self) -> Option<&Cause> {
        let find = || Some(Case::open(self)?.solve());
        self.cause.get_or_init(find).as_ref()
    }
}

impl<'a> Case<'a> {
    fn open(run: &'a Recording) -> Option<Self> {
        let checks = run.result.checks.iter();
        let violations = checks.filter_map(|it| Some((it, it.witness.as_ref()?)));
        let early =
            |check: &CheckResult| run.record.early_violation.filter(|it| it.0 == check.name);
        // A server's own mistake is nearer to the cause than what clients made of it, and a stall
        // follows from anything.
        let (check, witness) = violations.min_by_key(|(check, witness)| {
            let is_stall = check.name == Check::Recovers;
            let is_aside = !check.promised && !run.setup.demonstrates.contains(&check.name);
            let is_of_clients = !witness.operations.is_empty();
            (
                !check.promised,
                is_aside,
                is_stall,
                is_of_clients,
                witness.time,
                early(check).is_none(),
            )
        })?;
        let ends = witness.operations.iter().filter_map(|it| it.end);
        let horizon = match check.name == Check::NoLoss {
            // Its witness is dated by the acknowledgement.
            true => run.length(),
            false => ends.fold(witness.time, u64::max).min(run.length()),
        };
        let steps = &run.trace.steps;
        let step_count = match horizon {
            // Steps that stop short would say that nothing happened afterwards.
            _ if steps.len() == Trace::MOST_STEPS && steps.last_time() <= Some(horizon) => 0,
            0 => early(check).map_or(0, |it| it.1),
            _ => steps.count_before(horizon.saturating_add(1)),
        };
        Some(Self {
            step_count,
            run,
            topology: &run.setup.topology,
            check,
            witness,
            horizon,
        })
    }

    fn solve(&self) -> Cause {
        let (circler, repetition) = self.repetition().unzip();
        let blamed = self.blamed(circler);
        let trail = self.follow_subjects(blamed.first().copied());
        let mut clues = self.turning_points(&blamed);
        clues.extend(repetition);
        let shown = self.witness.time.min(self.horizon);
        let moment = trail.decided.unwrap_or(match self.is_stall() {
            true => (clues.iter().min_by_key(|it| it.rank)).map_or(shown, |it| it.time),
            false => shown,
        });
        let involved = match blamed.is_empty() {
            true => &trail.places,
            false => &blamed,
        };
        let begun = self.witness.operations.iter().map(|it| it.start).min();
        let window = trail.begun.or(begun).unwrap_or(moment).min(moment)..=moment;
        let circumstances = self.circumstances(involved, window, &trail);
        clues.splice(..0, circumstances);
        clues.extend(trail.clues);

        // How the cluster started is of interest only if it went wrong then.
        let period = self.horizon.min(1)..=self.horizon;
        let mut clues = merged(clues);
        clues.retain(|it| period.contains(&it.time) && it.rank <= LAST_RANK);
        keep_least(&mut clues, MOST_SENTENCES - 1, |it| it.rank);
        clues.sort_by_key(|it| it.time);
        let sentences = clues.into_iter().map(|it| Sentence {
            time: it.time,
            tone: it.tone,
            text: format!("{} {}", when(it.time), it.text),
        });
        Cause {
            check: self.check.name,
            sentences: sentences.chain([self.violation()]).collect(),
            moment,
        }
    }

    fn violation(&self) -> Sentence {
        // The sentence gives the time already.
        let (summary, time) = (
            &self.witness.summary,
            format!("{:.4} s", seconds(self.witness.time)),
        );
        let summary = (summary.strip_suffix(&format!(" That was at {time}."))).unwrap_or(summary);
        let summary = shortened(
            summary
                .strip_prefix(&format!("At {time}, "))
                .unwrap_or(summary),
        );
        let when = match self.horizon {
            time if time == self.witness.time => when(time),
            time => format!("By {}", instant(time)),
        };
        Sentence {
            time: self.horizon,
            tone: "alarm",
            text: format!("{when} the run violated {}: {summary}", self.check.name),
        }
    }

    /// The steps that were taken until the violation.
    fn steps(&self) -> impl Iterator<Item = Taken> {
        self.run.trace.steps.range(0..self.step_count)
    }

    fn clue_of(&self, taken: &Taken, rank: u32) -> Clue {
        let text = clip(
            &unmarked(taken.step.text.trim_end_matches('.')),
            LONGEST_STEP,
        );
        let text = format!("{} {text}.", self.name(taken.place));
        Clue::new(taken.time, rank, text)
    }

    fn name(&self, place: Place) -> String {
        self.topology.name(place)
    }
}

fn when(time: u64) -> String {
    match time {
        0 => "Before the load".to_owned(),
        _ => format!("At {}", instant(time)),
    }
}

/// One step may be found in two ways. The longer sentence tells more, and gets the better rank.
fn merged(clues: Vec<Clue>) -> Vec<Clue> {
    let mut kept: Vec<Clue> = Vec::new();
    for mut clue in clues {
        let is_same = |it: &&mut Clue| {
            it.time == clue.time
                && (it.text.starts_with(&clue.text) || clue.text.starts_with(&it.text))
        };
        match kept.iter_mut().find(is_same) {
            Some(same) => {
                clue.rank = clue.rank.min(same.rank);
                same.rank = clue.rank;
                if clue.text.len() > same.text.len() {
                    *same = clue;
                }
            }
            None => kept.push(clue),
        }
    }
    kept
}

/// Causes are often a millisecond apart.
fn instant(time: u64) -> String {
    format!("{:.3} s", seconds(time))
}

/// A long summary loses its middle, since the end says what is wrong.
fn shortened(summary: &str) -> String {
    let characters = Vec::from_iter(summary.chars());
    if characters.len() <= LONGEST_SUMMARY {
        return summary.to_owned();
    }
    let start = String::from_iter(&characters[..LONGEST_SUMMARY / 2]);
    let end = String::from_iter(&characters[characters.len() - LONGEST_SUMMARY / 2..]);
    format!("{start} … {end}")
}
