//! What a centrally set flow may do on an agent's host.

use std::path::{Component, Path, PathBuf};

use caplab_env::{Address, is_loopback};
use serde::{Deserialize, Serialize};

use crate::{Flow, SinkKind, SourceKind, endpoint::words};

/// The `[allow]` table of an agent's own file. The default allows loopback, and nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allow {
    /// Files that may be followed, and directories in and below which they may be.
    pub read: Vec<PathBuf>,
    /// Directories in and below which files may be written.
    pub write: Vec<PathBuf>,
    /// Commands that may be run, each with exactly these arguments.
    pub commands: Vec<String>,
    /// Where a source may listen, besides loopback: `HOST:PORT`, `HOST` for any port, or `*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen: Vec<String>,
    /// Where a sink may send, besides loopback, in the same forms.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub send: Vec<String>,
}

impl Allow {
    /// Says why `flow` is not allowed, if it is not. Links are checked as files are opened.
    pub fn check(&self, flow: &Flow) -> Result<(), String> {
        match &flow.source {
            SourceKind::File(path) => check_path(path, &self.read, "read")?,
            SourceKind::Command(command) => {
                if !self
                    .commands
                    .iter()
                    .any(|it| words(it).as_ref() == Ok(command))
                {
                    let source = &flow.source;
                    return Err(format!(
                        "{source} is not in `allow.commands` of the agent's file"
                    ));
                }
            }
            SourceKind::Tcp(at) | SourceKind::Collector(at) => {
                check_address(at, &self.listen, "listen")?;
            }
        }
        match &flow.sink {
            SinkKind::Files(path) => check_path(path, &self.write, "write"),
            SinkKind::Collector(at) | SinkKind::Stream(at, _) | SinkKind::Queue(at, _) => at
                .iter()
                .try_for_each(|it| check_address(it, &self.send, "send")),
        }
    }
}

fn check_address(address: &Address, allowed: &[String], key: &str) -> Result<(), String> {
    let (host, whole) = (address.host(), address.to_string());
    let names = ["*", host, &format!("[{host}]"), &whole].map(str::to_lowercase);
    let is_listed = |entry: &String| names.contains(&entry.trim().to_lowercase());
    match is_loopback(host) || allowed.iter().any(is_listed) {
        true => Ok(()),
        false => Err(format!(
            "{address} is neither loopback nor in `allow.{key}` of the agent's file"
        )),
    }
}

fn check_path(path: &Path, roots: &[PathBuf], key: &str) -> Result<(), String> {
    let shown = path.display();
    if !path.is_absolute() || path.components().any(|it| it == Component::ParentDir) {
        return Err(format!("{shown} must be an absolute path without `..`"));
    }
    // By whole components, so that /var/log does not open /var/login. An empty root opens nothing.
    match roots
        .iter()
        .any(|root| root.is_absolute() && path.starts_with(root))
    {
        true => Ok(()),
        false => Err(format!(
            "{shown} is not under `allow.{key}` of the agent's file"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_is_allowed() {
        let allow = Allow {
            read: vec!["/var/log/".into(), "".into()],
            write: vec!["/srv/out".into()],
            commands: vec!["vmstat  1".into()],
            listen: vec!["a:1".into()],
            send: vec!["A".into(), "b:2".into()],
        };
        for (source, sink, allowed) in [
            ("file:/var/log/app/./a.log", "files:/srv/out", true),
            ("command:vmstat '1'", "files:/srv/out/a", true),
            ("tcp:a:1", "stream:a:9,b:2,[::1]:3/events", true),
            ("tcp:5140", "files:/srv/out", true),
            ("tcp:0.0.0.0:1", "files:/srv/out", false),
            ("collector:a:2", "files:/srv/out", false),
            ("file:/var/log/a", "queue:a:1,b:1/logs", false),
            ("file:/var/log/a", "collector:127.0.0.1.example:1", false),
            ("file:/var/log/../secret", "collector:a:1", false),
            ("file:/var/login/a", "collector:a:1", false),
            ("file:var/log/a", "collector:a:1", false),
            ("file:/srv/out/a", "collector:a:1", false),
            ("command:vmstat 1 2", "collector:a:1", false),
            ("command:vmstat", "collector:a:1", false),
            ("tcp:a:1", "files:/srv/outer", false),
            ("tcp:a:1", "files:/srv/out/..", false),
            ("tcp:a:1", "files:/var/log", false),
        ] {
            let flow = Flow::new(source.parse().unwrap(), sink.parse().unwrap());
            assert_eq!(allow.check(&flow).is_ok(), allowed, "{source} {sink}");
            assert!(Allow::default().check(&flow).is_err());
        }
    }
}
