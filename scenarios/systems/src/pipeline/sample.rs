//! The events that clients send. Each follows from its number, so the history needs no more.

use std::{
    borrow::Cow,
    io::Write,
    time::{Duration, UNIX_EPOCH},
};

use caplab_analytics::FIELDS;
use xxhash_rust::xxh3::xxh3_64;

/// The start of 2020, well before any host's clock. Each event is a second after the one before.
const FIRST_SECOND: u64 = 1_577_836_800;
/// How far back the events that straggle can be, in seconds.
const LONGEST_DELAY: u64 = 600;
/// Enough to fill a small `most_values`.
const PEOPLE: [&str; 20] = [
    "user-0", "user-1", "user-2", "user-3", "user-4", "user-5", "user-6", "user-7", "user-8",
    "user-9", "user-10", "user-11", "user-12", "user-13", "user-14", "user-15", "user-16",
    "user-17", "user-18", "user-19",
];

/// What a worker should make of an event.
pub(super) struct Sample {
    number: u64,
    /// Its random bits, a byte for each choice.
    bits: [u64; 8],
    pub(super) when: i64,
    /// The clean value of each of [`FIELDS`], if it has one.
    pub(super) values: [Option<Cow<'static, str>>; FIELDS.len()],
    /// Why it is a dead letter.
    pub(super) flaw: Option<&'static str>,
}

impl Sample {
    /// The event with this number. One that tests recovery is good, and names its `probed_host`.
    pub(super) fn new(number: u64, probed_host: Option<i64>) -> Self {
        let hash = xxh3_64(&number.to_le_bytes());
        let bits = hash.to_le_bytes().map(u64::from);
        let pick = |bits: u64, values: &[&'static str]| {
            values.get(bits as usize % 4).copied().map(Cow::from)
        };
        let delay = if bits[0] < 32 {
            hash % LONGEST_DELAY
        } else {
            0
        };
        let flaws = ["not-json", "missing-field", "bad-time", "not-utf8"];
        Self {
            number,
            bits,
            when: (FIRST_SECOND + number - delay) as i64,
            values: [
                pick(bits[1], &["view", "view", "log in", "buy"]),
                pick(bits[2], &["oslo", "são paulo", "lagos"]),
                Some(PEOPLE[bits[3] as usize % PEOPLE.len()].into()),
                probed_host
                    .map(|it| Self::probe_mark(it).into())
                    .or_else(|| pick(bits[4], &["sale"])),
                pick(bits[5], &["web", "app"]),
            ],
            flaw: flaws
                .get(bits[6] as usize % 64)
                .copied()
                .filter(|_| probed_host.is_none()),
        }
    }

    /// The `why` of the probes beside `host`.
    pub(super) fn probe_mark(host: i64) -> String {
        format!("probe-{host}")
    }

    /// Its line, in one of several spellings.
    pub(super) fn line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(160);
        let (number, when) = (self.number, self.when);
        let time = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(when as u64));
        let written = match self.bits[7] % 3 {
            _ if self.flaw == Some("bad-time") => {
                write!(line, r#"{{"id":{number},"when":"yesterday""#)
            }
            0 => write!(line, r#"{{"id":{number},"when":{when}999"#),
            1 => write!(line, r#"{{"id":{number},"when":"{time}""#),
            _ => {
                let time = time.to_string();
                let (day, second) = (&time[..10], &time[11..19]);
                write!(line, r#"{{"id":{number},"when":"{day} {second} UTC""#)
            }
        };
        written.expect("a vector takes any bytes");
        let fields = FIELDS.iter().zip(&self.values);
        for (name, value) in fields.skip(usize::from(self.flaw == Some("missing-field"))) {
            let Some(value) = value else { continue };
            if self.bits[7] < 64 {
                let field = [", \"", name, "\": \" ", value, "\""].concat();
                line.extend_from_slice(field.to_uppercase().as_bytes());
            } else {
                for part in [",\"", name, "\":\"", value, "\""] {
                    line.extend_from_slice(part.as_bytes());
                }
            }
        }
        let end: &[u8] = match self.flaw {
            Some("not-json") => b",}",
            Some("not-utf8") => b",\"note\":\"caf\xe9\"}",
            _ => b"}",
        };
        line.extend_from_slice(end);
        line
    }

    /// The number in a whole line.
    pub(super) fn number_in(line: &[u8]) -> Option<u64> {
        let rest = line.strip_prefix(b"{\"id\":")?.strip_suffix(b"}")?;
        let digits = rest.split(|byte| *byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}
