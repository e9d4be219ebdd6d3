//! Clients' connections, and the requests that wait for their answers.
//!
//! Answers leave in the order of the requests, so only the oldest request of a connection is looked
//! at, when something that it watches moves or its time is up. Produce requests are taken while
//! earlier ones wait. After any other, the connection is not read until it is answered.
//!
//! A client that closes its side still has all its requests carried out and answered.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use caplab_env::{ConnectionId, Connections, Instant};
use caplab_kafka::{
    messages::ApiKey,
    protocol::{Encodable, HeaderVersion},
    wire::{self, WireError},
};

use super::Broker;
use crate::{
    api,
    groups::Reply,
    peer,
    reports::{Message, Report},
};

/// What a waiting request counts for against the window, besides its own size.
const OVERHEAD_BYTES: usize = 256;
/// A connection that must wait is still read this far, to notice that it closes.
const READ_AHEAD_BYTES: usize = 64 << 10;
/// How long a client that has closed its side may wait for one answer. It is usually gone.
const LAST_WAIT: Duration = Duration::from_secs(60);

/// Whom to answer, and how.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) connection: ConnectionId,
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) correlation: i32,
}

/// A message of Kafka's that answers a request.
pub(crate) trait Response:
    Encodable + HeaderVersion + Clone + Send + Sync + 'static
{
}

impl<M: Encodable + HeaderVersion + Clone + Send + Sync + 'static> Response for M {}

/// Looks at a request again, knowing whether its time is up, and gives whether it is over.
type Attempt = Box<dyn FnMut(&mut Broker, bool) -> bool>;

/// A request that has had its effect, and waits for its answer.
pub(crate) struct Pending {
    deadline: Instant,
    attempt: Attempt,
    api: ApiKey,
    bytes: usize,
}

