//! All client connections: the way of a write into the log and back, and back-pressure.

mod handshake;
mod outstanding;

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use caplab_env::{ConnectionId, Connections, Env, Instant, ListenerId, NetworkEvent};
use rustc_hash::FxHashMap;

use self::outstanding::Outstanding;
use super::{
    connection::{Connection, Desk, MAX_BACKLOG, State, Work},
    traffic::Traffic,
    watches::Watches,
    words::Overview,
};
use crate::{
    Config,
    database::{Action, Database, Notice, Outcome, Ticket},
    instruments::probes,
    report::{Event, tell},
    wire::{self, Acl, ErrorCode, Jute, Request, Response, SessionId, WireError},
};

/// How long a new connection may take to send its handshake.
const GREETING_TIME: Duration = Duration::from_secs(10);

/// What the clients see of the server in one turn.
pub(super) struct Turn<'a> {
    pub(super) hub: &'a mut Connections,
    pub(super) database: &'a Database,
    pub(super) overview: Overview,
    pub(super) now: Instant,
}

pub(super) struct Clients {
    env: Env,
    config: Rc<Config>,
    port: ListenerId,
    connections: BTreeMap<ConnectionId, Connection>,
    by_session: FxHashMap<SessionId, ConnectionId>,
    per_address: BTreeMap<String, usize>,
    /// Sessions that showed life since the last heartbeat, on connections that are gone.
    departed: Vec<SessionId>,
    watches: Watches,
    outstanding: Outstanding,
    /// Connections that are not being read, to be tried again in this order.
    throttled: VecDeque<ConnectionId>,
    /// When the first held handshake runs out of time.
    release_at: Instant,
    traffic: Traffic,
}

impl Clients {
    pub(super) fn new(env: &Env, config: Rc<Config>, port: ListenerId) -> Self {
        Self {
            env: env.clone(),
            config,
            port,
            connections: BTreeMap::new(),
            by_session: FxHashMap::default(),
            per_address: BTreeMap::new(),
            departed: Vec::new(),
            watches: Watches::default(),
            outstanding: Outstanding::new(env),
            throttled: VecDeque::new(),
            release_at: Instant::NEVER,
            traffic: Traffic::default(),
        }
    }

    /// Whether `event` is for [`handle`](Self::handle).
    pub(super) fn claims(&self, event: &NetworkEvent) -> bool {
        match *event {
            NetworkEvent::Accepted(port, _) => port == self.port,
            NetworkEvent::Received(id)
            | NetworkEvent::Drained(id)
            | NetworkEvent::Ended(id)
            | NetworkEvent::Closed(id, _) => self.owns(id),
            _ => false,
        }
    }

    pub(super) fn handle(&mut self, event: &NetworkEvent, turn: &mut Turn) {
        match *event {
            NetworkEvent::Accepted(_, id) => self.accept(id, turn.hub, turn.now),
            NetworkEvent::Received(id) | NetworkEvent::Drained(id) => self.serve(id, turn),
            NetworkEvent::Ended(id) => {
                self.connections.entry(id).and_modify(|it| it.ended = true);
                self.serve(id, turn);
            }
            NetworkEvent::Closed(id, _) => self.forget(id),
            _ => {}
        }
    }

    fn owns(&self, id: ConnectionId) -> bool {
        self.connections.contains_key(&id)
    }

    /// When [`resume`](Self::resume) is due even if nothing happens.
    pub(super) fn deadline(&self) -> Instant {
        self.release_at
    }

    pub(super) fn take_submissions(&mut self) -> impl Iterator<Item = Bytes> {
        self.outstanding.take_submissions()
    }

    fn accept(&mut self, id: ConnectionId, hub: &mut Connections, now: Instant) {
        let Some(peer) = hub.peer(id).cloned() else {
            return;
        };
        let (count, limit) = (
            self.per_address.entry(peer.host().to_owned()).or_default(),
            self.config.max_connections_per_address,
        );
        if limit != 0 && *count >= limit {
            tracing::warn!("refused {peer}: its address has {limit} connections already");
            return hub.close(id);
        }
        *count += 1;
        hub.allow_half_close(id);
        self.connections
            .insert(id, Connection::new(id, peer, now + GREETING_TIME));
    }

