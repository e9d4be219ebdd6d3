//! An analytics worker's configuration file, in TOML.

use std::path::Path;

use caplab_analytics::Config;

use crate::{
    Error, Remark,
    files::toml::{self, duration, list, number, read_addresses, read_durations, table, text},
    serve::serve_without_disk,
};

/// An analytics worker's settings.
#[derive(Debug)]
pub struct AnalyticsToml(Config);

impl AnalyticsToml {
    /// Reads the file at `path`.
    pub(crate) fn read(path: &Path) -> Result<Self, Remark> {
        let top = toml::read(path)?;
        let addresses = |key| read_addresses(&top, key).map(Option::unwrap_or_default);
        let mut config = Config::new(addresses("stream")?, addresses("kv")?);
        for (key, field) in [
            ("name", &mut config.name),
            ("topic", &mut config.topic),
            ("dead_letter_topic", &mut config.dead_letter_topic),
        ] {
            if let Some(name) = top.text(key)? {
                name.trim().clone_into(field);
            }
        }
        read_durations(
            &top,
            [
                ("window", &mut config.window),
                ("lateness", &mut config.lateness),
                ("session_timeout", &mut config.session_timeout),
                ("linger", &mut config.linger),
            ],
        )?;
        config.keep_windows =
            top.integer("keep_windows", config.keep_windows, Config::KEPT_WINDOWS)?;
        config.most_values =
            top.integer("most_values", config.most_values, Config::NAMED_VALUES)?;
        config.keep_case = top.flag("keep_case", config.keep_case)?;
        top.refuse_unknown_keys()?;
        for (key, port) in [("stream", 9092), ("kv", 6379)] {
            if !top.has(key) {
                return Err(top
                    .missing(key, &format!("{key} = [\"127.0.0.1:{port}\"]"))
                    .into());
            }
        }
        match config.flaw() {
            Some((key, demand)) => Err(top.error(key, format!("`{key}` must be {demand}")).into()),
            None => Ok(Self(config)),
        }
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
            ("window", "windows", Some(3), "did you mean `window`"),
            ("shop", "a:b", Some(4), "`name` must be"),
            ("[\"a:9092\"]", "[]", Some(1), "at least one address"),
            ("keep_case = true", "keep_windows = 0", Some(5), "from 1 to"),
            (
                "keep_case = true",
                "dead_letter_topic = 'events'",
                Some(5),
                "another topic",
            ),
            ("stream = [\"a:9092\"]", "", None, "`stream` is missing"),
        ] {
            let remark = read(&WORKER.replace(from, to)).unwrap_err();
            assert!(
                remark.line == line && remark.message.contains(cause),
                "{remark}"
            );
        }
    }
}
