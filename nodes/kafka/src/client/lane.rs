//! The task that sends one partition's batches, in order, and retries each until its deadline.
//!
//! An idempotent producer numbers its records, and the leader answers a batch that it already
//! holds with that batch's offset. When a batch is given up in doubt the next number is unknown,
//! so the lane raises its epoch and counts from 0. The first batch of the new epoch also fences
//! off any copy of the old one that is still on its way.

use std::{pin::pin, rc::Rc, time::Duration};

use bytes::Bytes;
use caplab_env::{Instant, Timer};
use futures::future::{Either, select};
use kafka_protocol::{
    ResponseError,
    messages::{
        InitProducerIdRequest, ProduceRequest,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};

use super::{
    Acks, BACKOFF, Error, SendError, Stored,
    metadata::Route,
    millis,
    producer::{Queue, Shared},
};
use crate::{
    batch::{self, Builder, Sequence},
    wire::check,
};

/// How often a lane that is never answered, with [`Acks::None`], asks who leads.
const LEADER_AGE: Duration = Duration::from_secs(5);

pub(super) struct Lane {
    shared: Rc<Shared>,
    route: Route,
    /// The place of the next batch.
    sequence: Option<Sequence>,
}

/// What the attempts at one batch have come to.
#[derive(Default)]
struct Attempts {
    /// Those that may have reached a log.
    in_doubt: u32,
    last_error: Option<Error>,
}

impl Lane {
    pub(super) fn new(shared: Rc<Shared>, partition: usize) -> Self {
        Self {
            route: Route::new(&shared.client, &shared.topic, partition as i32),
            sequence: None,
            shared,
        }
    }

    pub(super) async fn run(mut self) {
        let shared = self.shared.clone();
        let (env, options) = (&shared.client.env, &shared.options);
        let queue = &shared.queues[self.route.partition as usize];
        let departure = |queue: &mut Queue| match queue.batches.front() {
            Some(batch) => Some(Some(batch.leaves)),
            None => queue.is_closed.then_some(None),
        };
        let (mut timer, mut expiry) = (env.timer(), env.timer());
        while let Some(leaves) = queue.when(departure).await {
            if !options.linger.is_zero() {
                let is_full = |queue: &Queue| queue.batches.len() > 1;
                queue.unless(is_full, timer.until(leaves)).await;
            }
            let batch = queue
                .quietly(|it| it.batches.pop_front())
                .expect("it was seen");
            let outcome = self
                .deliver(batch.records, batch.deadline, &mut expiry)
                .await;
            batch.verdict.update(|it| *it = Some(outcome));
            shared.buffered.update(|used| *used -= batch.size);
        }
    }

    async fn deliver(
        &mut self,
        records: Builder,
        deadline: Instant,
        timer: &mut Timer,
    ) -> Result<Stored, SendError> {
        let (count, mut attempts) = (records.record_count(), Attempts::default());
        let mut outcome = None;
        if self.shared.client.env.now() < deadline {
            let (work, expiry) = (
                pin!(self.persist(records, &mut attempts)),
                pin!(timer.until(deadline)),
            );
            if let Either::Left((ending, _)) = select(work, expiry).await {
                outcome = Some(ending);
            }
        }
        let error = match outcome {
            Some(Ok(stored)) => {
                self.sequence = self.sequence.map(|it| it.after(count));
                return Ok(stored);
            }
            Some(Err(error)) => error,
            None => attempts
                .last_error
                .unwrap_or(ResponseError::RequestTimedOut.into()),
        };
        if attempts.in_doubt == 0 {
            return Err(SendError::Failed(error));
        }
        self.start_a_new_epoch();
        Err(SendError::Unknown(error))
    }

    async fn persist(
        &mut self,
        records: Builder,
        attempts: &mut Attempts,
    ) -> Result<Stored, Error> {
        self.identify().await?;
        let mut bytes = records.finish(self.sequence);
        let mut backoff = BACKOFF;
        loop {
            let error = match self.attempt(&bytes, &mut attempts.in_doubt).await {
                Ok(stored) => return Ok(stored),
                Err(error) => error,
            };
            // The log has lost or dropped our last batch. To renumber one that is in doubt could
            // store it twice.
            if is_out_of_step(&error) && attempts.in_doubt == 0 {
                self.start_a_new_epoch();
                self.identify().await?;
                let mut renumbered = bytes.to_vec();
                batch::seal(&mut renumbered, self.sequence);
                bytes = renumbered.into();
            } else if !error.is_retriable() {
                return Err(error);
            }
            let error = attempts.last_error.insert(error);
            self.shared.client.pause(&mut backoff, error).await;
        }
    }

    async fn attempt(&mut self, bytes: &Bytes, in_doubt: &mut u32) -> Result<Stored, Error> {
        let (acks, partition) = (self.shared.options.acks, self.route.partition);
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(bytes.clone()));
        let topic = TopicProduceData::default()
            .with_name(self.route.topic.clone())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(match acks {
                Acks::All => -1,
                Acks::Leader => 1,
                Acks::None => 0,
            })
            .with_timeout_ms(millis(self.shared.client.options.request_timeout))
            .with_topic_data(vec![topic]);
        if acks == Acks::None {
            self.route.confirm_every(LEADER_AGE).await;
        }
        let mut connection = self.route.take().await?;
        *in_doubt += 1;
        let mut offset = None;
        if acks == Acks::None {
            connection.cast(&request).await?;
        } else {
            let topics = connection.call(&request, Duration::ZERO).await?.responses;
            let answer =
                connection.only(topics.into_iter().flat_map(|it| it.partition_responses))?;
            match check(answer.error_code) {
                Ok(()) => offset = Some(answer.base_offset),
                Err(ResponseError::DuplicateSequenceNumber) => {}
                Err(error) => {
                    *in_doubt -= u32::from(precedes_the_append(error));
                    return Err(error.into());
                }
            }
        }
        let broker = connection.address().clone();
        self.route.give_back(connection);
        Ok(Stored {
            partition,
            offset,
            broker,
        })
    }

    /// Makes sure that an idempotent producer's next batch has a place.
    async fn identify(&mut self) -> Result<(), Error> {
        let Shared {
            client,
            options,
            identity,
            ..
        } = &*self.shared;
        if self.sequence.is_some() || !options.idempotent || options.acks != Acks::All {
            return Ok(());
        }
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let (id, epoch) = Box::pin(client.retry(async || {
            if let Some(known) = identity.get() {
                return Ok(known);
            }
            let response = client.ask_any(&request).await?;
            check(response.error_code)?;
            Ok((response.producer_id.0, response.producer_epoch))
        }))
        .await?;
        identity.set(Some((id, epoch)));
        self.sequence = Some(Sequence::new(id, epoch, 0));
        Ok(())
    }

    fn start_a_new_epoch(&mut self) {
        let Some(last) = self.sequence else { return };
        let epoch = last.producer_epoch.checked_add(1);
        self.sequence = epoch.map(|epoch| Sequence::new(last.producer_id, epoch, 0));
        if epoch.is_none() {
            self.shared.identity.set(None);
        }
    }
}

fn is_out_of_step(error: &Error) -> bool {
    use ResponseError::*;
    matches!(
        error,
        Error::Refused(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
    )
}

/// Whether a leader gives `error` only for a batch that it has not appended. That is not so for
/// `NotLeaderOrFollower`: a leader may be deposed while it waits for its followers.
fn precedes_the_append(error: ResponseError) -> bool {
    use ResponseError::*;
    is_out_of_step(&error.into())
        || matches!(
            error,
            NotEnoughReplicas
                | UnknownTopicOrPartition
                | InvalidTopicException
                | InvalidRequiredAcks
                | MessageTooLarge
                | RecordListTooLarge
                | CorruptMessage
                | InvalidRecord
        )
}
