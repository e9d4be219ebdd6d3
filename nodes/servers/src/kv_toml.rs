//! The key-value server's configuration file, in TOML. Its keys are those of a scenario's `[kv]`
//! and `[store]` tables, and the addresses and the directory that a scenario leaves to the runner.

mod port;

use std::{num::NonZeroUsize, path::Path, pin::pin, time::Duration};

use caplab_env::Address;
use caplab_kv::{
    leaderless::{self, ReadRepair, Versions},
    primary::{self, Reads},
};
use caplab_store::SyncMode;
use futures::future::{Either, select};
use serde::Deserialize;
use toml::{Spanned, Value};

use self::port::{Port, announce, loopback, one_interface};
use crate::{
    Error, Loaded, Remark, Source, expand_home,
    serve::serve_until_stopped,
    toml_file::{Reader, Text, duration, list, number, table, text},
};

const CLIENT_PORT: u16 = 6379;
const PEER_PORT: u16 = 16379;
const COORDINATOR_PORT: u16 = 2181;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    mode: Text,
    directory: Spanned<String>,
    listen: Option<Port>,
    bind: Option<Port>,
    max_clients: Option<NonZeroUsize>,
    reads: Text,
    #[serde(default)]
    store: StoreTable,
    id: Option<usize>,
    members: Option<Vec<Address>>,
    n: Option<usize>,
    r: Option<usize>,
    w: Option<usize>,
    sloppy: Option<bool>,
    versions: Text,
    read_repair: Text,
    tombstone_grace: Text,
    anti_entropy: Text,
    patience: Text,
    timeout: Text,
}

impl File {
    fn listen(&self) -> Port {
        self.listen.clone().unwrap_or(Port::Number(CLIENT_PORT))
    }

