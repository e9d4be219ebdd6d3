//! A logical node's settings: TOML in an agent's file, and JSON in the coordinator.

use std::{ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::{NodeOptions, Reliability, SinkKind, SourceKind, control::settings_of};

/// What one logical node does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flow {
    /// Where events come from.
    pub source: SourceKind,
    /// Where they go.
    pub sink: SinkKind,
    /// What is promised for them. A collector keeps the level that each event came with.
    #[serde(default)]
    pub reliability: Reliability,
    /// A stopped node keeps its spool and its place in a file.
    #[serde(default)]
    pub stopped: bool,
    /// A longer line is cut, and is a dead letter.
    #[serde(default = "bytes::<{ 64 << 10 }>")]
    pub max_line_bytes: u64,
    /// See [`NodeOptions::spool_bytes`].
    #[serde(default = "bytes::<{ 256 << 20 }>")]
    pub spool_bytes: u64,
    /// See [`NodeOptions::linger`].
    #[serde(default, with = "duration")]
    pub linger: Duration,
    /// How long a collector, the stream or the broker may take over one write.
    #[serde(default = "seconds::<10>", with = "duration")]
    pub timeout: Duration,
    /// How long events may wait, with none delivered, before the node shows as stuck.
    #[serde(default = "seconds::<10>", with = "duration")]
    pub stuck_after: Duration,
    /// `file`: how long a last line waits for its newline.
    #[serde(default = "seconds::<2>", with = "duration")]
    pub last_line_after: Duration,
    /// `command`: the pause before it runs again. With zero it runs once.
    #[serde(default, with = "duration")]
    pub every: Duration,
    /// `tcp`: answer `OK` for each line, once it is as safe as the level makes it.
    #[serde(default)]
    pub acknowledge: bool,
    /// `files` and `queue`: put the event's identity and a tab before each line.
    #[serde(default)]
    pub with_ids: bool,
    /// `files`: a file this long is followed by a new one.
    #[serde(default = "bytes::<{ 64 << 20 }>")]
    pub roll_bytes: u64,
    /// `files`: a file this old is followed by a new one.
    #[serde(default = "seconds::<3600>", with = "duration")]
    pub roll_after: Duration,
}

fn bytes<const BYTES: u64>() -> u64 {
    BYTES
}

fn seconds<const SECONDS: u64>() -> Duration {
    Duration::from_secs(SECONDS)
}

mod duration {
    use super::*;

    pub(super) fn serialize<S: Serializer>(value: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_duration(*value))
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Duration, D::Error> {
        let advice = "this must be a duration such as \"1.5s\"";
        let text = String::deserialize(input).map_err(|_| D::Error::custom(advice))?;
        // Lowered, since humantime would read `1M` as a month.
        humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|cause| D::Error::custom(format!("{advice}: {cause}")))
    }
}

impl Flow {
    /// An end-to-end flow with the default settings.
    pub fn new(source: SourceKind, sink: SinkKind) -> Self {
        let least = serde_json::json!({ "source": "file:-", "sink": "files:-" });
        let defaults = Self::deserialize(least).expect("every other setting has a default");
        Self {
            source,
            sink,
            ..defaults
        }
    }

