//! The built-in sources and sinks, as settings name them: `KIND:WHERE`.

use std::{fmt, path::PathBuf, str::FromStr};

use caplab_env::Address;
use serde::{Deserialize, Serialize};

/// Where a logical node's events come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum SourceKind {
    /// `file:PATH`: a file from its start, through rotations and restarts.
    File(PathBuf),
    /// `command:PROGRAM ARGUMENT...`: what a program prints. Quotes group words; no shell runs.
    Command(Vec<String>),
    /// `tcp:HOST:PORT`: lines from whoever connects. With no host it listens on loopback.
    Tcp(Address),
    /// `collector:HOST:PORT`: the events of other agents. The host is as for `tcp`.
    Collector(Address),
}

/// Where a logical node's events go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum SinkKind {
    /// `collector:HOST:PORT,...`: the first of these collectors that works.
    Collector(Vec<Address>),
    /// `files:DIRECTORY`: rolling files.
    Files(PathBuf),
    /// `stream:HOST:PORT,.../TOPIC`: a topic of the stream.
    Stream(Vec<Address>, String),
    /// `queue:HOST:PORT,.../QUEUE`: a queue of the broker, over STOMP.
    Queue(Vec<Address>, String),
}

/// The kind in lower case and the rest, if there is any.
fn parts(text: &str) -> Option<(String, &str)> {
    let (kind, rest) = text.split_once(':')?;
    Some((kind.trim().to_lowercase(), rest.trim())).filter(|it| !it.1.is_empty())
}

fn address(text: &str) -> Result<Address, String> {
    let text = text.trim().trim_start_matches("//");
    text.parse::<Address>().map_err(|error| error.to_string())
}

/// Nothing asks who is calling, so a port alone is not opened to other hosts.
fn own_address(text: &str) -> Result<Address, String> {
    match text.trim_start_matches(['/', ':']).parse() {
        Ok(port) => Ok(Address::new("127.0.0.1", port)),
        Err(_) => address(text),
    }
}

fn addresses(text: &str) -> Result<Vec<Address>, String> {
    text.split(',').map(address).collect()
}

fn destination(text: &str, what: &str) -> Result<(Vec<Address>, String), String> {
    let (servers, name) = text
        .trim_start_matches("//")
        .split_once('/')
        .unwrap_or((text, ""));
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if !(1..=200).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(format!(
            "`{text}` must end in /{what}, a name of up to 200 letters, digits, dots, dashes and underscores"
        ));
    }
    Ok((addresses(servers)?, name.to_owned()))
}

pub(crate) fn words(command: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(command).filter(|words| !words.is_empty());
    words.ok_or_else(|| format!("the command `{command}` is empty or has an unclosed quote"))
}

fn list(addresses: &[Address]) -> String {
    Vec::from_iter(addresses.iter().map(Address::to_string)).join(",")
}

impl FromStr for SourceKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parts(text).as_ref().map(|(kind, rest)| (&**kind, *rest)) {
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("command", command)) => words(command).map(Self::Command),
            Some(("tcp", at)) => own_address(at).map(Self::Tcp),
            Some(("collector", at)) => own_address(at).map(Self::Collector),
            _ => Err(format!(
                "`{text}` is no source: write file:PATH, command:PROGRAM, tcp:HOST:PORT or collector:HOST:PORT"
            )),
        }
    }
}

impl FromStr for SinkKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parts(text).as_ref().map(|(kind, rest)| (&**kind, *rest)) {
            Some(("collector", at)) => addresses(at).map(Self::Collector),
            Some(("files", path)) => Ok(Self::Files(path.into())),
            Some(("stream", at)) => destination(at, "TOPIC").map(|it| Self::Stream(it.0, it.1)),
            Some(("queue", at)) => destination(at, "QUEUE").map(|it| Self::Queue(it.0, it.1)),
            _ => Err(format!(
                "`{text}` is no sink: write collector:HOST:PORT, files:DIRECTORY, stream:HOST:PORT/TOPIC or queue:HOST:PORT/QUEUE"
            )),
        }
    }
}

impl fmt::Display for SourceKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(out, "file:{}", path.display()),
            Self::Command(words) => {
                let quoter = shlex::Quoter::new().allow_nul(true);
                let command = quoter.join(words.iter().map(String::as_str));
                write!(
                    out,
                    "command:{}",
                    command.expect("only a NUL cannot be quoted")
                )
            }
            Self::Tcp(at) => write!(out, "tcp:{at}"),
            Self::Collector(at) => write!(out, "collector:{at}"),
        }
    }
}

impl fmt::Display for SinkKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collector(at) => write!(out, "collector:{}", list(at)),
            Self::Files(path) => write!(out, "files:{}", path.display()),
            Self::Stream(at, topic) => write!(out, "stream:{}/{topic}", list(at)),
            Self::Queue(at, queue) => write!(out, "queue:{}/{queue}", list(at)),
        }
    }
}

macro_rules! as_text {
    ($($kind:ty),*) => {$(
        impl TryFrom<String> for $kind {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$kind> for String {
            fn from(kind: $kind) -> Self {
                kind.to_string()
            }
        }
    )*};
}

as_text!(SourceKind, SinkKind);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        for text in ["file:/a b.log", "command:sh -c 'echo a'", "tcp:[::1]:5140"] {
            assert_eq!(text.parse::<SourceKind>().unwrap().to_string(), text);
        }
        let typed: SinkKind = " Stream://a:1, b:2/events ".parse().unwrap();
        assert_eq!(typed.to_string(), "stream:a:1,b:2/events");
    }

    #[test]
    fn a_port_without_an_interface_is_on_loopback() {
        for (text, meaning) in [
            ("tcp:5140", "tcp:127.0.0.1:5140"),
            ("collector://:35853", "collector:127.0.0.1:35853"),
        ] {
            assert_eq!(text.parse::<SourceKind>().unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("file:/out", "files:DIRECTORY"),
            ("stream:a:1", "/TOPIC"),
            ("queue:a:1/x\ny", "/QUEUE"),
            ("collector:a", "HOST:PORT"),
        ] {
            assert!(
                text.parse::<SinkKind>().unwrap_err().contains(cause),
                "{text}"
            );
        }
        assert!(
            "command:sh 'a"
                .parse::<SourceKind>()
                .unwrap_err()
                .contains("quote")
        );
    }
}
