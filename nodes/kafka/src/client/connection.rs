//! One connection to one broker, with one request at a time.

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    ops::RangeInclusive,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use caplab_env::{Address, Env, Stream, Timer};
use kafka_protocol::{
    ResponseError,
    messages::*,
    protocol::{Request, StrBytes},
};

use super::{Client, Error};
use crate::{summary, wire};

/// Kafka's own limit on a frame.
const LARGEST_RESPONSE: usize = 100 << 20;

/// A request that this client sends.
pub(super) trait Spoken: Request + 'static {
    /// What reports call it.
    const NAME: &'static str;
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ident $name:literal $versions:expr,)*) => {$(
        impl Spoken for $request {
            const NAME: &'static str = $name;
            const SPOKEN: RangeInclusive<i16> = $versions;
        }
    )*};
}

// Later versions name topics by id, or ask about several groups at once.
spoken! {
    ApiVersionsRequest "api-versions" 0..=0,
    CreateTopicsRequest "create-topics" 2..=5,
    FetchRequest "fetch" 4..=11,
    FindCoordinatorRequest "find-coordinator" 1..=3,
    HeartbeatRequest "heartbeat" 1..=4,
    InitProducerIdRequest "init-producer-id" 0..=2,
    JoinGroupRequest "join-group" 2..=6,
    LeaveGroupRequest "leave-group" 0..=2,
    ListOffsetsRequest "list-offsets" 1..=5,
    MetadataRequest "metadata" 4..=9,
    OffsetCommitRequest "offset-commit" 2..=8,
    OffsetFetchRequest "offset-fetch" 2..=7,
    ProduceRequest "produce" 3..=8,
    SyncGroupRequest "sync-group" 1..=4,
}

/// Drop it after an error, or when a call was cancelled.
pub(super) struct Connection {
    env: Env,
    address: Address,
    stream: Stream,
    timer: Timer,
    inbox: BytesMut,
    outbox: BytesMut,
    client_id: StrBytes,
    request_timeout: Duration,
    correlation_id: i32,
    /// The key and the versions of each API that the broker offers.
    offered: Vec<(i16, RangeInclusive<i16>)>,
}

impl Connection {
    /// Connects, and asks which versions the broker speaks.
    pub(super) async fn open(client: &Client, address: &Address) -> Result<Self, Error> {
        let Client { env, options, .. } = client;
        let attempt = async {
            let stream = env.connect(address).await.map_err(|it| it.to_string())?;
            let mut connection = Self {
                env: env.clone(),
                address: address.clone(),
                stream,
                timer: env.timer(),
                inbox: BytesMut::new(),
                outbox: BytesMut::new(),
                client_id: wire::text(&options.client_id),
                request_timeout: options.request_timeout,
                correlation_id: 0,
                offered: vec![(ApiVersionsRequest::KEY, 0..=0)],
            };
            let greeting = ApiVersionsRequest::default();
            let answer = connection.call(&greeting, Duration::ZERO).await;
            let offered = answer.map_err(|it| it.to_string())?.api_keys.into_iter();
            connection.offered = offered
                .map(|it| (it.api_key, it.min_version..=it.max_version))
                .collect();
            Ok(connection)
        };
        let outcome = env.timeout(options.connect_timeout, attempt).await;
        outcome
            .unwrap_or_else(|late| Err(late.to_string()))
            .map_err(|cause| Error::NotSent(format!("cannot connect to {address}: {cause}")))
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    /// Whether the broker has kept it open since the last call. A request sent on a connection
    /// that is already closed would be in doubt for no reason.
    pub(super) fn is_open(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        let read = self.stream.poll_read(&mut context, &mut self.inbox);
        read.is_pending()
    }

    /// Sends `request`, which lets the broker `wait`, and gives the response.
    pub(super) async fn call<R: Spoken>(
        &mut self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        let version = self.encode(request)?;
        let frame = self.exchange(Some(wait)).await?;
        match wire::decode_response(frame, version) {
            Ok((id, response)) if id == self.correlation_id => Ok(response),
            Ok(_) => Err(self.unanswered("it answered another request")),
            Err(error) => Err(self.unanswered(error)),
        }
    }

    /// Sends a request that gets no response.
    pub(super) async fn cast<R: Spoken>(&mut self, request: &R) -> Result<(), Error> {
        self.encode(request)?;
        self.exchange(None).await.map(drop)
    }

    /// The part of a response that is about the one thing that was asked.
    pub(super) fn only<T>(&self, parts: impl IntoIterator<Item = T>) -> Result<T, Error> {
        let part = parts.into_iter().next();
        part.ok_or_else(|| self.unanswered("its response is empty"))
    }

    fn encode<R: Spoken>(&mut self, request: &R) -> Result<i16, Error> {
        let (_, offered) = (self.offered.iter().find(|(key, _)| *key == R::KEY))
            .ok_or(ResponseError::UnsupportedVersion)?;
        let version = (R::SPOKEN.rev().find(|it| offered.contains(it)))
            .ok_or(ResponseError::UnsupportedVersion)?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.outbox.clear();
        let (out, id) = (&mut self.outbox, self.correlation_id);
        wire::put_request(out, id, &self.client_id, version, request)
            .map_err(|_| ResponseError::InvalidRequest)?;
        self.stream
            .label_with(R::NAME, || summary::message(request));
        Ok(version)
    }

    /// Writes the outbox and, if there is a `wait`, reads a frame.
    async fn exchange(&mut self, wait: Option<Duration>) -> Result<Bytes, Error> {
        let deadline = self.env.now() + self.request_timeout + wait.unwrap_or_default();
        let outcome = {
            let mut work = pin!(async {
                self.stream.write_all(&self.outbox).await?;
                if wait.is_none() {
                    return Ok(Bytes::new());
                }
                loop {
                    let frame = wire::take_frame(&mut self.inbox, LARGEST_RESPONSE);
                    if let Some(frame) = frame.map_err(io::Error::other)? {
                        return Ok(frame);
                    }
                    if self.stream.read(&mut self.inbox).await? == 0 {
                        return Err(io::Error::other("it closed the connection"));
                    }
                }
            });
            poll_fn(|context| match work.as_mut().poll(context) {
                Poll::Pending => (self.timer.poll_until(context, deadline))
                    .map(|()| Err(io::ErrorKind::TimedOut.into())),
                done => done,
            })
            .await
        };
        outcome.map_err(|cause| self.unanswered(cause))
    }

    fn unanswered(&self, cause: impl Display) -> Error {
        Error::Unanswered(format!("{}: {cause}", self.address))
    }
}
