//! One STOMP connection at the broker.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;

use super::frame::{Decoded, Decoder, Frame, FrameWriter, Version};
use super::options::Options;
use super::translate::{self, required};
use crate::address::{self, Kind};
use crate::delivery::{Answer, ConsumerId, Delivery, Reach, Verdict};
use crate::envelope::{Envelope, Tag};
use crate::exchange::Subscription;
use crate::message::Message;
use crate::record::RecordError;
use crate::refusal::Refusal;
use crate::session::{Pulse, Session, Turn};

/// The largest body that is buffered for a client that has not been admitted.
const GREETING_BODY_LIMIT: usize = 1024;
/// Heart-beats that a client asks for are slowed to this many milliseconds.
const FASTEST_BEAT: u32 = 100;

pub(crate) struct StompSession {
    /// Unique among all connections to all masters.
    name: Box<str>,
    /// The producer of messages that name none, in the form that JMS clients expect.
    producer: Box<str>,
    sent: u64,
    body_limit: usize,
    decoder: Decoder,
    version: Version,
    pulse: Option<Pulse>,
    ended: bool,
    by_id: BTreeMap<Rc<str>, ConsumerId>,
    subscriptions: BTreeMap<ConsumerId, Subscribed>,
    answers: BytesMut,
}

struct Subscribed {
    id: Rc<str>,
    /// A 1.0 client may give no id. The destination then stands for it.
    anonymous: bool,
    destination: Box<str>,
    acknowledge: Acknowledge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Acknowledge {
    Auto,
    Cumulative,
    Individual,
}

impl StompSession {
    pub(crate) fn new(name: &str, body_limit: usize) -> Self {
        StompSession {
            name: name.into(),
            producer: format!("{name}:-1:1").into(),
            sent: 0,
            body_limit,
            decoder: Decoder::default(),
            version: Version::V1_0,
            pulse: None,
            ended: false,
            by_id: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            answers: BytesMut::new(),
        }
    }

