//! What outlasts a connection: the session, its unanswered requests and its watches.

use std::{
    collections::VecDeque,
    io,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use caplab_env::{Instant, Stream};

use super::{Event, Failure, Options, Ticket, watches::Watches};
use crate::wire::{
    self, ConnectRequest, ConnectResponse, ErrorCode, Jute, ReplyHeader, Request, Response,
    SessionId, Zxid, xid,
};

/// Requests are encoded no further ahead of the socket than this.
const SEND_AHEAD: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Disconnected,
    Greeting,
    Connected,
    Over,
}

struct Call {
    ticket: Ticket,
    request: Request,
    send_by: Instant,
}

impl Call {
    fn xid(&self) -> i32 {
        match self.request {
            Request::Auth { .. } => xid::AUTH,
            Request::Ping => xid::PING,
            _ => (self.ticket % i32::MAX as u64) as i32 + 1,
        }
    }
}

pub(super) struct Session {
    options: Options,
    state: State,
    id: SessionId,
    password: Bytes,
    timeout: Duration,
    last_seen: Zxid,
    watches: Watches,
    next_ticket: Ticket,
    unsent: VecDeque<Call>,
    sent: VecDeque<Call>,
    events: VecDeque<Event>,
    output: BytesMut,
    ping_at: Instant,
    leave_at: Instant,
}

impl Session {
    pub(super) fn new(options: Options) -> Self {
        Self {
            timeout: options.session_timeout,
            options,
            state: State::Disconnected,
            id: 0,
            password: Bytes::from_static(&[0; wire::PASSWORD_LENGTH]),
            last_seen: 0,
            watches: Watches::default(),
            next_ticket: 0,
            unsent: VecDeque::new(),
            sent: VecDeque::new(),
            events: VecDeque::new(),
            output: BytesMut::new(),
            ping_at: Instant::NEVER,
            leave_at: Instant::NEVER,
        }
    }

    pub(super) fn id(&self) -> Option<SessionId> {
        (self.id != 0).then_some(self.id)
    }

    pub(super) fn is_connected(&self) -> bool {
        self.state == State::Connected
    }

