//! The settings in which a topic differs from its brokers' defaults, by Kafka's names.

use std::{collections::BTreeMap, time::Duration};

use caplab_kafka::ResponseError;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::Config;

const RETENTION_TIME: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const MAX_BATCH: &str = "max.message.bytes";
const SEGMENT: &str = "segment.bytes";
const MIN_INSYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";

/// The settings that are numbers, each with its least value.
const NUMBERS: [(&str, i64); 5] = [
    (RETENTION_TIME, -1),
    (RETENTION_BYTES, -1),
    (MAX_BATCH, 0),
    (SEGMENT, 1),
    (MIN_INSYNC, 1),
];

/// The settings that can have one value only.
const FIXED: [(&str, &str); 3] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("message.timestamp.type", "CreateTime"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, i64>);

/// What holds for a topic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) retention_time: Option<Duration>,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) max_batch_bytes: usize,
    pub(crate) segment_bytes: u64,
    /// `None` is a majority.
    pub(crate) min_insync: Option<usize>,
    pub(crate) unclean_election: bool,
}

impl Settings {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let (name, value) = (name.trim(), value.trim());
        let refuse = |why: String| Refusal::new(ResponseError::InvalidConfig, why);
        if let Some((_, only)) = FIXED.iter().find(|it| it.0 == name) {
            let refusal = || refuse(format!("{name} can only be {only} on this broker"));
            let is_same = value.eq_ignore_ascii_case(only);
            return is_same.then_some(()).ok_or_else(refusal);
        }
        let number = if name == UNCLEAN {
            let flag = value.to_ascii_lowercase().parse::<bool>();
            flag.map_err(|_| refuse(format!("{name} must be true or false")))?
                .into()
        } else if let Some((_, least)) = NUMBERS.iter().find(|it| it.0 == name) {
            let number = value.parse().ok().filter(|it| it >= least);
            number.ok_or_else(|| refuse(format!("{name} must be a number from {least} up")))?
        } else {
            let known = NUMBERS.map(|it| it.0).join(", ");
            let why = format!("{name:.100} is not a setting here; there are {known} and {UNCLEAN}");
            return Err(refuse(why));
        };
        self.0.insert(name.to_owned(), number);
        Ok(())
    }

    pub(super) fn own_min_insync(&self) -> Option<usize> {
        self.0.get(MIN_INSYNC).map(|it| *it as usize)
    }

    pub(crate) fn over(&self, config: &Config) -> Rules {
        // A negative number means no limit.
        let get = |name| self.0.get(name).map(|it| u64::try_from(*it).ok());
        let size = |name| get(name).flatten().map(|it| it as usize);
        let retention_time = get(RETENTION_TIME).map(|it| it.map(Duration::from_millis));
        Rules {
            retention_time: retention_time.unwrap_or(config.retention_time),
            retention_bytes: get(RETENTION_BYTES).unwrap_or(config.retention_bytes),
            max_batch_bytes: size(MAX_BATCH).unwrap_or(config.max_batch_bytes),
            segment_bytes: get(SEGMENT).flatten().unwrap_or(config.sizes.segment_bytes),
            min_insync: self.own_min_insync().or(config.min_insync),
            unclean_election: size(UNCLEAN).map_or(config.unclean_election, |it| it == 1),
        }
    }

    /// Each setting's name and value, and whether the topic sets it itself. `min_insync` is what
    /// that setting has come to.
    pub(crate) fn describe(
        &self,
        config: &Config,
        min_insync: usize,
    ) -> Vec<(&'static str, String, bool)> {
        let rules = self.over(config);
        let limit = |limit: Option<u64>| limit.map_or("-1".into(), |it| it.to_string());
        let millis = rules.retention_time.map(|it| it.as_millis() as u64);
        let values = [
            (RETENTION_TIME, limit(millis)),
            (RETENTION_BYTES, limit(rules.retention_bytes)),
            (MAX_BATCH, rules.max_batch_bytes.to_string()),
            (SEGMENT, rules.segment_bytes.to_string()),
            (MIN_INSYNC, min_insync.to_string()),
            (UNCLEAN, rules.unclean_election.to_string()),
        ];
        let all = (values.into_iter()).chain(FIXED.map(|(name, only)| (name, only.to_owned())));
        all.map(|(name, value)| (name, value, self.0.contains_key(name)))
            .collect()
    }
}
