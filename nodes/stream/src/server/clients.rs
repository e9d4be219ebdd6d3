//! Clients' connections, and the requests that wait for their answers.
//!
//! Answers leave in the order of the requests, so only the oldest request of a connection is looked
//! at, when something that it watches moves or its time is up. Produce requests are taken while
//! earlier ones wait. After any other, the connection is not read until it is answered.
//!
//! A client that closes its side still has all its requests carried out and answered.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::BytesMut;
use caplab_env::{ConnectionId, Connections, Instant, ListenerId};
use caplab_kafka::{
    messages::ApiKey,
    wire::{self, WireError},
};

use super::admission::Admission;
use crate::{
    api::{self, Pending, Responder},
    node::Node,
    replication::{Outside, PREFIX, Verdict},
};

/// What a waiting request counts for against the window, besides its own size.
const OVERHEAD_BYTES: usize = 256;
/// A connection that must wait is still read this far, to notice that it closes.
const READ_AHEAD_BYTES: usize = 64 << 10;
/// How long a client that has closed its side may wait for one answer. It is usually gone.
const LAST_WAIT: Duration = Duration::from_secs(60);

struct Client {
    /// The position among the listeners of the one that it came by.
    listener: usize,
    /// Whether it has sent its last byte.
    has_ended: bool,
    /// Each with what it counts for against the window.
    queue: VecDeque<(Pending, usize)>,
    queued_bytes: usize,
    active_at: Instant,
    /// Its entry among the deadlines.
    deadline: Instant,
}

pub(super) struct Clients {
    all: BTreeMap<ConnectionId, Client>,
    admission: Admission,
    deadlines: BTreeSet<(Instant, ConnectionId)>,
}

/// The answer to one request.
struct Reply<'a> {
    hub: &'a mut Connections,
    connection: ConnectionId,
    api: ApiKey,
    failure: Option<String>,
}

impl Responder for Reply<'_> {
    fn respond(
        &mut self,
        response: &dyn Any,
        encode: &dyn Fn(&mut BytesMut) -> Result<(), WireError>,
    ) {
        self.hub.send_with(
            self.connection,
            api::response_name(self.api),
            |out| self.failure = encode(out).err().map(|it| it.to_string()),
            || caplab_kafka::summary::message(response),
        );
    }

    fn turn_away(&mut self, why: String) {
        self.failure = Some(why);
    }
}

impl Clients {
    pub(super) fn new(ports: Vec<ListenerId>) -> Self {
        Self {
            all: BTreeMap::new(),
            admission: Admission::new(ports),
            deadlines: BTreeSet::new(),
        }
    }

    /// Takes a new connection, if there is room for `limit` clients.
    pub(super) fn accept(
        &mut self,
        (port, connection): (ListenerId, ConnectionId),
        limit: usize,
        node: &mut Node,
        hub: &mut Connections,
    ) {
        let Some(listener) =
            self.admission
                .admit((port, connection), self.all.len(), limit, node.now())
        else {
            return hub.close(connection);
        };
        hub.allow_half_close(connection);
        let client = Client {
            listener,
            has_ended: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            active_at: node.now(),
            deadline: Instant::NEVER,
        };
        self.all.insert(connection, client);
        self.end_trials(node, hub);
    }

    fn end_trials(&mut self, node: &mut Node, hub: &mut Connections) {
        while let Some(connection) = self.admission.next_failed_trial(node.now()) {
            self.close(connection, node, hub);
        }
    }

    pub(super) fn end_input(&mut self, connection: ConnectionId, now: Instant) {
        if let Some(client) = self.all.get_mut(&connection) {
            (client.has_ended, client.active_at) = (true, now);
        }
    }

    pub(super) fn close(
        &mut self,
        connection: ConnectionId,
        node: &mut Node,
        hub: &mut Connections,
    ) {
        hub.close(connection);
        self.forget(connection, node);
    }

    /// Closes a connection that cannot be understood or answered.
    fn turn_away(
        &mut self,
        connection: ConnectionId,
        why: &str,
        node: &mut Node,
        hub: &mut Connections,
    ) {
        if let Some(peer) = hub.peer(connection) {
            tracing::warn!("closed the connection from {peer}: {why}");
        }
        hub.close_after_flush(connection);
        self.forget(connection, node);
    }

    fn forget(&mut self, connection: ConnectionId, node: &mut Node) {
        self.arm(connection, Instant::NEVER);
        self.all.remove(&connection);
        self.admission.forget(connection);
        node.groups.take_reply(connection);
    }

    /// Those that have a request waiting.
    pub(super) fn waiting(&self) -> impl Iterator<Item = ConnectionId> {
        self.all
            .iter()
            .filter(|it| !it.1.queue.is_empty())
            .map(|it| *it.0)
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadlines.first().map_or(Instant::NEVER, |it| it.0)
    }

    /// A connection whose oldest request has run out of time.
    pub(super) fn next_overdue(&mut self, now: Instant) -> Option<ConnectionId> {
        let &(_, connection) = self.deadlines.first().filter(|it| it.0 <= now)?;
        self.arm(connection, Instant::NEVER);
        Some(connection)
    }

