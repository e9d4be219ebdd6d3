//! OpenWire's structures, field for field as version 12 lays them out.

use std::marker::PhantomData;

use bytes::BytesMut;

use super::codec::{Blob, Field, Structure, Text, WireError, choice, nested, structures};
use crate::address::Kind;

pub(crate) const MAGIC: [u8; 8] = *b"ActiveMQ";
/// The structures below are the same in all of these.
pub(crate) const VERSIONS: std::ops::RangeInclusive<i32> = 10..=12;

/// Type bytes of messages.
pub(crate) mod body {
    pub(crate) const PLAIN: u8 = 23;
    pub(crate) const BYTES: u8 = 24;
    pub(crate) const MAP: u8 = 25;
    pub(crate) const OBJECT: u8 = 26;
    pub(crate) const STREAM: u8 = 27;
    pub(crate) const TEXT: u8 = 28;
    /// The last kind, which is not offered.
    pub(crate) const BLOB: u8 = 29;
}

/// What a [`MessageAck`] says.
pub(crate) mod ack {
    /// The application has them, so they no longer fill the prefetch buffer.
    pub(crate) const DELIVERED: u8 = 0;
    pub(crate) const POISON: u8 = 1;
    pub(crate) const STANDARD: u8 = 2;
    pub(crate) const INDIVIDUAL: u8 = 4;
    pub(crate) const EXPIRED: u8 = 6;
}

/// What a [`TransactionInfo`] asks.
pub(crate) mod step {
    pub(crate) const BEGIN: u8 = 0;
    pub(crate) const COMMIT: u8 = 2;
    pub(crate) const ROLLBACK: u8 = 4;
}

/// How every command starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Head<'a> {
    pub(crate) id: i32,
    pub(crate) wants_response: bool,
    /// Lets commands that borrow nothing be declared like the rest.
    input: PhantomData<&'a ()>,
}

impl Head<'_> {
    pub(crate) fn new(id: i32, wants_response: bool) -> Self {
        Head {
            id,
            wants_response,
            input: PhantomData,
        }
    }
}

impl Field<'_> for Head<'_> {
    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        Ok(Head::new(Field::read(input)?, Field::read(input)?))
    }

    fn write(&self, output: &mut BytesMut) {
        self.id.write(output);
        self.wants_response.write(output);
    }
}

/// A field that only brokers in a network fill in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Null;

impl Field<'_> for Null {
    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        Option::<u8>::read(input)?.map_or(Ok(Null), |code| Err(WireError::UnexpectedType(code)))
    }

    fn write(&self, output: &mut BytesMut) {
        false.write(output);
    }
}

/// The brokers that something has passed. Read and dropped, since a client may forward such a message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Path;

impl Field<'_> for Path {
    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        for _ in 0..Option::<u16>::read(input)?.unwrap_or(0) {
            Option::<BrokerId>::read(input)?;
        }
        Ok(Path)
    }

    fn write(&self, output: &mut BytesMut) {
        false.write(output);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Throwable<'a> {
    pub(crate) class: Text<'a>,
    pub(crate) message: Text<'a>,
}

impl<'a> Field<'a> for Throwable<'a> {
    fn read(input: &mut &'a [u8]) -> Result<Self, WireError> {
        Ok(Throwable {
            class: Field::read(input)?,
            message: Field::read(input)?,
        })
    }

    fn write(&self, output: &mut BytesMut) {
        self.class.write(output);
        self.message.write(output);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Destination<'a> {
    pub(crate) kind: Kind,
    pub(crate) name: Text<'a>,
}

const FIRST_DESTINATION: u8 = 100;

impl<'a> Structure<'a> for Destination<'a> {
    fn code(&self) -> u8 {
        FIRST_DESTINATION + self.kind as u8
    }

    fn read_fields(code: u8, input: &mut &'a [u8]) -> Result<Self, WireError> {
        let kind = Kind::ALL.get(usize::from(code.wrapping_sub(FIRST_DESTINATION)));
        Ok(Destination {
            kind: *kind.ok_or(WireError::UnexpectedType(code))?,
            name: Field::read(input)?,
        })
    }

    fn write_fields(&self, output: &mut BytesMut) {
        self.name.write(output);
    }
}

nested!(Destination);

/// A message of any kind: they differ only in their type byte.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TypedMessage<'a> {
    pub(crate) kind: u8,
    pub(crate) fields: Message<'a>,
}

