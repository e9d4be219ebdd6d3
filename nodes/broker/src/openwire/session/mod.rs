//! One OpenWire connection at the broker.
//!
//! After a failover the Java client replays its connection, consumers and open transactions, and then
//! whatever was unanswered. So it may say a thing twice, and the second time is not an error.

mod consume;
mod produce;

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use bytes::BytesMut;
use caplab_env::Instant;

use super::codec::{self, Field, WireError};
use super::commands::{
    self as wire, Head, ObjectId, Request, TransactionId, TypedMessage, body, step,
};
use super::properties::Properties;
use super::translate;
use crate::address;
use crate::delivery::{Answer, ConsumerId, Delivery};
use crate::message::{Message, Value};
use crate::record::RecordError;
use crate::refusal::Refusal;
use crate::session::{Pulse, Session, Turn};

/// The largest frame that is buffered for a client that has not been admitted.
const GREETING_FRAME_LIMIT: usize = 64 << 10;
/// How long a client may stay silent, unless it asks for less. ActiveMQ's default.
const INACTIVITY: Duration = Duration::from_secs(30);
const SHORTEST_INACTIVITY: Duration = Duration::from_millis(300);
/// The topics on which every Java connection listens for temporary destinations.
const ADVISORIES: &str = "ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic";
/// An emptied scratch buffer larger than this is given back.
const KEPT_SCRATCH: usize = 1 << 20;

/// A consumer or producer: its JMS session, and its number.
type Key = (i64, i64);

#[derive(Default)]
pub(crate) struct OpenWireSession {
    /// Unique among all connections to all masters.
    name: Box<str>,
    frame_limit: usize,
    /// Set once the two sides have exchanged their options.
    pulse: Option<Pulse>,
    /// The client's own id for the connection, once it is admitted.
    connection: Option<Box<str>>,
    /// It uses `failover:`, and so may resend.
    fault_tolerant: bool,
    ended: bool,
    /// What is left of a refused message.
    skipping: usize,
    by_key: BTreeMap<Key, ConsumerId>,
    keys: BTreeMap<ConsumerId, Key>,
    /// Producers that wait for a `ProducerAck` to send on.
    windowed: Vec<Key>,
    /// Open transactions, and the session that each has shown itself to belong to.
    transactions: BTreeMap<i64, Option<i64>>,
    advisory_consumer: Option<Key>,
    advisories_sent: u64,
    answers: BytesMut,
    scratch: BytesMut,
}

fn key(id: Option<&wire::ConsumerId<'_>>) -> Result<Key, Refusal> {
    id.map(|id| (id.session, id.value))
        .ok_or(Refusal::MissingHeader("consumer id"))
}

fn local(transaction: &TransactionId<'_>) -> Result<i64, Refusal> {
    match transaction {
        TransactionId::Local(id) => Ok(id.value),
        TransactionId::Xa(_) => Err(Refusal::NotOffered("XA transactions")),
    }
}

impl OpenWireSession {
    pub(crate) fn new(name: &str, frame_limit: usize) -> Self {
        OpenWireSession {
            name: name.into(),
            frame_limit,
            ..Self::default()
        }
    }

    fn handle(&mut self, mut frame: &[u8], turn: &mut Turn<'_>) -> Result<(), WireError> {
        if self.pulse.is_none() {
            return self.greet(&Field::read(&mut frame)?, turn);
        }
        let (code, head) = (
            frame.first().copied(),
            Head::read(&mut frame.get(1..).unwrap_or_default())?,
        );
        let outcome = if matches!(code, Some(body::PLAIN..=body::TEXT)) {
            let message = TypedMessage::read(&mut frame)?;
            self.send(
                &message,
                &Properties::read(message.fields.properties)?,
                turn,
            )
        } else {
            self.request(&Request::read(&mut frame)?, turn)
        };
        match outcome {
            Ok(()) if head.wants_response => {
                codec::write_frame(
                    &mut self.answers,
                    &wire::Response {
                        request: head.id,
                        ..Default::default()
                    },
                );
                self.answer("Response", turn);
            }
            Ok(()) if self.answers.is_empty() && !self.ended => {
                turn.exchange.finish(turn.client, None)
            }
            Ok(()) => self.answer("ProducerAck", turn),
            Err(refusal) => self.refuse(head, &refusal, turn),
        }
        Ok(())
    }

