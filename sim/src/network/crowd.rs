//! Clients that connect to a process, say nothing, and stay for as long as it lets them.

use std::rc::Rc;

use caplab_faults::Place;

use super::{Network, connection::End};

pub(crate) struct Crowd {
    network: Rc<Network>,
    server: Place,
    members: Vec<End>,
}

impl Crowd {
    pub(crate) fn new(network: Rc<Network>, server: Place) -> Self {
        Self {
            network,
            server,
            members: Vec::new(),
        }
    }

    /// Replaces those who were sent away until there are `size`, dealt over the server's ports.
    pub(crate) fn grow_to(&mut self, size: usize) {
        self.members.retain(|it| !it.is_deserted());
        let network = &self.network;
        let near = network
            .monitor
            .topology()
            .client(network.host(self.server) - 1);
        let is_cut = |from, to| network.links.borrow().is_cut(from, to);
        if is_cut(near, self.server) || is_cut(self.server, near) {
            return;
        }
        let ports = network.ports_of(self.server);
        let newcomers = ports
            .iter()
            .cycle()
            .take(size.saturating_sub(self.members.len()));
        self.members
            .extend(newcomers.map(|port| network.establish(near, port)));
    }
}