impl<'a> Structure<'a> for TypedMessage<'a> {
    fn code(&self) -> u8 {
        self.kind
    }

    fn read_fields(kind: u8, input: &mut &'a [u8]) -> Result<Self, WireError> {
        if !(body::PLAIN..=body::TEXT).contains(&kind) {
            return Err(WireError::UnexpectedType(kind));
        }
        Ok(TypedMessage {
            kind,
            fields: Message::read_fields(body::PLAIN, input)?,
        })
    }

    fn write_fields(&self, output: &mut BytesMut) {
        self.fields.write_fields(output);
    }
}

nested!(TypedMessage);

structures! {
    WireFormatInfo = 1 { magic: [u8; 8], version: i32, properties: Blob<'a> }
    BrokerInfo = 2 {
        head: Head<'a>, broker: Option<BrokerId<'a>>, url: Text<'a>, peers: Null, name: Text<'a>,
        network_flags: [u8; 5], connection: i64, upload_url: Text<'a>, network_properties: Text<'a>,
    }
    ConnectionInfo = 3 {
        head: Head<'a>, connection: Option<ConnectionId<'a>>, client_id: Text<'a>, password: Text<'a>,
        user: Text<'a>, path: Path, master_connector: bool, manageable: bool, client_master: bool,
        fault_tolerant: bool, reconnect: bool, client_ip: Text<'a>,
    }
    SessionInfo = 4 { head: Head<'a>, session: Option<SessionId<'a>> }
    ConsumerInfo = 5 {
        head: Head<'a>, consumer: Option<ConsumerId<'a>>, browser: bool, destination: Option<Destination<'a>>,
        prefetch: i32, pending_limit: i32, dispatch_async: bool, selector: Text<'a>, client_id: Text<'a>,
        subscription: Text<'a>, no_local: bool, exclusive: bool, retroactive: bool, priority: i8, path: Path,
        predicate: Null, network: bool, optimized_acknowledge: bool, no_range_acks: bool, network_path: Null,
    }
    ProducerInfo = 6 {
        head: Head<'a>, producer: Option<ProducerId<'a>>, destination: Option<Destination<'a>>, path: Path,
        dispatch_async: bool, window: i32,
    }
    TransactionInfo = 7 {
        head: Head<'a>, connection: Option<ConnectionId<'a>>, transaction: Option<TransactionId<'a>>, step: u8,
    }
    DestinationInfo = 8 {
        head: Head<'a>, connection: Option<ConnectionId<'a>>, destination: Option<Destination<'a>>,
        remove: bool, timeout: i64, path: Path,
    }
    RemoveSubscriptionInfo = 9 {
        head: Head<'a>, connection: Option<ConnectionId<'a>>, subscription: Text<'a>, client_id: Text<'a>,
    }
    KeepAliveInfo = 10 { head: Head<'a> }
    ShutdownInfo = 11 { head: Head<'a> }
    RemoveInfo = 12 { head: Head<'a>, object: Option<ObjectId<'a>>, last_delivered: i64 }
    ConnectionError = 16 { head: Head<'a>, error: Option<Throwable<'a>>, connection: Option<ConnectionId<'a>> }
    ConsumerControl = 17 {
        head: Head<'a>, destination: Option<Destination<'a>>, close: bool, consumer: Option<ConsumerId<'a>>,
        prefetch: i32, flush: bool, start: bool, stop: bool,
    }
    ConnectionControl = 18 {
        head: Head<'a>, flags: [u8; 5], brokers: Text<'a>, reconnect_to: Text<'a>, rebalance: bool, token: Blob<'a>,
    }
    ProducerAck = 19 { head: Head<'a>, producer: Option<ProducerId<'a>>, size: u32 }
    MessagePull = 20 {
        head: Head<'a>, consumer: Option<ConsumerId<'a>>, destination: Option<Destination<'a>>, timeout: i64,
        correlation: Text<'a>, message: Option<MessageId<'a>>,
    }
    MessageDispatch = 21 {
        head: Head<'a>, consumer: Option<ConsumerId<'a>>, destination: Option<Destination<'a>>,
        message: Option<TypedMessage<'a>>, redeliveries: u32,
    }
    MessageAck = 22 {
        head: Head<'a>, destination: Option<Destination<'a>>, transaction: Option<TransactionId<'a>>,
        consumer: Option<ConsumerId<'a>>, kind: u8, first: Option<MessageId<'a>>, last: Option<MessageId<'a>>,
        count: u32, poison_cause: Option<Throwable<'a>>,
    }
    Message = 23 {
        head: Head<'a>, producer: Option<ProducerId<'a>>, destination: Option<Destination<'a>>,
        transaction: Option<TransactionId<'a>>, original_destination: Option<Destination<'a>>,
        id: Option<MessageId<'a>>, original_transaction: Option<TransactionId<'a>>, group: Text<'a>,
        group_sequence: i32, correlation: Text<'a>, persistent: bool, expires: u64, priority: u8,
        reply_to: Option<Destination<'a>>, timestamp: u64, type_name: Text<'a>, content: Blob<'a>,
        properties: Blob<'a>, advisory: Option<DestinationInfo<'a>>, target: Option<ConsumerId<'a>>,
        compressed: bool, redeliveries: u32, path: Path, arrival: u64, user: Text<'a>, bridged: bool,
        droppable: bool, cluster: Path, broker_in: u64, broker_out: u64, first_in_group: bool,
    }
    Response = 30 { head: Head<'a>, request: i32 }
    ExceptionResponse = 31 { head: Head<'a>, request: i32, error: Option<Throwable<'a>> }
    MessageId = 110 { text: Text<'a>, producer: Option<ProducerId<'a>>, sequence: u64, delivery: u64 }
    LocalTransactionId = 111 { value: i64, connection: Option<ConnectionId<'a>> }
    XaTransactionId = 112 { format: i32, global: Blob<'a>, branch: Blob<'a> }
    ConnectionId = 120 { value: Text<'a> }
    SessionId = 121 { connection: Text<'a>, value: i64 }
    ConsumerId = 122 { connection: Text<'a>, session: i64, value: i64 }
    ProducerId = 123 { connection: Text<'a>, value: i64, session: i64 }
    BrokerId = 124 { value: Text<'a> }
}

choice! {
    TransactionId { 111 => Local(LocalTransactionId<'a>), 112 => Xa(XaTransactionId<'a>) }
}

choice! {
    ObjectId {
        120 => Connection(ConnectionId<'a>),
        121 => Session(SessionId<'a>),
        122 => Consumer(ConsumerId<'a>),
        123 => Producer(ProducerId<'a>),
    }
}

choice! {
    /// What a client sends, apart from messages.
    Request {
        3 => Connection(ConnectionInfo<'a>),
        4 => Session(SessionInfo<'a>),
        5 => Consumer(ConsumerInfo<'a>),
        6 => Producer(ProducerInfo<'a>),
        7 => Transaction(TransactionInfo<'a>),
        8 => Destination(DestinationInfo<'a>),
        9 => RemoveSubscription(RemoveSubscriptionInfo<'a>),
        10 => KeepAlive(KeepAliveInfo<'a>),
        11 => Shutdown(ShutdownInfo<'a>),
        12 => Remove(RemoveInfo<'a>),
        17 => Control(ConsumerControl<'a>),
        18 => Reconnected(ConnectionControl<'a>),
        20 => Pull(MessagePull<'a>),
        22 => Ack(MessageAck<'a>),
    }
}

choice! {
    /// What a broker sends to a client that has no producer window.
    Reply {
        1 => Greeting(WireFormatInfo<'a>),
        2 => Broker(BrokerInfo<'a>),
        10 => KeepAlive(KeepAliveInfo<'a>),
        16 => Error(ConnectionError<'a>),
        21 => Dispatch(Box<MessageDispatch<'a>>),
        30 => Response(Response<'a>),
        31 => Exception(ExceptionResponse<'a>),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// Mostly presence bytes and type bytes, so that decoding gets past the first field.
    fn plausible_bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(
            prop_oneof![12 => Just(0), 2 => Just(1), 1 => 100..125u8, 1 => any::<u8>()],
            0..120,
        )
    }

    fn survives_a_round_trip<'a, T: Field<'a>>(mut input: &'a [u8]) -> Option<BytesMut> {
        let mut output = BytesMut::new();
        T::read(&mut input).ok()?.write(&mut output);
        Some(output)
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn whatever_decodes_is_written_back_the_same(code in 0..32u8, fields in plausible_bytes()) {
            let bytes = [&[code][..], &fields].concat();
            if let Some(output) = survives_a_round_trip::<Request>(&bytes) {
                prop_assert_eq!(Request::read(&mut &output[..]), Request::read(&mut &bytes[..]));
            }
            if let Some(output) = survives_a_round_trip::<TypedMessage>(&bytes) {
                prop_assert_eq!(TypedMessage::read(&mut &output[..]), TypedMessage::read(&mut &bytes[..]));
            }
        }

        #[test]
        fn any_text_survives_javas_encoding(text in "[a\0é€😀]{0,20}") {
            let id = ConnectionId { value: Some(text.into()) };
            let mut output = BytesMut::new();
            id.write(&mut output);
            prop_assert!(output[4..].iter().all(|byte| (1..0xf0).contains(byte)));
            prop_assert_eq!(ConnectionId::read(&mut &output[..]), Ok(id));
        }
    }
}
