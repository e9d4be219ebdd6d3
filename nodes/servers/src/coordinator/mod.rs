//! The coordinator as a server, with ZooKeeper's `zoo.cfg` and `myid`.
//!
//! A setting that the coordinator lacks gets one warning, unless running without it would be less
//! safe or less secure than the file asks: then the file is refused.

mod keys;
mod members;
mod serve;
#[cfg(test)]
mod tests;
mod write;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use caplab_coordinator::Config;
use caplab_env::Address;

use self::members::Listing;
use crate::{
    Remark,
    files::{Loaded, Property, Source, expand_home, properties::Settings},
};

/// ZooKeeper's `tickTime` where the file has none.
const USUAL_TICK: Duration = Duration::from_secs(3);
const EVERY_INTERFACE: &str = "0.0.0.0";
const LOOPBACK: &str = "127.0.0.1";
/// Holds the snapshots and logs in a directory of Apache's server.
const APACHE_DATA: &str = "version-2";

/// A `zoo.cfg` that has been read.
#[derive(Debug)]
pub struct ZooCfg {
    /// What it says, with the id from `myid`.
    config: Config,
    source: Source,
    /// The line that gives the client port.
    client_line: usize,
    /// This server's own `server.N` line, in an ensemble.
    own_line: Option<usize>,
}

impl ZooCfg {
    /// Reads the file, and for an ensemble the `myid` in its `dataDir`. Changes nothing on disk.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let mut settings = Settings::new(&source, &keys::ZOOKEEPER)?;
        let listings = members::read(&mut settings)?;
        let directory = data_directory(&mut settings)?;
        let own = members::own(&listings, &directory, &source)?;
        check_log_directory(&mut settings)?;
        let (host, port, client_line) = client_address(&mut settings, own)?;
        let in_ensemble = own.filter(|_| listings.len() > 1);
        let usual_host = in_ensemble.map_or(LOOPBACK, |it| it.member.quorum.host());
        let client_address = Address::new(host.as_deref().unwrap_or(usual_host), port);
        let mut config = Config::new(client_address, directory);
        config.client_loopback = host.is_none();
        config.members = listings.iter().map(|it| it.member.clone()).collect();
        config.id = own.map_or(config.id, |it| it.member.id);
        read_timeouts(&mut settings, &mut config)?;
        read_limits(&mut settings, &mut config)?;
        config.peers_everywhere = settings.flag("quorumListenOnAllIPs", false)?;
        Ok(Loaded {
            warnings: settings.finish(),
            config: Self {
                config,
                source,
                client_line,
                own_line: in_ensemble.map(|it| it.line),
            },
        })
    }
}

fn data_directory(settings: &mut Settings) -> Result<PathBuf, Remark> {
    let Some(setting) = settings.take("dataDir").filter(|it| !it.value.is_empty()) else {
        let message = "dataDir is missing: add a line such as dataDir=~/caplab/data/zk";
        return Err(settings.source.remark(None, message));
    };
    let directory = settings.directory(&setting, &setting.value)?;
    refuse_apaches_data(settings, &setting, &directory)?;
    Ok(directory)
}

/// The log stays in `dataDir`, beside the snapshot and the identity that it belongs with.
fn check_log_directory(settings: &mut Settings) -> Result<(), Remark> {
    let Some(setting) = settings
        .take("dataLogDir")
        .filter(|it| !it.value.is_empty())
    else {
        return Ok(());
    };
    let directory = expand_home(&setting.value).map_err(|it| settings.mistake(&setting, it))?;
    refuse_apaches_data(settings, &setting, &directory)?;
    let message = "dataLogDir is not implemented, and is ignored: the log is kept in dataDir";
    settings.warn(&setting, message);
    Ok(())
}

fn refuse_apaches_data(
    settings: &Settings,
    setting: &Property,
    directory: &Path,
) -> Result<(), Remark> {
    let shown = directory.display();
    let mut apache_data = directory.join(APACHE_DATA).read_dir().into_iter().flatten();
    if apache_data.next().is_some() {
        let message = format!(
            "{shown} holds Apache ZooKeeper's data ({APACHE_DATA}), which this server cannot \
             read; it would start with an empty tree. Give it a directory of its own"
        );
        return Err(settings.mistake(setting, message));
    }
    Ok(())
}

