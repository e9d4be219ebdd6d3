//! The failover client's state: its one connection, its requests and its consumers.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Buf;
use caplab_env::summary::carried;
use caplab_env::{Address, Backoff, ConnectionId, Connections, Env, Instant, NetworkEvent, Timer};

use super::dialect::{Command, Dialect, Handle, Notice, Run};
use super::openwire::OpenWire;
use super::stomp::Stomp;
use super::{Failure, Incoming, Options, Outgoing, Subscription};
use crate::config::Protocol;

/// The pauses after rounds in which no broker answered.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(320));
/// Requests wait while the socket has this much to write.
const BACKLOG_LIMIT: usize = 64 << 10;

pub(super) enum Job {
    Send(Outgoing),
    Transaction(Vec<Outgoing>),
    /// `whole` unless a connection broke since some of the deliveries. It is never resent.
    Acknowledge {
        consumer: usize,
        run: Option<Run>,
        whole: bool,
    },
}

struct Request {
    job: Job,
    confirmed: bool,
    attempts: u32,
    outcome: Option<Result<Address, Failure>>,
    waker: Option<Waker>,
}

impl Request {
    fn settle(&mut self, outcome: Result<Address, Failure>) {
        self.outcome = Some(outcome);
        wake(&mut self.waker);
    }
}

struct Receiver {
    subscription: Subscription,
    confirmation: Option<Result<(), Failure>>,
    prefetched: VecDeque<(Handle, Incoming)>,
    unacknowledged: Option<Run>,
    interrupted: bool,
    waker: Option<Waker>,
}

/// What an answer is for.
enum Ticket {
    Request(u64),
    Subscription(usize),
}

#[derive(Clone, Copy)]
enum Phase {
    Resting { until: Instant },
    Greeting { id: ConnectionId, until: Instant },
    Connected { id: ConnectionId, since: Instant },
}

pub(super) struct Link {
    env: Env,
    options: Options,
    hub: Connections,
    timer: Timer,
    dialect: Box<dyn Dialect>,
    phase: Phase,
    /// The broker in use, as an index into the options.
    broker: usize,
    failed_attempts: usize,
    heard: Instant,
    spoke: Instant,
    /// By the sequence number of their first message.
    requests: BTreeMap<u64, Box<Request>>,
    next_number: u64,
    /// Requests from this number on have not been written to this connection.
    unwritten: u64,
    tickets: BTreeMap<u32, Ticket>,
    last_ticket: u32,
    receivers: Vec<Receiver>,
    task: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

fn wait<T>(waker: &mut Option<Waker>, context: &Context<'_>, value: Option<T>) -> Poll<T> {
    if value.is_none() {
        *waker = Some(context.waker().clone());
    }
    value.map_or(Poll::Pending, Poll::Ready)
}

fn broken() -> Failure {
    Failure::InDoubt("the connection broke".into())
}

impl Link {
    pub(super) fn new(env: &Env, options: Options) -> Self {
        let name = format!("ID:{:x}", env.random());
        Link {
            dialect: match options.protocol {
                Protocol::Stomp => Box::new(Stomp::new(&name)),
                Protocol::OpenWire => Box::new(OpenWire::new(&name)),
            },
            env: env.clone(),
            options,
            hub: Connections::new(env),
            timer: env.timer(),
            phase: Phase::Resting {
                until: Instant::ZERO,
            },
            broker: 0,
            failed_attempts: 0,
            heard: Instant::ZERO,
            spoke: Instant::ZERO,
            requests: BTreeMap::new(),
            next_number: 1,
            unwritten: 0,
            tickets: BTreeMap::new(),
            last_ticket: 0,
            receivers: Vec::new(),
            task: None,
        }
    }

    pub(super) fn connection(&self) -> Option<(Address, Instant)> {
        let Phase::Connected { since, .. } = self.phase else {
            return None;
        };
        Some((self.options.brokers[self.broker].clone(), since))
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        self.task.get_or_insert_with(|| context.waker().clone());
        loop {
            while let Poll::Ready(event) = self.hub.poll_event(context) {
                match event {
                    NetworkEvent::Received(id) => self.receive(id),
                    NetworkEvent::Drained(_) => self.write_requests(),
                    NetworkEvent::Closed(_, error) => self.give_up(&error.to_string()),
                    _ => {}
                }
            }
            let silent_at = self.heard + self.options.inactivity;
            let deadline = match self.phase {
                Phase::Resting { until } | Phase::Greeting { until, .. } => until,
                Phase::Connected { .. } => silent_at.min(self.spoke + self.options.inactivity / 3),
            };
            if self.timer.poll_until(context, deadline).is_pending() {
                return;
            }
            match self.phase {
                Phase::Resting { .. } => self.dial(),
                Phase::Connected { .. } if deadline < silent_at => {
                    self.write(&Command::HeartBeat, None)
                }
                _ => self.give_up("it is silent"),
            }
        }
    }

