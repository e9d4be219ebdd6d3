//! A client for either mode.
//!
//! It prefers its home server, follows redirections, and moves on from a server that refuses or is
//! silent. It sends a write again only when the last attempt certainly had no effect. Commands
//! that overlap use separate connections, so one that hangs holds up no other.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use caplab_env::{Address, Backoff, Env, Instant, Stream, Timer};

use crate::{
    Transaction,
    resp::{self, Reply},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// How long after a failure the home server is tried again.
const DETOUR: Duration = Duration::from_secs(10);
const MAX_IDLE_CONNECTIONS: usize = 8;
const MAX_REPLY_BYTES: usize = 256 << 20;

/// A command's result, and who gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer<T> {
    /// The result.
    pub value: T,
    /// The server's position in the client's list.
    pub server: usize,
}

impl<T> Answer<T> {
    /// The same server's answer, with `change` applied to the result.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        let (value, server) = (change(self.value), self.server);
        Answer { value, server }
    }
}

/// The concurrent values of a key. Only version vectors ever give more than one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Siblings {
    /// What a write hands back, to replace exactly these.
    pub context: Bytes,
    /// The values; none if the key is absent.
    pub values: Vec<Bytes>,
}

/// Why a command gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    /// It had no effect, and never will.
    #[error("{0}")]
    Failed(String),
    /// It may take effect at any time, or never.
    #[error("{0}")]
    Unknown(String),
}

type Outcome<T> = Result<Answer<T>, ClientError>;

/// Where commands go, and until when.
#[derive(Clone, Copy, Default)]
struct Route {
    server: usize,
    until: Instant,
}

/// Why one attempt gave no result. Most are tried again, so the text is made only for the last.
enum Setback<'a> {
    Unreachable(&'a Address, io::Error),
    Lost(io::Error),
    /// A server's `TRYAGAIN`, `MOVED` or `UNKNOWN`.
    Refused(String),
}

impl Setback<'_> {
    fn may_take_effect(&self) -> bool {
        match self {
            Self::Unreachable(..) => false,
            Self::Lost(_) => true,
            Self::Refused(text) => text.starts_with("UNKNOWN"),
        }
    }

    fn into_text(self) -> String {
        match self {
            Self::Unreachable(address, error) => format!("cannot reach {address}: {error}"),
            Self::Lost(error) => error.to_string(),
            Self::Refused(text) => text,
        }
    }
}

impl From<Setback<'_>> for ClientError {
    fn from(setback: Setback<'_>) -> Self {
        match setback.may_take_effect() {
            true => Self::Unknown(setback.into_text()),
            false => Self::Failed(setback.into_text()),
        }
    }
}

struct Connection {
    stream: Stream,
    timer: Timer,
    buffer: BytesMut,
}

/// A client of one cluster. Its commands may overlap; each gives up at its deadline.
pub struct Client {
    env: Env,
    servers: Vec<Address>,
    home: usize,
    /// For reads and for writes: replicas that answer reads still redirect writes.
    routes: [Cell<Route>; 2],
    idle: RefCell<Vec<Vec<Connection>>>,
}

impl Client {
    /// A client that prefers `servers[home]`.
    ///
    /// # Panics
    /// If there is no such server.
    pub fn new(env: &Env, servers: Vec<Address>, home: usize) -> Self {
        assert!(home < servers.len(), "the home server is in the list");
        Self {
            env: env.clone(),
            idle: RefCell::new(servers.iter().map(|_| Vec::new()).collect()),
            servers,
            home,
            routes: Default::default(),
        }
    }

    /// The value of `key`.
    pub async fn get(&self, key: &[u8], deadline: Instant) -> Outcome<Option<Bytes>> {
        let value = |reply| match reply {
            Reply::Value(value) => Some(value),
            _ => None,
        };
        self.call("get", &[b"GET", key], deadline, value).await
    }

    /// Every concurrent value of `key`.
    pub async fn get_siblings(&self, key: &[u8], deadline: Instant) -> Outcome<Siblings> {
        self.call("get", &[b"VGET", key], deadline, siblings).await
    }

    /// Sets `key`.
    pub async fn set(&self, key: &[u8], value: &[u8], deadline: Instant) -> Outcome<()> {
        self.call("set", &[b"SET", key, value], deadline, done)
            .await
    }