    fn handle(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) {
        let (client, receipt) = (turn.client, frame.header("receipt"));
        let transaction = || required(frame, "transaction");
        let outcome = match (frame.command, self.pulse) {
            ("CONNECT" | "STOMP", None) => return self.greet(frame, turn),
            (_, None) => return self.fail("the first frame must be CONNECT", receipt, turn),
            ("SEND", _) => self.send(frame, turn),
            ("ACK", _) => self.settle(frame, Verdict::Consumed, turn),
            ("NACK", _) => self.settle(frame, Verdict::Rejected, turn),
            ("SUBSCRIBE", _) => self.subscribe(frame, turn),
            ("UNSUBSCRIBE", _) => self.unsubscribe(frame, turn),
            ("BEGIN", _) => transaction().and_then(|name| turn.exchange.begin(client, name)),
            ("COMMIT", _) => transaction().and_then(|name| turn.exchange.commit(client, name)),
            ("ABORT", _) => transaction().and_then(|name| turn.exchange.abort(client, name)),
            ("DISCONNECT", _) => {
                self.end(turn);
                Ok(())
            }
            (other, _) => {
                return self.fail(&format!("unexpected command {other:.40}"), receipt, turn);
            }
        };
        match (outcome, receipt) {
            (Ok(()), None) if !self.ended => turn.exchange.finish(client, None),
            (Ok(()), receipt) => {
                if let Some(receipt) = receipt {
                    FrameWriter::new(&mut self.answers, self.version, "RECEIPT")
                        .header("receipt-id", receipt)
                        .end();
                }
                self.answer("RECEIPT", turn);
            }
            (Err(refusal), receipt) => {
                if let ("SEND" | "ACK" | "NACK", Some(name)) =
                    (frame.command, frame.header("transaction"))
                {
                    turn.exchange.doom(client, name);
                }
                self.error(&refusal.to_string(), receipt, turn);
            }
        }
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

    fn error(&mut self, text: &str, receipt: Option<&str>, turn: &mut Turn<'_>) {
        FrameWriter::new(&mut self.answers, self.version, "ERROR")
            .header("message", text)
            .optional("receipt-id", receipt)
            .optional("version", self.pulse.is_none().then_some("1.0,1.1,1.2"))
            .header("content-type", "text/plain")
            .number("content-length", text.len())
            .body(text.as_bytes());
        self.answer("ERROR", turn);
    }

    fn fail(&mut self, text: &str, receipt: Option<&str>, turn: &mut Turn<'_>) {
        tracing::debug!("closing a STOMP connection: {text:?}");
        self.end(turn);
        self.error(text, receipt, turn);
    }

    /// Takes no more input and no more deliveries. The connection closes after the next answer.
    fn end(&mut self, turn: &mut Turn<'_>) {
        self.ended = true;
        turn.exchange.sign_off(turn.client);
    }

    fn greet(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) {
        if let Err(refusal) = self.admit(frame, turn) {
            return self.fail(&refusal.to_string(), frame.header("receipt"), turn);
        }
        self.answer("CONNECTED", turn);
    }

    fn admit(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) -> Result<(), Refusal> {
        let offered = frame.header("accept-version").unwrap_or("1.0");
        let is_offered =
            |version: &Version| offered.split(',').any(|name| name.trim() == version.name());
        let no_version = Refusal::BadHeader {
            name: "accept-version",
            expected: "a list with 1.0, 1.1 or 1.2",
        };
        let version = Version::ALL
            .into_iter()
            .rfind(is_offered)
            .ok_or(no_version)?;
        let (client_beat, our_beat) = heart_beats(frame.header("heart-beat").unwrap_or("0,0"))
            .ok_or(Refusal::BadHeader {
                name: "heart-beat",
                expected: "two numbers of milliseconds",
            })?;
        if !turn
            .config
            .access
            .admits(frame.header("login"), frame.header("passcode"))
        {
            return Err(Refusal::BadCredentials);
        }
        turn.exchange
            .connect(turn.client, frame.header("client-id"))?;
        let period = |millis| (millis > 0).then(|| Duration::from_millis(u64::from(millis)));
        // The specification asks the receiver for a margin. The sender leaves one too.
        self.pulse = Some(Pulse {
            send_every: period(our_beat).map(|period| period * 9 / 10),
            expect_within: period(client_beat).map(|period| period * 2),
        });
        self.version = version;
        FrameWriter::new(&mut self.answers, Version::V1_0, "CONNECTED")
            .header("version", version.name())
            .header("server", concat!("caplab/", env!("CARGO_PKG_VERSION")))
            .header("session", &self.name)
            .formatted("heart-beat", format_args!("{our_beat},{client_beat}"))
            .end();
        Ok(())
    }

    /// The broker's name for a destination. Naming a temporary one creates it.
    fn resolve<'a>(&self, name: &'a str, turn: &mut Turn<'_>) -> Result<Cow<'a, str>, Refusal> {
        if let Some(temporary) = translate::temporary(&self.name, name) {
            turn.exchange.add_temporary(turn.client, &temporary)?;
            return Ok(temporary.into());
        }
        Ok(if name.starts_with('/') {
            name.into()
        } else {
            format!("{}{name}", Kind::Queue.prefix()).into()
        })
    }

    fn send(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) -> Result<(), Refusal> {
        // A consumer's options say nothing about a send, and programs use one destination for both.
        let (name, _) = Options::in_destination(required(frame, "destination")?)?;
        let destination = self.resolve(name, turn)?;
        let reply_to = match frame.header("reply-to") {
            Some(name) if name.starts_with('/') => {
                Some(self.resolve(Options::in_destination(name)?.0, turn)?)
            }
            other => other.map(Cow::from),
        };
        self.sent += 1;
        let envelope = Envelope {
            destination: &destination,
            producer: &self.producer,
            sequence: self.sent,
            ..Envelope::default()
        };
        let (format, body) = translate::read_body(frame)?;
        let (reply_to, body) = (reply_to.as_deref(), (format, &*body));
        let message = translate::message(frame, envelope, reply_to, body, turn.wall_millis)?;
        turn.exchange
            .send(turn.client, &message, frame.header("transaction"))
    }

    fn subscribe(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) -> Result<(), Refusal> {
        let named = required(frame, "destination")?;
        let id = match self.version {
            Version::V1_0 => frame.header("id").unwrap_or(named),
            _ => required(frame, "id")?,
        };
        address::check_name("bytes in a subscription's id", id)?;
        if self.by_id.contains_key(id) {
            return Err(Refusal::DuplicateSubscription(id.into()));
        }
        let acknowledge = match frame.header("ack").map_or("auto", str::trim) {
            "auto" => Acknowledge::Auto,
            "client" => Acknowledge::Cumulative,
            "client-individual" => Acknowledge::Individual,
            _ => {
                return Err(Refusal::BadHeader {
                    name: "ack",
                    expected: "auto, client or client-individual",
                });
            }
        };
        translate::wants_maps(frame)?;
        let (name, mut options) = Options::in_destination(named)?;
        options.add_headers(frame)?;
        let destination = self.resolve(name, turn)?;
        let request = Subscription {
            auto_acknowledge: acknowledge == Acknowledge::Auto,
            ..options.subscription(&destination)
        };
        let consumer = turn.exchange.subscribe(turn.client, request)?;
        let (id, anonymous) = (Rc::<str>::from(id), frame.header("id").is_none());
        self.by_id.insert(id.clone(), consumer);
        self.subscriptions.insert(
            consumer,
            Subscribed {
                id,
                anonymous,
                destination: named.into(),
                acknowledge,
            },
        );
        Ok(())
    }

    fn unsubscribe(&mut self, frame: &Frame<'_>, turn: &mut Turn<'_>) -> Result<(), Refusal> {
        let id = match (
            frame.header("id"),
            frame.header("destination"),
            self.version,
        ) {
            (None, Some(named), Version::V1_0) => {
                let subscribed = self
                    .subscriptions
                    .values()
                    .find(|it| *it.destination == *named);
                subscribed.map_or(named.into(), |it| it.id.clone())
            }
            _ => required(frame, "id")?.into(),
        };
        let mut options = Options::default();
        options.add_headers(frame)?;
        let consumer = self.by_id.remove(&id);
        if let Some(consumer) = consumer {
            turn.exchange.unsubscribe(consumer, u64::MAX);
            self.subscriptions.remove(&consumer);
        }
        match &options.durable {
            Some(name) => turn.exchange.remove_durable(turn.client, name),
            None => consumer
                .map(drop)
                .ok_or_else(|| Refusal::NoSubscription(format!("{id:.40}"))),
        }
    }

    fn settle(
        &mut self,
        frame: &Frame<'_>,
        verdict: Verdict,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let (consumer, tag) = self.acknowledged(frame, turn)?;
        let reach = match (
            self.subscriptions
                .get(&consumer)
                .ok_or(Refusal::NotHeld)?
                .acknowledge,
            verdict,
        ) {
            (Acknowledge::Cumulative, Verdict::Consumed) => Reach::Through(tag),
            _ => Reach::Only(tag),
        };
        turn.exchange.settle(
            turn.client,
            consumer,
            reach,
            verdict,
            frame.header("transaction"),
        )
    }

    /// Each version names the delivery differently.
    fn acknowledged(
        &self,
        frame: &Frame<'_>,
        turn: &Turn<'_>,
    ) -> Result<(ConsumerId, Tag), Refusal> {
        if self.version == Version::V1_2 {
            let parse = |(consumer, tag): (&str, &str)| {
                Some((ConsumerId(consumer.parse().ok()?), Tag(tag.parse().ok()?)))
            };
            let invalid = Refusal::BadHeader {
                name: "id",
                expected: "the ack header of a MESSAGE",
            };
            return required(frame, "id")?
                .split_once('-')
                .and_then(parse)
                .ok_or(invalid);
        }
        let tag = Tag::parse(required(frame, "message-id")?).ok_or(Refusal::NotHeld)?;
        let consumer = match (frame.header("subscription"), self.version) {
            (None, Version::V1_0) => self
                .subscriptions
                .keys()
                .find(|it| turn.exchange.holds(**it, tag)),
            _ => self.by_id.get(required(frame, "subscription")?),
        };
        Ok((*consumer.ok_or(Refusal::NotHeld)?, tag))
    }
}

fn heart_beats(header: &str) -> Option<(u32, u32)> {
    let millis = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .map(|it: u32| if it == 0 { 0 } else { it.max(FASTEST_BEAT) })
    };
    let (sends, wants) = header.split_once(',')?;
    Some((millis(sends)?, millis(wants)?))
}

impl Session for StompSession {
    fn receive(&mut self, input: &[u8], turn: &mut Turn<'_>) -> usize {
        if self.ended {
            return input.len();
        }
        let limit = if self.pulse.is_some() {
            self.body_limit
        } else {
            GREETING_BODY_LIMIT
        };
        match self.decoder.decode(input, self.version, limit) {
            Ok(Decoded::Incomplete) => 0,
            Ok(Decoded::Idle(used)) => used,
            Ok(Decoded::Frame(frame, used)) => {
                self.handle(&frame, turn);
                used
            }
            Err(error) => {
                self.fail(&error.to_string(), None, turn);
                input.len()
            }
        }
    }

