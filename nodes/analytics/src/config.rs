//! A worker's settings.

use std::{ops::RangeInclusive, time::Duration};

use caplab_env::Address;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);
const YEAR: Duration = Duration::from_secs(366 * 24 * 3_600);

/// A worker's settings. All the workers of one name need the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The consumer group, and the beginning of every key of the results.
    pub name: String,
    /// Some of the stream's brokers.
    pub stream: Vec<Address>,
    /// Every server of the key-value service, which must be in primary mode.
    pub kv: Vec<Address>,
    /// The topic of the events.
    pub topic: String,
    /// The topic that takes the bad ones.
    pub dead_letter_topic: String,
    /// The length of a window, in whole seconds. Windows start at multiples of it since 1970.
    pub window: Duration,
    /// An event is late if its partition has had one from this long after its window's end.
    pub lateness: Duration,
    /// How many of the newest windows are kept.
    pub keep_windows: usize,
    /// How many values of a field a window names. The counts over all time name 100 times as many.
    pub most_values: u64,
    /// Whether values that differ only in case are counted apart.
    pub keep_case: bool,
    /// How long the group bears a worker's silence.
    pub session_timeout: Duration,
    /// How long a worker that has caught up lets events gather before it counts them.
    pub linger: Duration,
    /// About the most bytes of counts in one transaction.
    pub batch_bytes: usize,
}

impl Config {
    /// The possible lengths of a window.
    pub const WINDOWS: RangeInclusive<Duration> = SECOND..=YEAR;
    /// The possible numbers of windows to keep.
    pub const KEPT_WINDOWS: RangeInclusive<usize> = 1..=10_000;
    /// The possible numbers of values to name.
    pub const NAMED_VALUES: RangeInclusive<u64> = 1..=1_000_000;

    /// A week of hourly counts of the topic `events`, under the name `analytics`.
    pub fn new(stream: Vec<Address>, kv: Vec<Address>) -> Self {
        Self {
            name: "analytics".to_owned(),
            stream,
            kv,
            topic: "events".to_owned(),
            dead_letter_topic: "dead-letters".to_owned(),
            window: HOUR,
            lateness: 60 * SECOND,
            keep_windows: 7 * 24,
            most_values: 1_000,
            keep_case: false,
            session_timeout: 10 * SECOND,
            linger: SECOND / 5,
            batch_bytes: 256 << 10,
        }
    }

    /// The first setting that cannot work: its name, and what it must be.
    pub fn flaw(&self) -> Option<(&'static str, &'static str)> {
        let is_name = |text: &str, longest| {
            let is_allowed = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
            (1..=longest).contains(&text.len()) && text.bytes().all(is_allowed)
        };
        let topic = "1 to 249 letters, digits, dots, dashes and underscores";
        let is_whole = self.window.subsec_nanos() == 0;
        let sessions = SECOND / 10..=HOUR;
        let rules = [
            (
                "name",
                is_name(&self.name, 64),
                "1 to 64 letters, digits, dots, dashes and underscores",
            ),
            ("stream", !self.stream.is_empty(), "at least one address"),
            ("kv", !self.kv.is_empty(), "at least one address"),
            ("topic", is_name(&self.topic, 249), topic),
            (
                "dead_letter_topic",
                is_name(&self.dead_letter_topic, 249),
                topic,
            ),
            (
                "dead_letter_topic",
                self.dead_letter_topic != self.topic,
                "another topic than that of the events",
            ),
            (
                "window",
                is_whole && Self::WINDOWS.contains(&self.window),
                "whole seconds, from one second to a year",
            ),
            ("lateness", self.lateness <= YEAR, "a year at most"),
            (
                "keep_windows",
                Self::KEPT_WINDOWS.contains(&self.keep_windows),
                "from 1 to 10,000",
            ),
            (
                "most_values",
                Self::NAMED_VALUES.contains(&self.most_values),
                "from 1 to 1,000,000",
            ),
            (
                "session_timeout",
                sessions.contains(&self.session_timeout),
                "from 100 ms to an hour",
            ),
            ("linger", self.linger <= 60 * SECOND, "a minute at most"),
            (
                "batch_bytes",
                self.batch_bytes <= 256 << 10,
                "256 KiB at most",
            ),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken.map(|(name, _, demand)| (name, demand))
    }
}
