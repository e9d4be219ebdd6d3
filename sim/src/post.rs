//! Messages that the runner carries itself, as Maelstrom does for nodes that have no sockets.
//!
//! Each travels alone, so one may overtake another. None is lost without a fault, and none comes
//! twice. Faults reach only the links between two servers. It works in real time too.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use caplab_env::Env;
use caplab_faults::{Effect, Place, Strike};
use rustc_hash::FxHashMap;

use crate::{Hardware, Monitor, clock::nanos, network::Links};

/// What a message costs beyond its text.
const OVERHEAD: usize = 256;

/// A message to send.
pub struct Letter<'a> {
    /// Where it starts.
    pub from: Place,
    /// Where its mailbox is.
    pub to: Place,
    /// The number of that mailbox.
    pub address: usize,
    /// What is delivered.
    pub text: String,
    /// How much longer it takes than the hardware does.
    pub latency: Duration,
    /// Whether it counts as a client's message, and not as one among servers.
    pub is_of_a_client: bool,
    /// Its name in the trace.
    pub name: &'static str,
    /// What the trace says of it.
    pub summary: &'a dyn Display,
}

/// A message that has come.
pub struct Delivery {
    /// Where it started.
    pub from: Place,
    /// What was sent.
    pub text: String,
    to: Place,
    address: usize,
    /// Its number in the trace, if it is kept there.
    number: Option<usize>,
}

impl Delivery {
    fn cost(&self) -> usize {
        self.text.len() + OVERHEAD
    }
}

/// More than [`Post::MOST_BYTES`] would be on their way or unread.
#[derive(Debug)]
pub struct Overflow;

/// The messages of one run.
pub struct Post {
    monitor: Rc<Monitor>,
    links: RefCell<Links>,
    /// By time of arrival, and then by order of sending.
    in_flight: RefCell<BTreeMap<(u64, u64), Delivery>>,
    /// The open mailboxes. What comes for any other is lost.
    mailboxes: RefCell<FxHashMap<usize, Queue>>,
    sent: Cell<u64>,
    openings: Cell<u64>,
    bytes: Cell<usize>,
    carrier: Cell<Option<Waker>>,
}

struct Queue {
    /// Tells the present holder from a dead one, whose tasks are dropped a little later.
    opening: u64,
    deliveries: VecDeque<Delivery>,
    reader: Option<Waker>,
}

impl Post {
    /// The most that all messages hold while they are on their way or unread.
    pub const MOST_BYTES: usize = 256 << 20;

    /// Starts carrying messages, in a task of `env`, whose clock must be true.
    pub fn start(env: &Env, seed: u64, monitor: Rc<Monitor>, hardware: Hardware) -> Rc<Self> {
        monitor.count_mail(|_| {});
        let post = Rc::new(Self {
            links: RefCell::new(Links::new(seed, monitor.topology().clone(), hardware)),
            monitor,
            in_flight: RefCell::default(),
            mailboxes: RefCell::default(),
            sent: Cell::default(),
            openings: Cell::default(),
            bytes: Cell::default(),
            carrier: Cell::default(),
        });
        let (carried, clock, mut timer) = (post.clone(), env.clone(), env.timer());
        env.spawn(poll_fn(move |context| {
            carried.carrier.set(Some(context.waker().clone()));
            while let Some(wait) = carried.deliver() {
                ready!(timer.poll_until(context, clock.now() + wait));
            }
            Poll::<()>::Pending
        }));
        post
    }

    /// Starts a fault, or with `on` false ends it.
    pub fn switch(&self, effect: Effect, strike: &Strike, on: bool) {
        let mut links = self.links.borrow_mut();
        if let Effect::Partition { .. } = effect {
            links.cut(strike, on);
        } else if let Effect::Latency { delay } = effect {
            links.slow_down(strike, nanos(delay), on);
        } else if let Effect::PacketLoss { share } = effect {
            links.lose_packets(strike, share, on);
        } else if effect == Effect::ConnectionReset {
            let is_hit = |it: &Delivery| self.is_exposed(it) && strike.covers(it.from, it.to);
            let mut in_flight = self.in_flight.borrow_mut();
            for (_, lost) in in_flight.extract_if(.., |_, it| is_hit(it)) {
                self.bytes.update(|it| it - lost.cost());
            }
        }
    }

    /// How many messages have been sent.
    pub fn sent(&self) -> u64 {
        self.sent.get()
    }

