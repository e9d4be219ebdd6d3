//! A ZooKeeper client on [`Env`], for our server and for Apache's.
//!
//! A [`Client`] holds one session and moves it from server to server. It pings after a third of the
//! session timeout, leaves a server that is silent for two thirds, tells the next one the last
//! transaction it saw, and restores its identities and watches there.
//!
//! It has one timer and no task: the owner's task keeps the session alive by polling it. Left out:
//! chroot paths, SASL and read-only sessions.

mod session;
mod watches;

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use caplab_env::{Address, Backoff, Env, Instant, Io, Stream, Timer};

use self::session::Session;
use crate::wire::{Change, ErrorCode, Request, Response, SessionId, Zxid};

/// The first pause after every server has failed. It doubles, up to an eighth of the timeout.
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
/// The least time for starting a session. The timeout that it asks for may be too short for that,
/// and a server grants a longer one.
const SHORTEST_START: Duration = Duration::from_millis(250);

/// How a [`Client`] connects.
#[derive(Clone, Debug)]
pub struct Options {
    /// The ensemble's client addresses, tried in turn.
    pub servers: Vec<Address>,
    /// Which of them to try first; by default a random one.
    pub first_server: Option<usize>,
    /// The session timeout to ask for. The server may grant another.
    pub session_timeout: Duration,
    /// How long a request waits for a connection before it fails as [`Failure::NotSent`].
    pub queue_timeout: Duration,
    /// Identities to present on every connection, such as `("digest", "user:password")`.
    pub credentials: Vec<(String, Bytes)>,
    /// The most requests that may be unanswered. More fail as [`Failure::NotSent`].
    pub max_requests: usize,
    /// The longest response, in bytes.
    pub max_frame: usize,
}

impl Options {
    /// The defaults for these servers and this timeout.
    pub fn new(servers: Vec<Address>, session_timeout: Duration) -> Self {
        Self {
            servers,
            first_server: None,
            session_timeout,
            queue_timeout: session_timeout,
            credentials: Vec::new(),
            max_requests: 10_000,
            max_frame: 16 << 20,
        }
    }
}

/// Why a request gave no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.description())]
pub enum Failure {
    /// It never left the client, so it had no effect.
    NotSent,
    /// The connection was lost after it left. It may have taken effect.
    Unknown,
    /// The server refused it, so it had no effect.
    Refused(ErrorCode),
}

impl Failure {
    /// What it means, as it is displayed.
    pub fn description(self) -> &'static str {
        match self {
            Self::NotSent => "no server could be reached",
            Self::Unknown => "the connection was lost before the answer came",
            Self::Refused(code) => code.description(),
        }
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// Names a submitted request. Tickets count up from 0.
pub type Ticket = u64;

/// What a [`Client`] has to tell, in the order in which it happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The session is started or resumed.
    Connected(SessionId),
    /// The connection is lost. The session may expire unnoticed from here on.
    Disconnected,
    /// The session is over, with its ephemeral nodes and watches: the ensemble expired it, or it
    /// was closed. Requests fail until [`Client::renew`].
    Expired,
    /// A watched node changed.
    Watch(Change, String),
    /// A request's outcome. Each ticket gets exactly one.
    Reply(Ticket, Result<Response, Failure>),
}

enum Link {
    Waiting { until: Instant },
    Dialling { attempt: Io<Stream>, until: Instant },
    Open(Stream),
}

/// One session with an ensemble. Dropping it leaves the session to expire; send
/// [`Request::Close`] to end it at once.
pub struct Client {
    env: Env,
    timer: Timer,
    session: Session,
    link: Link,
    input: BytesMut,
    servers: Vec<Address>,
    server: usize,
    /// Attempts since the last one that gave a session.
    attempts: usize,
}

impl Client {
    /// A client that starts to connect when it is first polled.
    ///
    /// # Panics
    /// If `options` name no server.
    pub fn new(env: &Env, mut options: Options) -> Self {
        let servers = std::mem::take(&mut options.servers);
        assert!(!servers.is_empty(), "a client needs a server");
        let first = options
            .first_server
            .unwrap_or_else(|| env.random() as usize);
        Self {
            env: env.clone(),
            timer: env.timer(),
            session: Session::new(options),
            link: Link::Waiting {
                until: Instant::ZERO,
            },
            input: BytesMut::new(),
            server: first % servers.len(),
            servers,
            attempts: 0,
        }
    }

