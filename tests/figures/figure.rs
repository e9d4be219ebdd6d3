//! One value that was worked out, and whether a text or a JSON value shows it.

use serde_json::Value;

use crate::availability::Share;
use crate::history::{Nanos, coincide, nanos};
use crate::wording::{count, is_time, percent};

#[derive(Clone, Debug)]
pub(crate) enum Figure {
    Count(usize),
    Share(Share),
    /// Milliseconds in JSON.
    Duration(Nanos),
    /// Seconds in JSON.
    Moment(Nanos),
    /// Shown to one decimal, in JSON too.
    Rate(f64),
    Names(Vec<String>),
    /// Null in JSON, and left out of text.
    Absent,
}

impl Figure {
    pub(crate) fn is_text(&self, text: &str) -> bool {
        match self {
            Self::Count(number) => text == count(*number) || text == number.to_string(),
            Self::Share(share) => text == percent(share.served, share.scheduled),
            Self::Duration(time) | Self::Moment(time) => is_time(text, *time),
            Self::Rate(_) => (text.parse::<f64>()).is_ok_and(|it| self.is_json(&it.into())),
            Self::Names(names) if names.is_empty() => text == "none",
            Self::Names(names) => text == names.join(", "),
            Self::Absent => false,
        }
    }

    pub(crate) fn is_json(&self, value: &Value) -> bool {
        match (self, value.as_f64()) {
            (Self::Count(number), _) => value == number,
            (Self::Share(share), Some(it)) => {
                (it * share.scheduled as f64 - share.served as f64).abs() < 1e-6
            }
            (Self::Duration(time), Some(it)) => coincide(nanos(it / 1000.0), *time),
            (Self::Moment(time), Some(it)) => coincide(nanos(it), *time),
            (Self::Rate(rate), Some(it)) => (it - rate).abs() < 0.050_001,
            (Self::Names(names), _) => *value == names.join(", "),
            (Self::Absent, _) => value.is_null(),
            (_, None) => false,
        }
    }

    /// Zeros agree too easily to show that a comparison works.
    pub(crate) fn is_trivial(&self) -> bool {
        matches!(self, Self::Absent | Self::Count(0) | Self::Duration(0))
    }
}
