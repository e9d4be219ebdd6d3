//! The time before a server opens its data directory, in which it learns whether it belongs here.
//!
//! It only greets its peers and answers their greetings. Clients find a server without a leader.

use std::{collections::BTreeMap, future::poll_fn};

use caplab_env::{ConnectionId, Event, Instant, NetworkEvent, Reactor};

use super::{
    Error,
    clients::{Clients, Turn},
    greeter::Greeter,
    outside::Source,
    words::Overview,
};
use crate::{Config, database::Database, identity::Verdict, zab::Port};

pub(super) struct Admission<'a> {
    config: &'a Config,
    reactor: &'a mut Reactor<Source>,
    greeter: &'a mut Greeter,
    clients: &'a mut Clients,
    /// When each connection with a peer began.
    links: BTreeMap<ConnectionId, Instant>,
    next_round: Instant,
    empty: Database,
}

impl<'a> Admission<'a> {
    pub(super) fn new(
        config: &'a Config,
        reactor: &'a mut Reactor<Source>,
        greeter: &'a mut Greeter,
        clients: &'a mut Clients,
    ) -> Self {
        Self {
            config,
            reactor,
            greeter,
            clients,
            links: BTreeMap::new(),
            next_round: Instant::ZERO,
            empty: Database::new(),
        }
    }

    /// Waits until there is a verdict.
    pub(super) async fn wait(mut self) -> Result<Verdict, Error> {
        if self.greeter.verdict()? == Verdict::Undecided {
            tracing::info!(
                "waiting for a majority of the ensemble to recognise the data directory"
            );
        }
        let verdict = loop {
            match self.greeter.verdict() {
                Ok(Verdict::Undecided) => {}
                verdict => break verdict,
            }
            self.advance(self.reactor.now());
            let deadline = self.next_round.min(self.clients.deadline());
            self.reactor.set_deadline(Source::Sockets, deadline);
            poll_fn(|context| self.reactor.poll_round(context)).await;
            while let Some((_, event)) = self.reactor.next_event() {
                if let Event::Network(event) = event {
                    self.handle(event, self.reactor.now());
                }
            }
        };
        for link in self.links.into_keys() {
            self.greeter
                .dismiss(link, self.reactor.sockets(Source::Sockets));
        }
        verdict
    }

    fn advance(&mut self, now: Instant) {
        let is_round = now >= self.next_round;
        if is_round {
            self.next_round = now + self.config.tick_time / 4;
            self.clients
                .heartbeat(self.reactor.sockets(Source::Sockets), now);
            let lifetime = self.config.election_timeout();
            for (link, _) in self
                .links
                .extract_if(.., |_, since| now - *since > lifetime)
            {
                self.greeter.forget(link);
                self.reactor.sockets(Source::Sockets).close(link);
            }
            self.greeter
                .greet_again(self.reactor.sockets(Source::Sockets), now);
        }
        // A peer that calls is up, so there is no need to wait for the next round.
        let called = std::mem::take(&mut self.greeter.called);
        for peer in self.config.peers() {
            let is_due = is_round || (called && !self.greeter.roll.has_answer(peer));
            if is_due && !self.greeter.is_calling(peer) {
                let link =
                    self.greeter
                        .dial(peer, Port::Election, self.reactor.sockets(Source::Sockets));
                self.links.insert(link, now);
            }
        }
        self.with_clients(now, Clients::resume);
    }

    fn handle(&mut self, event: NetworkEvent, now: Instant) {
        match event {
            _ if self.clients.claims(&event) => {
                self.with_clients(now, |clients, turn| clients.handle(&event, turn));
            }
            NetworkEvent::Accepted(_, link) => {
                self.greeter.accept(link);
                self.links.insert(link, now);
            }
            NetworkEvent::Received(link) => {
                if let Ok(Some(_)) =
                    self.greeter
                        .receive(link, false, self.reactor.sockets(Source::Sockets), now)
                {
                    self.greeter
                        .dismiss(link, self.reactor.sockets(Source::Sockets));
                }
            }
            NetworkEvent::Closed(link, _) => self.greeter.forget(link),
            _ => {}
        }
    }

    fn with_clients(&mut self, now: Instant, act: impl FnOnce(&mut Clients, &mut Turn)) {
        let turn = &mut Turn {
            hub: self.reactor.sockets(Source::Sockets),
            database: &self.empty,
            overview: Overview::default(),
            now,
        };
        act(self.clients, turn);
    }
}
