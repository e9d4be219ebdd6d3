//! Temporary destinations, which last as long as the connection that made them.

use std::rc::Rc;

use caplab_env::ConnectionId;

use super::Exchange;
use super::subscribe::PER_CLIENT_LIMIT;
use crate::address;
use crate::delivery::Output;
use crate::refusal::Refusal;

impl Exchange {
    pub(crate) fn add_temporary(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<(), Refusal> {
        if self.temporaries.owners.contains_key(name) {
            return self.temporaries.check_owner(client, name);
        }
        let kind = address::check(name)?;
        if !kind.is_temporary() || address::is_pattern(name) {
            return Err(Refusal::BadDestination(name.into()));
        }
        if self.clients.get(client).temporaries.len() >= PER_CLIENT_LIMIT {
            return Err(Refusal::Limit {
                what: "temporary destinations on one connection",
                limit: PER_CLIENT_LIMIT,
            });
        }
        if !kind.is_topic() {
            self.feeds.reserve()?;
            self.feeds.open_queue(name, &mut self.consumers);
        }
        let name: Rc<str> = name.into();
        self.clients.get(client).temporaries.insert(name.clone());
        self.clients
            .outputs
            .extend(self.temporaries.notices(&name, true));
        self.temporaries.owners.insert(name, client);
        Ok(())
    }

    pub(crate) fn remove_temporary(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<(), Refusal> {
        self.temporaries.check_owner(client, name)?;
        let consumed = self
            .feeds
            .all
            .get(name)
            .is_some_and(|feed| feed.consumers.len() + feed.browsers.len() > 0);
        if consumed || self.feeds.topics.listeners(name).next().is_some() {
            return Err(Refusal::InUse(name.into()));
        }
        self.drop_temporary(client, name);
        Ok(())
    }

    /// Tells `client` of every temporary destination, now and as they come and go.
    pub(crate) fn watch_temporaries(&mut self, client: ConnectionId) {
        self.temporaries.watchers.insert(client);
        let notices = self
            .temporaries
            .owners
            .keys()
            .map(|name| Output::Temporary {
                address: name.clone(),
                exists: true,
            });
        self.clients
            .outputs
            .extend(notices.map(|notice| (client, notice)));
    }

    pub(super) fn drop_temporary(&mut self, client: ConnectionId, name: &str) {
        self.clients.get(client).temporaries.remove(name);
        self.feeds.remove(name);
        if let Some((name, _)) = self.temporaries.owners.remove_entry(name) {
            self.clients
                .outputs
                .extend(self.temporaries.notices(&name, false));
        }
    }
}
