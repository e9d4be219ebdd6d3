//! A Kafka client on `Env`.
//!
//! A [`Client`] finds the brokers and shares what it learns among its [`Producer`]s,
//! [`Reader`]s and [`Consumer`]s. Each of those has a connection for each partition that it uses,
//! with one request in flight, so a partition without a leader holds up no other.
//!
//! It reads compressed batches and writes none. It has no transactions or authentication.

mod assignment;
mod connection;
mod consumer;
mod group;
mod lane;
mod metadata;
mod producer;
mod reader;
mod signal;

use std::{rc::Rc, time::Duration};

use caplab_env::{Address, Backoff, Env};
use futures::lock::Mutex;
use kafka_protocol::ResponseError;

use self::metadata::Directory;
pub use self::{
    consumer::{Assigned, Consumer, ConsumerOptions, Event},
    producer::{Acks, Delivery, Outgoing, Producer, ProducerOptions, SendError, Stored},
    reader::{Fetched, Position, Reader},
};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(800));

/// How a [`Client`] reaches its cluster.
#[derive(Clone, Debug)]
pub struct Options {
    /// The brokers to ask about the cluster, in turn. There must be at least one.
    pub bootstrap: Vec<Address>,
    /// Its name in the brokers' logs.
    pub client_id: String,
    /// How long a broker may take to accept and greet, or to say what it knows.
    pub connect_timeout: Duration,
    /// How long it may take over any other request, beyond the wait that the request asks for.
    pub request_timeout: Duration,
}

impl Options {
    /// With one second to connect, and three for a request.
    pub fn new(bootstrap: Vec<Address>) -> Self {
        Self {
            bootstrap,
            client_id: "caplab".to_owned(),
            connect_timeout: Duration::from_secs(1),
            request_timeout: Duration::from_secs(3),
        }
    }
}

/// Why one attempt at a request did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request was not sent.
    #[error("{0}")]
    NotSent(String),
    /// The request may have been carried out.
    #[error("no answer from {0}")]
    Unanswered(String),
    /// A broker answered with an error.
    #[error("the broker answered {0}")]
    Refused(#[from] ResponseError),
}

impl Error {
    /// Whether a group refused the request, to no effect, because its member must join again.
    pub fn is_fenced(&self) -> bool {
        use ResponseError::*;
        matches!(
            self,
            Self::Refused(
                MemberIdRequired | UnknownMemberId | IllegalGeneration | RebalanceInProgress
            )
        )
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            // Too few brokers are up for the replicas, which is usual while a cluster starts.
            Self::Refused(ResponseError::InvalidReplicationFactor) => true,
            Self::Refused(error) => error.is_retriable(),
            Self::NotSent(_) | Self::Unanswered(_) => true,
        }
    }
}

/// A handle to one cluster. Cheap to clone. It connects when it is first used.
#[derive(Clone)]
pub struct Client {
    env: Env,
    options: Rc<Options>,
    /// Locked during a look-up, so that those who wait can share its answer.
    directory: Rc<Mutex<Directory>>,
}

impl Client {
    /// A client of the cluster that `options` name.
    pub fn new(env: &Env, options: Options) -> Self {
        Self {
            env: env.clone(),
            directory: Rc::new(Mutex::new(Directory::new(&options.bootstrap))),
            options: Rc::new(options),
        }
    }

    /// How many partitions `topic` has. Brokers that create topics on first use create it. It
    /// retries until the topic exists, so give it a deadline.
    pub async fn partitions(&self, topic: &str) -> Result<i32, Error> {
        self.retry(async || Ok(self.look_up(topic, self.env.now()).await?.len() as i32))
            .await
    }

    /// Repeats `attempt`, with growing pauses, until it succeeds or its error is not retriable.
    pub async fn retry<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = BACKOFF;
        loop {
            match attempt().await {
                Err(error) if error.is_retriable() => self.pause(&mut backoff, &error).await,
                outcome => return outcome,
            }
        }
    }

    /// Sleeps for the next pause of `backoff`, stretched at random by up to a quarter.
    async fn pause(&self, backoff: &mut Backoff, cause: &Error) {
        tracing::debug!("will try again: {cause}");
        let pause = backoff.next_pause();
        let jitter = self.env.random_below(pause.as_micros() as u64 / 4);
        self.env.sleep(pause + Duration::from_micros(jitter)).await;
    }
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