    fn answer(&mut self, name: &'static str, turn: &mut Turn<'_>) {
        let answer = Answer {
            name,
            summary: String::new(),
            bytes: self.answers.split().freeze(),
            last: self.ended,
        };
        turn.exchange.finish(turn.client, Some(answer));
    }

    fn refuse(&mut self, head: Head<'_>, refusal: &Refusal, turn: &mut Turn<'_>) {
        if matches!(refusal, Refusal::BadCredentials | Refusal::Malformed(_)) {
            self.ended = true;
            self.close_consumers(|_| true, u64::MAX, turn);
        }
        let error = Some(translate::exception(refusal));
        if head.wants_response {
            let response = wire::ExceptionResponse {
                request: head.id,
                error,
                ..Default::default()
            };
            codec::write_frame(&mut self.answers, &response);
        } else {
            codec::write_frame(
                &mut self.answers,
                &wire::ConnectionError {
                    error,
                    ..Default::default()
                },
            );
        }
        self.answer("ExceptionResponse", turn);
    }

    /// Refuses the frame that `input` starts with, and gives the bytes used. A message is refused by
    /// its id and skipped: after a close, `failover:` would send it again for ever.
    fn reject(&mut self, input: &[u8], error: &WireError, turn: &mut Turn<'_>) -> usize {
        let mut rest = input;
        let length = u32::read(&mut rest).unwrap_or_default() as usize;
        let is_message = matches!(u8::read(&mut rest), Ok(body::PLAIN..=body::BLOB));
        let head = Head::read(&mut rest).ok().filter(|_| is_message);
        let Some(head) = head.filter(|_| self.connection.is_some()) else {
            tracing::debug!("closing an OpenWire connection: {error}");
            self.refuse(
                Head::default(),
                &Refusal::Malformed(error.to_string()),
                turn,
            );
            return input.len();
        };
        // Which transaction it was a part of is not known.
        for number in self.transactions.keys() {
            turn.exchange.doom(turn.client, &number.to_string());
        }
        self.refuse(head, &Refusal::Unreadable(error.to_string()), turn);
        self.skipping = length;
        codec::PREFIX
    }

    fn greet(
        &mut self,
        offer: &wire::WireFormatInfo<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), WireError> {
        let options = Properties::read(offer.properties)?;
        let inactivity = match options
            .iter()
            .find(|(name, _)| *name == translate::INACTIVITY)
        {
            Some((_, Value::Long(millis @ 1..))) => {
                Some(Duration::from_millis(millis as u64).min(INACTIVITY))
            }
            _ => None,
        };
        translate::write_greeting(&mut self.answers, INACTIVITY, self.frame_limit);
        if offer.magic != wire::MAGIC || offer.version < *wire::VERSIONS.start() {
            let cause = "this port speaks OpenWire 10 to 12, which clients from ActiveMQ 5.9 on do";
            self.refuse(Head::default(), &Refusal::Malformed(cause.into()), turn);
            return Ok(());
        }
        let inactivity = inactivity.map(|limit| limit.max(SHORTEST_INACTIVITY));
        self.pulse = Some(Pulse {
            send_every: inactivity.map(|limit| limit / 3),
            expect_within: inactivity,
        });
        let broker = Some(wire::BrokerId {
            value: Some(Cow::from(&*self.name)),
        });
        let name = Some(Cow::from(&turn.config.name));
        codec::write_frame(
            &mut self.answers,
            &wire::BrokerInfo {
                broker,
                name,
                ..Default::default()
            },
        );
        self.answer("WireFormatInfo", turn);
        Ok(())
    }

    fn admitted(&self) -> Result<(), Refusal> {
        let early = || Refusal::Malformed("the first command must be ConnectionInfo".into());
        self.connection.as_ref().map(drop).ok_or_else(early)
    }