    /// Puts `letter` on its way.
    pub fn send(&self, letter: Letter<'_>) -> Result<(), Overflow> {
        let (monitor, from, to) = (&self.monitor, letter.from, letter.to);
        let (now, summary) = (monitor.uptime(), monitor.summarize(Some(letter.summary)));
        let route = (letter.address as u64) << 32 | from.index() as u64;
        monitor.hash(now, route, letter.text.as_bytes());
        monitor.count_mail(|mail| match letter.is_of_a_client {
            true => mail.clients += 1,
            false => mail.servers += 1,
        });
        self.sent.update(|it| it + 1);
        let delivery = Delivery {
            from,
            to,
            address: letter.address,
            text: letter.text,
            number: monitor.sent(letter.name, summary, from, to),
        };
        if self.bytes.get() + delivery.cost() > Self::MOST_BYTES {
            return Err(Overflow);
        }
        let is_exposed = self.is_exposed(&delivery);
        let Some(delay) = self.links.borrow_mut().letter_delay(from, to, is_exposed) else {
            return Ok(());
        };
        self.bytes.update(|it| it + delivery.cost());
        let key = (now + delay + nanos(letter.latency), self.sent.get());
        let mut in_flight = self.in_flight.borrow_mut();
        if in_flight.first_key_value().is_none_or(|it| key < *it.0) {
            self.carrier.take().into_iter().for_each(Waker::wake);
        }
        in_flight.insert(key, delivery);
        Ok(())
    }

    /// Opens an empty mailbox at `address`.
    pub fn open(self: &Rc<Self>, address: usize) -> Mailbox {
        self.close(address);
        self.openings.update(|it| it + 1);
        let queue = Queue {
            opening: self.openings.get(),
            deliveries: VecDeque::new(),
            reader: None,
        };
        self.mailboxes.borrow_mut().insert(address, queue);
        Mailbox {
            post: self.clone(),
            address,
            opening: self.openings.get(),
        }
    }

    fn close(&self, address: usize) {
        let queue = self.mailboxes.borrow_mut().remove(&address);
        let unread = queue.iter().flat_map(|it| &it.deliveries);
        let freed: usize = unread.map(Delivery::cost).sum();
        self.bytes.update(|it| it - freed);
    }

    fn is_exposed(&self, delivery: &Delivery) -> bool {
        let is_server = |place| self.monitor.topology().service(place).is_some();
        is_server(delivery.from) && is_server(delivery.to)
    }

    /// Queues or drops what has arrived, and gives the time until the next arrival.
    fn deliver(&self) -> Option<Duration> {
        let (now, mut in_flight) = (self.monitor.uptime(), self.in_flight.borrow_mut());
        while let Some(next) = in_flight.first_entry().filter(|it| it.key().0 <= now) {
            let delivery = next.remove();
            let is_cut = self.links.borrow().is_cut(delivery.from, delivery.to);
            match self.mailboxes.borrow_mut().get_mut(&delivery.address) {
                Some(queue) if !(is_cut && self.is_exposed(&delivery)) => {
                    queue.deliveries.push_back(delivery);
                    queue.reader.take().into_iter().for_each(Waker::wake);
                }
                _ => self.bytes.update(|it| it - delivery.cost()),
            }
        }
        let ((arrival, _), _) = in_flight.first_key_value()?;
        Some(Duration::from_nanos(arrival - now))
    }
}

/// Where the messages for one address wait. Dropping it loses them.
pub struct Mailbox {
    post: Rc<Post>,
    address: usize,
    opening: u64,
}

impl Mailbox {
    /// Takes the oldest message that `is_wanted` by its text.
    pub fn poll_take(
        &self,
        context: &mut Context<'_>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Poll<Delivery> {
        let mut mailboxes = self.post.mailboxes.borrow_mut();
        let queue = mailboxes.get_mut(&self.address);
        let Some(queue) = queue.filter(|it| it.opening == self.opening) else {
            return Poll::Pending;
        };
        let position = queue.deliveries.iter().position(|it| is_wanted(&it.text));
        let Some(delivery) = position.and_then(|it| queue.deliveries.remove(it)) else {
            queue.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        self.post.bytes.update(|it| it - delivery.cost());
        (delivery.number.iter()).for_each(|it| self.post.monitor.received(*it));
        Poll::Ready(delivery)
    }

    /// Waits for the next message. Cancelling this loses nothing.
    pub async fn take(&self) -> Delivery {
        poll_fn(|context| self.poll_take(context, |_| true)).await
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let holder = (self.post.mailboxes.borrow().get(&self.address)).map(|it| it.opening);
        if holder == Some(self.opening) {
            self.post.close(self.address);
        }
    }
}
