//! A broker's one task. It hands each of its reactor's events to the part that it is for, and then
//! lets the node and the waiting requests act, until they have nothing left to do.

use std::{
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use caplab_env::{ConnectionId, Env, Event, NetworkEvent, Reactor};

use super::{clients::Clients, logs::Logs, registry::Registry, source::Source, storage::Identity};
use crate::{
    cluster::Key,
    error::Error,
    node::{self, Node, Write},
    replication::MAX_ANSWER_BYTES,
};

/// How long a stopping broker waits for the coordinator to take its watermarks.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    pub(super) env: Env,
    pub(super) reactor: Reactor<Source>,
    pub(super) node: Node,
    pub(super) clients: Clients,
    pub(super) logs: Logs,
    pub(super) registry: Registry,
    pub(super) registry_waker: Waker,
    pub(super) identity: Identity,
}

impl Driver {
    pub(crate) async fn run(
        mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let waker = self.reactor.waker(Source::Stop);
        let mut is_stopped = || {
            stop.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_ready()
        };
        let outcome = poll_fn(|context| self.poll(context, &mut is_stopped)).await;
        self.reactor.close_sockets(Source::Sockets);
        match outcome {
            Ok(()) => self.shut_down().await,
            Err(error) => Err(self.logs.storage.fail(error, Some(self.identity)).await),
        }
    }

