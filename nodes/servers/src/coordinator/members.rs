//! The `server.N` lines, and the `myid` file that says which of them is this server's.

use std::{collections::BTreeMap, net::Ipv6Addr, path::Path};

use caplab_coordinator::{Member, ServerId};
use caplab_env::Address;

use super::{EVERY_INTERFACE, keys::SERVER};
use crate::{
    Remark,
    files::{Property, Source, properties::Settings},
};

pub(super) const MYID: &str = "myid";
const FORM: &str = "write server.N=HOST:QUORUM_PORT:ELECTION_PORT, as in server.1=zk1:2888:3888";

/// One `server.N` line.
pub(super) struct Listing {
    pub(super) line: usize,
    pub(super) member: Member,
    /// What follows a `;`: the client port, perhaps with a host.
    pub(super) client: Option<(Option<String>, u16)>,
}

pub(super) fn read(settings: &mut Settings) -> Result<Vec<Listing>, Remark> {
    let mut listings: Vec<Listing> = Vec::new();
    let mut taken = BTreeMap::new();
    for setting in settings.take_servers() {
        let listing = listing(&setting).map_err(|why| settings.mistake(&setting, why))?;
        let Member {
            id,
            quorum,
            election,
            ..
        } = &listing.member;
        if let Some(twin) = listings.iter().find(|it| it.member.id == *id) {
            let message = format!("server.{id} is also on line {}", twin.line);
            return Err(settings.mistake(&setting, message));
        }
        for address in [quorum, election] {
            if let Some(owner) = taken.insert(address.clone(), *id) {
                let message = format!(
                    "server.{owner} already uses {address}: each server needs two ports of its own"
                );
                return Err(settings.mistake(&setting, message));
            }
        }
        listings.push(listing);
    }
    Ok(listings)
}

fn listing(Property { line, key, value }: &Property) -> Result<Listing, String> {
    let id = id(&key[SERVER.len()..])
        .ok_or_else(|| format!("in `{key}`, the id must be a number from 1 to 255"))?;
    if value.contains('|') {
        return Err("several addresses for one server are not implemented: keep one".into());
    }
    let (peer, client) = match value.split_once(';') {
        Some((peer, client)) => (peer.trim_end(), Some(client.trim_start())),
        None => (value.as_str(), None),
    };
    let peer = match peer.rsplit_once(':') {
        Some((rest, kind)) if kind.eq_ignore_ascii_case("participant") => rest,
        Some((_, kind)) if kind.eq_ignore_ascii_case("observer") => {
            return Err(format!(
                "observers are not implemented, and {key} would vote: remove it, or `:{kind}`"
            ));
        }
        _ => peer,
    };
    let parts: Vec<_> = peer.rsplitn(3, ':').collect();
    let [election, quorum, name] = parts[..] else {
        return Err(format!("`{key}={value}` lacks a part: {FORM}"));
    };
    let (election, quorum) = (port(election)?, port(quorum)?);
    let name = host(name).map_err(|why| format!("{why}: {FORM}"))?;
    let client = client.map(|client| match client.rsplit_once(':') {
        Some((name, number)) => Ok((Some(host(name)?), port(number)?)),
        None => port(client).map(|number| (None, number)),
    });
    let client = client.transpose()?;
    let (quorum, election) = (Address::new(&*name, quorum), Address::new(name, election));
    let mut member = Member::new(id, quorum, election);
    // Clients take the wildcard to mean the server's own host.
    member.client = (client.as_ref())
        .map(|(host, port)| Address::new(host.as_deref().unwrap_or(EVERY_INTERFACE), *port));
    Ok(Listing {
        line: *line,
        member,
        client,
    })
}

fn id(text: &str) -> Option<ServerId> {
    text.trim().parse().ok().filter(|id| *id > 0)
}

fn port(text: &str) -> Result<u16, String> {
    let port = text.trim().parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| format!("`{text}` is not a port from 1 to 65535"))
}

/// A host's name or address, without brackets.
pub(super) fn host(text: &str) -> Result<String, String> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    let plain = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    if bare.parse::<Ipv6Addr>().is_ok() || (!bare.is_empty() && bare.chars().all(plain)) {
        return Ok(bare.to_ascii_lowercase());
    }
    Err(format!("`{text}` is not a host name or an IP address"))
}

/// This server's line. A standalone server has at most one, and needs no `myid`.
pub(super) fn own<'a>(
    listings: &'a [Listing],
    directory: &Path,
    zoo_cfg: &Source,
) -> Result<Option<&'a Listing>, Remark> {
    let [first, _, ..] = listings else {
        return Ok(listings.first());
    };
    let ids: Vec<_> = listings.iter().map(|it| it.member.id.to_string()).collect();
    let (ids, path) = (ids.join(", "), directory.join(MYID));
    if let Ok(false) = path.try_exists() {
        let message = format!(
            "{} is missing: a server of an ensemble finds its id there. Create it, holding only \
             this server's N from the server.N lines (one of {ids})",
            path.display()
        );
        return Err(zoo_cfg.remark(Some(first.line), message));
    }
    let myid = Source::read(&path)?;
    let text = myid.text().trim();
    let Some(id) = id(text) else {
        let start: String = text.chars().take(20).collect();
        let message = format!("it must hold only this server's id (one of {ids}), not {start:?}");
        return Err(myid.remark(Some(1), message));
    };
    let own = listings.iter().find(|it| it.member.id == id);
    own.map(Some).ok_or_else(|| {
        let listed = zoo_cfg.path().display();
        let message = format!("it says {id}, but {listed} has no server.{id}; its ids are {ids}");
        myid.remark(Some(1), message)
    })
}
