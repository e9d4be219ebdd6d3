//! A member of a consumer group, which reads its share of one topic.
//!
//! One task keeps up the [membership](super::group), and one for each partition stays a fetch
//! ahead of the owner. The owner sees [`Event::Assigned`], then records, then [`Event::Revoked`],
//! and so on. Fetching starts, and the group is joined again, only at the poll after such an
//! event: the owner can seek after the first, and commit after the second.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use caplab_env::Backoff;
use futures::lock::Mutex;
use kafka_protocol::ResponseError;

use super::{
    BACKOFF, Client, Error, Fetched, Position, Reader,
    group::{Group, Member},
    signal::Watched,
};

/// A consumer's settings.
#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    /// The group's name.
    pub group: String,
    /// The topic to read.
    pub topic: String,
    /// How long the group waits for a silent member, or for one to join again: 6 s.
    pub session_timeout: Duration,
    /// How long a broker may hold a fetch that finds nothing: 1 s.
    pub max_wait: Duration,
    /// The most that one fetch brings, unless its first batch is larger: 1 MiB.
    pub max_bytes: i32,
    /// Where to read from without an offset, or with one that is not in the log: the earliest.
    pub reset: Position,
}

impl ConsumerOptions {
    /// The default settings for a member of `group` that reads `topic`.
    pub fn new(group: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            topic: topic.into(),
            session_timeout: Duration::from_secs(6),
            max_wait: Duration::from_secs(1),
            max_bytes: 1 << 20,
            reset: Position::Earliest,
        }
    }
}

/// A member's share in one generation of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigned {
    /// The generation, which rises at each rebalance.
    pub generation: i32,
    /// Each partition, with the offset that the group has committed for it.
    pub partitions: Vec<(i32, Option<i64>)>,
}

/// What [`Consumer::poll`] gives.
#[derive(Clone, Debug)]
pub enum Event {
    /// These partitions are now this member's. It reads on from their committed offsets.
    Assigned(Assigned),
    /// The next records of one partition. After a [reset](ConsumerOptions::reset), their offset
    /// is not where the last ones ended.
    Records(Fetched),
    /// It has no partitions any more. Others may have had them for a while.
    Revoked,
    /// The group or a partition refuses this member in a way that retrying is unlikely to cure.
    /// It goes on trying.
    Failed(Error),
}

/// How far the reading of a partition has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cursor {
    /// It starts at the next poll.
    Set(Option<i64>),
    /// The fetcher of this number reads it. Any other has been replaced, and ends.
    Fetching(u64),
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    cursors: BTreeMap<i32, Cursor>,
    fetchers: u64,
    /// As of the last assignment that the owner has seen, and of the last that there was.
    member: Member,
    newest_member: Member,
    /// The owner has asked for an event, and there is none.
    is_polled: bool,
    is_closed: bool,
}

impl State {
    fn push(&mut self, event: Event) {
        let is_failure = |it: &Event| matches!(it, Event::Failed(_));
        if !(is_failure(&event) && self.events.iter().any(is_failure)) {
            self.events.push_back(event);
        }
    }
}

fn is_from(event: &Event, partition: i32) -> bool {
    matches!(event, Event::Records(fetched) if fetched.partition == partition)
}

struct Shared {
    client: Client,
    options: ConsumerOptions,
    state: Watched<State>,
}

/// A member of a consumer group. Dropping it leaves the group.
pub struct Consumer {
    shared: Rc<Shared>,
    /// A connection of its own, since a join can keep the other waiting.
    committer: Mutex<Group>,
}

impl Consumer {
    /// Starts to join the group.
    pub fn join(client: &Client, options: ConsumerOptions) -> Self {
        let committer = Mutex::new(Group::new(client, &options));
        let shared = Rc::new(Shared {
            client: client.clone(),
            options,
            state: Watched::default(),
        });
        client.env.spawn(shared.clone().belong());
        Self { shared, committer }
    }

