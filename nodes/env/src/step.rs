//! What a process tells the story of a run, so that a report can lead from a violation to its cause.

/// Something that a process has just done. Give it to [`Instruments::step`](crate::Instruments::step).
///
/// Its text is a clause with the process as its subject. It puts the name of each thing that it is
/// about between `«` and `»`, as [`carried`](crate::summary::carried) does for a client's value. A
/// report follows the things that a violation's witness names.
///
/// ```
/// use caplab_env::{Instruments, Step, summary::carried};
///
/// let instruments = Instruments::default();
/// instruments.step(|| Step::logged("entry 8 of term 2", carried(b"7080")));
/// instruments.step(|| Step::new("cut its log back to entry 5").ending_at("entry 5 of term 1"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What the process did, or for [`StepKind::Logs`] what the entry holds.
    pub text: String,
    /// What that does to the data that it has.
    pub kind: StepKind,
    /// The log entry that [`StepKind::Logs`] and [`StepKind::EndsAt`] speak of.
    pub entry: String,
    /// Which log, if the process has several.
    pub log: String,
}

/// What a [`Step`] does to the data that its process has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StepKind {
    /// Nothing. The step is a turning point, such as a promise to a new leader.
    Turns,
    /// Nothing. The step matters only to the things that it names.
    Handles,
    /// Its log has a new last entry.
    Logs,
    /// Its log ends at another entry, after a start, a cut or a new copy.
    EndsAt,
    /// It begins to lead one of its logs.
    Leads,
    /// It has the things that the step names, outside any log.
    Gains,
    /// It has them no more.
    Drops,
    /// It has nothing, but for what it [gains](Self::Gains) at the same moment.
    Empties,
}

impl Step {
    /// A turning point. A report tells the last few of the process that a witness names.
    pub fn new(text: impl Into<String>) -> Self {
        Self::with(StepKind::Turns, text)
    }

    /// An everyday step, which a report tells only if it follows a thing that `text` names.
    pub fn routine(text: impl Into<String>) -> Self {
        Self::with(StepKind::Handles, text)
    }

    /// The process has appended an entry that holds `content`. All replicas must have the same
    /// name for that `entry`, and for no other.
    pub fn logged(entry: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            entry: entry.into(),
            ..Self::with(StepKind::Logs, content)
        }
    }

    /// A step of any kind.
    pub fn with(kind: StepKind, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind,
            entry: String::new(),
            log: String::new(),
        }
    }

    /// Says that the log ends at `entry` after this step. The report works out what it has lost
    /// or gained by that.
    #[must_use]
    pub fn ending_at(self, entry: impl Into<String>) -> Self {
        Self {
            kind: StepKind::EndsAt,
            entry: entry.into(),
            ..self
        }
    }

    /// Names the log that the step is about.
    #[must_use]
    pub fn in_log(self, log: impl Into<String>) -> Self {
        let log = log.into();
        Self { log, ..self }
    }
}
