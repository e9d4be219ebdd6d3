//! Consumers come and go; so do durable subscriptions.

use std::collections::VecDeque;
use std::rc::Rc;

use caplab_env::{ConnectionId, Instant};

use super::Exchange;
use super::state::{Consumer, Feed, Step};
use crate::address::{self, Kind};
use crate::delivery::ConsumerId;
use crate::record::Record;
use crate::refusal::Refusal;
use crate::reports::Report;

/// The most subscriptions, and the most temporary destinations, of one connection.
pub(super) const PER_CLIENT_LIMIT: usize = 10_000;

/// Each consumer of a queue wildcard costs memory in every queue that it matches.
const ROAMING_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Mode<'a> {
    /// Shares a queue with other consumers, or gets its own copy of a topic.
    #[default]
    Plain,
    /// While a queue has such consumers, the oldest of the highest priority gets everything.
    Exclusive,
    /// Looks at a queue and takes nothing.
    Browse,
    /// The subscription of this name keeps collecting while the client is away.
    Durable(&'a str),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subscription<'a> {
    pub(crate) destination: &'a str,
    pub(crate) mode: Mode<'a>,
    /// How many deliveries may be unacknowledged; by default as in ActiveMQ.
    pub(crate) prefetch: Option<usize>,
    /// If above 0, a non-durable subscriber wants no more messages kept for it beyond its prefetch.
    pub(crate) pending_limit: i32,
    /// Among a queue's consumers, the higher is served first.
    pub(crate) priority: i8,
    /// A message counts as consumed as soon as it is written to the connection.
    pub(crate) auto_acknowledge: bool,
    pub(crate) no_local: bool,
    pub(crate) retroactive: bool,
    pub(crate) selector: Option<&'a str>,
}

impl Exchange {
    pub(crate) fn subscribe(
        &mut self,
        client: ConnectionId,
        request: Subscription<'_>,
    ) -> Result<ConsumerId, Refusal> {
        let kind = self.check_subscription(client, &request)?;
        let id = self.consumers.next_id();
        let destination: Rc<str> = request.destination.into();
        self.bind(&destination);
        let (feeds, usual_prefetch) = match request.mode {
            Mode::Durable(name) => (vec![self.open_durable(client, name, &destination)?], 100),
            _ if kind.is_topic() => {
                let name: Rc<str> = format!("/subscriber/{}", id.0).into();
                let wanted = usize::try_from(request.pending_limit).ok();
                let limits = [
                    self.pending_limit(&destination),
                    wanted.filter(|it| *it > 0),
                ];
                let pending_limit = limits.into_iter().flatten().min();
                let ignores = request.no_local.then_some(client);
                self.feeds.add(
                    &name,
                    Feed {
                        topic: Some(destination),
                        pending_limit,
                        ignores,
                        ..Feed::default()
                    },
                );
                (vec![name], 32_767)
            }
            _ if address::is_pattern(&destination) => {
                let feeds = self
                    .feeds
                    .all
                    .keys()
                    .filter(|name| address::takes_from(&destination, name))
                    .cloned()
                    .collect();
                self.consumers.roaming.push((destination, id));
                (feeds, 1000)
            }
            mode => {
                self.feeds.open_queue(&destination, &mut self.consumers);
                (
                    vec![destination],
                    if matches!(mode, Mode::Browse) {
                        500
                    } else {
                        1000
                    },
                )
            }
        };
        let browsing = matches!(request.mode, Mode::Browse);
        let consumer = Consumer {
            client,
            feeds: feeds.clone(),
            auto_acknowledge: request.auto_acknowledge,
            exclusive: matches!(request.mode, Mode::Exclusive),
            priority: request.priority,
            active: false,
            prefetch: request.prefetch.unwrap_or(usual_prefetch),
            outstanding: 0,
            held: VecDeque::new(),
            declined: Vec::new(),
            unbrowsed: browsing.then_some(0..0),
        };
        (self.instruments).state(|| Report::Joined(id.0, client, feeds.clone()));
        self.consumers.insert(id, consumer);
        for name in &feeds {
            if browsing {
                let feed = self.feeds.all.get_mut(name).expect("it was just opened");
                feed.browsers.push(id)
            } else {
                self.feeds.line_up(name, id, &self.consumers)
            }
        }
        self.clients.get(client).consumers.insert(id);
        self.units.then(Step::Activate(id));
        Ok(id)
    }

    fn check_subscription(
        &mut self,
        client: ConnectionId,
        request: &Subscription<'_>,
    ) -> Result<Kind, Refusal> {
        let kind = address::check(request.destination)?;
        if request
            .selector
            .is_some_and(|selector| !selector.trim().is_empty())
        {
            return Err(Refusal::NotOffered("selectors"));
        }
        if request.retroactive {
            return Err(Refusal::NotOffered("retroactive consumers"));
        }
        if request.no_local && !kind.is_topic() {
            return Err(Refusal::NotOffered("noLocal on queues"));
        }
        if request.destination.starts_with("/topic/ActiveMQ.Advisory.") {
            return Err(Refusal::NotOffered("advisory topics"));
        }
        if self.clients.get(client).consumers.len() >= PER_CLIENT_LIMIT {
            return Err(Refusal::Limit {
                what: "subscriptions on one connection",
                limit: PER_CLIENT_LIMIT,
            });
        }
        let roams = !kind.is_topic() && address::is_pattern(request.destination);
        if roams && self.consumers.roaming.len() >= ROAMING_LIMIT {
            return Err(Refusal::Limit {
                what: "subscriptions to queue wildcards",
                limit: ROAMING_LIMIT,
            });
        }
        if kind.is_temporary() {
            self.temporaries.check_owner(client, request.destination)?;
        }
        match request.mode {
            Mode::Durable(_) if kind != Kind::Topic => Err(Refusal::BadDurable),
            Mode::Durable(_) if request.no_local => {
                Err(Refusal::NotOffered("noLocal on durable subscriptions"))
            }
            Mode::Browse if kind.is_topic() || address::is_pattern(request.destination) => {
                Err(Refusal::BadBrowse)
            }
            _ if self.feeds.all.contains_key(request.destination) => Ok(kind),
            _ => self.feeds.reserve().map(|()| kind),
        }
    }

    fn pending_limit(&self, topic: &str) -> Option<usize> {
        let applies =
            |pattern: &str| address::matches(&format!("{}{pattern}", Kind::Topic.prefix()), topic);
        let policies = self
            .limits
            .pending_messages
            .iter()
            .filter(|(pattern, _)| applies(pattern));
        policies
            .max_by_key(|(pattern, _)| (pattern.len(), !pattern.ends_with(['>', '*'])))?
            .1
    }

    /// The mailbox of a client's durable subscription, provided that nobody is consuming from it.
    fn unused_durable(&mut self, client: ConnectionId, name: &str) -> Result<Rc<str>, Refusal> {
        address::check_name("bytes in a subscription's name", name)?;
        let owner = self
            .clients
            .get(client)
            .name
            .as_deref()
            .ok_or(Refusal::BadDurable)?;
        let mailbox = address::durable_mailbox(owner, name);
        if self
            .feeds
            .all
            .get(&mailbox)
            .is_some_and(|feed| !feed.consumers.is_empty())
        {
            return Err(Refusal::InUse(format!("the durable subscription {name}")));
        }
        Ok(mailbox)
    }

    fn open_durable(
        &mut self,
        client: ConnectionId,
        name: &str,
        topic: &Rc<str>,
    ) -> Result<Rc<str>, Refusal> {
        let mailbox = self.unused_durable(client, name)?;
        if self
            .feeds
            .all
            .get(&mailbox)
            .is_none_or(|feed| feed.topic.as_ref() != Some(topic))
        {
            self.feeds.remove(&mailbox);
            self.feeds.add(
                &mailbox,
                Feed {
                    topic: Some(topic.clone()),
                    stored: true,
                    ..Feed::default()
                },
            );
        }
        // Logged even if the feed exists: the record that made it may not have committed, and this
        // client's receipt must not overtake it.
        self.units.log(
            Record::Subscribe {
                mailbox: &mailbox,
                topic,
            }
            .encode(),
        );
        Ok(mailbox)
    }

    pub(crate) fn remove_durable(
        &mut self,
        client: ConnectionId,
        name: &str,
    ) -> Result<(), Refusal> {
        let mailbox = self.unused_durable(client, name)?;
        if !self.feeds.all.contains_key(&mailbox) {
            return Err(Refusal::NoDurable(name.into()));
        }
        self.remove_collector(&mailbox)
    }

    pub(super) fn activate(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.active = true;
            if let Some(unbrowsed) = &mut consumer.unbrowsed {
                unbrowsed.end = self.feeds.last_order + 1;
            }
            self.feeds.stir_for(&self.consumers[&id]);
        }
    }

    /// Removes a consumer and gives back what it holds. Deliveries numbered above `seen_through` only sat
    /// in its prefetch buffer, so the next consumer does not get them as redeliveries.
    pub(crate) fn unsubscribe(&mut self, id: ConsumerId, seen_through: u64) {
        self.instruments.state(|| Report::Left(id.0));
        let Some(consumer) = self.consumers.remove(id) else {
            return;
        };
        self.clients.get(consumer.client).consumers.remove(&id);
        for name in &consumer.feeds {
            let Some(feed) = self.feeds.all.get_mut(name) else {
                continue;
            };
            feed.consumers.retain(|other| *other != id);
            feed.browsers.retain(|other| *other != id);
            if feed.topic.is_some() && !feed.stored {
                self.feeds.remove(name)
            } else {
                self.feeds.stir(name)
            }
        }
        self.recall_parcels(consumer.client, id);
        for held in consumer.declined.into_iter().chain(consumer.held).rev() {
            self.return_held(held, seen_through);
        }
    }

    pub(crate) fn set_prefetch(&mut self, id: ConsumerId, prefetch: usize) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.prefetch = prefetch;
            self.feeds.stir_for(&self.consumers[&id]);
        }
    }

    /// Lets a consumer without prefetch have one message, or hear at `deadline` that there is none.
    pub(crate) fn pull(&mut self, id: ConsumerId, deadline: Instant) {
        if self
            .consumers
            .get(&id)
            .is_some_and(|consumer| consumer.prefetch == 0)
        {
            self.consumers.pulls.insert(id, deadline);
            self.feeds.stir_for(&self.consumers[&id]);
        }
    }
}
