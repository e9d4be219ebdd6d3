//! Swarm testing: each seed draws its own speeds and sizes, so that rare paths run.
//!
//! Whatever is drawn is an ordinary key of the scenario file. A draw only fills in keys that the
//! file leaves out, so a run can be written out in full, and shrunk one key at a time.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use caplab_faults::stream;
use caplab_report::Varied;
use rand::{Rng, seq::IndexedRandom};
use toml::Value;

use super::{Scenario, System, Table, table::Read};

/// The share of seeds that draw one of a key's alternatives.
const DRAWN_SHARE: f64 = 0.75;

/// What draws the keys that a file leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Swarm {
    /// Nothing: they are usual.
    Off,
    /// The run's seed.
    On,
    /// This seed, whatever the run's is.
    Pinned(u64),
}

impl Swarm {
    pub(super) fn read(top: &Table, default: bool) -> Read<Self> {
        match top.flag("swarm", default) {
            Ok(true) => Ok(Self::On),
            Ok(false) => Ok(Self::Off),
            Err(error) => {
                let seed = top.integer("swarm", 0, 0..=Scenario::LARGEST_SEED);
                seed.map(Self::Pinned).or(Err(error))
            }
        }
    }

    pub(super) fn seed(self, seed_of_run: u64) -> Option<u64> {
        match self {
            Self::Off => None,
            Self::On => Some(seed_of_run),
            Self::Pinned(seed) => Some(seed),
        }
    }
}

impl Scenario {
    /// This scenario with the speeds and sizes that `seed` draws, as keys of its file.
    pub(crate) fn with_sizes_of(&self, seed: u64) -> Self {
        let settled = Self {
            seed,
            swarm: Swarm::Off,
            ..self.clone()
        };
        let Some(swarm) = self.swarm.seed(seed) else {
            return settled;
        };
        let draw = |with_settings: bool| {
            let mut source = (*self.source).clone();
            source.document.insert("swarm".into(), false.into());
            let knobs = self.system.knobs.iter();
            for knob in knobs.filter(|it| with_settings || !it.is_listed) {
                if let Some(value) = knob.draw(swarm) {
                    source.insert(&knob.key, value.clone());
                }
            }
            source
        };
        // A setting in its own right, such as a timeout, may not suit one that the file gives.
        if let Ok(Some(Self { system, source, .. })) = settled.redrawn(draw(true)) {
            return Self {
                system,
                source,
                ..settled
            };
        }
        let source = draw(false);
        let system = System::read(&Table::top(source.clone()), &self.catalog);
        Self {
            system: Arc::new(system.unwrap_or_else(|error| {
                panic!("the workload refuses values that it gave to `Table::vary`: {error}")
            })),
            source: Arc::new(source),
            ..settled
        }
    }
}

/// A key that swarm testing may draw.
#[derive(Clone)]
pub(super) struct Knob {
    /// Dotted.
    pub(super) key: String,
    /// Whether it is one of [`Scenario::settings`].
    pub(super) is_listed: bool,
    usual: Value,
    alternatives: Vec<Value>,
    /// What the file says.
    given: Option<Value>,
}

impl Knob {
    /// The value that `seed` gives it, unless that is the usual one or the file has its own.
    pub(super) fn draw(&self, seed: u64) -> Option<&Value> {
        let random = &mut stream(seed, &self.key);
        let drawn = self.alternatives.choose(random)?;
        let counts = self.given.is_none() && *drawn != self.usual;
        (counts && random.random_bool(DRAWN_SHARE)).then_some(drawn)
    }

    /// How it differs from its usual value, if it does.
    pub(super) fn varied(&self) -> Option<Varied> {
        let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
        Some(Varied {
            key: self.key.clone(),
            value: text(self.given.as_ref().filter(|it| **it != self.usual)?),
            usual: text(&self.usual),
        })
    }
}

/// A value that swarm testing can draw: a flag, a whole number, a number or a duration.
pub trait Tunable: Copy + PartialOrd {
    #[doc(hidden)]
    fn read(table: &Table, key: &str, usual: Self, range: RangeInclusive<Self>) -> Read<Self>;
    #[doc(hidden)]
    fn written(self) -> Value;
}

impl Tunable for bool {
    fn read(table: &Table, key: &str, usual: Self, _: RangeInclusive<Self>) -> Read<Self> {
        table.flag(key, usual)
    }

    fn written(self) -> Value {
        self.into()
    }
}

impl Tunable for f64 {
    fn read(table: &Table, key: &str, usual: Self, range: RangeInclusive<Self>) -> Read<Self> {
        table.number(key, usual, range)
    }

    fn written(self) -> Value {
        self.into()
    }
}

impl Tunable for Duration {
    fn read(table: &Table, key: &str, usual: Self, range: RangeInclusive<Self>) -> Read<Self> {
        table.duration(key, usual, range)
    }

    fn written(self) -> Value {
        humantime::format_duration(self).to_string().into()
    }
}

macro_rules! tunable_integers {
    ($($integer:ty),*) => {$(
        impl Tunable for $integer {
            fn read(table: &Table, key: &str, usual: Self, range: RangeInclusive<Self>) -> Read<Self> {
                table.integer(key, usual, range)
            }

            fn written(self) -> Value {
                // TOML has no larger number.
                i64::try_from(self).unwrap_or(i64::MAX).into()
            }
        }
    )*};
}

tunable_integers!(u8, u16, u32, u64, usize, i32, i64);

impl Table {
    /// A speed or a size that should make no difference to what is promised. It is `usual` unless
    /// the file has `key`, or swarm testing draws it: then three seeds in four take one of the
    /// `alternatives`. A file may give any value from the least of all these to the greatest.
    pub fn vary<T: Tunable>(&self, key: &str, usual: T, alternatives: &[T]) -> Read<T> {
        let widen = |(least, most): (T, T), it: &T| {
            let least = if *it < least { *it } else { least };
            (least, if *it > most { *it } else { most })
        };
        let (least, most) = alternatives.iter().fold((usual, usual), widen);
        self.knob(key, usual, alternatives, least..=most, false)
    }

    /// The same for a setting in its own right, which a file may give any value within `range`.
    /// If the workload refuses what a seed draws for such settings, they all stay usual.
    pub fn vary_within<T: Tunable>(
        &self,
        key: &str,
        usual: T,
        alternatives: &[T],
        range: RangeInclusive<T>,
    ) -> Read<T> {
        self.knob(key, usual, alternatives, range, true)
    }

    fn knob<T: Tunable>(
        &self,
        key: &str,
        usual: T,
        alternatives: &[T],
        range: RangeInclusive<T>,
        is_listed: bool,
    ) -> Read<T> {
        let value = T::read(self, key, usual, range)?;
        let knob = Knob {
            key: self.dotted(key),
            is_listed,
            usual: usual.written(),
            alternatives: (alternatives.iter().filter(|_| self.is_used))
                .map(|it| it.written())
                .collect(),
            given: (self.is_used && self.has(key)).then(|| value.written()),
        };
        let mut knobs = self.knobs.borrow_mut();
        match knobs.iter_mut().find(|it| it.key == knob.key) {
            Some(known) if self.is_used => *known = knob,
            Some(_) => {}
            None => knobs.push(knob),
        }
        Ok(value)
    }
}
