//! The keys of one kind of properties file, and the slips of typing and pasting that can be seen
//! in one of its lines.

use caplab_settings::misspelling_of;

use super::Property;

/// A key that is this few typing mistakes away from an implemented one is taken for a misspelling.
const SLIPS: usize = 2;

pub(crate) enum Verdict {
    /// The value asks for what the server does anyway.
    Satisfied,
    Ignored(String),
    Refused(String),
}

/// A key, or the start of several if it ends in a dot; the values that need no implementing; and
/// what happens without it.
pub(crate) type Entry = (&'static str, &'static [&'static str], &'static str);

pub(crate) const OFF: &[&str] = &["false", "no"];
pub(crate) const ON: &[&str] = &["true", "yes"];

pub(crate) struct Dialect {
    /// The keys that are read.
    pub(crate) implemented: &'static [&'static str],
    /// What stands before the id in the keys that list the servers, if the file has such.
    pub(crate) servers: Option<&'static str>,
    /// What any key may start with, to no effect.
    pub(crate) optional_prefix: &'static str,
    /// To ignore one of these would make the server less safe or less secure than the file asks.
    pub(crate) vital: &'static [Entry],
    pub(crate) harmless: &'static [Entry],
}

impl Dialect {
    pub(crate) fn is_implemented(&self, key: &str) -> bool {
        self.implemented.contains(&key) || self.lists_a_server(key)
    }

    pub(crate) fn lists_a_server(&self, key: &str) -> bool {
        self.servers.is_some_and(|it| key.starts_with(it))
    }

    pub(crate) fn judge(&self, key: &str, value: &str) -> Verdict {
        let covers = |(name, ..): &&Entry| {
            let length = if name.ends_with('.') {
                name.len()
            } else {
                key.len()
            };
            key.get(..length)
                .is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        let key = key.escape_debug();
        match (
            self.vital.iter().find(covers),
            self.harmless.iter().find(covers),
        ) {
            (Some((_, usual, _)), _) | (_, Some((_, usual, _)))
                if usual.iter().any(|it| it.eq_ignore_ascii_case(value)) =>
            {
                Verdict::Satisfied
            }
            (Some((.., cost)), _) => Verdict::Refused(format!(
                "{key} is not implemented, and cannot be ignored: {cost}. Remove the line to accept that"
            )),
            (_, Some((.., instead))) => Verdict::Ignored(format!(
                "{key} is not implemented, and is ignored: {instead}"
            )),
            (None, None) => Verdict::Ignored(format!("{key} is not implemented, and is ignored")),
        }
    }

    /// What is wrong with a line that the original would misread, or silently pass over.
    pub(crate) fn slip(&self, Property { key, value, .. }: &Property) -> Option<String> {
        if let Some(second) = self.second_setting(value) {
            let (first, second) = (value[..second].trim_end(), &value[second..]);
            return Some(format!(
                "two settings are on one line: break it between `{key}={first}` and `{second}`"
            ));
        }
        if !self.is_implemented(key) {
            return self.intended(key).map(|meant| {
                format!(
                    "`{}` is not a setting: did you mean {meant}?",
                    key.escape_debug()
                )
            });
        }
        if value.starts_with(['"', '\'', '“', '”', '‘', '’']) {
            return Some(format!("remove the quotes around the value of {key}"));
        }
        let mut words = value.split_whitespace();
        words.any(|word| word.starts_with('#')).then(|| {
            format!("a comment needs a line of its own: here it is part of the value of {key}")
        })
    }

    /// Where in a value another setting begins.
    fn second_setting(&self, value: &str) -> Option<usize> {
        let head = value.split_once('=')?.0.trim_end();
        let numbered = head.trim_end_matches(|it: char| it.is_ascii_digit());
        if let Some(before) = self.servers.and_then(|it| numbered.strip_suffix(it)) {
            return Some(before.len());
        }
        let lacking = self
            .vital
            .iter()
            .chain(self.harmless)
            .map(|(name, ..)| name);
        let known = self.implemented.iter().chain(lacking).copied();
        let starts = known.filter_map(|name| match head.strip_suffix(name) {
            None if name.ends_with('.') => head.rfind(name),
            before => before.map(str::len),
        });
        // A comment that mentions a setting is a slip of its own.
        starts.min().filter(|start| !head[..*start].contains('#'))
    }

    /// The setting that `key` is a misspelling of. To ignore a misspelt `server.3` would shrink the
    /// quorum, and a misspelt `clientPortAddress` would open the port to every network.
    fn intended(&self, key: &str) -> Option<String> {
        let key = key.to_lowercase();
        let stem = key.trim_end_matches(|it: char| it.is_ascii_digit());
        if let Some(servers) = self.servers
            && (key == servers.trim_end_matches('.')
                || (stem.len() < key.len() && misspelling_of(stem, [servers], SLIPS).is_some()))
        {
            return Some(format!("{servers}N"));
        }
        misspelling_of(&key, self.implemented.iter().copied(), SLIPS).map(str::to_owned)
    }
}
