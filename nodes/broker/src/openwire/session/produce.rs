//! A connection's producers and their messages.

use super::OpenWireSession;
use crate::address;
use crate::envelope::Envelope;
use crate::message::{Details, Message};
use crate::openwire::commands::{self as wire, TypedMessage};
use crate::openwire::properties::Properties;
use crate::openwire::{codec, translate};
use crate::refusal::Refusal;
use crate::session::Turn;

/// The most producers of one connection that have a send window.
const WINDOW_LIMIT: usize = 10_000;
/// What the Java client charges to a producer's window for a message, beyond its bytes.
const MESSAGE_CHARGE: usize = 1024;

impl OpenWireSession {
    pub(super) fn add_producer(&mut self, info: &wire::ProducerInfo<'_>) -> Result<(), Refusal> {
        if info.destination.is_some() {
            address::check(&translate::address(info.destination.as_ref())?)?;
        }
        let key = info.producer.as_ref().map(|id| (id.session, id.value));
        if let Some(key) = key.filter(|key| info.window > 0 && !self.windowed.contains(key)) {
            if self.windowed.len() == WINDOW_LIMIT {
                return Err(Refusal::Limit {
                    what: "producers with a window on one connection",
                    limit: WINDOW_LIMIT,
                });
            }
            self.windowed.push(key);
        }
        Ok(())
    }

    pub(super) fn send(
        &mut self,
        typed: &TypedMessage<'_>,
        properties: &Properties<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        self.admitted()?;
        let fields = &typed.fields;
        let (session, number) = fields
            .producer
            .as_ref()
            .map_or((0, 0), |id| (id.session, id.value));
        if !fields.head.wants_response && self.windowed.contains(&(session, number)) {
            let parts = [fields.content, fields.properties].into_iter().flatten();
            let size = (MESSAGE_CHARGE + parts.map(<[u8]>::len).sum::<usize>()) as u32;
            let ack = wire::ProducerAck {
                producer: fields.producer.clone(),
                size,
                ..Default::default()
            };
            codec::write_frame(&mut self.answers, &ack);
        }
        let resendable = self.fault_tolerant;
        self.within(
            fields.transaction.as_ref(),
            session,
            turn,
            |transaction, turn| {
                if fields.group.is_some() {
                    return Err(Refusal::NotOffered("message groups"));
                }
                let id = fields
                    .id
                    .as_ref()
                    .ok_or(Refusal::MissingHeader("message id"))?;
                let reply_to = translate::address(fields.reply_to.as_ref()).ok();
                let (format, body) = translate::read_body(typed);
                let message = Message {
                    envelope: Envelope {
                        destination: &translate::address(fields.destination.as_ref())?,
                        producer: &translate::producer_name(id)?,
                        sequence: id.sequence,
                        resendable,
                        persistent: fields.persistent,
                        expires: fields.expires,
                    },
                    details: Details {
                        format,
                        timestamp: fields.timestamp,
                        priority: fields.priority,
                        correlation: fields.correlation.as_deref(),
                        reply_to: reply_to.as_deref(),
                        type_name: fields.type_name.as_deref(),
                        properties: properties.iter().collect(),
                    },
                    body: &body,
                };
                turn.exchange.send(turn.client, &message, transaction)
            },
        )
    }
}