    fn request(&mut self, request: &Request<'_>, turn: &mut Turn<'_>) -> Result<(), Refusal> {
        match request {
            Request::Connection(info) => self.admit(info, turn),
            Request::KeepAlive(_) | Request::Reconnected(_) => Ok(()),
            Request::Shutdown(_) => {
                self.ended = true;
                self.close_consumers(|_| true, u64::MAX, turn);
                Ok(())
            }
            // The Java client tidies up after a connection that was refused.
            Request::Remove(_) if self.connection.is_none() => Ok(()),
            _ if self.connection.is_none() => self.admitted(),
            Request::Session(_) => Ok(()),
            Request::Producer(info) => self.add_producer(info),
            Request::Consumer(info) => self.subscribe(info, turn),
            Request::Ack(ack) => self.acknowledge(ack, turn),
            Request::Transaction(info) => self.transact(info, turn),
            Request::Remove(info) => {
                self.remove(info, turn);
                Ok(())
            }
            Request::RemoveSubscription(info) => turn.exchange.remove_durable(
                turn.client,
                info.subscription.as_deref().unwrap_or_default(),
            ),
            Request::Destination(info) => {
                let name = translate::address(info.destination.as_ref())?;
                match (address::check(&name)?.is_temporary(), info.remove) {
                    (true, false) => turn.exchange.add_temporary(turn.client, &name),
                    (true, true) => turn.exchange.remove_temporary(turn.client, &name),
                    (false, false) => Ok(()),
                    (false, true) if address::virtual_topic(&name).is_some() => {
                        turn.exchange.remove_collector(&name)
                    }
                    (false, true) => Err(Refusal::NotOffered(
                        "destroying a destination; purge it in the console",
                    )),
                }
            }
            Request::Control(control) => {
                if let Some(consumer) = self.by_key.get(&key(control.consumer.as_ref())?) {
                    turn.exchange
                        .set_prefetch(*consumer, control.prefetch.max(0) as usize);
                }
                Ok(())
            }
            Request::Pull(pull) => {
                let deadline = match pull.timeout {
                    0 => Instant::NEVER,
                    millis => turn.now + Duration::from_millis(millis.max(0) as u64),
                };
                if let Some(consumer) = self.by_key.get(&key(pull.consumer.as_ref())?) {
                    turn.exchange.pull(*consumer, deadline);
                }
                Ok(())
            }
        }
    }

    fn admit(
        &mut self,
        info: &wire::ConnectionInfo<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let id = info.connection.as_ref().and_then(|id| id.value.as_deref());
        let id = id.ok_or(Refusal::MissingHeader("connection id"))?;
        match &self.connection {
            Some(known) if **known == *id => return Ok(()),
            Some(_) => return Err(Refusal::NotOffered("two connections on one socket")),
            None => address::check_name("bytes in a connection id", id)?,
        }
        if !turn
            .config
            .access
            .admits(info.user.as_deref(), info.password.as_deref())
        {
            return Err(Refusal::BadCredentials);
        }
        turn.evicted = turn.exchange.take_over(turn.client, id);
        turn.exchange
            .connect(turn.client, info.client_id.as_deref())?;
        self.connection = Some(id.into());
        self.fault_tolerant = info.fault_tolerant;
        Ok(())
    }

    /// Runs a part of a transaction, or of none. A refused part dooms the whole.
    fn within(
        &mut self,
        transaction: Option<&TransactionId<'_>>,
        session: i64,
        turn: &mut Turn<'_>,
        part: impl FnOnce(Option<&str>, &mut Turn<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Some(number) = transaction.map(local).transpose()? else {
            return part(None, turn);
        };
        if let Some(owner) = self.transactions.get_mut(&number) {
            *owner = Some(session);
        }
        let mut name = itoa::Buffer::new();
        let name = name.format(number);
        part(Some(name), turn).inspect_err(|_| turn.exchange.doom(turn.client, name))
    }

    fn transact(
        &mut self,
        info: &wire::TransactionInfo<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let number = local(
            info.transaction
                .as_ref()
                .ok_or(Refusal::NotOffered("XA transactions"))?,
        )?;
        let name = number.to_string();
        match info.step {
            step::BEGIN if self.transactions.contains_key(&number) => Ok(()),
            step::BEGIN => {
                turn.exchange.begin(turn.client, &name)?;
                self.transactions.insert(number, None);
                Ok(())
            }
            step::COMMIT => {
                self.transactions.remove(&number);
                turn.exchange.commit(turn.client, &name)
            }
            step::ROLLBACK if self.transactions.remove(&number).is_some() => {
                turn.exchange.abort(turn.client, &name)
            }
            step::ROLLBACK => Ok(()),
            _ => Err(Refusal::NotOffered("XA transactions")),
        }
    }

    fn remove(&mut self, info: &wire::RemoveInfo<'_>, turn: &mut Turn<'_>) {
        // -1 says that the application saw nothing, and -2 that the client does not know.
        let seen = if info.last_delivered < -1 {
            u64::MAX
        } else {
            info.last_delivered.max(0) as u64
        };
        match &info.object {
            Some(ObjectId::Consumer(id)) => {
                self.close_consumers(|key| key == (id.session, id.value), seen, turn)
            }
            Some(ObjectId::Producer(id)) => {
                self.windowed.retain(|key| *key != (id.session, id.value))
            }
            Some(ObjectId::Session(id)) => {
                for (number, _) in self
                    .transactions
                    .extract_if(.., |_, owner| *owner == Some(id.value))
                {
                    turn.exchange
                        .abort(turn.client, &number.to_string())
                        .expect("it is open");
                }
                self.close_consumers(|key| key.0 == id.value, seen, turn);
                self.windowed.retain(|key| key.0 != id.value);
            }
            Some(ObjectId::Connection(_)) => {
                self.close_consumers(|_| true, seen, turn);
                turn.exchange.sign_off(turn.client);
                self.transactions.clear();
                self.windowed.clear();
                self.connection = None;
            }
            None => {}
        }
    }
}

fn consumer_id(connection: Option<&str>, (session, value): Key) -> wire::ConsumerId<'_> {
    wire::ConsumerId {
        connection: connection.map(Cow::from),
        session,
        value,
    }
}