    /// Drops the record of a connection. Its session lives on.
    fn forget(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.remove(&id) else {
            return;
        };
        tell(&self.env, || Event::Left(id));
        self.by_session.remove(&connection.session);
        if connection.touched {
            self.departed.push(connection.session);
        }
        self.watches.forget(id);
        let host = connection.peer.host();
        match self.per_address.get_mut(host) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.per_address.remove(host)),
        }
    }

    /// The leader is lost, and with it the fate of every write on its way. Clients learn that from
    /// the loss of their connections.
    pub(super) fn suspend(&mut self, hub: &mut Connections) {
        self.outstanding.clear();
        self.close_where(hub, |it| {
            !matches!(it.state, State::Greeting(_) | State::Held(_))
        });
    }

    /// Gives the sessions that have shown life since the last call.
    pub(super) fn heartbeat(&mut self, hub: &mut Connections, now: Instant) -> Vec<SessionId> {
        self.close_where(
            hub,
            |it| matches!(it.state, State::Greeting(deadline) if now >= deadline),
        );
        let instruments = self.env.instruments();
        if (self.departed.iter()).any(|it| !self.by_session.contains_key(it)) {
            instruments.probe(&probes::HEARD_BEFORE_CLOSE);
        }
        let live = self.connections.values_mut().filter_map(|it| {
            // Waiting for room is no sign of life: a connection that is not read may be long
            // closed. A live client moves to another server in time.
            let alive = std::mem::take(&mut it.touched);
            if it.throttled && !alive && it.session != 0 {
                instruments.probe(&probes::THROTTLED_UNHEARD);
            }
            (alive && it.session != 0).then_some(it.session)
        });
        live.chain(self.departed.drain(..)).collect()
    }

    /// Goes back to the connections that had to wait.
    pub(super) fn resume(&mut self, turn: &mut Turn) {
        if self.release_at != Instant::NEVER
            && (turn.overview.serving || turn.now >= self.release_at)
        {
            self.release_at = Instant::NEVER;
            let held = self
                .connections
                .iter()
                .filter(|(_, it)| matches!(it.state, State::Held(_)));
            for id in held.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.serve(id, turn);
            }
        }
        for _ in 0..self.throttled.len() {
            if self.outstanding.bytes() >= self.config.outstanding_bytes {
                return;
            }
            if let Some(id) = self.throttled.pop_front()
                && let Some(connection) = self.connections.get_mut(&id)
            {
                connection.throttled = false;
                self.serve(id, turn);
            }
        }
    }

    /// Takes as many of a connection's requests as there is room for.
    fn serve(&mut self, id: ConnectionId, turn: &mut Turn) {
        let served = match self.connections.get(&id).map(|it| it.state) {
            Some(State::Greeting(_) | State::Held(_)) => self.greet(id, turn),
            Some(State::Open | State::Closing) => self.take_requests(id, turn),
            Some(State::Attaching) | None => Ok(()),
        };
        if let Err(error) = served {
            tracing::warn!(
                "closed the connection of {}: {error}",
                self.connections[&id].peer
            );
            self.close(id, turn.hub);
        }
    }

    /// Tells the clients of a transaction that has just been applied. Notifications go first: a
    /// client hears of a change before it can read it.
    pub(super) fn applied(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        notices: &mut Vec<Notice>,
        hub: &mut Connections,
        database: &Database,
        now: Instant,
    ) {
        notices
            .drain(..)
            .for_each(|notice| self.notify(&notice, hub));
        let asker = self.outstanding.claim(ticket).filter(|id| self.owns(*id));
        match (outcome, asker) {
            (Outcome::Attached(session), _) => {
                if let Some(&earlier) = self.by_session.get(&session) {
                    self.env.instruments().probe(&probes::SESSION_MOVED);
                    self.close(earlier, hub);
                }
                if let Some(id) = asker {
                    self.welcome(id, session, hub, database);
                }
            }
            (Outcome::Ended(session), _) => {
                if let Some(id) = asker {
                    self.answer(id, Ok(Response::Done), hub, database, now);
                }
                if let Some(&id) = self.by_session.get(&session) {
                    self.dismiss(id, hub);
                }
            }
            (Outcome::Answered(_), Some(id)) if self.connections[&id].state == State::Attaching => {
                self.turn_away(id, hub);
            }
            (Outcome::Answered(outcome), Some(id)) => self.answer(id, outcome, hub, database, now),
            (Outcome::Answered(_), None) => {}
        }
    }

    fn take_requests(&mut self, id: ConnectionId, turn: &mut Turn) -> Result<(), WireError> {
        let connection = self.connections.get_mut(&id).expect("the caller looked");
        let (instruments, buffer_bytes) =
            (self.env.instruments(), self.config.connection_buffer_bytes);
        let desk = &mut Desk {
            hub: turn.hub,
            database: turn.database,
            watches: &mut self.watches,
            instruments,
            traffic: &mut self.traffic,
            buffer_bytes,
            now: turn.now,
        };
        loop {
            connection.answer_reads(desk);
            if desk.hub.backlog(id) >= buffer_bytes {
                desk.hub.flush();
                if desk.hub.backlog(id) < buffer_bytes {
                    continue;
                }
                // It is not reading. We hear of it again when its backlog has drained.
                break;
            }
            if connection.state == State::Closing {
                if connection.queued() == 0 {
                    self.dismiss(id, turn.hub);
                    return Ok(());
                }
                break;
            }
            if !connection.has_room(desk)
                || self.outstanding.bytes() >= self.config.outstanding_bytes
            {
                if !std::mem::replace(&mut connection.throttled, true) {
                    instruments.probe(&probes::CLIENT_THROTTLED);
                    self.throttled.push_back(id);
                }
                break;
            }
            let frame = desk
                .hub
                .inbox(id)
                .map(|inbox| wire::take_frame(inbox, self.config.max_frame));
            let Some(frame) = frame.transpose()?.flatten() else {
                if connection.ended {
                    connection.state = State::Closing;
                    continue;
                }
                desk.hub.set_reading(id, true);
                return Ok(());
            };
            desk.traffic.received += 1;
            if let Some(request) = take_request(connection, frame, desk)? {
                let writer = (connection.session, connection.attachment);
                let put = |output: &mut _| {
                    Action::put_write(writer, &connection.caller, &request, output)
                };
                self.outstanding.submit_with(id, put, &self.env);
            }
        }
        turn.hub.set_reading(id, false);
        Ok(())
    }

    fn answer(
        &mut self,
        id: ConnectionId,
        outcome: Result<Response, ErrorCode>,
        hub: &mut Connections,
        database: &Database,
        now: Instant,
    ) {
        let connection = self
            .connections
            .get_mut(&id)
            .expect("the asker is connected");
        let (instruments, buffer_bytes) =
            (self.env.instruments(), self.config.connection_buffer_bytes);
        connection.finish_write(
            outcome,
            &mut Desk {
                hub,
                database,
                watches: &mut self.watches,
                instruments,
                traffic: &mut self.traffic,
                buffer_bytes,
                now,
            },
        );
        let unfinished = connection.is_held_up() || connection.state == State::Closing;
        if unfinished && !std::mem::replace(&mut connection.throttled, true) {
            self.throttled.push_back(id);
        }
        self.close_if_flooded(id, hub);
    }

    fn notify(&mut self, notice: &Notice, hub: &mut Connections) {
        if !self.watches.may_cover(&notice.path) {
            return;
        }
        for (id, one_shot) in self.watches.trigger(notice.change, &notice.path) {
            // A lasting watch was set without a look at the access lists of what it covers.
            let connection = &self.connections[&id];
            if one_shot || connection.caller.may(Acl::READ, &notice.acl).is_ok() {
                self.traffic.sent += 1;
                tell(&self.env, || {
                    Event::Notified(id, notice.change, notice.path.to_string())
                });
                connection.notify(notice.change, &notice.path, hub);
                self.close_if_flooded(id, hub);
            }
        }
    }

    fn close_if_flooded(&mut self, id: ConnectionId, hub: &mut Connections) {
        if hub.backlog(id) >= MAX_BACKLOG {
            tracing::warn!(
                "closed the connection of {}: it does not read",
                self.connections[&id].peer
            );
            self.close(id, hub);
        }
    }

    fn close_where(&mut self, hub: &mut Connections, unwanted: impl Fn(&Connection) -> bool) {
        let ids: Vec<_> = self
            .connections
            .iter()
            .filter(|(_, it)| unwanted(it))
            .map(|(id, _)| *id)
            .collect();
        ids.into_iter().for_each(|id| self.dismiss(id, hub));
    }

    /// Closes a connection once it has been sent what it is owed.
    fn dismiss(&mut self, id: ConnectionId, hub: &mut Connections) {
        hub.close_after_flush(id);
        self.forget(id);
    }

    fn close(&mut self, id: ConnectionId, hub: &mut Connections) {
        hub.close(id);
        self.forget(id);
    }
}

