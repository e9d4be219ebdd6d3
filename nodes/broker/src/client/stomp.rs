//! The failover client's STOMP 1.2.

use bytes::{Bytes, BytesMut};

use super::dialect::{Command, Dialect, FRAME_LIMIT, Handle, Notice};
use super::{Incoming, Options};
use crate::stomp::frame::{Decoded, Decoder, Frame, FrameWriter, Version};
use crate::stomp::{PRODUCER_HEADER, SEQUENCE_HEADER};

pub(super) struct Stomp {
    producer: String,
    decoder: Decoder,
}

impl Stomp {
    pub(super) fn new(name: &str) -> Self {
        Stomp {
            producer: format!("{name}:1:1"),
            decoder: Decoder::default(),
        }
    }
}

impl Dialect for Stomp {
    fn greet(&mut self, options: &Options, output: &mut BytesMut) {
        self.decoder = Decoder::default();
        let millis = options.inactivity.as_millis();
        let credentials = options.credentials.as_ref();
        // The broker waits twice the period that a client promises.
        FrameWriter::new(output, Version::V1_0, "CONNECT")
            .header("accept-version", "1.2")
            .header("host", "caplab")
            .formatted("heart-beat", format_args!("{},{}", millis / 2, millis / 3))
            .optional("client-id", options.client_id.as_deref())
            .optional("login", credentials.map(|(user, _)| user.as_str()))
            .optional(
                "passcode",
                credentials.map(|(_, password)| password.as_str()),
            )
            .end();
    }

    fn name(&self, command: &Command<'_>) -> &'static str {
        match command {
            Command::Send { .. } => "SEND",
            Command::Begin(_) => "BEGIN",
            Command::Commit(_) => "COMMIT",
            Command::Subscribe(..) => "SUBSCRIBE",
            Command::Acknowledge(..) => "ACK",
            Command::HeartBeat => "heart-beat",
        }
    }

    fn write(&mut self, command: &Command<'_>, ticket: Option<u32>, output: &mut BytesMut) {
        if let Command::HeartBeat = command {
            return output.extend_from_slice(b"\n");
        }
        let mut frame = FrameWriter::new(output, Version::V1_2, self.name(command));
        if let Some(ticket) = ticket {
            frame = frame.number("receipt", ticket);
        }
        match *command {
            Command::Send {
                message,
                sequence,
                transaction,
            } => {
                if let Some(expires) = message.expires {
                    frame = frame.number("expires", expires.as_millis());
                }
                if let Some(transaction) = transaction {
                    frame = frame.number("transaction", transaction);
                }
                frame
                    .header("destination", &message.destination)
                    .header(
                        "persistent",
                        if message.persistent { "true" } else { "false" },
                    )
                    .header(PRODUCER_HEADER, &self.producer)
                    .number(SEQUENCE_HEADER, sequence)
                    .number("content-length", message.body.len())
                    .body(&message.body);
            }
            Command::Begin(transaction) | Command::Commit(transaction) => {
                frame.number("transaction", transaction).end()
            }
            Command::Subscribe(consumer, subscription) => frame
                .number("id", consumer)
                .header("destination", &subscription.destination)
                .header("ack", "client")
                .number("activemq.prefetchSize", subscription.prefetch)
                .optional("activemq.subscriptionName", subscription.durable.as_deref())
                .optional(
                    "activemq.exclusive",
                    subscription.exclusive.then_some("true"),
                )
                .end(),
            Command::Acknowledge(_, _, run) => frame.header("id", &run.last.name).end(),
            Command::HeartBeat => unreachable!("it is not a frame"),
        }
    }

    fn read(&mut self, input: &[u8]) -> Result<Option<(Notice, usize)>, String> {
        Ok(
            match self
                .decoder
                .decode(input, Version::V1_2, FRAME_LIMIT)
                .map_err(|error| error.to_string())?
            {
                Decoded::Incomplete => None,
                Decoded::Idle(used) => Some((Notice::Nothing, used)),
                Decoded::Frame(frame, used) => Some((
                    notice(&frame)
                        .ok_or_else(|| format!("an unexpected {:.20} frame", frame.command))?,
                    used,
                )),
            },
        )
    }
}

fn notice(frame: &Frame<'_>) -> Option<Notice> {
    let ticket = || frame.header("receipt-id")?.parse().ok();
    Some(match frame.command {
        "CONNECTED" => Notice::Welcome,
        "RECEIPT" => Notice::Answer(ticket()?, Ok(())),
        "ERROR" => {
            let cause = frame.header("message").unwrap_or_default().to_owned();
            match ticket() {
                Some(ticket) => Notice::Answer(ticket, Err(cause)),
                None => Notice::Complaint(cause),
            }
        }
        "MESSAGE" => Notice::Message(
            frame.header("subscription")?.parse().ok()?,
            Handle {
                name: frame.header("ack")?.into(),
                sequence: 0,
            },
            Incoming {
                body: Bytes::copy_from_slice(frame.body),
                redelivered: frame.header("redelivered").is_some(),
            },
        ),
        _ => return None,
    })
}