    /// Sets `key` in place of the siblings that `context` came with. Leaderless mode only.
    pub async fn supersede(
        &self,
        key: &[u8],
        context: &[u8],
        value: &[u8],
        deadline: Instant,
    ) -> Outcome<()> {
        let words = [b"VSET", key, context, value];
        self.call("set", &words, deadline, done).await
    }

    /// Sets `key` if it has the `expected` value, and says whether it had. Primary mode only.
    pub async fn compare_and_set(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        value: &[u8],
        deadline: Instant,
    ) -> Outcome<bool> {
        let words: &[&[u8]] = match expected {
            Some(expected) => &[b"SET", key, value, b"IFEQ", expected],
            None => &[b"SET", key, value, b"NX"],
        };
        self.call("cas", words, deadline, held).await
    }

    /// Applies `transaction` if its conditions hold, and says whether they did. Primary mode only.
    pub async fn transact(&self, transaction: &Transaction, deadline: Instant) -> Outcome<bool> {
        let encoded = postcard::to_stdvec(transaction).expect("bytes serialise");
        self.call("transact", &[b"TRANSACT", &encoded], deadline, held)
            .await
    }

    /// The `most` members, from 1 to 30,000, of the tally at `key` with the highest counts.
    pub async fn top(
        &self,
        key: &[u8],
        most: u16,
        deadline: Instant,
    ) -> Outcome<Vec<(Bytes, u64)>> {
        let last = (most.clamp(1, 30_000) - 1).to_string();
        let words = [b"ZREVRANGE", key, b"0", last.as_bytes(), b"WITHSCORES"];
        self.call("get", &words, deadline, counts).await
    }

    /// Deletes `key`, and says whether it had a value.
    pub async fn delete(&self, key: &[u8], deadline: Instant) -> Outcome<bool> {
        let existed = |reply| match reply {
            Reply::Integer(count) => Some(count > 0),
            _ => None,
        };
        self.call("delete", &[b"DEL", key], deadline, existed).await
    }

    /// One server's own copy of `key`, however stale, or `None` if it neither owns the key nor
    /// stands in for an owner. A server that has no `PEEK`, such as Redis, is asked with `GET`.
    pub async fn peek(
        &self,
        server: usize,
        key: &[u8],
        deadline: Instant,
    ) -> Result<Option<Siblings>, ClientError> {
        match self
            .attempt(server, "peek", &[b"PEEK", key], deadline)
            .await?
        {
            Reply::Value(None) => Ok(None),
            Reply::Error(text) if text.starts_with("ERR unknown command") => {
                match self
                    .attempt(server, "get", &[b"GET", key], deadline)
                    .await?
                {
                    Reply::Value(value) => Ok(Some(Siblings {
                        context: Bytes::new(),
                        values: Vec::from_iter(value),
                    })),
                    _ => Err(unexpected()),
                }
            }
            reply => siblings(reply).map(Some).ok_or_else(unexpected),
        }
    }

    async fn call<T>(
        &self,
        name: &'static str,
        words: &[&[u8]],
        deadline: Instant,
        interpret: fn(Reply) -> Option<T>,
    ) -> Outcome<T> {
        let is_write = name != "get";
        let route = &self.routes[usize::from(is_write)];
        // The first retry goes at once, since it often follows a redirection.
        let (mut backoff, mut pause) = (BACKOFF, Duration::ZERO);
        loop {
            let now = self.env.now();
            let server = self.follow(route);
            // A read keeps half of its time for another server.
            let share = ((deadline - now) / 2).max(CONNECT_TIMEOUT);
            let limit = if is_write {
                deadline
            } else {
                deadline.min(now + share)
            };
            let setback = match self.attempt(server, name, words, limit).await {
                Ok(Reply::Error(error)) => match error.split(' ').next() {
                    Some("UNKNOWN" | "TRYAGAIN" | "MOVED") => Setback::Refused(error),
                    _ => return Err(ClientError::Failed(error)),
                },
                Ok(reply) => {
                    let value = interpret(reply).ok_or_else(unexpected)?;
                    return Ok(Answer { value, server });
                }
                Err(setback) => setback,
            };
            self.reroute(route, server, &setback);
            if is_write && setback.may_take_effect() {
                return Err(setback.into());
            }
            if self.env.now() + pause >= deadline {
                return Err(ClientError::Failed(setback.into_text()));
            }
            if !pause.is_zero() {
                self.env.sleep(pause).await;
            }
            pause = backoff.next_pause();
        }
    }

