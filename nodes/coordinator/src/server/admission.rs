//! The time before a server opens its data directory, in which it learns whether it belongs here.
//!
//! It only greets its peers and answers their greetings. Clients find a server without a leader.

use std::{collections::BTreeMap, future::poll_fn, task::Poll};

use caplab_env::{ConnectionId, Connections, Env, Instant, NetworkEvent};

use super::{
    EVENTS_PER_TURN, Error,
    clients::{Clients, Turn},
    greeter::Greeter,
    words::Overview,
};
use crate::{Config, database::Database, identity::Verdict, zab::Port};

pub(super) struct Admission<'a> {
    config: &'a Config,
    hub: &'a mut Connections,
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
        hub: &'a mut Connections,
        greeter: &'a mut Greeter,
        clients: &'a mut Clients,
    ) -> Self {
        Self {
            config,
            hub,
            greeter,
            clients,
            links: BTreeMap::new(),
            next_round: Instant::ZERO,
            empty: Database::new(),
        }
    }

    /// Waits until there is a verdict.
    pub(super) async fn wait(mut self, env: &Env) -> Result<Verdict, Error> {
        if self.greeter.verdict()? == Verdict::Undecided {
            tracing::info!(
                "waiting for a majority of the ensemble to recognise the data directory"
            );
        }
        let mut timer = env.timer();
        let verdict = poll_fn(|context| {
            loop {
                match self.greeter.verdict() {
                    Ok(Verdict::Undecided) => {}
                    verdict => return Poll::Ready(verdict),
                }
                let (now, mut eventful) = (env.now(), false);
                self.advance(now);
                for _ in 0..EVENTS_PER_TURN {
                    let Poll::Ready(event) = self.hub.poll_event(context) else {
                        break;
                    };
                    eventful = true;
                    self.handle(event, now);
                }
                if !eventful {
                    let deadline = self.next_round.min(self.clients.deadline());
                    std::task::ready!(timer.poll_until(context, deadline));
                }
            }
        })
        .await;
        for link in self.links.into_keys() {
            self.greeter.dismiss(link, self.hub);
        }
        verdict
    }

    fn advance(&mut self, now: Instant) {
        let is_round = now >= self.next_round;
        if is_round {
            self.next_round = now + self.config.tick_time / 4;
            self.clients.heartbeat(self.hub, now);
            let lifetime = self.config.election_timeout();
            for (link, _) in self
                .links
                .extract_if(.., |_, since| now - *since > lifetime)
            {
                self.greeter.forget(link);
                self.hub.close(link);
            }
            self.greeter.greet_again(self.hub, now);
        }
        // A peer that calls is up, so there is no need to wait for the next round.
        let called = std::mem::take(&mut self.greeter.called);
        for peer in self.config.peers() {
            let is_due = is_round || (called && !self.greeter.roll.has_answer(peer));
            if is_due && !self.greeter.is_calling(peer) {
                let link = self.greeter.dial(peer, Port::Election, self.hub);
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
                if let Ok(Some(_)) = self.greeter.receive(link, false, self.hub, now) {
                    self.greeter.dismiss(link, self.hub);
                }
            }
            NetworkEvent::Closed(link, _) => self.greeter.forget(link),
            _ => {}
        }
    }

    fn with_clients(&mut self, now: Instant, act: impl FnOnce(&mut Clients, &mut Turn)) {
        let turn = &mut Turn {
            hub: self.hub,
            database: &self.empty,
            overview: Overview::default(),
            now,
        };
        act(self.clients, turn);
    }
}