impl Call {
    /// Its request or its response, for a report.
    pub(crate) fn message(self, body: &(impl Clone + Send + Sync + 'static)) -> Message {
        Message::new(self.connection, self.correlation, body.clone())
    }

    /// Answers with what `poll` gives, as soon as it gives something. It is told whether
    /// `deadline` has passed, and is not called again for that reason.
    pub(crate) fn later<M: Response>(
        self,
        deadline: Instant,
        mut poll: impl FnMut(&mut Broker, bool) -> Option<M> + 'static,
    ) -> Pending {
        self.silently(deadline, move |broker, overdue| {
            let response = poll(broker, overdue);
            response.map(|it| broker.respond(self, &it)).is_some()
        })
    }

    pub(crate) fn now<M: Response>(self, response: M) -> Pending {
        let mut response = Some(response);
        self.later(Instant::NEVER, move |_, _| response.take())
    }

    /// Holds the request's place until `attempt` says that it is over.
    pub(crate) fn silently(
        self,
        deadline: Instant,
        attempt: impl FnMut(&mut Broker, bool) -> bool + 'static,
    ) -> Pending {
        Pending {
            deadline,
            attempt: Box::new(attempt),
            api: self.api,
            bytes: OVERHEAD_BYTES,
        }
    }
}

struct Client {
    /// The `client.id` with which it joined a group.
    name: String,
    /// The place among the listeners of the one that it came by.
    listener: usize,
    /// Whether it has sent its last byte.
    has_ended: bool,
    queue: VecDeque<Pending>,
    queued_bytes: usize,
    active_at: Instant,
    /// Its entry among the deadlines.
    deadline: Instant,
    /// What its group has to say to the request that waits.
    reply: Option<Reply>,
}

#[derive(Default)]
pub(crate) struct Clients {
    all: BTreeMap<ConnectionId, Client>,
    awake: BTreeSet<ConnectionId>,
    deadlines: BTreeSet<(Instant, ConnectionId)>,
}

impl Clients {
    pub(super) fn add(&mut self, connection: ConnectionId, listener: usize, now: Instant) {
        let client = Client {
            name: String::new(),
            listener,
            has_ended: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            active_at: now,
            deadline: Instant::NEVER,
            reply: None,
        };
        self.all.insert(connection, client);
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn end(&mut self, connection: ConnectionId, now: Instant) {
        if let Some(client) = self.all.get_mut(&connection) {
            (client.has_ended, client.active_at) = (true, now);
        }
    }

    pub(crate) fn listener_of(&self, connection: ConnectionId) -> usize {
        self.all.get(&connection).map_or(0, |it| it.listener)
    }

    fn remove(&mut self, connection: ConnectionId) {
        self.arm(connection, Instant::NEVER);
        self.all.remove(&connection);
    }

    pub(crate) fn name(&mut self, connection: ConnectionId, name: &str) {
        if let Some(client) = self.all.get_mut(&connection) {
            name.clone_into(&mut client.name);
        }
    }

    pub(crate) fn name_of(&self, connection: ConnectionId) -> &str {
        self.all.get(&connection).map_or("", |it| &it.name)
    }

    pub(super) fn wake(&mut self, watchers: &mut BTreeSet<ConnectionId>) {
        self.awake.extend(std::mem::take(watchers));
    }

    pub(crate) fn wake_all(&mut self) {
        let waiting = self.all.iter().filter(|it| !it.1.queue.is_empty());
        self.awake.extend(waiting.map(|it| it.0));
    }

    pub(super) fn wake_overdue(&mut self, now: Instant) {
        while let Some(&(_, connection)) = self.deadlines.first().filter(|it| it.0 <= now) {
            self.arm(connection, Instant::NEVER);
            self.awake.insert(connection);
        }
    }

    pub(super) fn next_awake(&mut self) -> Option<ConnectionId> {
        self.awake.pop_first()
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadlines.first().map_or(Instant::NEVER, |it| it.0)
    }

    pub(super) fn deliver(&mut self, connection: ConnectionId, reply: Reply) {
        if let Some(client) = self.all.get_mut(&connection) {
            client.reply = Some(reply);
            self.awake.insert(connection);
        }
    }

    pub(crate) fn take_reply(&mut self, connection: ConnectionId) -> Option<Reply> {
        self.all.get_mut(&connection)?.reply.take()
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
}

/// Whether more than `limit` bytes wait to be written. If so, the hub tells when they are gone.
pub(super) fn is_congested(hub: &mut Connections, connection: ConnectionId, limit: usize) -> bool {
    if hub.backlog(connection) > limit {
        hub.flush();
    }
    hub.backlog(connection) > limit
}

impl Broker {
    fn respond(&mut self, call: Call, response: &impl Response) {
        (self.env.instruments()).state(|| Report::Answers(call.message(response)));
        let mut outcome = Ok(());
        let name = api::response_name(call.api);
        self.hub.send(call.connection, name, |out| {
            outcome = wire::put_response(out, call.correlation, call.version, response);
        });
        if let Err(error) = outcome {
            self.turn_away(call.connection, error);
        }
    }

    /// Closes a connection that cannot be understood or answered.
    pub(crate) fn turn_away(&mut self, connection: ConnectionId, why: impl std::fmt::Display) {
        if let Some(peer) = self.hub.peer(connection) {
            tracing::warn!("closed the connection from {peer}: {why}");
        }
        self.hub.close_after_flush(connection);
        self.forget(connection);
    }

    pub(super) fn forget(&mut self, connection: ConnectionId) {
        self.clients.remove(connection);
        self.admission.forget(connection);
    }

    /// Answers and takes as many of a connection's requests as can be.
    pub(super) fn serve(&mut self, connection: ConnectionId) {
        let window = self.config.sizes.window_bytes;
        let mut is_stuck = false;
        let has_room = loop {
            if is_congested(&mut self.hub, connection, window) {
                break false;
            }
            let Some(client) = self.clients.all.get_mut(&connection) else {
                return;
            };
            if let Some(oldest) = client.queue.pop_front_if(|_| !is_stuck) {
                is_stuck = !self.attempt(connection, oldest);
                continue;
            }
            if (client.queue.back())
                .is_some_and(|it| it.api != ApiKey::Produce || client.queued_bytes > window)
            {
                break false;
            }
            let is_answered = client.has_ended && client.queue.is_empty();
            match self.take_request(connection) {
                Ok(true) => {}
                Ok(false) if is_answered => {
                    self.hub.close_after_flush(connection);
                    return self.forget(connection);
                }
                Ok(false) => break true,
                Err(error) => return self.turn_away(connection, error),
            }
        };
        let unread = self.hub.inbox(connection).map_or(0, |it| it.len());
        (self.hub).set_reading(connection, has_room || unread < READ_AHEAD_BYTES);
    }

    /// Gives whether the connection's oldest request is over. If not, it is put back.
    fn attempt(&mut self, connection: ConnectionId, mut oldest: Pending) -> bool {
        // A consumer that has gone must not hold its connection until records come.
        let has_ended = (self.clients.all.get(&connection)).is_some_and(|it| it.has_ended);
        let overdue = self.now >= oldest.deadline || has_ended && oldest.api == ApiKey::Fetch;
        let is_over = (oldest.attempt)(self, overdue);
        let Some(client) = self.clients.all.get_mut(&connection) else {
            return true;
        };
        let mut deadline = Instant::NEVER;
        if is_over {
            client.queued_bytes -= oldest.bytes;
            client.active_at = self.now;
        } else {
            deadline = if overdue { deadline } else { oldest.deadline };
            client.queue.push_front(oldest);
        }
        self.clients.arm(connection, deadline);
        is_over
    }

    /// Gives whether there was a whole request.
    fn take_request(&mut self, connection: ConnectionId) -> Result<bool, WireError> {
        let Some(inbox) = self.hub.inbox(connection) else {
            return Ok(false);
        };
        let Some(frame) = wire::take_frame(inbox, self.config.max_request_bytes)? else {
            return Ok(false);
        };
        let (bytes, mut pending) = (frame.len(), None);
        match frame.strip_prefix(&peer::PREFIX).map(postcard::from_bytes) {
            Some(Ok(fetch)) => self.on_fetch(connection, fetch),
            Some(Err(error)) => return Err(WireError::Malformed(error.to_string())),
            None if self.admission.is_on_trial(connection) => self.disconnect(connection),
            None => pending = Some(api::handle(self, connection, frame)?),
        }
        if let Some(client) = self.clients.all.get_mut(&connection) {
            client.active_at = self.now;
            if let Some(mut pending) = pending {
                pending.bytes += bytes;
                client.queued_bytes += pending.bytes;
                client.queue.push_back(pending);
            }
        }
        Ok(true)
    }

    pub(super) fn close_idle(&mut self) {
        let (now, limit) = (self.now, self.config.idle_timeout);
        let is_idle = |id: ConnectionId, it: &Client| {
            // A client that reads nothing is as good as gone.
            now - it.active_at > limit && (it.queue.is_empty() || self.hub.backlog(id) > 0)
                || it.has_ended && now - it.active_at > LAST_WAIT
        };
        let idle = self.clients.all.iter().filter(|it| is_idle(*it.0, it.1));
        for connection in Vec::from_iter(idle.map(|it| *it.0)) {
            self.disconnect(connection);
        }
        // A watcher is otherwise forgotten only when the log moves.
        for replica in self.replicas.values_mut() {
            (replica.watchers).retain(|it| self.clients.all.contains_key(it));
        }
    }
}
