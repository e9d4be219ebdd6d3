//! Reads typed settings out of a file's tables, and remembers which keys were asked for.

mod unknown;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem::discriminant,
    ops::RangeInclusive,
    rc::Rc,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use toml::Value;

use crate::{Error, Source, UnknownName, canonical, find_name, misspelling_of};

type Read<T> = Result<T, Error>;

/// A key that `--set` takes, with a single value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Setting {
    /// Dotted, such as `store.sync`.
    pub key: String,
    /// What the file or the default says, as `--set` takes it. Empty for a default with no name.
    pub value: String,
    /// The values that it may have, if they are named.
    pub choices: Vec<String>,
    /// The least and the greatest value of a number or a duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[String; 2]>,
}

/// One table of a file, which may be absent. Each reader takes the key and its default,
/// and its error names the file and the line. Cheap to clone.
#[derive(Clone)]
pub struct Table {
    shared: Rc<Shared>,
    path: Vec<String>,
}

struct Shared {
    source: Source,
    /// For each table, the keys that someone has asked for: the valid ones.
    asked: RefCell<BTreeMap<Vec<String>, BTreeSet<String>>>,
    settings: RefCell<Vec<Setting>>,
}

impl Table {
    /// The top table of `source`.
    pub fn top(source: Source) -> Self {
        let (asked, settings) = Default::default();
        Self {
            shared: Rc::new(Shared {
                source,
                asked,
                settings,
            }),
            path: Vec::new(),
        }
    }

    fn entries(&self) -> Option<&toml::Table> {
        let Some((first, rest)) = self.path.split_first() else {
            return Some(&self.shared.source.document);
        };
        let mut value = self.shared.source.document.get(first)?;
        for step in rest {
            value = match value {
                Value::Array(items) => items.get(step.parse::<usize>().ok()?)?,
                _ => value.get(step)?,
            };
        }
        value.as_table()
    }

    fn value(&self, key: &str) -> Option<&Value> {
        let mut asked = self.shared.asked.borrow_mut();
        asked
            .entry(self.path.clone())
            .or_default()
            .insert(key.to_owned());
        self.entries()?.get(key)
    }

    fn child(&self, step: &str) -> Self {
        let mut child = self.clone();
        child.path.push(step.to_owned());
        child
    }

    /// Notes that `key` is a setting, for [`settings`](Self::settings).
    fn offer(
        &self,
        key: &str,
        default: impl Display,
        choices: &[&str],
        range: Option<[String; 2]>,
    ) {
        let value = match self.value(key) {
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
            None => default.to_string(),
        };
        let named = choices.iter().find(|it| canonical(it) == canonical(&value));
        let setting = Setting {
            key: self.dotted(key),
            value: named.map_or(value, ToString::to_string),
            choices: choices.iter().map(ToString::to_string).collect(),
            range,
        };
        let mut settings = self.shared.settings.borrow_mut();
        let is_setting = self.path.len() < 2 && setting.key != "format";
        if is_setting && settings.iter().all(|it| it.key != setting.key) {
            settings.push(setting);
        }
    }

    /// The keys with a single value that have been read, in that order.
    pub fn settings(&self) -> Vec<Setting> {
        self.shared.settings.borrow().clone()
    }

    /// The dotted name of `key`, such as `store.sync`.
    pub fn dotted(&self, key: &str) -> String {
        self.child(key).path.join(".")
    }

    /// An error that points at `key`.
    pub fn error(&self, key: &str, message: impl Display) -> Error {
        self.shared.source.error(&self.child(key).path, message)
    }

