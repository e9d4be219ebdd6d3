//! A coordinator session that a client's concurrent operations share. An expired one is replaced.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use caplab_coordinator::{
    client::{Client, Event, Failure, Options, Ticket},
    wire::{CreateMode, ErrorCode, Request, Response},
};
use caplab_core::{ScenarioError, Seat, Table, Timeout};
use caplab_env::Instant;
use caplab_history::{Completion, Text};
use futures::{FutureExt, channel::oneshot, task::AtomicWaker};
use rustc_hash::FxHashMap;

use crate::coordinator::service::CLIENT_PORT;

/// The pause before a step that must succeed is tried again.
const RETRY: Duration = Duration::from_millis(100);

/// Reads `workload.session_timeout`, for which seeds may draw one of `alternatives`.
pub(super) fn read_timeout(
    top: &Table,
    alternatives: &[Duration],
) -> Result<Duration, ScenarioError> {
    let range = Duration::from_millis(1)..=Duration::from_secs(1_200);
    top.table("workload")?.vary_within(
        "session_timeout",
        Duration::from_secs(6),
        alternatives,
        range,
    )
}

/// A client leaves a silent server within its session's timeout, and a dead session lasts as long.
pub(super) fn timeout(session_timeout: Duration) -> Timeout {
    Timeout::new("`workload.session_timeout`", session_timeout)
        .waits(3)
        .round_trips(crate::SESSION_ROUND_TRIPS)
}

/// How a request ended, and on which server.
pub(super) struct Reply {
    pub(super) outcome: Result<Response, Failure>,
    server: Option<Text>,
}

impl Reply {
    /// What the history should say. A multi that was undone has failed.
    pub(super) fn completion(&self) -> Completion {
        let completion = match (self.refusal(), &self.outcome) {
            // The client says so by itself, also when it has no server.
            (Some(code @ ErrorCode::SessionExpired), _) => {
                return Completion::fail(code.description());
            }
            (Some(code), _) => Completion::fail(code.description()),
            (_, Ok(_)) => Completion::ok(),
            (_, Err(failure @ Failure::NotSent)) => {
                return Completion::fail(failure.description());
            }
            (_, Err(failure)) => return Completion::info(failure.description()),
        };
        self.server
            .iter()
            .cloned()
            .fold(completion, Completion::node)
    }

    pub(super) fn refusal(&self) -> Option<ErrorCode> {
        match &self.outcome {
            Err(Failure::Refused(code)) => Some(*code),
            Ok(Response::Multi(parts)) => parts
                .iter()
                .filter_map(|it| it.as_ref().err().copied())
                .find(|it| *it != ErrorCode::RolledBack),
            _ => None,
        }
    }
}

type OnReply = Box<dyn FnOnce(Reply)>;

pub(super) struct Session {
    seat: Seat,
    client: RefCell<Client>,
    waiting: RefCell<FxHashMap<Ticket, OnReply>>,
    pump: AtomicWaker,
    frozen_until: Cell<Instant>,
    connected_at: Cell<Instant>,
    /// Sees every event but the replies.
    listener: Box<dyn Fn(&Event)>,
}

impl Session {
    /// Connects, to the server beside the client first.
    pub(super) fn start(
        seat: &Seat,
        timeout: Duration,
        listener: impl Fn(&Event) + 'static,
    ) -> Rc<Self> {
        let mut options = Options::new(seat.site.addresses(CLIENT_PORT), timeout);
        options.first_server = Some(seat.site.host() - 1);
        options.queue_timeout = seat.timeout;
        let session = Rc::new(Self {
            seat: seat.clone(),
            client: RefCell::new(Client::new(&seat.env, options)),
            waiting: RefCell::default(),
            pump: AtomicWaker::new(),
            frozen_until: Cell::new(Instant::ZERO),
            connected_at: Cell::new(Instant::ZERO),
            listener: Box::new(listener),
        });
        seat.env.spawn(session.clone().pump());
        session
    }

    /// Sends `request`. `then` sees the reply in its place among the session's events, even if the
    /// future has been dropped.
    pub(super) fn send<T: 'static, F>(
        &self,
        request: Request,
        then: F,
    ) -> impl Future<Output = T> + use<T, F>
    where
        F: FnOnce(Reply) -> T + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let ticket = self.client.borrow_mut().submit(request);
        self.waiting
            .borrow_mut()
            .insert(ticket, Box::new(|reply| drop(sender.send(then(reply)))));
        self.pump.wake();
        receiver.then(async |sent| match sent {
            Ok(output) => output,
            // The run is being torn down.
            Err(oneshot::Canceled) => std::future::pending().await,
        })
    }

    pub(super) async fn call(&self, request: Request) -> Reply {
        self.send(request, |reply| reply).await
    }

    /// Repeats `request` until it succeeds, or is refused as `acceptable`.
    pub(super) async fn insist(&self, request: Request, acceptable: Option<ErrorCode>) -> Reply {
        loop {
            let reply = self.call(request.clone()).await;
            if reply.outcome.is_ok() || (acceptable.is_some() && reply.refusal() == acceptable) {
                return reply;
            }
            self.seat.env.sleep(RETRY).await;
        }
    }

    pub(super) async fn ensure(&self, path: &str) {
        self.insist(
            Request::create(path, "", CreateMode::Persistent),
            Some(ErrorCode::NodeExists),
        )
        .await;
    }

    /// Takes the session to the next server.
    pub(super) fn move_on(&self) {
        self.client.borrow_mut().move_on();
        self.pump.wake();
    }

    /// Leaves the session to expire, as a client that dies does, and starts another.
    pub(super) fn abandon(&self) {
        (self.listener)(&Event::Expired);
        self.client.borrow_mut().renew();
        self.pump.wake();
    }

    /// Stands still, as a whole process does: nothing is sent or heard, not even a ping.
    pub(super) async fn freeze(&self, duration: Duration) {
        self.frozen_until.set(self.seat.env.now() + duration);
        self.seat.env.sleep(duration).await;
        self.pump.wake();
    }

    /// The timeout that the server granted.
    pub(super) fn timeout(&self) -> Duration {
        self.client.borrow().session_timeout()
    }

    /// When it last got a connection. Any change of leader was before that.
    pub(super) fn connected_at(&self) -> Instant {
        self.connected_at.get()
    }

    async fn pump(self: Rc<Self>) {
        let mut server = None;
        poll_fn(|context| -> Poll<()> {
            self.pump.register(context.waker());
            if self.seat.env.now() < self.frozen_until.get() {
                return Poll::Pending;
            }
            loop {
                let event = std::task::ready!(self.client.borrow_mut().poll_event(context));
                match event {
                    Event::Reply(ticket, outcome) => {
                        let on_reply = self.waiting.borrow_mut().remove(&ticket);
                        on_reply.expect("each ticket gets one reply")(Reply {
                            outcome,
                            server: server.clone(),
                        });
                    }
                    Event::Expired => self.abandon(),
                    event => {
                        if matches!(event, Event::Connected(_)) {
                            self.connected_at.set(self.seat.env.now());
                        }
                        if matches!(event, Event::Connected(_) | Event::Disconnected) {
                            let host = self
                                .client
                                .borrow()
                                .server()
                                .and_then(|it| self.seat.site.host_of(it));
                            server = host.map(|host| format!("coordinator-{host}").into());
                        }
                        (self.listener)(&event);
                    }
                }
            }
        })
        .await;
    }
}
