//! Sends to the first of several collectors that works.
//!
//! A write is one frame. The collector answers it unless all of its events are best effort: for
//! those stored on failure once it has accepted them, and for end-to-end ones once its own sink has.
//! A frame without events asks for a sign of life.

use std::{io, time::Duration};

use caplab_env::{Address, Env, Instant, frame::Framed};
use futures::{FutureExt, future::LocalBoxFuture};
use serde::{Deserialize, Serialize};

use crate::{
    Batch, Reliability, Sink,
    instruments::{FAILED_OVER, SILENT_COLLECTOR},
};

pub(crate) const FRAME_LIMIT: usize = 8 << 20;
/// How long a later collector of the list is used before the first is tried again.
const RETURN_AFTER: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Deliver(Vec<Batch>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Taken,
    Failed,
}

pub(super) struct Collectors {
    env: Env,
    addresses: Vec<Address>,
    timeout: Duration,
    current: usize,
    connection: Option<Framed>,
    return_at: Instant,
    /// When to ask for a sign of life before a write that gets no answer. A dead host takes such
    /// writes until the send buffer is full, which a slow flow needs hours for.
    check_at: Instant,
}

impl Collectors {
    pub(super) fn new(env: &Env, addresses: &[Address], timeout: Duration) -> Self {
        Self {
            env: env.clone(),
            addresses: addresses.to_vec(),
            timeout,
            current: 0,
            connection: None,
            return_at: Instant::NEVER,
            check_at: Instant::ZERO,
        }
    }

    async fn connect(&self) -> io::Result<Framed> {
        let connecting = self.env.connect(&self.addresses[self.current]);
        let stream = self
            .env
            .timeout(CONNECT_TIMEOUT.min(self.timeout), connecting)
            .await;
        Ok(Framed::new(stream.map_err(io::Error::other)??, FRAME_LIMIT))
    }

    async fn deliver(&mut self, batches: &[Batch]) -> io::Result<()> {
        if self.env.now() >= self.return_at {
            (self.current, self.connection, self.return_at) = (0, None, Instant::NEVER);
        }
        // A collector speaks only when asked, so anything to read is the end of the connection.
        self.connection
            .take_if(|it| it.receive::<Reply>().now_or_never().is_some());
        let is_awaited = is_answered(batches);
        let mut causes = Vec::new();
        while causes.len() < self.addresses.len() {
            let connection = match self.connection.take() {
                Some(connection) => Ok(connection),
                None => self.connect().await,
            };
            let was_connected = connection.is_ok();
            let checks = !is_awaited && self.env.now() >= self.check_at;
            let exchange = async {
                let mut collector = connection?;
                if checks {
                    exchange(&mut collector, &[]).await?;
                }
                exchange(&mut collector, batches).await.map(|()| collector)
            };
            match self
                .env
                .timeout(self.timeout, exchange)
                .await
                .map_err(io::Error::other)
                .flatten()
            {
                Ok(connection) => {
                    self.connection = Some(connection);
                    if checks {
                        self.check_at = self.env.now() + self.timeout;
                    }
                    return Ok(());
                }
                Err(error) => causes.push(format!("{}: {error}", self.addresses[self.current])),
            }
            if checks && was_connected {
                self.env.instruments().probe(&SILENT_COLLECTOR);
            }
            self.env.instruments().probe(&FAILED_OVER);
            self.current = (self.current + 1) % self.addresses.len();
            self.return_at = match self.current {
                0 => Instant::NEVER,
                _ => self.env.now() + RETURN_AFTER,
            };
            if was_connected && !is_awaited {
                break;
            }
        }
        Err(io::Error::other(causes.join("; ")))
    }
}

/// Whether a collector answers a request with these batches.
pub(crate) fn is_answered(batches: &[Batch]) -> bool {
    batches.is_empty()
        || batches
            .iter()
            .any(|it| it.reliability() != Reliability::BestEffort)
}

async fn exchange(collector: &mut Framed, batches: &[Batch]) -> io::Result<()> {
    collector
        .send("events", &Request::Deliver(batches.to_vec()))
        .await?;
    if is_answered(batches)
        && let Reply::Failed = collector.receive().await?
    {
        return Err(io::Error::other("its own sink failed"));
    }
    Ok(())
}

impl Sink for Collectors {
    fn write<'a>(&'a mut self, batches: &'a [Batch]) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(self.deliver(batches))
    }
}