    fn arm(&mut self, connection: ConnectionId, deadline: Instant) {
        if let Some(client) = self.all.get_mut(&connection)
            && client.deadline != deadline
        {
            self.deadlines.remove(&(client.deadline, connection));
            client.deadline = deadline;
            if deadline != Instant::NEVER {
                self.deadlines.insert((deadline, connection));
            }
        }
    }

    /// Answers and takes as many of a connection's requests as can be.
    pub(super) fn serve(
        &mut self,
        connection: ConnectionId,
        node: &mut Node,
        hub: &mut Connections,
    ) {
        let window = node.config.sizes.window_bytes;
        let mut is_stuck = false;
        let has_room = loop {
            let Some(client) = self.all.get_mut(&connection) else {
                // Its group may have answered after it left.
                return self.forget(connection, node);
            };
            if hub.is_congested(connection, window) {
                break false;
            }
            if !is_stuck && !client.queue.is_empty() {
                is_stuck = !self.attempt(connection, node, hub);
                continue;
            }
            if (client.queue.back())
                .is_some_and(|it| it.0.api != ApiKey::Produce || client.queued_bytes > window)
            {
                break false;
            }
            let is_answered = client.has_ended && client.queue.is_empty();
            match self.take_request(connection, node, hub) {
                Ok(true) => {}
                Ok(false) if is_answered => {
                    hub.close_after_flush(connection);
                    return self.forget(connection, node);
                }
                Ok(false) => break true,
                Err(error) => return self.turn_away(connection, &error.to_string(), node, hub),
            }
        };
        let unread = hub.inbox(connection).map_or(0, |it| it.len());
        hub.set_reading(connection, has_room || unread < READ_AHEAD_BYTES);
    }

    /// Gives whether the connection's oldest request is over.
    fn attempt(
        &mut self,
        connection: ConnectionId,
        node: &mut Node,
        hub: &mut Connections,
    ) -> bool {
        let client = self.all.get_mut(&connection).expect("it is being served");
        let (oldest, bytes) = client.queue.front_mut().expect("it has a request");
        // A consumer that has gone must not hold its connection until records come.
        let overdue =
            node.now() >= oldest.deadline || client.has_ended && oldest.api == ApiKey::Fetch;
        let mut reply = Reply {
            hub,
            connection,
            api: oldest.api,
            failure: None,
        };
        let is_over = (oldest.attempt)(node, &mut reply, overdue);
        let deadline = if is_over || overdue {
            Instant::NEVER
        } else {
            oldest.deadline
        };
        if is_over {
            client.queued_bytes -= *bytes;
            client.active_at = node.now();
            client.queue.pop_front();
        }
        match reply.failure {
            Some(why) => self.turn_away(connection, &why, node, hub),
            None => self.arm(connection, deadline),
        }
        is_over
    }

    /// Gives whether there was a whole request.
    fn take_request(
        &mut self,
        connection: ConnectionId,
        node: &mut Node,
        hub: &mut Connections,
    ) -> Result<bool, WireError> {
        let (Some(inbox), Some(client)) = (hub.inbox(connection), self.all.get_mut(&connection))
        else {
            return Ok(false);
        };
        let Some(frame) = wire::take_frame(inbox, node.config.max_request_bytes)? else {
            return Ok(false);
        };
        client.active_at = node.now();
        match frame.strip_prefix(&PREFIX).map(postcard::from_bytes) {
            Some(Ok(fetch)) if self.admission.recognise(connection, &fetch, node.cluster()) => {
                node.replicas.take_fetch(connection, fetch, hub);
            }
            Some(Ok(fetch)) => hub.answer(connection, &fetch, Verdict::Refused),
            Some(Err(error)) => return Err(WireError::Malformed(error.to_string())),
            None if self.admission.is_on_trial(connection) => self.close(connection, node, hub),
            None => {
                let host = hub.peer(connection).map_or("", |it| it.host());
                let bytes = OVERHEAD_BYTES + frame.len();
                let pending = api::handle(node, (connection, client.listener), host, frame)?;
                client.queued_bytes += bytes;
                client.queue.push_back((pending, bytes));
            }
        }
        Ok(true)
    }

    /// Closes the connections that are idle, or have failed their trial.
    pub(super) fn review(&mut self, node: &mut Node, hub: &mut Connections) {
        let (now, limit) = (node.now(), node.config.idle_timeout);
        let is_idle = |id: ConnectionId, it: &Client| {
            // A client that reads nothing is as good as gone.
            now - it.active_at > limit && (it.queue.is_empty() || hub.backlog(id) > 0)
                || it.has_ended && now - it.active_at > LAST_WAIT
        };
        let idle = self.all.iter().filter(|it| is_idle(*it.0, it.1));
        for connection in Vec::from_iter(idle.map(|it| *it.0)) {
            self.close(connection, node, hub);
        }
        // A watcher is otherwise forgotten only when the log moves.
        for replica in node.replicas.all.values_mut() {
            (replica.watchers).retain(|it| self.all.contains_key(it));
        }
        self.end_trials(node, hub);
    }
}
