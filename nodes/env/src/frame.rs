//! Messages on a byte stream: a big-endian 32-bit length, then the message in postcard.

use std::{fmt::Display, io};

use bytes::{Buf, BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

use crate::Stream;

pub(crate) const HEADER: usize = 4;

/// A frame that ends its connection.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The length is refused before its bytes are waited for.
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong {
        /// What the header says.
        length: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// The bytes are not a message.
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

/// Appends `message` to `out` as one frame.
pub fn encode<T: Serialize + ?Sized>(out: &mut BytesMut, message: &T) {
    let start = out.len();
    out.put_u32(0);
    postcard::serialize_with_flavor(message, Appender(out)).expect("messages serialise");
    let length = u32::try_from(out.len() - start - HEADER).expect("frames are under 4 GiB");
    out[start..start + HEADER].copy_from_slice(&length.to_be_bytes());
}

/// Takes the first message out of `inbox`, if all of it has arrived.
pub fn decode<T: DeserializeOwned>(
    inbox: &mut BytesMut,
    limit: usize,
) -> Result<Option<T>, FrameError> {
    let Some(header) = inbox.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*header) as usize;
    if length > limit {
        return Err(FrameError::TooLong { length, limit });
    }
    let Some(body) = inbox.get(HEADER..HEADER + length) else {
        return Ok(None);
    };
    let message = postcard::from_bytes(body)?;
    inbox.advance(HEADER + length);
    Ok(Some(message))
}

/// A [`Stream`] that carries whole messages, for code with a task per connection.
pub struct Framed {
    stream: Stream,
    inbox: BytesMut,
    limit: usize,
}

impl Framed {
    /// Wraps `stream`, accepting messages of up to `limit` bytes.
    pub fn new(stream: Stream, limit: usize) -> Self {
        Self {
            stream,
            inbox: BytesMut::new(),
            limit,
        }
    }

    /// Drops any input that is not yet a message.
    pub(crate) fn into_stream(self) -> Stream {
        self.stream
    }

    /// Sends `message`, which reports call `name`. Drop the connection if this is cancelled.
    pub async fn send<T: Serialize>(&mut self, name: &'static str, message: &T) -> io::Result<()> {
        self.stream.label(name);
        self.write(message).await
    }

    /// Like [`send`](Self::send), with a [summary](Stream::label_with) for reports.
    pub async fn send_with<T: Serialize, S: Display>(
        &mut self,
        name: &'static str,
        message: &T,
        summary: impl FnOnce() -> S,
    ) -> io::Result<()> {
        self.stream.label_with(name, summary);
        self.write(message).await
    }

    async fn write<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        let mut out = BytesMut::new();
        encode(&mut out, message);
        self.stream.write_all(&out).await
    }

    /// Waits for the next message. Cancelling this loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = decode(&mut self.inbox, self.limit).map_err(io::Error::other)? {
                return Ok(message);
            }
            if self.stream.read(&mut self.inbox).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

/// Lets postcard write straight into a send buffer.
struct Appender<'a>(&'a mut BytesMut);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.extend_from_slice(&[byte]);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    type Message = (u64, String, Vec<u8>);

    #[test]
    fn an_oversized_length_is_refused_from_the_header_alone() {
        let mut inbox = BytesMut::from(&[0, 0, 4, 1][..]);
        let refusal = decode::<Message>(&mut inbox, 1024);
        assert!(matches!(
            refusal,
            Err(FrameError::TooLong { length: 1025, .. })
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_survive_any_split(sent: Vec<Message>, piece in 1..40usize) {
            let mut wire = BytesMut::new();
            sent.iter().for_each(|message| encode(&mut wire, message));
            let (mut inbox, mut received) = (BytesMut::new(), Vec::<Message>::new());
            for bytes in wire.chunks(piece) {
                inbox.extend_from_slice(bytes);
                while let Some(message) = decode(&mut inbox, 4096).unwrap() {
                    received.push(message);
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_whole_frame_of_any_bytes_is_decided(body: Vec<u8>) {
            let mut inbox = BytesMut::new();
            inbox.put_u32(body.len() as u32);
            inbox.extend_from_slice(&body);
            prop_assert!(!matches!(decode::<Message>(&mut inbox, 4096), Ok(None)));
        }
    }
}