    fn dial(&mut self) {
        let id = self.hub.connect(&self.options.brokers[self.broker]);
        self.hub.send(id, "CONNECT", |output| {
            self.dialect.greet(&self.options, output)
        });
        // Patience grows, or a network slower than the timeout could never be used.
        let rounds = (self.failed_attempts / self.options.brokers.len() / 8).min(2) as u32;
        self.phase = Phase::Greeting {
            id,
            until: self.env.now() + self.options.connect_timeout * (1 + rounds),
        };
    }

    fn give_up(&mut self, cause: &str) {
        let (Phase::Greeting { id, .. } | Phase::Connected { id, .. }) = self.phase else {
            return;
        };
        tracing::trace!("leaving {}: {cause}", self.options.brokers[self.broker]);
        self.hub.close(id);
        self.tickets.clear();
        for request in self.requests.values_mut() {
            if matches!(request.job, Job::Acknowledge { .. }) && request.outcome.is_none() {
                request.settle(Err(broken()));
            }
        }
        for receiver in &mut self.receivers {
            receiver.prefetched.clear();
            receiver.interrupted |= receiver.unacknowledged.take().is_some();
        }
        let count = self.options.brokers.len();
        self.broker = (self.broker + 1) % count;
        self.failed_attempts += 1;
        let pause = match (self.failed_attempts / count, self.failed_attempts % count) {
            (rounds, 0) => BACKOFF.pause(rounds as u32 - 1),
            _ => Duration::ZERO,
        };
        self.phase = Phase::Resting {
            until: self.env.now() + pause,
        };
    }

    fn receive(&mut self, id: ConnectionId) {
        self.heard = self.env.now();
        while let Some(inbox) = self.hub.inbox(id).filter(|inbox| !inbox.is_empty()) {
            match self.dialect.read(inbox) {
                Ok(None) => return,
                Ok(Some((notice, used))) => {
                    inbox.advance(used);
                    self.handle(id, notice);
                }
                Err(cause) => self.give_up(&cause),
            }
        }
    }

    fn handle(&mut self, id: ConnectionId, notice: Notice) {
        match notice {
            Notice::Nothing => {}
            Notice::Welcome => {
                self.phase = Phase::Connected {
                    id,
                    since: self.heard,
                };
                (self.failed_attempts, self.unwritten, self.spoke) = (0, 0, self.heard);
                (0..self.receivers.len()).for_each(|index| self.write_subscription(index));
                self.write_requests();
            }
            Notice::Complaint(cause) if matches!(self.phase, Phase::Greeting { .. }) => {
                self.give_up(&cause)
            }
            Notice::Complaint(cause) => tracing::debug!("the broker complains: {cause}"),
            Notice::Message(index, handle, message) => {
                if let Some(receiver) = self.receivers.get_mut(index) {
                    receiver.prefetched.push_back((handle, message));
                    wake(&mut receiver.waker);
                }
            }
            Notice::Answer(ticket, outcome) => match self.tickets.remove(&ticket) {
                Some(Ticket::Subscription(index)) => {
                    self.receivers[index].confirmation = Some(outcome.map_err(Failure::Refused));
                    wake(&mut self.receivers[index].waker);
                }
                Some(Ticket::Request(number)) => self.answered(number, outcome),
                None => {}
            },
        }
    }

    fn answered(&mut self, number: u64, outcome: Result<(), String>) {
        let Some(request) = self.requests.get_mut(&number) else {
            return;
        };
        request.settle(match outcome {
            _ if matches!(request.job, Job::Acknowledge { whole: false, .. }) => Err(broken()),
            Ok(()) => Ok(self.options.brokers[self.broker].clone()),
            Err(cause) if request.attempts > 1 => Err(Failure::InDoubt(cause)),
            Err(cause) => Err(Failure::Refused(cause)),
        });
    }

    fn write(&mut self, command: &Command<'_>, ticket: Option<Ticket>) {
        let Phase::Connected { id, .. } = self.phase else {
            return;
        };
        let ticket = ticket.map(|ticket| {
            self.last_ticket = self.last_ticket.checked_add(1).unwrap_or(1);
            self.tickets.insert(self.last_ticket, ticket);
            self.last_ticket
        });
        self.spoke = self.env.now();
        self.hub.send_with(
            id,
            self.dialect.name(command),
            |output| self.dialect.write(command, ticket, output),
            || command.summary(),
        );
    }

    fn write_subscription(&mut self, index: usize) {
        let subscription = self.receivers[index].subscription.clone();
        self.write(
            &Command::Subscribe(index, &subscription),
            Some(Ticket::Subscription(index)),
        );
    }

