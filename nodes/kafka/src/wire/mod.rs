//! Frames and messages.
//!
//! A frame is a big-endian 32-bit length, a header and a message. A request's header names the
//! API and its version, and carries a correlation id that the response's header repeats. A server
//! answers the requests of one connection in order.

mod guard;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes},
};

use self::guard::Guard;

/// The most fields that one message may hold, over all its arrays.
pub const MAX_FIELDS: usize = 1 << 17;

const LENGTH: usize = 4;

/// Bytes that end their connection.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// The length is refused before its bytes are waited for.
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong {
        /// What the frame says.
        length: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// The message holds more than [`MAX_FIELDS`].
    #[error("a message has more than {MAX_FIELDS} fields")]
    TooManyFields,
    /// The request's API key is none of Kafka's.
    #[error("{0} is not a Kafka API key")]
    UnknownApi(i16),
    /// The bytes are not the message that they should be.
    #[error("a message is malformed: {0}")]
    Malformed(String),
}

fn malformed(cause: impl ToString) -> WireError {
    WireError::Malformed(cause.to_string().trim_end().to_owned())
}

/// Takes the first frame out of `inbox`, without its length, if all of it has arrived.
pub fn take_frame(inbox: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, WireError> {
    let Some(length) = inbox.first_chunk::<LENGTH>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if length > limit {
        return Err(WireError::TooLong { length, limit });
    }
    if inbox.len() < LENGTH + length {
        return Ok(None);
    }
    inbox.advance(LENGTH);
    Ok(Some(inbox.split_to(length).freeze()))
}

/// Takes a message off the front of `bytes`. Its strings and records are slices of `bytes`, so
/// copy any that outlive the request.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, WireError> {
    let mut guard = Guard::rehearsal(bytes.clone());
    loop {
        let message = match M::decode(&mut guard, version) {
            Ok(message) => message,
            Err(_) if guard.is_spent() => return Err(WireError::TooManyFields),
            Err(error) => return Err(malformed(error)),
        };
        if !guard.altered_a_number() {
            *bytes = guard.into_rest();
            return Ok(message);
        }
        guard = Guard::after_rehearsal(bytes.clone());
    }
}

/// Takes the header off a request's frame, which leaves the message.
pub fn decode_request_header(frame: &mut Bytes) -> Result<(ApiKey, RequestHeader), WireError> {
    let mut start = &frame[..];
    let key = start.try_get_i16().map_err(malformed)?;
    let version = start.try_get_i16().map_err(malformed)?;
    let api = ApiKey::try_from(key).map_err(|()| WireError::UnknownApi(key))?;
    Ok((api, decode(frame, api.request_header_version(version))?))
}

/// The correlation id and the message in a response's frame.
pub fn decode_response<M: Decodable + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, M), WireError> {
    let header: ResponseHeader = decode(&mut frame, M::header_version(version))?;
    Ok((header.correlation_id, decode(&mut frame, version)?))
}

/// Appends `request` to `out` as one frame. It fails, and appends nothing, if a field is set
/// that `version` cannot carry.
pub fn put_request<R: Request>(
    out: &mut BytesMut,
    correlation_id: i32,
    client_id: &StrBytes,
    version: i16,
    request: &R,
) -> Result<(), WireError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    put_frame(out, &header, version, request)
}

/// Appends `response` to `out` as one frame. It fails, and appends nothing, if a field is set
/// that `version` cannot carry.
pub fn put_response<M: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    response: &M,
) -> Result<(), WireError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    put_frame(out, &header, version, response)
}

fn put_frame<M: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    header: &impl Encodable,
    version: i16,
    message: &M,
) -> Result<(), WireError> {
    let start = out.len();
    out.put_u32(0);
    header
        .encode(out, M::header_version(version))
        .and_then(|()| message.encode(out, version))
        .map_err(|error| {
            out.truncate(start);
            malformed(error)
        })?;
    let length = i32::try_from(out.len() - start - LENGTH).expect("frames are under 2 GiB");
    out[start..start + LENGTH].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// A copy of `text` as any of the protocol's string types, such as `TopicName`.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The error that `code` stands for, unless it is 0.
pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}
