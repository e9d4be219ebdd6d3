//! A failover client on `Env`, like ActiveMQ's `failover:` transport, over STOMP or OpenWire.
//!
//! It tries the brokers in turn until one answers, which is the master, and leaves a connection that falls
//! silent. On the next it subscribes again and resends what was not confirmed. Each message carries the
//! client's name and a sequence number, by which the broker stores a resend only once.
//!
//! What a consumer had prefetched is dropped with the connection, and the broker delivers it again.

mod dialect;
mod link;
mod openwire;
mod stomp;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use caplab_env::{Address, Env, Instant};

use self::link::{Job, Link};
use crate::config::Protocol;

/// How a [`Client`] finds and greets the master.
#[derive(Clone)]
pub struct Options {
    /// What it speaks.
    pub protocol: Protocol,
    /// Every broker's port for that protocol, in the order to try them.
    pub brokers: Vec<Address>,
    /// Needed for durable subscriptions. The broker admits one connection for each.
    pub client_id: Option<String>,
    /// A user name and password.
    pub credentials: Option<(String, String)>,
    /// How long a broker may take to accept and greet.
    pub connect_timeout: Duration,
    /// How long either side may stay silent before the other gives up on it.
    pub inactivity: Duration,
}

impl Options {
    /// Anonymous, with one second to connect and three of inactivity.
    pub fn new(protocol: Protocol, brokers: Vec<Address>) -> Self {
        let (connect_timeout, inactivity) = (Duration::from_secs(1), Duration::from_secs(3));
        Options {
            protocol,
            brokers,
            client_id: None,
            credentials: None,
            connect_timeout,
            inactivity,
        }
    }
}

/// A message to send.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// Such as `/queue/orders` or `/topic/prices`.
    pub destination: Rc<str>,
    /// Its bytes.
    pub body: Bytes,
    /// Whether the broker stores it.
    pub persistent: bool,
    /// When it expires, as a time since 1970.
    pub expires: Option<Duration>,
}

impl Outgoing {
    /// A persistent message.
    pub fn new(destination: Rc<str>, body: Bytes) -> Self {
        Outgoing {
            destination,
            body,
            persistent: true,
            expires: None,
        }
    }
}

/// A message that a [`Consumer`] has received.
#[derive(Clone, Debug)]
pub struct Incoming {
    /// Its bytes.
    pub body: Bytes,
    /// The master knows that it has delivered it before.
    pub redelivered: bool,
}

/// What a [`Consumer`] listens to.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// A queue or a topic, with or without wildcards.
    pub destination: Rc<str>,
    /// How many unacknowledged messages the broker may push.
    pub prefetch: u16,
    /// The name of a durable subscription.
    pub durable: Option<String>,
    /// Of a queue's exclusive consumers, the oldest gets every message.
    pub exclusive: bool,
}

impl Subscription {
    /// A plain subscription.
    pub fn new(destination: Rc<str>, prefetch: u16) -> Self {
        Subscription {
            destination,
            prefetch,
            durable: None,
            exclusive: false,
        }
    }
}

/// Why a request was not confirmed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The broker turned it down, and it had no effect.
    #[error("the broker refused: {0}")]
    Refused(String),
    /// A connection broke under it, so it may or may not have taken effect.
    #[error("the outcome is unknown: {0}")]
    InDoubt(String),
}

/// A connection to whichever broker is the master. It closes when its last handle is dropped.
#[derive(Clone)]
pub struct Client(Rc<RefCell<Link>>);

impl Client {
    /// Starts to connect. Requests wait until it has.
    ///
    /// # Panics
    /// If `options` names no broker.
    pub fn new(env: &Env, options: Options) -> Self {
        assert!(
            !options.brokers.is_empty(),
            "a client needs a broker's address"
        );
        let link = Rc::new(RefCell::new(Link::new(env, options)));
        let weak = Rc::downgrade(&link);
        env.spawn(poll_fn(move |context| {
            weak.upgrade().map_or(Poll::Ready(()), |link| {
                link.borrow_mut().poll(context);
                Poll::Pending
            })
        }));
        Client(link)
    }

    /// Sends a message. The receipt comes when the broker has taken responsibility for it.
    pub fn send(&self, message: Outgoing) -> Receipt {
        self.submit(Job::Send(message), true)
    }

    /// Like `useAsyncSend`: the receipt comes as soon as the message is written to a connection.
    pub fn send_async(&self, message: Outgoing) -> Receipt {
        self.submit(Job::Send(message), false)
    }

    /// Sends messages in one transaction: all take effect, or none.
    pub fn send_all(&self, messages: Vec<Outgoing>) -> Receipt {
        self.submit(Job::Transaction(messages), true)
    }

    /// Subscribes, now and on every later connection.
    pub fn subscribe(&self, subscription: Subscription) -> Consumer {
        Consumer {
            index: self.0.borrow_mut().subscribe(subscription),
            client: self.clone(),
        }
    }

    /// The broker that it is connected to, and since when.
    pub fn connection(&self) -> Option<(Address, Instant)> {
        self.0.borrow().connection()
    }

    fn submit(&self, job: Job, confirmed: bool) -> Receipt {
        Receipt {
            number: self.0.borrow_mut().submit(job, confirmed),
            client: self.clone(),
        }
    }
}

/// The outcome of a request, with the broker that gave it. Dropping it ends the resending.
#[must_use = "a request is withdrawn when its receipt is dropped"]
pub struct Receipt {
    client: Client,
    number: u64,
}

impl Receipt {
    /// Whether the request has been written to any connection. If not, it has had no effect.
    pub fn was_sent(&self) -> bool {
        self.client.0.borrow().was_sent(self.number)
    }
}

impl Future for Receipt {
    type Output = Result<Address, Failure>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.client
            .0
            .borrow_mut()
            .poll_outcome(self.number, context)
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.client.0.borrow_mut().withdraw(self.number);
    }
}

/// Receives one subscription's messages, for as long as its client lives.
pub struct Consumer {
    client: Client,
    index: usize,
}

impl Consumer {
    /// Waits until a broker has confirmed the subscription, or refused it.
    pub async fn subscribed(&self) -> Result<(), Failure> {
        poll_fn(|context| {
            self.client
                .0
                .borrow_mut()
                .poll_subscribed(self.index, context)
        })
        .await
    }

    /// The next message. Dropping the future loses none.
    pub async fn receive(&self) -> Incoming {
        poll_fn(|context| self.client.0.borrow_mut().poll_message(self.index, context)).await
    }

    /// Acknowledges all that was received so far. After a good receipt none of it comes again.
    pub fn acknowledge(&self) -> Receipt {
        let job = self.client.0.borrow_mut().take_received(self.index);
        self.client.submit(job, true)
    }

    /// Acknowledges all that was received so far, and does not learn whether the broker heard.
    pub fn acknowledge_async(&self) {
        let mut link = self.client.0.borrow_mut();
        let job = link.take_received(self.index);
        link.write_unconfirmed(&job);
    }
}