    fn cut_short(&mut self, turn: &mut Turn<'_>) {
        self.fail("the input ends in the middle of a frame", None, turn);
    }

    fn deliver(&mut self, delivery: &Delivery, output: &mut BytesMut) -> Result<(), RecordError> {
        let message = Message::decode(&delivery.message)?;
        let subscribed = &self.subscriptions[&delivery.consumer];
        let mut writer = FrameWriter::new(output, self.version, "MESSAGE")
            .optional(
                "subscription",
                (!subscribed.anonymous).then_some(&subscribed.id),
            )
            .optional("redelivered", (delivery.redeliveries > 0).then_some("true"));
        if self.version == Version::V1_2 && subscribed.acknowledge != Acknowledge::Auto {
            writer = writer.formatted(
                "ack",
                format_args!("{}-{}", delivery.consumer.0, message.envelope.tag().0),
            );
        }
        translate::write_message(writer, &message, delivery, &self.name);
        Ok(())
    }

    fn exhausted(&mut self, consumer: ConsumerId, output: &mut BytesMut) {
        let subscribed = &self.subscriptions[&consumer];
        FrameWriter::new(output, self.version, "MESSAGE")
            .header("subscription", &subscribed.id)
            .header("destination", &subscribed.destination)
            .header("message-id", "0")
            .header("browser", "end")
            .end();
    }

    fn delivery_name(&self) -> &'static str {
        "MESSAGE"
    }

    fn pulse(&self) -> Option<Pulse> {
        self.pulse
    }

    fn heart_beat(&self, output: &mut BytesMut) {
        output.extend_from_slice(b"\n");
    }
}
