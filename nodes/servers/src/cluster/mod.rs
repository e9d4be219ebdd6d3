//! A cluster on loopback: which process has which ports and files.

mod launch;
mod port;
mod prepare;
mod ready;

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use caplab_agent::{Allow, Control};
use caplab_env::Address;

pub use self::launch::Launch;
use self::port::Port;
use crate::{Error, serve};

/// The most hosts in a cluster.
const HOST_LIMIT: u16 = 15;
/// How far one host's ports lie above those of the host before.
const PORT_STRIDE: u16 = 10;

/// The layout of a cluster on 127.0.0.1, under one directory that it keeps locked.
#[derive(Debug)]
pub struct Cluster {
    directory: PathBuf,
    hosts: u16,
    base_port: Option<u16>,
    kv_is_leaderless: bool,
    allow: Allow,
    analytics: Option<caplab_analytics::Config>,
    _lock: File,
}

impl Cluster {
    /// Claims `directory` for `hosts` hosts. Each has ten ports from `base_port` on; without
    /// that, host 1 has the originals' ports and each further host's are ten higher.
    pub fn open(directory: &Path, hosts: u16, base_port: Option<u16>) -> Result<Self, Error> {
        if !(1..=HOST_LIMIT).contains(&hosts) {
            return Err(Error::Usage(format!(
                "a cluster has 1 to {HOST_LIMIT} hosts"
            )));
        }
        let highest = u16::MAX - hosts * PORT_STRIDE;
        if base_port.is_some_and(|port| !(1..=highest).contains(&port)) {
            return Err(Error::Usage(format!(
                "the base port must be from 1 to {highest}"
            )));
        }
        let directory = std::path::absolute(directory).map_err(Error::io("find", directory))?;
        let cluster = Self {
            _lock: serve::lock(&directory)?,
            directory,
            hosts,
            base_port,
            kv_is_leaderless: false,
            allow: Allow::default(),
            analytics: None,
        };
        cluster.keep_size()?;
        Ok(cluster)
    }

    /// Quorums of a different size need not overlap the old ones, and could forget what they held.
    fn keep_size(&self) -> Result<(), Error> {
        let path = self.directory.join("hosts");
        if !path.exists() {
            return write(&path, &format!("{}\n", self.hosts));
        }
        let before = std::fs::read_to_string(&path).map_err(Error::io("read", &path))?;
        let (before, directory) = (before.trim(), self.directory.display());
        if before != self.hosts.to_string() {
            return Err(Error::Usage(format!(
                "{directory} holds a cluster of {before} hosts; give --hosts {before}, or another --dir"
            )));
        }
        Ok(())
    }

    /// Runs the key-value service without a primary.
    pub fn use_leaderless_kv(&mut self) {
        self.kv_is_leaderless = true;
    }

    /// Sets what centrally set flows may touch, besides the cluster's own folder `files`.
    pub fn allow_agents(&mut self, allow: Allow) {
        self.allow = allow;
    }

    /// Readies the cluster for workers with this `window`, and gives each a partition of new topics.
    pub fn use_analytics(&mut self, window: Duration) -> Result<(), Error> {
        if self.kv_is_leaderless {
            return Err(Error::Usage(
                "analytics needs the key-value service in primary mode".into(),
            ));
        }
        let mut config = self.analytics_config();
        config.window = window;
        if let Some((setting, demand)) = config.flaw() {
            return Err(Error::Usage(format!("the {setting} must be {demand}")));
        }
        self.analytics = Some(config);
        Ok(())
    }

    fn analytics_config(&self) -> caplab_analytics::Config {
        let all = |port| self.addresses(port);
        let usual = || caplab_analytics::Config::new(all(Port::Stream), all(Port::Kv));
        self.analytics.clone().unwrap_or_else(usual)
    }

    /// The hosts' numbers, from 1.
    pub fn hosts(&self) -> impl Iterator<Item = u16> + use<> {
        1..=self.hosts
    }

    /// Where `host` listens on `port`.
    fn address(&self, host: u16, port: Port) -> Address {
        let first = self
            .base_port
            .map_or(port.usual(), |base| base + port as u16);
        Address::new("127.0.0.1", first + (host - 1) * PORT_STRIDE)
    }

    /// Where each host listens on `port`.
    fn addresses(&self, port: Port) -> Vec<Address> {
        self.hosts().map(|host| self.address(host, port)).collect()
    }

    fn control(&self) -> Control {
        Control::new(self.addresses(Port::Coordinator))
    }
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    std::fs::write(path, text).map_err(Error::io("write", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_number_of_hosts() {
        let directory = tempfile::tempdir().unwrap();
        drop(Cluster::open(directory.path(), 3, None).unwrap());
        let error = Cluster::open(directory.path(), 5, None).unwrap_err();
        assert!(error.to_string().contains("--hosts 3"), "{error}");
    }

    #[test]
    fn ports_stay_in_range() {
        let directory = tempfile::tempdir().unwrap();
        assert!(Cluster::open(directory.path(), 3, Some(65_520)).is_err());
        let cluster = Cluster::open(directory.path(), 3, Some(20_000)).unwrap();
        assert_eq!(cluster.address(3, Port::Quorum).port(), 20_021);
    }
}
