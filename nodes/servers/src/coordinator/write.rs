//! Writes a `zoo.cfg`.

use std::time::Duration;

use caplab_coordinator::Config;

use super::{EVERY_INTERFACE, ZooCfg};
use crate::{Error, files::properties::escaped};

impl ZooCfg {
    /// The text of a file for `config`. Apache's server reads it too, and then opens no other port.
    /// The sizes that ZooKeeper has no setting for are left out.
    pub fn write(config: &Config) -> Result<String, Error> {
        let directory = escaped(&config.data_directory)?;
        let words = config.words.as_ref();
        let mut lines = vec![
            format!("tickTime={}", config.tick_time.as_millis()),
            format!("initLimit={}", config.init_limit),
            format!("syncLimit={}", config.sync_limit),
            format!("dataDir={directory}"),
            format!("clientPort={}", config.client_address.port()),
            format!("maxClientCnxns={}", config.max_connections_per_address),
            format!(
                "4lw.commands.whitelist={}",
                words.map_or("*".into(), |words| words.join(","))
            ),
            "admin.enableServer=false".into(),
        ];
        if !config.client_loopback {
            let host = config.client_address.host();
            lines.insert(5, format!("clientPortAddress={host}"));
        }
        if config.peers_everywhere {
            lines.push("quorumListenOnAllIPs=true".into());
        }
        let usual = Config::new(config.client_address.clone(), "");
        for ((key, value), (_, usual)) in optional(config).into_iter().zip(optional(&usual)) {
            let changed = value.filter(|_| value != usual);
            lines.extend(changed.map(|value| format!("{key}={value}")));
        }
        for member in &config.members {
            let (id, quorum, election) = (member.id, &member.quorum, member.election.port());
            let client = member.client.as_ref().map(|it| match it.host() {
                EVERY_INTERFACE => format!(";{}", it.port()),
                _ => format!(";{it}"),
            });
            let client = client.unwrap_or_default();
            lines.push(format!("server.{id}={quorum}:{election}{client}"));
        }
        Ok(lines.join("\n") + "\n")
    }
}

/// The settings that are written only where they differ from the default.
fn optional(config: &Config) -> [(&'static str, Option<u128>); 7] {
    let millis = |time: Option<Duration>| time.map(|it| it.as_millis());
    let interval = Some(config.container_interval);
    [
        ("minSessionTimeout", millis(config.min_session_timeout)),
        ("maxSessionTimeout", millis(config.max_session_timeout)),
        ("znode.container.checkIntervalMs", millis(interval)),
        ("maxCnxns", Some(config.max_connections as u128)),
        ("jute.maxbuffer", Some(config.max_frame as u128)),
        ("snapCount", Some(config.snapshot_count.into())),
        (
            "snapSizeLimitInKb",
            Some(config.snapshot_bytes.div_ceil(1 << 10).into()),
        ),
    ]
}
