//! An analytics worker's configuration file, in TOML.

use std::{collections::BTreeMap, path::Path};

use caplab_analytics::Config;
use caplab_env::Address;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::{
    Error, Remark,
    files::{
        Source,
        toml::{Reader, Text, duration, list, number, table, text},
    },
    serve::serve_without_disk,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    stream: Vec<Address>,
    kv: Vec<Address>,
    name: Option<String>,
    topic: Option<String>,
    dead_letter_topic: Option<String>,
    window: Text,
    lateness: Text,
    keep_windows: Option<usize>,
    most_values: Option<u64>,
    keep_case: Option<bool>,
    session_timeout: Text,
    linger: Text,
}

/// An analytics worker's settings.
#[derive(Debug)]
pub struct AnalyticsToml(Config);

impl AnalyticsToml {
    /// Reads the file at `path`.
    pub(crate) fn read(path: &Path) -> Result<Self, Remark> {
        let source = Source::read(path)?;
        let reader = Reader(&source);
        let file: File = reader.file()?;
        let mut config = Config::new(file.stream, file.kv);
        for (name, setting) in [
            (file.name, &mut config.name),
            (file.topic, &mut config.topic),
            (file.dead_letter_topic, &mut config.dead_letter_topic),
        ] {
            if let Some(name) = name {
                name.trim().clone_into(setting);
            }
        }
        for (text, setting) in [
            (&file.window, &mut config.window),
            (&file.lateness, &mut config.lateness),
            (&file.session_timeout, &mut config.session_timeout),
            (&file.linger, &mut config.linger),
        ] {
            *setting = reader.duration(text, *setting)?;
        }
        config.keep_windows = file.keep_windows.unwrap_or(config.keep_windows);
        config.most_values = file.most_values.unwrap_or(config.most_values);
        config.keep_case = file.keep_case.unwrap_or(config.keep_case);
        let Some((key, demand)) = config.flaw() else {
            return Ok(Self(config));
        };
        let values: BTreeMap<String, Spanned<Value>> = reader.file()?;
        let offset = values.get(key).map(|it| it.span().start);
        Err(reader.remark(offset, format!("`{key}` must be {demand}")))
    }

    /// The text of a file that reads back as `config`, but for the size of a batch.
    pub fn write(config: &Config) -> String {
        let file = table([
            ("stream", list(&config.stream)),
            ("kv", list(&config.kv)),
            ("name", text(&config.name)),
            ("topic", text(&config.topic)),
            ("dead_letter_topic", text(&config.dead_letter_topic)),
            ("window", duration(config.window)),
            ("lateness", duration(config.lateness)),
            ("keep_windows", number(config.keep_windows)),
            ("most_values", number(config.most_values as usize)),
            ("keep_case", config.keep_case.into()),
            ("session_timeout", duration(config.session_timeout)),
            ("linger", duration(config.linger)),
        ]);
        file.to_string()
    }

    /// Runs the worker as this process.
    pub(crate) fn serve(self) -> Result<(), Error> {
        serve_without_disk(async |env, stop| {
            let outcome = caplab_analytics::run_until(env, self.0, stop).await;
            outcome.map_err(|error| Error::Stopped(error.to_string()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: &str = "stream = [\"a:9092\"]\nkv = [\"a:6379\", \"b:6379\"]\nwindow = \"5m\"\n\
                          name = \"shop\"\nkeep_case = true\n";

    fn read(text: &str) -> Result<Config, Remark> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        AnalyticsToml::read(file.path()).map(|it| it.0)
    }

    #[test]
    fn a_file_reads_as_people_save_it_and_as_it_is_written() {
        let config = read(WORKER).unwrap();
        assert_eq!(
            (config.window.as_secs(), &*config.name, config.keep_case),
            (300, "shop", true)
        );
        let saved = WORKER.replace('\n', "\r\n").replace("5m", " 5 Minutes");
        for text in [format!("\u{feff}{saved}"), AnalyticsToml::write(&config)] {
            assert_eq!(read(&text).unwrap(), config);
        }
    }

    #[test]
    fn mistakes_give_the_line_and_the_cause() {
        for (from, to, line, cause) in [
            ("5m", "1.5s", Some(3), "`window` must be whole seconds"),
            ("window", "windows", Some(3), "unknown field `windows`"),
            ("shop", "a:b", Some(4), "`name` must be"),
            ("[\"a:9092\"]", "[]", Some(1), "at least one address"),
            ("keep_case = true", "keep_windows = 0", Some(5), "from 1 to"),
            (
                "keep_case = true",
                "dead_letter_topic = 'events'",
                Some(5),
                "another topic",
            ),
            ("stream = [\"a:9092\"]", "", None, "missing field `stream`"),
        ] {
            let remark = read(&WORKER.replace(from, to)).unwrap_err();
            assert!(
                remark.line == line && remark.message.contains(cause),
                "{remark}"
            );
        }
    }
}