    fn write_job(&mut self, job: &Job, number: u64, ticket: Option<Ticket>) {
        match job {
            Job::Send(message) => self.write(
                &Command::Send {
                    message,
                    sequence: number,
                    transaction: None,
                },
                ticket,
            ),
            Job::Transaction(messages) => {
                self.write(&Command::Begin(number), None);
                for (sequence, message) in (number..).zip(messages) {
                    self.write(
                        &Command::Send {
                            message,
                            sequence,
                            transaction: Some(number),
                        },
                        None,
                    );
                }
                self.write(&Command::Commit(number), ticket);
            }
            Job::Acknowledge {
                consumer,
                run: Some(run),
                ..
            } => {
                let subscription = self.receivers[*consumer].subscription.clone();
                self.write(&Command::Acknowledge(*consumer, &subscription, run), ticket);
            }
            Job::Acknowledge { run: None, .. } => {}
        }
    }

    /// Writes waiting requests in order, as far as the socket takes them.
    fn write_requests(&mut self) {
        let Phase::Connected { id, .. } = self.phase else {
            return;
        };
        let mut requests = std::mem::take(&mut self.requests);
        for (&number, request) in requests
            .range_mut(self.unwritten..)
            .filter(|(_, it)| it.outcome.is_none())
        {
            if self.hub.backlog(id) >= BACKLOG_LIMIT {
                self.hub.flush();
                if self.hub.backlog(id) > 0 {
                    break;
                }
            }
            self.write_job(
                &request.job,
                number,
                request.confirmed.then_some(Ticket::Request(number)),
            );
            request.attempts += 1;
            self.unwritten = number + 1;
            if !request.confirmed {
                request.settle(Ok(self.options.brokers[self.broker].clone()));
            }
        }
        self.requests = requests;
        self.hub.flush();
    }

    pub(super) fn submit(&mut self, job: Job, confirmed: bool) -> u64 {
        let number = self.next_number;
        self.next_number += if let Job::Transaction(messages) = &job {
            messages.len().max(1) as u64
        } else {
            1
        };
        let outcome = match job {
            Job::Acknowledge {
                run: None,
                whole: true,
                ..
            } => Some(Ok(self.options.brokers[self.broker].clone())),
            Job::Acknowledge {
                run: None,
                whole: false,
                ..
            } => Some(Err(broken())),
            _ => None,
        };
        self.requests.insert(
            number,
            Box::new(Request {
                job,
                confirmed,
                attempts: 0,
                outcome,
                waker: None,
            }),
        );
        self.write_requests();
        number
    }

    pub(super) fn write_unconfirmed(&mut self, job: &Job) {
        self.write_job(job, 0, None);
        self.hub.flush();
    }

    pub(super) fn was_sent(&self, number: u64) -> bool {
        self.requests[&number].attempts > 0
    }

    pub(super) fn poll_outcome(
        &mut self,
        number: u64,
        context: &Context<'_>,
    ) -> Poll<Result<Address, Failure>> {
        let request = self
            .requests
            .get_mut(&number)
            .expect("it lasts as long as its receipt");
        wait(&mut request.waker, context, request.outcome.clone())
    }

    pub(super) fn withdraw(&mut self, number: u64) {
        self.requests.remove(&number);
    }

    pub(super) fn subscribe(&mut self, subscription: Subscription) -> usize {
        let index = self.receivers.len();
        self.receivers.push(Receiver {
            subscription,
            confirmation: None,
            prefetched: VecDeque::new(),
            unacknowledged: None,
            interrupted: false,
            waker: None,
        });
        self.write_subscription(index);
        self.hub.flush();
        index
    }

    pub(super) fn poll_subscribed(
        &mut self,
        index: usize,
        context: &Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        let receiver = &mut self.receivers[index];
        wait(&mut receiver.waker, context, receiver.confirmation.clone())
    }

    pub(super) fn poll_message(&mut self, index: usize, context: &Context<'_>) -> Poll<Incoming> {
        let receiver = &mut self.receivers[index];
        let message = receiver.prefetched.pop_front().map(|(last, message)| {
            let run = match receiver.unacknowledged.take() {
                Some(run) => Run {
                    last,
                    count: run.count + 1,
                    ..run
                },
                None => Run {
                    first: last.clone(),
                    last,
                    count: 1,
                    names: Vec::new(),
                },
            };
            let run = receiver.unacknowledged.insert(run);
            if self.env.instruments().keeps_summaries() {
                run.names.push(carried(&message.body));
            }
            message
        });
        wait(&mut receiver.waker, context, message)
    }

    pub(super) fn take_received(&mut self, consumer: usize) -> Job {
        let receiver = &mut self.receivers[consumer];
        let whole = !std::mem::take(&mut receiver.interrupted);
        Job::Acknowledge {
            consumer,
            run: receiver.unacknowledged.take(),
            whole,
        }
    }
}

impl Drop for Link {
    /// Lets the task see that it is no longer needed.
    fn drop(&mut self) {
        wake(&mut self.task);
    }
}
