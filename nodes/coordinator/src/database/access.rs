//! Access lists, and the schemes `world`, `auth`, `digest` and `ip`.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use ipnet::IpNet;

use crate::wire::{self, Acl, ErrorCode, Identity, Jute};

/// A connection's identities travel with each of its writes, so their size is limited.
pub(crate) const MAX_CALLER_BYTES: usize = 16 << 10;

/// The identities behind a request. They stay encoded, because most lists are open to all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller(Bytes);

impl Jute for Caller {
    fn put(&self, output: &mut BytesMut) {
        self.0.put(output);
    }

    fn take(input: &mut Bytes) -> Result<Self, wire::WireError> {
        wire::take(input).map(Self)
    }
}

impl Caller {
    /// Someone known only by their address.
    pub(crate) fn at(host: &str) -> Self {
        Self::of(vec![Identity::new("ip", host)])
    }

    fn of(identities: Vec<Identity>) -> Self {
        let mut encoded = BytesMut::new();
        identities.put(&mut encoded);
        Self(encoded.freeze())
    }

    pub(crate) fn identities(&self) -> Vec<Identity> {
        wire::take(&mut self.0.clone()).unwrap_or_default()
    }

    /// Adds the identity that `credentials` prove.
    pub(crate) fn authenticate(
        &mut self,
        scheme: &str,
        credentials: &[u8],
    ) -> Result<(), ErrorCode> {
        match scheme {
            "ip" => return Ok(()),
            "digest" => {}
            _ => return Err(ErrorCode::AuthFailed),
        }
        let text = String::from_utf8_lossy(credentials);
        let user = text.split(':').next().unwrap_or_default();
        let hash = BASE64_STANDARD.encode(sha1_smol::Sha1::from(credentials).digest().bytes());
        let identity = Identity::new("digest", format!("{user}:{hash}"));
        let mut identities = self.identities();
        if !identities.contains(&identity) {
            identities.push(identity);
        }
        let extended = Self::of(identities);
        if extended.0.len() > MAX_CALLER_BYTES {
            return Err(ErrorCode::AuthFailed);
        }
        *self = extended;
        Ok(())
    }

    /// Succeeds if `acl` grants the caller any of `permissions`.
    pub(crate) fn may(&self, permissions: i32, acl: &[Acl]) -> Result<(), ErrorCode> {
        let mut granted = acl
            .iter()
            .filter(|entry| entry.permissions & permissions != 0)
            .map(|entry| &entry.identity);
        if granted.clone().any(|identity| identity.scheme == "world") {
            return Ok(());
        }
        let own = self.identities();
        let allowed = granted.any(|wanted| own.iter().any(|identity| covers(wanted, identity)));
        allowed.then_some(()).ok_or(ErrorCode::NoAuth)
    }

    /// The list to store for a requested one: checked, without repeats, and with `auth` spelled out.
    pub(super) fn resolve(&self, requested: Vec<Acl>) -> Result<Vec<Acl>, ErrorCode> {
        if matches!(&requested[..], [only] if is_anyone(&only.identity)) {
            return Ok(requested);
        }
        // Before repeats are looked for, which takes time that every server would spend.
        if requested.len() > MAX_ENTRIES {
            return Err(ErrorCode::InvalidAcl);
        }
        let mut proven = self.identities();
        proven.retain(|identity| identity.scheme == "digest");
        let mut resolved = Vec::new();
        for entry in requested {
            let Identity { scheme, id } = &entry.identity;
            let identities = match &**scheme {
                "world" if is_anyone(&entry.identity) => std::slice::from_ref(&entry.identity),
                "digest" if id.split(':').count() == 2 && !id.ends_with(':') => {
                    std::slice::from_ref(&entry.identity)
                }
                "ip" if network(id).is_some() => std::slice::from_ref(&entry.identity),
                "auth" if !proven.is_empty() => &proven,
                _ => return Err(ErrorCode::InvalidAcl),
            };
            for identity in identities {
                let entry = Acl::new(entry.permissions, identity.clone());
                if !resolved.contains(&entry) {
                    resolved.push(entry);
                }
            }
            if resolved.len() > MAX_ENTRIES {
                return Err(ErrorCode::InvalidAcl);
            }
        }
        if resolved.is_empty() {
            return Err(ErrorCode::InvalidAcl);
        }
        Ok(resolved)
    }

    /// `acl` as the caller may see it: password hashes are for those who administer the node.
    pub(super) fn view(&self, acl: &[Acl]) -> Vec<Acl> {
        let mut shown = acl.to_vec();
        if self.may(Acl::ADMIN, acl).is_err() {
            for Acl { identity, .. } in shown
                .iter_mut()
                .filter(|entry| entry.identity.scheme == "digest")
            {
                identity.id = format!("{}:x", user(identity)).into();
            }
        }
        shown
    }

    /// The identities without their password hashes.
    pub(crate) fn names(&self) -> Vec<Identity> {
        let named = |identity: &Identity| Identity::new(&*identity.scheme, user(identity));
        self.identities().iter().map(named).collect()
    }
}

/// The longest access list.
const MAX_ENTRIES: usize = 1000;

fn user(identity: &Identity) -> &str {
    match identity.id.split_once(':') {
        Some((user, _)) if identity.scheme == "digest" => user,
        _ => &identity.id,
    }
}

fn is_anyone(identity: &Identity) -> bool {
    identity.scheme == "world" && identity.id == "anyone"
}

fn network(id: &str) -> Option<IpNet> {
    id.parse()
        .ok()
        .or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}

fn covers(wanted: &Identity, identity: &Identity) -> bool {
    if wanted.scheme != "ip" || identity.scheme != "ip" {
        return wanted == identity;
    }
    let both = network(&wanted.id).zip(identity.id.parse::<IpAddr>().ok());
    both.is_some_and(|(network, address)| network.contains(&address.to_canonical()))
}