    fn follow(&self, route: &Cell<Route>) -> usize {
        let Route { server, until } = route.get();
        if self.env.now() < until {
            server
        } else {
            self.home
        }
    }

    fn reroute(&self, route: &Cell<Route>, failed: usize, setback: &Setback) {
        // Commands that fail together move the route on once.
        if self.follow(route) != failed {
            return;
        }
        let master = match setback {
            Setback::Refused(text) => text.strip_prefix("MOVED 0 ").and_then(|it| it.parse().ok()),
            _ => None,
        };
        let master = master.and_then(|master| self.servers.iter().position(|it| *it == master));
        route.set(Route {
            server: master.unwrap_or((failed + 1) % self.servers.len()),
            until: master.map_or(self.env.now() + DETOUR, |_| Instant::NEVER),
        });
    }

    async fn attempt(
        &self,
        server: usize,
        name: &'static str,
        words: &[&[u8]],
        deadline: Instant,
    ) -> Result<Reply, Setback<'_>> {
        let mut connection = match self.take_idle(server) {
            Some(connection) => connection,
            None => self.connect(server, deadline).await?,
        };
        let Connection {
            stream,
            timer,
            buffer,
        } = &mut connection;
        let exchange = async {
            resp::encode_strings(buffer, words);
            stream.label_with(name, || crate::summary::command(words));
            stream.write_all(buffer).await?;
            buffer.clear();
            loop {
                if stream.read(buffer).await? == 0 {
                    return Err(io::Error::other("the server closed the connection"));
                }
                let reply = resp::decode_reply(buffer, MAX_REPLY_BYTES);
                if let Some(reply) = reply.map_err(io::Error::other)? {
                    return Ok(reply);
                }
            }
        };
        let reply = within(timer, deadline, pin!(exchange)).await;
        let reply = reply.map_err(Setback::Lost)?;
        let idle = &mut self.idle.borrow_mut()[server];
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(reply)
    }

    fn take_idle(&self, server: usize) -> Option<Connection> {
        while let Some(mut idle) = self.idle.borrow_mut()[server].pop() {
            // A write sent on a connection that is already closed would needlessly end unknown.
            let mut context = Context::from_waker(Waker::noop());
            let unasked = idle.stream.poll_read(&mut context, &mut idle.buffer);
            if unasked.is_pending() {
                return Some(idle);
            }
        }
        None
    }

    async fn connect(&self, server: usize, deadline: Instant) -> Result<Connection, Setback<'_>> {
        let (mut timer, address) = (self.env.timer(), &self.servers[server]);
        let deadline = deadline.min(self.env.now() + CONNECT_TIMEOUT);
        match within(&mut timer, deadline, self.env.connect(address).as_mut()).await {
            Ok(stream) => Ok(Connection {
                stream,
                timer,
                buffer: BytesMut::new(),
            }),
            Err(error) => Err(Setback::Unreachable(address, error)),
        }
    }
}

fn within<T>(
    timer: &mut Timer,
    deadline: Instant,
    mut work: Pin<&mut (impl Future<Output = io::Result<T>> + ?Sized)>,
) -> impl Future<Output = io::Result<T>> {
    poll_fn(move |context| match work.as_mut().poll(context) {
        Poll::Pending => {
            let expiry = timer.poll_until(context, deadline);
            expiry.map(|()| Err(io::ErrorKind::TimedOut.into()))
        }
        done => done,
    })
}

fn done(reply: Reply) -> Option<()> {
    (reply == Reply::OK).then_some(())
}

fn held(reply: Reply) -> Option<bool> {
    match reply {
        Reply::Value(None) => Some(false),
        other => done(other).map(|()| true),
    }
}

fn counts(reply: Reply) -> Option<Vec<(Bytes, u64)>> {
    let Reply::Values(words) = reply else {
        return None;
    };
    let row = |[member, count]: &[Bytes; 2]| {
        Some((member.clone(), str::from_utf8(count).ok()?.parse().ok()?))
    };
    words.as_chunks().0.iter().map(row).collect()
}

fn siblings(reply: Reply) -> Option<Siblings> {
    match reply {
        Reply::Values(mut values) if !values.is_empty() => Some(Siblings {
            context: values.remove(0),
            values,
        }),
        _ => None,
    }
}

fn unexpected() -> ClientError {
    ClientError::Unknown("the reply does not fit the command".to_owned())
}