    /// Names a setting that cannot work, if there is one.
    pub fn check(&self) -> Result<(), String> {
        let within =
            |key: &str, value: u64, range: RangeInclusive<u64>| match range.contains(&value) {
                true => Ok(()),
                false => Err(format!(
                    "`{key}` is {value}, and must be from {} to {}",
                    range.start(),
                    range.end()
                )),
            };
        within("max_line_bytes", self.max_line_bytes, 1..=512 << 10)?;
        within("spool_bytes", self.spool_bytes, 4 << 10..=1 << 40)?;
        within("roll_bytes", self.roll_bytes, 1..=1 << 40)?;
        if self.timeout.is_zero() || self.linger >= self.stuck_after {
            return Err(
                "`timeout` must be above zero, and `stuck_after` above `linger`".to_owned(),
            );
        }
        match (&self.source, &self.sink) {
            (SourceKind::Collector(own), SinkKind::Collector(next)) if next.contains(own) => {
                Err(format!("the collector at {own} would send to itself"))
            }
            (_, SinkKind::Collector(at) | SinkKind::Stream(at, _) | SinkKind::Queue(at, _))
                if at.is_empty() =>
            {
                Err("the sink has no address".to_owned())
            }
            (SourceKind::Command(words), _) if words.is_empty() => {
                Err("the command is empty".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Whether `key` applies to this kind of source and of sink.
    pub fn uses(&self, key: &str) -> bool {
        self.other_owner(key).is_none()
    }

    /// Judges a key that a user has given. One that asks for a feature of another kind of source
    /// or sink is refused. Any other that does not apply gives a warning.
    ///
    /// This is no part of [`check`](Self::check), since a stored flow has every key, and keeps
    /// their values when it changes to another kind.
    pub fn check_given(&self, key: &str) -> Result<Option<String>, String> {
        let Some(owner) = self.other_owner(key) else {
            return Ok(None);
        };
        let cause = format!("`{key}` applies only to {owner}");
        // These suit most kinds, so one set of them is often given to all flows.
        let is_general = matches!(key, "reliability" | "max_line_bytes" | "timeout");
        let plain = Self::new(self.source.clone(), self.sink.clone());
        match is_general || settings_of(self)[key] == settings_of(&plain)[key] {
            true => Ok(Some(format!("{cause}, and is ignored"))),
            false => Err(format!("{cause}; leave it out")),
        }
    }

    /// What `key` is meant for, if this flow has no such source or sink.
    fn other_owner(&self, key: &str) -> Option<&'static str> {
        let (source, sink) = (&self.source, &self.sink);
        let to_files = matches!(sink, SinkKind::Files(_));
        let (applies, owner) = match key {
            "last_line_after" => (matches!(source, SourceKind::File(_)), "a `file:` source"),
            "every" => (
                matches!(source, SourceKind::Command(_)),
                "a `command:` source",
            ),
            "acknowledge" => (matches!(source, SourceKind::Tcp(_)), "a `tcp:` source"),
            "reliability" | "max_line_bytes" => (
                !matches!(source, SourceKind::Collector(_)),
                "a `file:`, `command:` or `tcp:` source",
            ),
            "with_ids" => (
                to_files || matches!(sink, SinkKind::Queue(..)),
                "a `files:` or `queue:` sink",
            ),
            "roll_bytes" | "roll_after" => (to_files, "a `files:` sink"),
            "timeout" => (!to_files, "a `collector:`, `stream:` or `queue:` sink"),
            _ => return None,
        };
        (!applies).then_some(owner)
    }

    pub(crate) fn node_options(&self) -> NodeOptions {
        NodeOptions {
            reliability: self.reliability,
            spool_bytes: self.spool_bytes,
            linger: self.linger,
        }
    }
}

/// Refuses a name that an agent or a logical node cannot have. Names become parts of paths.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if (1..=64).contains(&name.len()) && !name.starts_with('.') && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "{name:?} is no name: use up to 64 letters, digits, dashes, underscores and inner dots"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::control::flow_of;

    #[test]
    fn a_key_of_another_kind_is_named_when_it_is_given_and_harmless_when_it_is_stored() {
        for (key, value, end, own, other, is_refused) in [
            (
                "last_line_after",
                json!("1s"),
                "source",
                "file:a",
                "tcp:1",
                true,
            ),
            ("every", json!("1s"), "source", "command:a", "file:a", true),
            (
                "acknowledge",
                json!(true),
                "source",
                "tcp:1",
                "file:a",
                true,
            ),
            (
                "acknowledge",
                json!(false),
                "source",
                "tcp:1",
                "file:a",
                false,
            ),
            (
                "with_ids",
                json!(true),
                "sink",
                "queue:a:1/q",
                "stream:a:1/t",
                true,
            ),
            (
                "with_ids",
                json!(true),
                "sink",
                "files:a",
                "collector:a:1",
                true,
            ),
            (
                "roll_bytes",
                json!(1),
                "sink",
                "files:a",
                "collector:a:1",
                true,
            ),
            (
                "roll_after",
                json!("1s"),
                "sink",
                "files:a",
                "queue:a:1/q",
                true,
            ),
            (
                "timeout",
                json!("1s"),
                "sink",
                "collector:a:1",
                "files:a",
                false,
            ),
            (
                "max_line_bytes",
                json!(9),
                "source",
                "tcp:1",
                "collector:1",
                false,
            ),
            (
                "reliability",
                json!("best-effort"),
                "source",
                "file:a",
                "collector:1",
                false,
            ),
        ] {
            let mut settings = json!({ "source": "file:a", "sink": "files:a", key: value });
            settings[end] = own.into();
            assert_eq!(flow_of(&settings).unwrap().check_given(key), Ok(None));
            settings[end] = other.into();
            let flow = flow_of(&settings).unwrap();
            assert_eq!(flow.check(), Ok(()));
            let verdict = flow.check_given(key);
            assert_eq!(verdict.is_err(), is_refused, "{key}");
            assert!(verdict.unwrap_or_else(Some).unwrap().contains(key));
        }
    }
}
