//! The listeners in a `server.properties`: where each listens, and what its clients are told.

use std::{io::ErrorKind, net::TcpListener};

use caplab_env::Address;
use caplab_stream::Listener;

use super::addresses::items;
use crate::{
    Remark,
    files::{Property, properties::Settings},
};

const PLAIN: &str = "PLAINTEXT";
const LOOPBACK: &str = "127.0.0.1";
const USUAL_PORT: u16 = 9092;

/// `NAME://HOST:PORT`, whose host may be empty.
struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

/// The listeners, the brokers' own first, and the line of `listeners`.
pub(super) fn read(settings: &mut Settings) -> Result<(Vec<Listener>, Option<usize>), Remark> {
    let map = settings.take("listener.security.protocol.map");
    let map = map.as_ref().map_or("", |it| &it.value);
    let keys = [
        "listeners",
        "advertised.listeners",
        "inter.broker.listener.name",
    ];
    let [listen, advertise, own] = keys.map(|key| settings.take(key));
    let read = |it: &Property| endpoints(it, map).map_err(|why| settings.mistake(it, why));
    let mut listened = listen.as_ref().map(read).transpose()?.unwrap_or_else(|| {
        vec![Endpoint {
            name: PLAIN.into(),
            host: String::new(),
            port: USUAL_PORT,
        }]
    });
    let place_of = |setting: &Property, name: &str| {
        let place = (listened.iter()).position(|it| it.name.eq_ignore_ascii_case(name));
        let message = || format!("{} names {name}, which is not in listeners", setting.key);
        place.ok_or_else(|| settings.mistake(setting, message()))
    };
    let mut advertised = Vec::new();
    if let Some(setting) = &advertise {
        advertised = read(setting)?;
        for endpoint in &advertised {
            place_of(setting, &endpoint.name)?;
        }
    }
    let first = match &own {
        Some(setting) => place_of(setting, &setting.value)?,
        None => listened.iter().position(|it| it.name == PLAIN).unwrap_or(0),
    };
    listened[..=first].rotate_right(1);

    let line = listen.map(|it| it.line);
    let refuse = |why| (settings.source).remark(advertise.as_ref().map(|it| it.line).or(line), why);
    let listeners = listened.iter().map(|endpoint| {
        let told = advertised.iter().find(|it| it.name == endpoint.name);
        listener(endpoint, told.unwrap_or(endpoint)).map_err(refuse)
    });
    Ok((listeners.collect::<Result<_, _>>()?, line))
}

fn listener(listened: &Endpoint, told: &Endpoint) -> Result<Listener, String> {
    let Endpoint { name, host, port } = listened;
    let unreachable = |cause: &str| {
        format!(
            "clients cannot be told to connect to {cause}: set \
             advertised.listeners={name}://HOST:{port}"
        )
    };
    let told_host = match &*told.host {
        "" if host.is_empty() => LOOPBACK.to_owned(),
        "" => own_name().ok_or_else(|| unreachable("this machine, whose name is unknown"))?,
        "0.0.0.0" | "::" => return Err(unreachable(&told.host)),
        _ => told.host.clone(),
    };
    // There is no authentication, so no more is opened than the file names.
    let listen_host = if host.is_empty() { &told_host } else { host };
    let mut listener = Listener::new(name, Address::new(&**listen_host, *port));
    listener.also_on_loopback = host.is_empty();
    let advertised = Address::new(told_host, told.port);
    listener.advertised = Some(advertised).filter(|it| *it != listener.listen);
    Ok(listener)
}

fn own_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(name.trim().to_owned())
}

fn endpoints(Property { key, value, .. }: &Property, map: &str) -> Result<Vec<Endpoint>, String> {
    let malformed = || format!("{key} must look like PLAINTEXT://HOST:PORT, not `{value}`");
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in items(value) {
        let (name, address) = item.split_once("://").ok_or_else(malformed)?;
        let mut protocols = items(map).filter_map(|it| it.split_once(':'));
        let protocol = protocols.find(|(named, _)| named.trim().eq_ignore_ascii_case(name));
        let protocol = protocol.map_or(name, |(_, protocol)| protocol.trim());
        if !protocol.eq_ignore_ascii_case(PLAIN) {
            return Err(format!(
                "{key} asks for {protocol}, and only PLAINTEXT is implemented: there is no TLS, \
                 SASL or KRaft"
            ));
        }
        let (host, port) = address.rsplit_once(':').ok_or_else(malformed)?;
        let port = port.parse().ok();
        let port = port.filter(|&it| it > 0 && !host.contains(char::is_whitespace));
        let name = name.to_ascii_uppercase();
        if endpoints.iter().any(|it| it.name == name) {
            return Err(format!("{key} has {name} twice: give each its own name"));
        }
        endpoints.push(Endpoint {
            name,
            host: host.trim_start_matches('[').trim_end_matches(']').into(),
            port: port.ok_or_else(malformed)?,
        });
    }
    match endpoints.is_empty() {
        true => Err(malformed()),
        false => Ok(endpoints),
    }
}

/// The lines that [`read`] takes for `listeners`.
pub(super) fn write(listeners: &[Listener]) -> Vec<String> {
    let list = |key: &str, item: fn(&Listener) -> String| {
        let items: Vec<_> = listeners.iter().map(item).collect();
        format!("{key}={}", items.join(","))
    };
    let mut lines = vec![list("listeners", |it| match it.also_on_loopback {
        true => format!("{}://:{}", it.name, it.listen.port()),
        false => format!("{}://{}", it.name, it.listen),
    })];
    if (listeners.iter()).any(|it| it.also_on_loopback || it.advertised.is_some()) {
        lines.push(list("advertised.listeners", |it| {
            let address = it.advertised.as_ref().unwrap_or(&it.listen);
            format!("{}://{address}", it.name)
        }));
    }
    if listeners.iter().any(|it| it.name != PLAIN) {
        let protocol = |it: &Listener| format!("{}:{PLAIN}", it.name);
        lines.push(list("listener.security.protocol.map", protocol));
        lines.push(format!("inter.broker.listener.name={}", listeners[0].name));
    }
    lines
}

/// Tries each port, and says where it is. A listener that names no host makes do with loopback if
/// its advertised address is not this machine's, as behind a router that forwards the port.
pub(super) fn try_out(listeners: &mut [Listener]) -> Result<(), String> {
    // All are held to the end, so that two listeners on one port are found.
    let mut held = Vec::new();
    for listener in listeners {
        let (name, listen) = (&listener.name, listener.listen.clone());
        let port = listen.port();
        match TcpListener::bind((listen.host(), port)) {
            Ok(socket) => held.push(socket),
            Err(error) if listener.also_on_loopback && error.kind() != ErrorKind::AddrInUse => {
                tracing::warn!("cannot listen on the advertised address {listen}: {error}");
                listener.listen = Address::new(LOOPBACK, port);
                listener.advertised.get_or_insert(listen);
            }
            Err(error) => return Err(format!("cannot listen on {listen}: {error}")),
        }
        let listen = &listener.listen;
        let places = match listen.host() {
            LOOPBACK => listen.to_string(),
            _ => format!("{listen} and on loopback"),
        };
        match listener.also_on_loopback {
            true => tracing::info!(
                "{name} names no host, so it listens only on {places}. To open it on every \
                 interface, set listeners={name}://0.0.0.0:{port} and \
                 advertised.listeners={name}://HOST:{port}"
            ),
            false => tracing::info!("{name} listens on {listen}"),
        }
    }
    Ok(())
}