    /// The session, from its start until it expires.
    pub fn session(&self) -> Option<SessionId> {
        self.session.id()
    }

    /// The server that the session is on, if it is connected.
    pub fn server(&self) -> Option<&Address> {
        self.session
            .is_connected()
            .then(|| &self.servers[self.server])
    }

    /// The session timeout, as the server granted it.
    pub fn session_timeout(&self) -> Duration {
        self.session.timeout()
    }

    /// The latest transaction that a response has reflected.
    pub fn last_seen(&self) -> Zxid {
        self.session.last_seen()
    }

    /// Queues a request, which leaves at the next poll. Requests take effect in this order.
    pub fn submit(&mut self, request: Request) -> Ticket {
        self.session.submit(request, self.env.now())
    }

    /// Gives up the session, if there is one, and starts another.
    pub fn renew(&mut self) {
        self.move_on();
        self.session.renew();
    }

    /// Leaves this server for the next, keeping the session.
    pub fn move_on(&mut self) {
        if self.session.is_connected() {
            self.attempts = 0;
        }
        self.session.disconnected();
        self.input.clear();
        self.server = (self.server + 1) % self.servers.len();
        self.attempts += 1;
        let mut until = self.env.now();
        if self.attempts.is_multiple_of(self.servers.len()) {
            let rounds = (self.attempts / self.servers.len()) as u32;
            let pause = Backoff::new(FIRST_BACKOFF, self.session.timeout() / 8).pause(rounds - 1);
            let jitter = self.env.random_below(pause.as_nanos() as u64 / 2);
            until += pause - Duration::from_nanos(jitter);
        }
        self.link = Link::Waiting { until };
    }

    /// Sends a request and waits for its outcome. Other events wait for [`event`](Self::event).
    pub async fn call(&mut self, request: Request) -> Result<Response, Failure> {
        let ticket = self.submit(request);
        poll_fn(|context| {
            loop {
                if let Some(outcome) = self.session.take_reply(ticket) {
                    return Poll::Ready(outcome);
                }
                std::task::ready!(self.poll_progress(context));
            }
        })
        .await
    }

    /// Waits for the next event. Cancelling this loses nothing.
    pub async fn event(&mut self) -> Event {
        poll_fn(|context| self.poll_event(context)).await
    }

    /// The next event. Call it until it is `Pending`, and again after [`submit`](Self::submit).
    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        loop {
            if let Some(event) = self.session.next_event() {
                return Poll::Ready(event);
            }
            std::task::ready!(self.poll_progress(context));
        }
    }

    fn poll_progress(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let now = self.env.now();
        if self.session.fail_overdue(now) {
            return Poll::Ready(());
        }
        let deadline = match &mut self.link {
            _ if self.session.is_over() => {
                self.link = Link::Waiting { until: now };
                return Poll::Pending;
            }
            Link::Waiting { until } if now < *until => *until,
            Link::Waiting { .. } => {
                let mut patience = self.session.timeout() / self.servers.len().min(5) as u32;
                if self.session.id().is_none() {
                    patience = patience.max(SHORTEST_START);
                }
                let attempt = self.env.connect(&self.servers[self.server]);
                self.link = Link::Dialling {
                    attempt,
                    until: now + patience,
                };
                return Poll::Ready(());
            }
            Link::Dialling { attempt, until } => match attempt.as_mut().poll(context) {
                Poll::Ready(Ok(mut stream)) => {
                    stream.label("connect");
                    self.session.greet(*until);
                    self.link = Link::Open(stream);
                    return Poll::Ready(());
                }
                Poll::Pending if now < *until => *until,
                _ => {
                    self.move_on();
                    return Poll::Ready(());
                }
            },
            Link::Open(stream) => {
                match self.session.exchange(stream, &mut self.input, context, now) {
                    Poll::Pending => self.session.link_deadline(),
                    Poll::Ready(Ok(())) => return Poll::Ready(()),
                    Poll::Ready(Err(error)) => {
                        tracing::debug!("left {}: {error}", self.servers[self.server]);
                        self.move_on();
                        return Poll::Ready(());
                    }
                }
            }
        };
        self.timer
            .poll_until(context, deadline.min(self.session.queue_deadline()))
    }
}