    /// An error about dotted `keys` together. It points at the first that the file has, or else at
    /// the key `otherwise`.
    pub fn error_among<'a>(
        &self,
        otherwise: &str,
        keys: impl Iterator<Item = &'a str>,
        message: impl Display,
    ) -> Error {
        let mut places = keys.filter_map(|it| it.split_once('.'));
        match places.find(|(table, key)| self.child(table).has(key)) {
            Some((table, key)) => self.child(table).error(key, message),
            None => self.error(otherwise, message),
        }
    }

    fn mismatch(&self, key: &str, wanted: &str, found: &Value) -> Error {
        self.error(
            key,
            format!("`{key}` must be {wanted}, not {}", describe(found)),
        )
    }

    /// The error for a required `key` that is absent, which is most often misspelt.
    pub fn missing(&self, key: &str, example: &str) -> Error {
        match misspelling_of(key, self.keys(), 2) {
            Some(typo) => self.error(typo, UnknownName::new("key", typo, [key])),
            None => self.error(
                key,
                format!("`{key}` is missing; write for example {example}"),
            ),
        }
    }

    /// Whether the file has `key`.
    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// The keys that the file has here, for a table whose keys are names of the user's choice.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.entries().into_iter().flat_map(toml::Table::keys);
        keys.map(String::as_str)
    }

    /// A value of a type that reads itself.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Read<Option<T>> {
        let value = self.value(key).cloned().map(T::deserialize).transpose();
        value.map_err(|error| self.error(key, format!("`{key}`: {}", error.message())))
    }

    /// The table under `key`.
    pub fn table(&self, key: &str) -> Read<Self> {
        match self.value(key) {
            None | Some(Value::Table(_)) => Ok(self.child(key)),
            Some(other) => Err(self.mismatch(key, &format!("a table, written [{key}]"), other)),
        }
    }

    /// Each `[[key]]`.
    pub fn tables(&self, key: &str) -> Read<Vec<Self>> {
        match self.value(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) if items.iter().all(Value::is_table) => Ok((0..items.len())
                .map(|it| self.child(key).child(&it.to_string()))
                .collect()),
            Some(_) => Err(self.error(
                key,
                format!("write each `{key}` under [[{key}]], with two brackets"),
            )),
        }
    }

    /// Text, as it stands.
    pub fn text(&self, key: &str) -> Read<Option<&str>> {
        let text =
            |value| Value::as_str(value).ok_or_else(|| self.mismatch(key, "text in quotes", value));
        self.value(key).map(text).transpose()
    }

    /// `true` or `false`.
    pub fn flag(&self, key: &str, default: bool) -> Read<bool> {
        self.offer(key, default, &["false", "true"], None);
        match self.value(key) {
            None => Ok(default),
            Some(Value::Boolean(flag)) => Ok(*flag),
            Some(typed @ Value::String(text)) => (canonical(text).parse().ok())
                .ok_or_else(|| self.mismatch(key, "true or false", typed)),
            Some(other) => Err(self.mismatch(key, "true or false", other)),
        }
    }

    /// A whole number within `range`.
    pub fn integer<T>(&self, key: &str, default: T, range: RangeInclusive<T>) -> Read<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        self.offer(key, &default, &[], ends(&range, T::to_string));
        let Some(value) = self.value(key) else {
            return Ok(default);
        };
        let number = value.as_integer().and_then(|it| T::try_from(it).ok());
        number.filter(|it| range.contains(it)).ok_or_else(|| {
            let wanted = format!("a whole number from {} to {}", range.start(), range.end());
            self.mismatch(key, &wanted, value)
        })
    }

    /// A count from 1 to `most`, which is the value of the setting `bound`.
    pub fn count(&self, key: &str, default: usize, bound: &str, most: usize) -> Read<usize> {
        self.integer(key, default, 1..=most).map_err(|error| {
            let wanted = format!("a whole number from 1 to {most}, the value of `{bound}`");
            self.value(key)
                .map_or(error, |it| self.mismatch(key, &wanted, it))
        })
    }

    /// A number within `range`.
    pub fn number(&self, key: &str, default: f64, range: RangeInclusive<f64>) -> Read<f64> {
        self.offer(key, default, &[], ends(&range, |it| format!("{it:?}")));
        let Some(value) = self.value(key) else {
            return Ok(default);
        };
        let number = value.as_float().or(value.as_integer().map(|it| it as f64));
        number.filter(|it| range.contains(it)).ok_or_else(|| {
            self.mismatch(
                key,
                &format!("a number from {} to {}", range.start(), range.end()),
                value,
            )
        })
    }

    /// A duration within `range`, such as `1.5s`, `1500ms` or `1m 30s`.
    pub fn duration(
        &self,
        key: &str,
        default: Duration,
        range: RangeInclusive<Duration>,
    ) -> Read<Duration> {
        let text = |it: &Duration| humantime::format_duration(*it).to_string();
        self.offer(key, text(&default), &[], ends(&range, text));
        match self.duration_text(key)? {
            None => Ok(default),
            Some(text) => self.parse_duration(key, text, range),
        }
    }

    /// The text of a duration. A bare number is refused, since it has no unit.
    pub fn duration_text(&self, key: &str) -> Read<Option<&str>> {
        match self.value(key) {
            Some(bare @ (Value::Integer(_) | Value::Float(_))) => Err(self.unitless(key, bare)),
            _ => self.text(key),
        }
    }

    fn unitless(&self, key: &str, number: impl Display) -> Error {
        let advice = format!("write \"{number}s\" or \"{number}ms\"");
        self.error(
            key,
            format!("`{key}` is a duration, and {number} has no unit; {advice}"),
        )
    }

    /// Reads `text`, which is all or part of the value of `key`, as a duration within `range`.
    pub fn parse_duration(
        &self,
        key: &str,
        text: &str,
        range: RangeInclusive<Duration>,
    ) -> Read<Duration> {
        // Lowered, since humantime would read `1M` as a month.
        let text = text.trim().to_lowercase();
        if text != "0" && text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(self.unitless(key, text));
        }
        let duration = humantime::parse_duration(&text).map_err(|cause| {
            self.error(
                key,
                format!("`{key}` must be a duration such as \"1.5s\" or \"1m 30s\": {cause}"),
            )
        })?;
        if !range.contains(&duration) {
            let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
            return Err(self.error(
                key,
                format!("`{key}` must be from {least} to {most}, not {text}"),
            ));
        }
        Ok(duration)
    }

    /// One of `choices`, by name. Letter case, and `-` for `_`, make no difference.
    pub fn choice<N: AsRef<str>, T>(
        &self,
        key: &str,
        default: T,
        choices: impl IntoIterator<Item = (N, T)>,
    ) -> Read<T> {
        let choices = Vec::from_iter(choices);
        let names: Vec<_> = choices.iter().map(|(name, _)| name.as_ref()).collect();
        // Choices need not be comparable, so a default has a name only if its variant tells it.
        let alike = choices
            .iter()
            .filter(|(_, it)| discriminant(it) == discriminant(&default));
        match alike.collect::<Vec<_>>()[..] {
            [(name, _)] => self.offer(key, name.as_ref(), &names, None),
            _ => self.offer(key, "", &names, None),
        }
        let Some(text) = self.text(key)? else {
            return Ok(default);
        };
        find_name(&format!("`{key}` value"), text, choices).map_err(|error| self.error(key, error))
    }

    /// A list of names, each read by `parse`. One text with commas between them reads the same.
    pub fn list<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Read<Option<Vec<T>>> {
        let wanted = "a list of names in quotes";
        let item = |(position, value): (usize, &Value)| {
            let text = value
                .as_str()
                .ok_or_else(|| self.mismatch(key, wanted, value))?;
            parse(text).map_err(|error| self.child(key).error(&position.to_string(), error))
        };
        let names = match self.value(key) {
            None => return Ok(None),
            Some(Value::Array(items)) => items.clone(),
            // A shell eats the quotes of `--set promises=["no-loss"]`.
            Some(Value::String(text)) => {
                let names = text.trim_matches(['[', ']']).split(',');
                names
                    .filter(|it| !it.trim().is_empty())
                    .map(Value::from)
                    .collect()
            }
            Some(other) => return Err(self.mismatch(key, wanted, other)),
        };
        names
            .iter()
            .enumerate()
            .map(item)
            .collect::<Read<_>>()
            .map(Some)
    }
}

fn ends<T>(range: &RangeInclusive<T>, text: impl Fn(&T) -> String) -> Option<[String; 2]> {
    Some([range.start(), range.end()].map(text))
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => format!("the text {:?}", text.chars().take(40).collect::<String>()),
        Value::Array(_) => "a list".to_owned(),
        Value::Table(_) => "a table".to_owned(),
        other => other.to_string(),
    }
}