    /// The warning for a file that holds settings of the mode that it does not run in, if these
    /// show that its writer expects something else.
    fn misplaced(&self, is_primary: bool) -> Option<&'static str> {
        match is_primary {
            true if self.mode.is_none() && self.members.is_some() => {
                Some("`members` has no effect, since `mode` is left out and so is \"primary\"")
            }
            false if self.store.security_token.is_some() => {
                Some("`store.security_token` has no effect: leaderless peers are not authenticated")
            }
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreTable {
    coordinators: Option<Vec<Address>>,
    replicas: Option<usize>,
    sync: Text,
    session_timeout: Text,
    path: Option<String>,
    hostname: Option<String>,
    weight: Option<u32>,
    security_token: Option<String>,
    coordinator_password: Option<String>,
}

/// A key-value server's settings.
#[derive(Debug)]
#[expect(clippy::exhaustive_enums, reason = "the service has these two modes")]
pub enum KvToml {
    /// One replica of the primary mode.
    Primary(primary::Config),
    /// One leaderless node.
    Leaderless(leaderless::Config),
}

impl KvToml {
    /// Reads the file at `path`. A relative `directory` in it is taken from the file's folder.
    pub fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let reader = Reader(&source);
        let file: File = reader.file()?;
        let directory = expand_home(file.directory.get_ref())
            .map_err(|cause| reader.remark(Some(file.directory.span().start), cause))?;
        let directory = path.parent().unwrap_or(Path::new("")).join(directory);
        // Both are read, so that a mistake in the other mode's keys does not lie in wait.
        let primary = reader.primary(&file, &directory)?;
        let leaderless = reader.leaderless(&file, &directory)?;
        let mut warnings = Vec::new();
        let modes = [("primary", true), ("leaderless", false)];
        let is_primary = reader.choice(&file.mode, "mode", true, modes)?;
        warnings.extend(file.misplaced(is_primary).map(|it| reader.remark(None, it)));
        let config = if is_primary {
            let store = &primary.store;
            if store.sync.durable_copies(store.replicas) <= store.replicas / 2 {
                let risk = format!(
                    "with sync = \"{}\", acknowledged writes can be lost",
                    store.sync
                );
                warnings.push(reader.remark(file.store.sync.map(|it| it.span().start), risk));
            }
            Self::Primary(primary)
        } else {
            if file.id.is_none() && leaderless.members.len() > 1 {
                return Err(reader.remark(
                    None,
                    "`id` is missing: give this node's place in `members`, from 1",
                ));
            }
            let valid = leaderless.validate();
            valid.map_err(|error| reader.remark(None, error.to_string()))?;
            Self::Leaderless(leaderless)
        };
        Ok(Loaded { config, warnings })
    }

    /// The text of a file that reads back as these settings, but for sizes of buffers and files.
    pub fn write(&self) -> Result<String, Error> {
        let (directory, mut top) = match self {
            Self::Primary(config) => {
                let store = &config.store;
                let mut inner = table([
                    ("coordinators", list(&store.coordinators)),
                    ("replicas", number(store.replicas)),
                    ("sync", text(store.sync)),
                    ("session_timeout", duration(store.session_timeout)),
                    ("path", text(&store.path)),
                    ("weight", store.weight.into()),
                    ("security_token", text(&store.security_token)),
                ]);
                inner.extend(optional("hostname", &store.hostname));
                inner.extend(optional(
                    "coordinator_password",
                    &store.coordinator_password,
                ));
                let top = table([
                    ("mode", text("primary")),
                    (
                        "listen",
                        Port::write(&config.listen, config.also_on_loopback),
                    ),
                    ("bind", Port::write(&store.bind, store.also_on_loopback)),
                    ("max_clients", number(config.max_clients)),
                    ("reads", name(Reads::NAMES, config.reads)),
                    ("store", inner.into()),
                ]);
                (&store.directory, top)
            }
            Self::Leaderless(config) => {
                let mut top = table([
                    ("mode", text("leaderless")),
                    (
                        "listen",
                        Port::write(&config.listen, config.also_on_loopback),
                    ),
                    ("max_clients", number(config.max_clients)),
                    ("id", number(config.id)),
                    ("members", list(&config.members)),
                    ("n", number(config.n)),
                    ("r", number(config.r)),
                    ("w", number(config.w)),
                    ("sloppy", config.sloppy.into()),
                    ("versions", text(config.versions)),
                    ("read_repair", name(ReadRepair::NAMES, config.read_repair)),
                    ("tombstone_grace", duration(config.tombstone_grace)),
                    ("anti_entropy", duration(config.anti_entropy)),
                    ("patience", duration(config.patience)),
                    ("timeout", duration(config.timeout)),
                ]);
                top.extend(optional("bind", &config.bind));
                (&config.directory, top)
            }
        };
        top.insert(
            "directory".to_owned(),
            text(crate::cluster::utf8(directory)?),
        );
        Ok(top.to_string())
    }

    /// Runs the server as this process.
    pub fn serve(self) -> Result<(), Error> {
        match self {
            Self::Primary(config) => {
                let directory = config.store.directory.clone();
                announce("listen", &config.listen, config.also_on_loopback);
                if !config.store.is_standalone() {
                    announce("bind", &config.store.bind, config.store.also_on_loopback);
                }
                // The node catches the signal itself, as it does in a simulation.
                serve_until_stopped(&directory, async |env, _| {
                    let outcome = primary::run(env, config).await;
                    outcome.map_err(stopped)
                })
            }
            Self::Leaderless(config) => {
                announce("listen", &config.listen, config.also_on_loopback);
                // It has nothing to hand over, so the signal ends it where it stands.
                serve_until_stopped(&config.directory.clone(), async |env, stop| {
                    match select(stop, pin!(leaderless::run(env, config))).await {
                        Either::Left(_) => Ok(()),
                        Either::Right((outcome, _)) => outcome.map_err(stopped),
                    }
                })
            }
        }
    }
}

fn stopped(error: caplab_kv::Error) -> Error {
    match error {
        caplab_kv::Error::Store(cause) => cause.into(),
        caplab_kv::Error::Config(cause) => Error::Usage(cause),
        other => Error::Stopped(other.to_string()),
    }
}

fn optional(key: &str, value: &Option<impl ToString>) -> Option<(String, Value)> {
    Some((key.to_owned(), value.as_ref()?.to_string().into()))
}

fn name<T: PartialEq>(names: &[(&str, T)], value: T) -> Value {
    text(
        names
            .iter()
            .find(|(_, it)| *it == value)
            .expect("every value has a name")
            .0,
    )
}

impl Reader<'_> {
    fn primary(&self, file: &File, directory: &Path) -> Result<primary::Config, Remark> {
        let table = &file.store;
        let coordinators = table.coordinators.clone();
        let coordinators = coordinators.unwrap_or_else(|| vec![loopback(COORDINATOR_PORT)]);
        let hostname = table.hostname.as_deref();
        let bind = file.bind.clone().unwrap_or(Port::Number(PEER_PORT));
        let (bind, also_on_loopback) = bind.place(hostname);
        let mut store = caplab_store::Config::new(directory, bind, coordinators);
        store.also_on_loopback = also_on_loopback;
        let modes = SyncMode::ALL.iter().map(|mode| (mode.name(), *mode));
        store.sync = self.choice(&table.sync, "sync", store.sync, modes)?;
        store.session_timeout = self.duration(&table.session_timeout, Duration::from_secs(4))?;
        store.replicas = table.replicas.unwrap_or(store.replicas);
        store.weight = table.weight.unwrap_or(store.weight);
        store.path = table.path.clone().unwrap_or("/kv".to_owned());
        store.security_token = table.security_token.clone().unwrap_or_default();
        store.coordinator_password = table.coordinator_password.clone();
        store.hostname = table.hostname.clone();
        let own_host = one_interface(&store.bind).or(hostname);
        let (listen, also_on_loopback) = file.listen().place(own_host);
        // Clients cannot be redirected to 0.0.0.0.
        let host = hostname.or(one_interface(&listen));
        let host = host.unwrap_or(store.bind.host());
        store.name = Some(Address::new(host, listen.port()).to_string());
        let mut config = primary::Config::new(listen, store);
        config.also_on_loopback = also_on_loopback;
        config.reads = self.choice(&file.reads, "reads", config.reads, Reads::NAMES.to_vec())?;
        config.max_clients = file.max_clients.map_or(config.max_clients, usize::from);
        Ok(config)
    }

