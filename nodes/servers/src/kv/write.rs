//! Writes a `kv.toml`.

use caplab_kv::{leaderless::ReadRepair, primary::Reads};
use toml::Value;

use super::{KvToml, port::Port};
use crate::{
    Error,
    files::toml::{duration, list, number, table, text},
};

impl KvToml {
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
        top.insert("directory".to_owned(), text(crate::files::utf8(directory)?));
        Ok(top.to_string())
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
