//! The stream as a server, with Kafka's `server.properties` as it is written for a cluster on
//! ZooKeeper.
//!
//! A setting that the stream lacks gets one warning, unless running without it would be less safe
//! or less secure than the file asks: then the file is refused.

mod addresses;
mod keys;
mod listeners;
mod serve;
#[cfg(test)]
mod tests;
mod tuning;

use std::path::{Path, PathBuf};

use caplab_env::Address;
use caplab_stream::Config;

use crate::{
    Error, Remark,
    files::{
        Loaded, Property, Source,
        properties::{Settings, escaped},
    },
};

/// Is in every log directory of Apache's broker.
const APACHE_MARK: &str = "meta.properties";

/// A `server.properties` that has been read.
#[derive(Debug)]
pub struct ServerProperties {
    /// What it says.
    config: Config,
    source: Source,
    listeners_line: Option<usize>,
}

impl ServerProperties {
    /// Reads the file. Changes nothing on disk.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let mut settings = Settings::new(&source, &keys::KAFKA)?;
        let id = required(&mut settings, ["broker.id", "node.id"], "1")?;
        let id = settings.parse(&id, 0..=i32::MAX)?;
        let directory = log_directory(&mut settings)?;
        let (listeners, listeners_line) = listeners::read(&mut settings)?;
        let (coordinators, path) = addresses::coordinators(&mut settings)?;
        let mut config = Config::new(id, directory, listeners[0].listen.clone(), coordinators);
        config.listeners = listeners;
        config.path = path.unwrap_or(config.path);
        tuning::read(&mut settings, &mut config)?;
        (config.validate()).map_err(|error| source.remark(None, error.to_string()))?;
        Ok(Loaded {
            warnings: settings.finish(),
            config: Self {
                config,
                source,
                listeners_line,
            },
        })
    }

    /// The text of a file for `config`. It leaves out what is the default, and the sizes that
    /// Kafka has no setting for.
    pub fn write(config: &Config) -> Result<String, Error> {
        let coordinators: Vec<_> = config.coordinators.iter().map(Address::to_string).collect();
        let mut lines = vec![
            format!("broker.id={}", config.id),
            format!("log.dirs={}", escaped(&config.directory)?),
            format!(
                "zookeeper.connect={}{}",
                coordinators.join(","),
                config.path
            ),
        ];
        lines.extend(listeners::write(&config.listeners));
        let usual = tuning::values(&Config::new(0, "", Address::new("", 0), Vec::new()));
        let changed = tuning::values(config)
            .into_iter()
            .filter(|it| !usual.contains(it));
        lines.extend(changed.map(|(key, value)| format!("{key}={value}")));
        Ok(lines.join("\n") + "\n")
    }
}

/// A setting that has two names, of which the first counts.
fn required(settings: &mut Settings, keys: [&str; 2], example: &str) -> Result<Property, Remark> {
    let [first, second] = keys.map(|key| settings.take(key).filter(|it| !it.value.is_empty()));
    let key = keys[0];
    if let (Some(first), Some(second)) = (&first, &second)
        && first.value != second.value
    {
        settings.warn(
            second,
            format!("{} is ignored, since {key} is set", second.key),
        );
    }
    let missing = format!("{key} is missing: add a line such as {key}={example}");
    first
        .or(second)
        .ok_or_else(|| settings.source.remark(None, missing))
}

fn log_directory(settings: &mut Settings) -> Result<PathBuf, Remark> {
    let setting = required(settings, ["log.dirs", "log.dir"], "~/caplab/data/stream")?;
    let mut paths = addresses::items(&setting.value);
    let (Some(path), None) = (paths.next(), paths.next()) else {
        let message = format!("{} must name one directory, without a comma", setting.key);
        return Err(settings.mistake(&setting, message));
    };
    let directory = settings.directory(&setting, path)?;
    if directory.join(APACHE_MARK).exists() {
        let message = format!(
            "{} holds Apache Kafka's data ({APACHE_MARK}), which this server cannot read; it \
             would start with no topics. Give it a directory of its own",
            directory.display()
        );
        return Err(settings.mistake(&setting, message));
    }
    Ok(directory)
}