/// The client port may stand on lines of its own, or after the `;` of the server's own line.
/// Gives its host if the file names one, its number, and its line.
fn client_address(
    settings: &mut Settings,
    own: Option<&Listing>,
) -> Result<(Option<String>, u16, usize), Remark> {
    let host = settings.take("clientPortAddress");
    let host = host.map(|it| members::host(&it.value).map_err(|why| settings.mistake(&it, why)));
    let host = host.transpose()?;
    let port = settings.take("clientPort");
    let port = port.map(|it| {
        settings
            .parse(&it, 1..=u16::MAX)
            .map(|port| (port, it.line))
    });
    let listed = own.and_then(|it| Some((it.client.clone()?, it.line)));
    Ok(match (port.transpose()?, listed) {
        (Some((port, line)), None) => (host, port, line),
        (None, None) => {
            let message = "clientPort is missing: add a line such as clientPort=2181";
            return Err(settings.source.remark(None, message));
        }
        (port, Some(((listed_host, listed_port), line))) => {
            let other_host = host.is_some() && listed_host.is_some() && host != listed_host;
            if other_host || port.is_some_and(|(port, _)| port != listed_port) {
                let message = "the client address after `;` contradicts clientPort or \
                               clientPortAddress: keep one of them";
                return Err(settings.source.remark(Some(line), message));
            }
            (listed_host.or(host), listed_port, line)
        }
    })
}

fn read_timeouts(settings: &mut Settings, config: &mut Config) -> Result<(), Remark> {
    let millis = Duration::from_millis;
    let tick = settings.number("tickTime", 1..=3_600_000)?;
    config.tick_time = tick.map_or(USUAL_TICK, millis);
    settings.assign("initLimit", 1..=1_000_000, &mut config.init_limit)?;
    settings.assign("syncLimit", 1..=1_000_000, &mut config.sync_limit)?;
    let longest = i32::MAX as u64;
    let interval = settings.number("znode.container.checkIntervalMs", 1..=longest)?;
    config.container_interval = interval.map_or(config.container_interval, millis);
    let mut line = None;
    for (key, field) in [
        ("minSessionTimeout", &mut config.min_session_timeout),
        ("maxSessionTimeout", &mut config.max_session_timeout),
    ] {
        // ZooKeeper writes its default as -1.
        if let Some(setting) = settings.take(key).filter(|it| it.value != "-1") {
            *field = Some(millis(settings.parse(&setting, 1..=longest)?));
            line = Some(setting.line);
        }
    }
    let (shortest, longest) = config.session_timeouts();
    if shortest > longest {
        let message = format!(
            "minSessionTimeout ({} ms) is above maxSessionTimeout ({} ms); by default they are \
             2 and 20 ticks",
            shortest.as_millis(),
            longest.as_millis()
        );
        return Err(settings.source.remark(line, message));
    }
    Ok(())
}

fn read_limits(settings: &mut Settings, config: &mut Config) -> Result<(), Remark> {
    let most = i32::MAX as usize;
    let per_address = &mut config.max_connections_per_address;
    settings.assign("maxClientCnxns", 0..=most, per_address)?;
    if let Some(limit) = settings.number("maxCnxns", 0..=most)? {
        config.max_connections = if limit == 0 { most } else { limit };
    }
    settings.assign(
        "jute.maxbuffer",
        1 << 10..=Config::MAX_FRAME,
        &mut config.max_frame,
    )?;
    settings.assign("snapCount", 1..=most as u64, &mut config.snapshot_count)?;
    if let Some(size) = settings.number("snapSizeLimitInKb", -1..=i64::MAX >> 10)? {
        // Zero or less turns this trigger off.
        config.snapshot_bytes = if size > 0 {
            (size as u64) << 10
        } else {
            u64::MAX >> 1
        };
    }
    if let Some(setting) = settings.take("4lw.commands.whitelist") {
        let words = setting.value.split(',').map(|word| word.trim().to_owned());
        config.words = Some(words.collect()).filter(|words: &Vec<_>| !words.contains(&"*".into()));
    }
    Ok(())
}
