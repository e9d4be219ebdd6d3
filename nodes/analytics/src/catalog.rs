//! Which windows are kept. Every transaction is conditional on the catalog, so a worker never adds
//! to a window that another has just deleted, which would leave it with part of its count.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Config, Error};

/// The version of all that an analysis keeps in the key-value service.
const FORMAT: u32 = 1;
/// Keeps a transaction small after `keep_windows` was lowered.
const EXTRA_EVICTIONS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    format: u32,
    topic: String,
    window_s: u64,
    keep_case: bool,
    /// The windows that start before this second are gone for good.
    horizon: i64,
    /// The start of each window that is kept.
    windows: BTreeSet<i64>,
}

impl Catalog {
    /// Reads what is stored, and refuses it if it was counted in another way.
    pub(crate) fn read(stored: Option<&[u8]>, config: &Config) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let wanted = Self {
            format: FORMAT,
            topic: config.topic.clone(),
            window_s: config.window.as_secs(),
            keep_case: config.keep_case,
            horizon: 0,
            windows: BTreeSet::new(),
        };
        let Some(stored) = stored else {
            return Ok(wanted);
        };
        let refusal = |cause: String| Error::Results {
            name: config.name.clone(),
            cause,
        };
        let unreadable = |error| refusal(format!("have a catalog that cannot be read ({error})"));
        let Version { format } = serde_json::from_slice(stored).map_err(unreadable)?;
        if format > FORMAT {
            return Err(refusal(format!(
                "are in format {format}, of a newer release"
            )));
        }
        let found: Self = serde_json::from_slice(stored).map_err(unreadable)?;
        match (&found.topic, found.window_s, found.keep_case)
            == (&wanted.topic, wanted.window_s, wanted.keep_case)
        {
            true => Ok(found),
            false => Err(refusal(format!("were counted with {}", found.settings()))),
        }
    }

    fn settings(&self) -> String {
        let Self {
            topic,
            window_s,
            keep_case,
            ..
        } = self;
        format!("topic = {topic:?}, window = \"{window_s}s\" and keep_case = {keep_case}")
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a catalog is plain data")
    }

    pub(crate) fn has(&self, window: i64) -> bool {
        self.windows.contains(&window)
    }

    /// Takes `windows` in and keeps the newest. Gives those that it drops.
    ///
    /// A window after `latest` displaces none, since a sender's clock may be ahead. Yet it is kept
    /// while there is room, since this worker's clock may be behind.
    pub(crate) fn admit(
        &mut self,
        windows: impl Iterator<Item = i64>,
        keep: usize,
        latest: i64,
    ) -> Vec<i64> {
        let believed = |windows: &BTreeSet<i64>| windows.range(..=latest).count();
        let room = 2 * keep;
        let keep = keep.max(believed(&self.windows).saturating_sub(EXTRA_EVICTIONS));
        for window in windows.filter(|it| *it >= self.horizon) {
            if window <= latest || self.windows.len() < room {
                self.windows.insert(window);
            }
        }
        let surplus = believed(&self.windows).saturating_sub(keep);
        let dropped: Vec<_> = (0..surplus)
            .filter_map(|_| self.windows.pop_first())
            .collect();
        self.horizon = dropped.last().map_or(self.horizon, |newest| newest + 1);
        dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"format":1,"topic":"events","window_s":3600,"keep_case":false,"horizon":1,"windows":[3600]}"#;

    fn read(stored: &str) -> Result<Catalog, Error> {
        Catalog::read(Some(stored.as_bytes()), &Config::new(vec![], vec![]))
    }

    #[test]
    fn a_dropped_window_never_comes_back() {
        let mut catalog = read(STORED).unwrap();
        assert_eq!(
            catalog.admit([0, 10_800, 7_200].into_iter(), 2, i64::MAX),
            [3_600]
        );
        assert_eq!(catalog.admit([3_600].into_iter(), 9, i64::MAX), [0; 0]);
        assert_eq!(Vec::from_iter(catalog.windows), [7_200, 10_800]);
    }

    #[test]
    fn a_clock_that_is_ahead_displaces_no_window_and_fills_only_so_much() {
        let mut catalog = read(STORED).unwrap();
        let ahead = (100..110).map(|hour| hour * 3_600);
        assert_eq!(catalog.admit(ahead, 2, 90_000), [0; 0]);
        assert_eq!(catalog.admit([7_200].into_iter(), 2, 90_000), [0; 0]);
        assert_eq!(
            Vec::from_iter(catalog.windows),
            [3_600, 7_200, 360_000, 363_600, 367_200]
        );
    }

    #[test]
    fn results_of_other_settings_or_a_newer_release_are_refused() {
        for (from, to, cause) in [
            ("3600,", "60,", "window = \"60s\""),
            ("events", "clicks", "topic = \"clicks\""),
            ("\"format\":1", "\"format\":2", "newer release"),
            ("horizon", "horizons", "cannot be read"),
        ] {
            let error = read(&STORED.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