    /// Waits for the next event. Cancelling this loses nothing.
    pub async fn poll(&self) -> Event {
        let Shared { state, client, .. } = &*self.shared;
        state.advance(|state| {
            state.is_polled = state.events.is_empty();
            for (&partition, cursor) in &mut state.cursors {
                if let Cursor::Set(offset) = *cursor {
                    state.fetchers += 1;
                    *cursor = Cursor::Fetching(state.fetchers);
                    client
                        .env
                        .spawn(self.shared.clone().fetch(partition, offset, *cursor));
                }
            }
        });
        let event = state.when(|state| state.events.pop_front()).await;
        state.advance(|state| state.is_polled = false);
        if let Event::Assigned(assigned) = &event {
            state.update(|state| {
                state.member = state.newest_member.clone();
                let cursor = |&(partition, offset)| (partition, Cursor::Set(offset));
                // The share may have been revoked again before the owner came to see it.
                if !state.events.iter().any(|it| matches!(it, Event::Revoked)) {
                    state.cursors = assigned.partitions.iter().map(cursor).collect();
                }
            });
        }
        event
    }

    /// Makes the next records of `partition` start at `offset`, if it is this member's.
    pub fn seek(&self, partition: i32, offset: i64) {
        self.shared.state.update(|state| {
            state.events.retain(|event| !is_from(event, partition));
            if let Some(cursor) = state.cursors.get_mut(&partition) {
                *cursor = Cursor::Set(Some(offset));
            }
        });
    }

    /// One attempt to commit, for each partition, the offset to read next. The group refuses it
    /// if it has moved on from the last assignment that was polled.
    pub async fn commit(&self, offsets: &[(i32, i64)]) -> Result<(), Error> {
        let member = self.shared.state.quietly(|state| state.member.clone());
        self.committer.lock().await.commit(&member, offsets).await
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared.state.update(|state| {
            state.is_closed = true;
            state.cursors.clear();
        });
    }
}

impl Shared {
    async fn belong(self: Rc<Self>) {
        let mut group = Group::new(&self.client, &self.options);
        let mut member = Member::default();
        let generations = async {
            loop {
                let assigned = self.join(&mut group, &mut member).await;
                self.state.update(|state| {
                    state.newest_member = member.clone();
                    state.push(Event::Assigned(assigned));
                });
                group.stay(&member).await;
                self.state.update(|state| {
                    state.cursors.clear();
                    state.events.retain(|it| !matches!(it, Event::Records(_)));
                    state.push(Event::Revoked);
                    state.is_polled = false;
                });
                self.state.when(|state| state.is_polled.then_some(())).await;
            }
        };
        let _: Option<()> = self
            .state
            .unless(|state| state.is_closed, generations)
            .await;
        group.leave(&member).await;
    }

    async fn join(&self, group: &mut Group, member: &mut Member) -> Assigned {
        let mut backoff = BACKOFF;
        loop {
            match group.join(member).await {
                Ok(assigned) => return assigned,
                Err(error) if error.is_fenced() => {
                    self.client.pause(&mut BACKOFF.clone(), &error).await;
                }
                Err(error) => self.endure(error, &mut backoff).await,
            }
        }
    }

    async fn fetch(self: Rc<Self>, partition: i32, mut offset: Option<i64>, cursor: Cursor) {
        let options = &self.options;
        let mut reader = Reader::new(&self.client, &options.topic, partition);
        reader.max_bytes = options.max_bytes;
        let mut step = async || -> Result<(), Error> {
            let from = match offset {
                Some(offset) => offset,
                None => *offset.insert(reader.offset(options.reset).await?),
            };
            let fetched = match reader.fetch(from, options.max_wait).await {
                Err(Error::Refused(ResponseError::OffsetOutOfRange)) => {
                    tracing::warn!("{}-{partition} has no offset {from}", options.topic);
                    offset = None;
                    return Err(ResponseError::OffsetNotAvailable.into());
                }
                fetched => fetched?,
            };
            offset = Some(fetched.next_offset);
            if !fetched.is_empty() {
                self.state
                    .advance(|state| state.push(Event::Records(fetched)));
                let is_waiting =
                    |state: &State| state.events.iter().any(|it| is_from(it, partition));
                self.state
                    .when(|state| (!is_waiting(state)).then_some(()))
                    .await;
            }
            Ok(())
        };
        let work = async {
            let mut backoff = BACKOFF;
            loop {
                match step().await {
                    Ok(()) => backoff.reset(),
                    Err(error) => self.endure(error, &mut backoff).await,
                }
            }
        };
        let is_replaced = |state: &State| state.cursors.get(&partition) != Some(&cursor);
        let _: Option<()> = self.state.unless(is_replaced, work).await;
    }

    async fn endure(&self, error: Error, backoff: &mut Backoff) {
        if !error.is_retriable() {
            self.state
                .update(|state| state.push(Event::Failed(error.clone())));
        }
        self.client.pause(backoff, &error).await;
    }
}