    /// Ready when the broker is told to stop.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        is_stopped: &mut dyn FnMut() -> bool,
    ) -> Poll<Result<(), Error>> {
        loop {
            ready!(self.reactor.poll_round(context));
            self.node.replicas.now = self.reactor.now();
            self.node.replicas.wall_millis = self.env.wall_clock().as_millis() as i64;
            while let Some((source, event)) = self.reactor.next_event() {
                match (source, event) {
                    (Source::Sockets, Event::Network(event)) => self.handle_network(event),
                    (Source::Sockets, _) => {
                        while let Some(connection) = self.clients.next_overdue(self.node.now()) {
                            self.node.replicas.woken.push_back(connection);
                        }
                    }
                    (Source::Clock, _) => {
                        let hub = self.reactor.sockets(Source::Sockets);
                        if self.node.tick(hub) {
                            self.clients.review(&mut self.node, hub);
                        }
                    }
                    (Source::Registry, _) => self.poll_registry()?,
                    // Later, so that its next write has all that this round brings.
                    (Source::Log(key), _) => self.node.replicas.agenda.borrow_mut().push(key),
                    (Source::LogChanges, _) => self.take_created()?,
                    (Source::Stop, _) if is_stopped() => return Poll::Ready(Ok(())),
                    (Source::Stop, _) => {}
                }
            }
            self.end_round()?;
        }
    }

    fn end_round(&mut self) -> Result<(), Error> {
        loop {
            self.settle();
            let next = self.node.replicas.agenda.borrow_mut().pop();
            match next {
                Some(key) => self.poll_log(key)?,
                None if self.talk_to_registry() => self.poll_registry()?,
                None => break,
            }
        }
        self.logs
            .begin_changes(&mut self.node.replicas, &mut self.reactor);
        self.reactor
            .set_deadline(Source::Clock, self.node.deadline());
        self.reactor
            .set_deadline(Source::Sockets, self.clients.deadline());
        Ok(())
    }

    /// Looks at the replicas that were touched and the requests that were woken, until none is left.
    fn settle(&mut self) {
        let (node, hub) = (&mut self.node, self.reactor.sockets(Source::Sockets));
        loop {
            node.advance(hub);
            if mem::take(&mut node.wakes_all) {
                node.replicas.woken.extend(self.clients.waiting());
            }
            match node.replicas.woken.pop_front() {
                Some(connection) => self.clients.serve(connection, node, hub),
                None => return,
            }
        }
    }

    fn handle_network(&mut self, event: NetworkEvent) {
        let (node, hub) = (&mut self.node, self.reactor.sockets(Source::Sockets));
        match event {
            NetworkEvent::Accepted(port, connection) => {
                let limit = node.config.capacity(self.env.descriptor_limit()).0;
                self.clients.accept((port, connection), limit, node, hub);
            }
            NetworkEvent::Received(link) if node.replicas.has_link(link) => self.take_answers(link),
            NetworkEvent::Received(connection) => self.clients.serve(connection, node, hub),
            NetworkEvent::Drained(connection) => {
                node.replicas.note_drained();
                self.clients.serve(connection, node, hub);
            }
            NetworkEvent::Ended(connection) => {
                self.clients.end_input(connection, node.now());
                self.clients.serve(connection, node, hub);
            }
            NetworkEvent::Closed(connection, _) => {
                self.clients.close(connection, node, hub);
                node.replicas.lose_link(connection);
            }
            NetworkEvent::Connected(_) => {}
        }
    }

    fn take_answers(&mut self, link: ConnectionId) {
        let (replicas, hub) = (
            &mut self.node.replicas,
            self.reactor.sockets(Source::Sockets),
        );
        loop {
            match hub.receive_frame(link, MAX_ANSWER_BYTES) {
                Ok(Some(answer)) => replicas.take_answer(answer),
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!("a leader's answer cannot be read: {error}");
                    hub.close(link);
                    return replicas.lose_link(link);
                }
            }
        }
    }

    fn poll_log(&mut self, key: Key) -> Result<(), Error> {
        while let Some(event) = self.logs.next_event(key, &mut self.node.replicas)? {
            // What was read is gone after the next poll.
            if self.node.replicas.take_disk_event(key, event) {
                self.settle();
            }
        }
        Ok(())
    }

    fn take_created(&mut self) -> Result<(), Error> {
        let mut has_created = false;
        while let Some((key, log)) = self.logs.next_created()? {
            self.logs
                .hold(key, log, &mut self.node.replicas, &mut self.reactor);
            has_created = true;
        }
        if has_created {
            self.node.place(self.reactor.sockets(Source::Sockets));
        }
        Ok(())
    }

    /// Passes on what the node wants of the coordinator. Gives whether there was anything.
    fn talk_to_registry(&mut self) -> bool {
        if self.node.proposer.wants_look {
            return true;
        }
        match self
            .registry
            .can_write()
            .then(|| self.node.next_write())
            .flatten()
        {
            Some(Write::Session(name)) => self.registry.write(None, Some(&name)),
            Some(Write::State(next)) => self.registry.write(Some(&next), None),
            None => return self.node.wakes_all,
        }
        true
    }

    fn poll_registry(&mut self) -> Result<(), Error> {
        if mem::take(&mut self.node.proposer.wants_look) {
            self.registry.refresh();
        }
        while (self
            .registry
            .poll(&mut Context::from_waker(&self.registry_waker))?)
        .is_ready()
        {
            let view = self.registry.view.clone();
            self.node.see(view, self.reactor.sockets(Source::Sockets))?;
        }
        self.node.proposer.next_look = self.registry.next_look();
        Ok(())
    }

    async fn shut_down(mut self) -> Result<(), Error> {
        let env = self.env.clone();
        // Failing that, the earlier notes stand.
        let _ = (env.timeout(STOP_PATIENCE, self.note_last_watermarks())).await;
        self.registry.close().await;
        self.logs.flush(&mut self.node.replicas).await?;
        self.identity.unsynced = false;
        self.logs.storage.save(&self.identity).await
    }

    /// Waits until the state shows the last watermarks of a broker that has stopped serving.
    async fn note_last_watermarks(&mut self) -> Result<(), Error> {
        node::choose_watermarks(&mut self.node.replicas, true);
        loop {
            let mut next = (*self.registry.view.cluster).clone();
            node::note_watermarks(&self.node.replicas, &mut next);
            if next == *self.registry.view.cluster {
                return Ok(());
            }
            if self.registry.can_write() {
                self.registry.write(Some(&next), None);
            }
            self.registry.next_view().await?;
        }
    }
}