    pub(super) fn is_over(&self) -> bool {
        self.state == State::Over
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn last_seen(&self) -> Zxid {
        self.last_seen
    }

    pub(super) fn submit(&mut self, request: Request, now: Instant) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        if self.is_over() {
            self.events
                .push_back(Event::Reply(ticket, Err(ErrorCode::SessionExpired.into())));
        } else if self.unsent.len() + self.sent.len() >= self.options.max_requests {
            self.events
                .push_back(Event::Reply(ticket, Err(Failure::NotSent)));
        } else {
            let send_by = now + self.options.queue_timeout;
            self.unsent.push_back(Call {
                ticket,
                request,
                send_by,
            });
        }
        ticket
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn take_reply(&mut self, wanted: Ticket) -> Option<Result<Response, Failure>> {
        let is_wanted =
            |event: &Event| matches!(event, Event::Reply(ticket, _) if *ticket == wanted);
        match self
            .events
            .remove(self.events.iter().position(is_wanted)?)?
        {
            Event::Reply(_, outcome) => Some(outcome),
            _ => None,
        }
    }

    /// When the oldest waiting request fails. While connected, requests wait only for the socket.
    pub(super) fn queue_deadline(&self) -> Instant {
        let oldest = self.unsent.front().filter(|_| !self.is_connected());
        oldest.map_or(Instant::NEVER, |call| call.send_by)
    }

    pub(super) fn link_deadline(&self) -> Instant {
        self.ping_at.min(self.leave_at)
    }

    /// Fails the oldest waiting request if its time is up.
    pub(super) fn fail_overdue(&mut self, now: Instant) -> bool {
        let overdue = now >= self.queue_deadline();
        if let Some(call) = self.unsent.pop_front_if(|_| overdue) {
            self.events
                .push_back(Event::Reply(call.ticket, Err(Failure::NotSent)));
        }
        overdue
    }

    /// Opens the handshake on a new connection, which must finish by `deadline`.
    pub(super) fn greet(&mut self, deadline: Instant) {
        let greeting = ConnectRequest {
            last_seen: self.last_seen,
            timeout_ms: self
                .options
                .session_timeout
                .as_millis()
                .try_into()
                .unwrap_or(i32::MAX),
            session: self.id,
            password: self.password.clone(),
        };
        wire::put_frame(&mut self.output, |output| greeting.put(output));
        self.state = State::Greeting;
        self.ping_at = Instant::NEVER;
        self.leave_at = deadline;
    }

    pub(super) fn disconnected(&mut self) {
        self.output.clear();
        let lost = self
            .sent
            .drain(..)
            .map(|call| Event::Reply(call.ticket, Err(Failure::Unknown)));
        self.events.extend(lost);
        if self.is_connected() {
            self.events.push_back(Event::Disconnected);
        }
        if !self.is_over() {
            self.state = State::Disconnected;
        }
    }

    pub(super) fn renew(&mut self) {
        self.forget();
        self.state = State::Disconnected;
    }

    fn end(&mut self) {
        self.state = State::Over;
        self.disconnected();
        self.forget();
        self.events.push_back(Event::Expired);
    }

    /// Requests made for one session must not run in the next.
    fn forget(&mut self) {
        let expired = Failure::Refused(ErrorCode::SessionExpired);
        let dropped = self
            .unsent
            .drain(..)
            .map(|call| Event::Reply(call.ticket, Err(expired)));
        self.events.extend(dropped);
        self.id = 0;
        self.watches = Watches::default();
    }

    /// Moves bytes both ways. Ready when something arrived, or when the connection is to be left.
    pub(super) fn exchange(
        &mut self,
        stream: &mut Stream,
        input: &mut BytesMut,
        context: &mut Context<'_>,
        now: Instant,
    ) -> Poll<io::Result<()>> {
        // Reading comes first: a request that is not written to a closed socket is certainly not sent.
        if let Poll::Ready(length) = stream.poll_read(context, input)? {
            if length == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            while !self.is_over()
                && let Some(frame) =
                    wire::take_frame(input, self.options.max_frame).map_err(io::Error::other)?
            {
                self.receive(frame, now)?;
            }
            return Poll::Ready(Ok(()));
        }
        if now >= self.leave_at {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        loop {
            self.encode(stream, now);
            if self.output.is_empty() {
                return Poll::Pending;
            }
            let written = std::task::ready!(stream.poll_write(context, &self.output))?;
            self.output.advance(written);
        }
    }

    fn encode(&mut self, stream: &mut Stream, now: Instant) {
        while self.is_connected()
            && self.output.len() < SEND_AHEAD
            && let Some(call) = self.unsent.pop_front()
        {
            stream.label_with("request", || crate::summary::request(&call.request));
            wire::put_request(&mut self.output, call.xid(), &call.request);
            self.sent.push_back(call);
            self.ping_at = now + self.timeout / 3;
        }
        if now >= self.ping_at {
            stream.label("ping");
            wire::put_request(&mut self.output, xid::PING, &Request::Ping);
            self.ping_at = now + self.timeout / 3;
        }
    }

    fn receive(&mut self, mut frame: Bytes, now: Instant) -> io::Result<()> {
        if self.state == State::Greeting {
            self.welcomed(wire::take(&mut frame).map_err(io::Error::other)?, now);
        } else {
            self.answered(frame)?;
        }
        self.leave_at = now + self.timeout * 2 / 3;
        Ok(())
    }

    fn welcomed(&mut self, welcome: ConnectResponse, now: Instant) {
        if welcome.timeout_ms <= 0 {
            return self.end();
        }
        self.state = State::Connected;
        self.id = welcome.session;
        self.password = Bytes::copy_from_slice(&welcome.password);
        self.timeout = Duration::from_millis(welcome.timeout_ms as u64);
        self.ping_at = now + self.timeout / 3;
        for (scheme, credentials) in self.options.credentials.iter().cloned() {
            wire::put_request(
                &mut self.output,
                xid::AUTH,
                &Request::Auth {
                    scheme,
                    credentials,
                },
            );
        }
        for request in self.watches.restorations(self.last_seen) {
            wire::put_request(&mut self.output, xid::SET_WATCHES, &request);
        }
        self.events.push_back(Event::Connected(self.id));
    }

    fn answered(&mut self, mut frame: Bytes) -> io::Result<()> {
        let header = ReplyHeader::take(&mut frame).map_err(io::Error::other)?;
        if header.xid == xid::NOTIFICATION {
            let (change, path) = wire::take_notification(&mut frame).map_err(io::Error::other)?;
            self.watches.fired(change, &path);
            self.events.push_back(Event::Watch(change, path));
            return Ok(());
        }
        let Some(call) = self.sent.pop_front_if(|call| call.xid() == header.xid) else {
            // Our own housekeeping. It leaves `last_seen` alone: watches that are not restored yet
            // must still fire for what has happened since.
            return match (header.xid, header.error) {
                (xid::AUTH, 0) | (xid::PING | xid::SET_WATCHES, _) => Ok(()),
                (xid::AUTH, _) => Err(io::Error::other(ErrorCode::AuthFailed)),
                _ => Err(io::Error::other("an answer is out of order")),
            };
        };
        self.last_seen = self.last_seen.max(header.zxid.max(0) as Zxid);
        let outcome = match (header.error, ErrorCode::lenient(header.error)) {
            (0, _) => {
                Response::take(call.request.operation(), &mut frame).map_err(|_| Failure::Unknown)
            }
            (_, ErrorCode::ConnectionLoss | ErrorCode::Timeout | ErrorCode::System) => {
                Err(Failure::Unknown)
            }
            (_, code) => Err(Failure::Refused(code)),
        };
        let closed = call.request == Request::Close && outcome.is_ok();
        match call.request {
            Request::Auth {
                scheme,
                credentials,
            } if outcome.is_ok() => self.options.credentials.push((scheme, credentials)),
            request => self.watches.answered(request, &outcome),
        }
        self.events.push_back(Event::Reply(call.ticket, outcome));
        if closed {
            self.end();
        }
        Ok(())
    }
}
