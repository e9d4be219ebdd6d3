//! Kafka's `server.properties`, as it is written for a cluster on ZooKeeper.
//!
//! A setting that the stream lacks gets one warning, unless running without it would be less safe
//! or less secure than the file asks: then the file is refused.

mod addresses;
mod keys;
mod listeners;
#[cfg(test)]
mod tests;
mod tuning;

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::BytesMut;
use caplab_env::Address;
use caplab_kafka::{
    messages::{MetadataRequest, MetadataResponse},
    wire,
};
use caplab_stream::Config;

use crate::{
    Error, Loaded, Property, Remark, Source,
    serve::serve_until_stopped,
    settings::{Settings, escaped},
};

/// Is in every log directory of Apache's broker.
const APACHE_MARK: &str = "meta.properties";

/// A `server.properties` that has been read.
#[derive(Debug)]
#[non_exhaustive]
pub struct ServerProperties {
    /// What it says.
    pub config: Config,
    source: Source,
    listeners_line: Option<usize>,
}

impl ServerProperties {
    /// Reads the file. Changes nothing on disk.
    pub fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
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

    /// Runs the broker as this process, until it fails or is told to stop.
    pub fn serve(&self) -> Result<(), Error> {
        let Config { id, directory, .. } = &self.config;
        serve_until_stopped(directory, async |env, stop| {
            tracing::info!("stream broker {id}, with data in {}", directory.display());
            let mut config = self.config.clone();
            listeners::try_out(&mut config.listeners)
                .map_err(|why| self.source.remark(self.listeners_line, why))?;
            let outcome = caplab_stream::run_until(env, config, stop).await;
            outcome.map_err(|error| match error.is_misconfiguration() {
                true => Error::Stranger(error.to_string()),
                false => Error::Stopped(error.to_string()),
            })
        })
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

/// How many brokers the one at `address` knows of, once it also knows their controller.
pub(crate) fn brokers_known_to(address: &Address) -> Option<usize> {
    const VERSION: i16 = 1;
    let mut stream = TcpStream::connect((address.host(), address.port())).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let mut bytes = BytesMut::new();
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    wire::put_request(&mut bytes, 0, &wire::text("caplabd"), VERSION, &request).ok()?;
    stream.write_all(&bytes.split()).ok()?;
    let mut piece = [0; 1 << 10];
    let frame = loop {
        if let Some(frame) = wire::take_frame(&mut bytes, 1 << 16).ok()? {
            break frame;
        }
        let length = stream.read(&mut piece).ok().filter(|&it| it > 0)?;
        bytes.extend_from_slice(&piece[..length]);
    };
    let (_, cluster): (_, MetadataResponse) = wire::decode_response(frame, VERSION).ok()?;
    (cluster.controller_id.0 >= 0).then_some(cluster.brokers.len())
}
