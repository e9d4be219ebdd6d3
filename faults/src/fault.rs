//! One episode of a plan. It serialises as a `[[fault]]` table.

use std::{fmt, time::Duration};

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{Cue, Effect, Kind, Target};

/// When a fault starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Start {
    /// This long after the load starts.
    At(Duration),
    /// When the load ends and the other faults heal. It lasts until the untouched hosts have
    /// shown that they make progress alone.
    Recovery,
}

/// A fault: what happens, when, for how long, and to whom.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// What happens.
    pub effect: Effect,
    /// When it starts, or starts to wait for its cue.
    pub at: Start,
    /// The event that it waits for.
    pub on: Option<Cue>,
    /// How many such events it lets pass first.
    pub skip: u32,
    /// How long after the event it strikes.
    pub after: Duration,
    /// How long it lasts. It ends with the load at the latest.
    pub length: Option<Duration>,
    /// Whom it hits.
    pub targets: Vec<Target>,
    /// Network faults: the other end of the links. Empty means everything else.
    pub from: Vec<Target>,
}

impl Fault {
    /// A fault that hits `targets` from `at` until the load ends. A [`Kind`] stands for its
    /// usual effect.
    pub fn new(effect: impl Into<Effect>, at: Start, targets: Vec<Target>) -> Self {
        Self {
            effect: effect.into(),
            at,
            on: None,
            skip: 0,
            after: Duration::ZERO,
            length: None,
            targets,
            from: Vec::new(),
        }
    }

    /// The name of its effect.
    pub fn kind(&self) -> Kind {
        self.effect.kind()
    }

    /// The same fault, healed after `length`.
    #[must_use]
    pub fn lasting(mut self, length: Duration) -> Self {
        self.length = Some(length);
        self
    }
}

pub(crate) fn text(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

impl fmt::Display for Start {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => out.write_str(&text(*time)),
            Self::Recovery => out.write_str("recovery"),
        }
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut table = serializer.serialize_map(None)?;
        table.serialize_entry("kind", &self.kind())?;
        table.serialize_entry("at", &self.at.to_string())?;
        if let Some(cue) = &self.on {
            table.serialize_entry("on", cue)?;
            if self.skip > 0 {
                table.serialize_entry("skip", &self.skip)?;
            }
            if !self.after.is_zero() {
                table.serialize_entry("after", &text(self.after))?;
            }
        }
        if let Some(length) = self.length {
            table.serialize_entry("for", &text(length))?;
        }
        table.serialize_entry("targets", &self.targets)?;
        if !self.from.is_empty() {
            table.serialize_entry("from", &self.from)?;
        }
        self.effect.serialize_parameters(&mut table)?;
        table.end()
    }
}
