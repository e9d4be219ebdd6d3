//! The sources of a node's reactor, and the upkeep that it has from its start on.

use std::{io, time::Duration};

use caplab_env::Reactor;

use super::Config;
use crate::front::Front;

/// How often connections are looked after.
pub(super) const UPKEEP: Duration = Duration::from_millis(500);

/// How often a node that is held up says why.
pub(super) const REMINDER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Peers,
    Clients,
    Journal,
    /// The write of the directory's mark.
    Marking,
    Clock,
}

pub(super) fn listen_for_clients(
    reactor: &mut Reactor<Source>,
    config: &Config,
) -> io::Result<Front> {
    Front::new(
        reactor.sockets(Source::Clients),
        (&config.listen, config.also_on_loopback),
        config.max_clients,
        1,
    )
}