    fn leaderless(&self, file: &File, directory: &Path) -> Result<leaderless::Config, Remark> {
        let id = file.id.unwrap_or(1);
        let member = file
            .members
            .as_ref()
            .and_then(|it| it.get(id.wrapping_sub(1)));
        let member_host = member.and_then(one_interface);
        let bind = file.bind.clone().map(|it| it.place(member_host).0);
        let own_host = bind.as_ref().and_then(one_interface).or(member_host);
        let (listen, also_on_loopback) = file.listen().place(own_host);
        let alone = || vec![bind.clone().unwrap_or(loopback(PEER_PORT))];
        let members = file.members.clone().unwrap_or_else(alone);
        let mut config = leaderless::Config::new(id, members, listen, directory.to_owned());
        (config.bind, config.also_on_loopback) = (bind, also_on_loopback);
        config.max_clients = file.max_clients.map_or(config.max_clients, usize::from);
        config.n = file.n.unwrap_or(config.n);
        config.r = file.r.unwrap_or(config.n / 2 + 1);
        config.w = file.w.unwrap_or(config.n / 2 + 1);
        config.sloppy = file.sloppy.unwrap_or(config.sloppy);
        let (versions, repairs) = (Versions::NAMES.to_vec(), ReadRepair::NAMES.to_vec());
        config.versions = self.choice(&file.versions, "versions", config.versions, versions)?;
        config.read_repair = self.choice(
            &file.read_repair,
            "read_repair",
            config.read_repair,
            repairs,
        )?;
        for (text, setting) in [
            (&file.tombstone_grace, &mut config.tombstone_grace),
            (&file.anti_entropy, &mut config.anti_entropy),
            (&file.patience, &mut config.patience),
            (&file.timeout, &mut config.timeout),
        ] {
            *setting = self.duration(text, *setting)?;
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str = "mode = \"leaderless\"\ndirectory = \"data\"\nid = 2\n\
                        members = [\"a:1\", \"b:1\", \"c:1\"]\nversions = \"wall-clock\"\n\
                        patience = \"1.5s\"\n";

    fn read(text: &str) -> Result<Loaded<KvToml>, Remark> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kv.toml");
        std::fs::write(&path, text).unwrap();
        KvToml::read(&path)
    }

    #[test]
    fn a_file_reads_as_people_save_and_spell_it() {
        let saved = NODE
            .replace('\n', "\r\n")
            .replace("wall-clock", "WALL_CLOCK");
        for text in [
            NODE.to_owned(),
            format!("\u{feff}{}", saved.replace("1.5s", "1500ms")),
        ] {
            let KvToml::Leaderless(config) = read(&text).unwrap().config else {
                panic!("the mode was not read");
            };
            assert_eq!((config.id, config.n, config.r, config.w), (2, 3, 2, 2));
            assert_eq!(
                (config.versions, config.patience.as_millis()),
                (Versions::WallClock, 1500)
            );
            assert!(config.directory.is_absolute() && config.directory.ends_with("data"));
        }
    }

    #[test]
    fn mistakes_give_the_line_and_the_cause() {
        for (from, to, line, cause) in [
            ("versions", "version", Some(5), "unknown field `version`"),
            ("wall-clock", "vectors", Some(5), "did you mean `vector`"),
            ("\"b:1\"", "\"b\"", Some(4), "HOST:PORT"),
            ("1.5s", "15", Some(6), "duration"),
            ("id = 2", "id = 4", None, "id is 4"),
            ("id = 2", "", None, "`id` is missing"),
            ("id = 2", "id = 2\nw = 4", None, "w is 4"),
            ("b:1", "a:1", None, "a:1 is in members twice"),
            ("id = 2", "id = 2\nlisten = 65536", Some(4), "HOST:PORT"),
            ("id = 2", "id = 2\nmax_clients = 0", Some(4), "nonzero"),
            ("directory = \"data\"", "", None, "`directory`"),
        ] {
            let remark = read(&NODE.replace(from, to)).unwrap_err();
            assert!(
                remark.line == line && remark.message.contains(cause),
                "{remark}"
            );
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let replica =
            "directory = \"d \\\"é\\\"\"\nreads = \"local\"\n[store]\nhostname = \"h\"\nweight = 7";
        for text in [NODE, replica] {
            let config = read(text).unwrap().config;
            let again = read(&config.write().unwrap()).unwrap().config;
            assert_eq!(format!("{again:?}"), format!("{config:?}"));
        }
    }

    #[test]
    fn a_client_port_without_an_interface_is_on_loopback_and_on_the_server_s_own_address() {
        let replica = |rest| format!("directory = 'd'\n{rest}");
        for (text, address, also_on_loopback) in [
            (replica(""), "127.0.0.1:6379", true),
            (replica("bind = '0.0.0.0:1'"), "127.0.0.1:6379", true),
            (replica("bind = 'h:1'"), "h:6379", true),
            (replica("listen = 7\nstore.hostname = 'h'"), "h:7", true),
            (replica("listen = 'g:7'\nbind = 'h:1'"), "g:7", false),
            (NODE.to_owned(), "b:6379", true),
            (format!("{NODE}bind = '[::]:1'"), "b:6379", true),
            (format!("{NODE}listen = '0.0.0.0:7'"), "0.0.0.0:7", false),
        ] {
            let found = match read(&text).unwrap().config {
                KvToml::Primary(it) => (it.listen.to_string(), it.also_on_loopback),
                KvToml::Leaderless(it) => (it.listen.to_string(), it.also_on_loopback),
            };
            assert_eq!(found, (address.to_owned(), also_on_loopback), "{text}");
        }
    }

    #[test]
    fn settings_that_the_mode_would_silently_ignore_are_warned_of() {
        let without_mode = NODE.replace("mode = \"leaderless\"", "");
        for text in [without_mode, format!("{NODE}store.security_token = 't'")] {
            let warnings = read(&text).unwrap().warnings;
            assert!(warnings[0].message.contains("no effect"), "{text}");
        }
    }

    #[test]
    fn a_store_syncs_a_quorum_s_disks_unless_told_otherwise() {
        let KvToml::Primary(config) = read("directory = 'd'").unwrap().config else {
            panic!("primary is the default mode");
        };
        assert_eq!(config.store.sync, SyncMode::QuorumDisk);
    }

    #[test]
    fn a_store_that_can_lose_writes_is_warned_of() {
        let warnings = |sync| {
            read(&format!("directory = \"d\"\n[store]\nsync = \"{sync}\""))
                .unwrap()
                .warnings
        };
        assert_eq!(warnings("quorum_disk"), []);
        assert_eq!(warnings("quorum_mem")[0].line, Some(3));
    }
}
