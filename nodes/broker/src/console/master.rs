//! Where a slave sends its visitors: the console of its master.

use std::net::IpAddr;

use caplab_env::{Address, is_loopback};

use super::View;

/// The master's console, as a visitor of this broker can use it.
#[derive(Debug, PartialEq)]
pub(super) enum MasterConsole {
    At(Address),
    /// It listens only on the loopback interface of another machine. A link would lead to the visitor's own.
    OnlyOn {
        host: String,
        address: Address,
    },
    /// The master has none, or has not said where it is.
    Unknown {
        host: String,
    },
}

impl MasterConsole {
    /// `None` while there is no master.
    pub(super) fn new(view: &View<'_>) -> Option<Self> {
        let master = view.store.status().master?;
        let (advertised, own) = (view.store.master_console(), view.store.address());
        Some(Self::locate(advertised, master.host(), own.host()))
    }

    /// The hosts are those at which the replicas reach each other, which are never wildcards.
    fn locate(advertised: Option<&Address>, master_host: &str, own_host: &str) -> Self {
        let host = master_host.to_owned();
        let Some(address) = advertised.cloned() else {
            return Self::Unknown { host };
        };
        let is_elsewhere = master_host != own_host && !is_loopback(master_host);
        if (address.host().parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            Self::At(Address::new(host, address.port()))
        } else if is_elsewhere && is_loopback(address.host()) {
            Self::OnlyOn { host, address }
        } else {
            Self::At(address)
        }
    }

    /// With no slash at its end.
    pub(super) fn url(&self) -> Option<String> {
        match self {
            Self::At(address) => Some(format!("http://{address}")),
            Self::OnlyOn { .. } | Self::Unknown { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_to_the_masters_machine_or_there_is_none() {
        for (advertised, master, own, expected) in [
            ("0.0.0.0:8161", "mq-1", "mq-2", Some("http://mq-1:8161")),
            (
                "[::]:8161",
                "fd00::1",
                "fd00::2",
                Some("http://[fd00::1]:8161"),
            ),
            ("admin-1:80", "mq-1", "mq-2", Some("http://admin-1:80")),
            (
                "127.0.0.1:8162",
                "mq-1",
                "mq-1",
                Some("http://127.0.0.1:8162"),
            ),
            (
                "127.0.0.2:8161",
                "127.0.0.2",
                "127.0.0.1",
                Some("http://127.0.0.2:8161"),
            ),
            ("127.0.0.1:8161", "mq-1", "mq-2", None),
            ("", "mq-1", "mq-2", None),
        ] {
            let found = MasterConsole::locate(advertised.parse().ok().as_ref(), master, own);
            assert_eq!(found.url().as_deref(), expected, "{advertised}");
        }
    }
}