/// Answers or queues one request. Gives it back if it is a write, to be submitted.
fn take_request(
    connection: &mut Connection,
    mut frame: Bytes,
    desk: &mut Desk,
) -> Result<Option<Arc<Request>>, WireError> {
    let (size, xid) = (frame.len(), i32::take(&mut frame)?);
    let request = Request::take(&mut frame).map(Arc::new);
    desk.tell(|| Event::Asked(connection.id, xid, request.as_ref().ok().cloned()));
    connection.touched = true;
    connection.received += 1;
    match request {
        Err(WireError::Code(_)) => connection.enqueue(
            xid,
            Work::Decided(Err(ErrorCode::Unimplemented)),
            size,
            desk.now,
        ),
        Err(error) => return Err(error),
        Ok(ref request)
            if let Request::Auth {
                scheme,
                credentials,
            } = &**request =>
        {
            let outcome = connection.caller.authenticate(scheme, credentials);
            if outcome.is_err() {
                connection.state = State::Closing;
            }
            connection.enqueue(
                xid,
                Work::Decided(outcome.map(|()| Response::Done)),
                size,
                desk.now,
            );
        }
        Ok(request) if request.is_ordered() => {
            if *request == Request::Close {
                connection.state = State::Closing;
            }
            connection.enqueue(xid, Work::Write, size, desk.now);
            return Ok(Some(request));
        }
        Ok(request) => connection.read(xid, request, size, desk),
    }
    Ok(None)
}