impl Session for OpenWireSession {
    fn receive(&mut self, input: &[u8], turn: &mut Turn<'_>) -> usize {
        if self.ended {
            return input.len();
        }
        if self.skipping > 0 {
            let skipped = self.skipping.min(input.len());
            self.skipping -= skipped;
            return skipped;
        }
        let limit = if self.connection.is_some() {
            self.frame_limit
        } else {
            GREETING_FRAME_LIMIT
        };
        let used = codec::frame(input, limit).and_then(|frame| match frame {
            Some(frame) => self
                .handle(frame, turn)
                .map(|()| codec::PREFIX + frame.len()),
            None => Ok(0),
        });
        used.unwrap_or_else(|error| self.reject(input, &error, turn))
    }

    fn cut_short(&mut self, turn: &mut Turn<'_>) {
        let refusal = Refusal::Malformed("the input ends in the middle of a frame".into());
        self.refuse(Head::default(), &refusal, turn);
    }

    fn deliver(&mut self, delivery: &Delivery, output: &mut BytesMut) -> Result<(), RecordError> {
        let consumer = consumer_id(self.connection.as_deref(), self.keys[&delivery.consumer]);
        let message = Message::decode(&delivery.message)?;
        translate::write_dispatch(output, &mut self.scratch, consumer, &message, delivery);
        if self.scratch.capacity() > KEPT_SCRATCH {
            self.scratch = BytesMut::new();
        }
        Ok(())
    }

    fn exhausted(&mut self, consumer: ConsumerId, output: &mut BytesMut) {
        let consumer = Some(consumer_id(
            self.connection.as_deref(),
            self.keys[&consumer],
        ));
        codec::write_frame(
            output,
            &wire::MessageDispatch {
                consumer,
                ..Default::default()
            },
        );
    }

    fn temporary(&mut self, address: &str, exists: bool, output: &mut BytesMut) {
        let Some(key) = self.advisory_consumer else {
            return;
        };
        self.advisories_sent += 1;
        let id = translate::message_id(&self.name, self.advisories_sent, 0);
        let topic = Some(wire::Destination {
            kind: address::Kind::Topic,
            name: Some(ADVISORIES.into()),
        });
        let destination = translate::destination(address);
        let fields = wire::Message {
            producer: id.producer.clone(),
            id: Some(id),
            destination: topic.clone(),
            advisory: Some(wire::DestinationInfo {
                destination,
                remove: !exists,
                ..Default::default()
            }),
            ..Default::default()
        };
        let dispatch = wire::MessageDispatch {
            consumer: Some(consumer_id(self.connection.as_deref(), key)),
            destination: topic,
            message: Some(TypedMessage {
                kind: body::PLAIN,
                fields,
            }),
            ..Default::default()
        };
        codec::write_frame(output, &dispatch);
    }

    fn pulse(&self) -> Option<Pulse> {
        self.pulse
    }

    fn heart_beat(&self, output: &mut BytesMut) {
        codec::write_frame(output, &wire::KeepAliveInfo::default());
    }

    fn delivery_name(&self) -> &'static str {
        "MessageDispatch"
    }
}
