//! Jute, ZooKeeper's serialisation: big-endian integers, and buffers, strings and vectors behind a
//! 32-bit length, where -1 stands for null.

use std::borrow::Cow;

use bytes::{Buf, Bytes, BytesMut};

/// Why bytes are not a message. The connection that carried them is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WireError {
    /// A field or a stated length runs past the end of the frame.
    #[error("the message ends early")]
    Truncated,
    /// A length is negative, or a frame is over the limit.
    #[error("a length of {0} is out of range")]
    Length(i32),
    /// A string is not UTF-8.
    #[error("a string is not UTF-8")]
    Text,
    /// An operation, mode or event code is not one that can stand here.
    #[error("{0} is not a known code")]
    Code(i32),
    /// A snapshot's nodes do not form a tree.
    #[error("the nodes do not form a tree")]
    Shape,
}

/// A value with a jute form.
pub(crate) trait Jute: Sized {
    fn put(&self, output: &mut BytesMut);
    fn take(input: &mut Bytes) -> Result<Self, WireError>;
}

pub(crate) fn take<T: Jute>(input: &mut Bytes) -> Result<T, WireError> {
    T::take(input)
}

macro_rules! integer {
    ($($name:ty: $get:ident;)*) => {$(
        impl Jute for $name {
            #[inline]
            fn put(&self, output: &mut BytesMut) {
                output.extend_from_slice(&self.to_be_bytes());
            }

            #[inline]
            fn take(input: &mut Bytes) -> Result<Self, WireError> {
                input.$get().map_err(|_| WireError::Truncated)
            }
        }
    )*};
}

integer! {
    u8: try_get_u8;
    i32: try_get_i32;
    i64: try_get_i64;
    u64: try_get_u64;
}

impl Jute for bool {
    fn put(&self, output: &mut BytesMut) {
        u8::from(*self).put(output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        Ok(u8::take(input)? != 0)
    }
}

/// Reads a length and checks it against what is left, so nothing is allocated on a peer's word.
fn take_length(input: &mut Bytes) -> Result<Option<usize>, WireError> {
    match i32::take(input)? {
        -1 => Ok(None),
        length if length < 0 => Err(WireError::Length(length)),
        length if length as usize > input.len() => Err(WireError::Truncated),
        length => Ok(Some(length as usize)),
    }
}

pub(crate) fn put_items<T: Jute>(items: &[T], output: &mut BytesMut) {
    (items.len() as i32).put(output);
    items.iter().for_each(|item| item.put(output));
}

pub(crate) fn put_slice(bytes: &[u8], output: &mut BytesMut) {
    (bytes.len() as i32).put(output);
    output.extend_from_slice(bytes);
}

impl Jute for Option<Bytes> {
    fn put(&self, output: &mut BytesMut) {
        match self {
            Some(bytes) => put_slice(bytes, output),
            None => (-1i32).put(output),
        }
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        Ok(take_length(input)?.map(|length| input.split_to(length)))
    }
}

impl Jute for Bytes {
    fn put(&self, output: &mut BytesMut) {
        put_slice(self, output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        Ok(take::<Option<Bytes>>(input)?.unwrap_or_default())
    }
}

impl Jute for String {
    fn put(&self, output: &mut BytesMut) {
        put_slice(self.as_bytes(), output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        let length = take_length(input)?.unwrap_or(0);
        let text = str::from_utf8(&input[..length]).map_err(|_| WireError::Text)?;
        let text = text.to_owned();
        input.advance(length);
        Ok(text)
    }
}

/// A part of an identity. Nearly every access list names `world:anyone`, which needs no copy.
impl Jute for Cow<'static, str> {
    fn put(&self, output: &mut BytesMut) {
        put_slice(self.as_bytes(), output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        let word = match &input[..] {
            [0, 0, 0, 5, b'w', b'o', b'r', b'l', b'd', ..] => "world",
            [0, 0, 0, 6, b'a', b'n', b'y', b'o', b'n', b'e', ..] => "anyone",
            _ => return String::take(input).map(Cow::Owned),
        };
        input.advance(4 + word.len());
        Ok(word.into())
    }
}

impl<T: Jute> Jute for Vec<T> {
    fn put(&self, output: &mut BytesMut) {
        put_items(self, output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        let count = take_length(input)?.unwrap_or(0);
        let mut items = Vec::with_capacity(count.min(64));
        for _ in 0..count {
            items.push(T::take(input)?);
        }
        Ok(items)
    }
}

/// Gives a struct the jute form of its fields, in the order named.
macro_rules! record {
    ($name:ty { $($field:ident),* $(,)? }) => {
        impl $crate::wire::Jute for $name {
            fn put(&self, output: &mut bytes::BytesMut) {
                $($crate::wire::Jute::put(&self.$field, output);)*
            }

            fn take(input: &mut bytes::Bytes) -> Result<Self, $crate::wire::WireError> {
                Ok(Self { $($field: $crate::wire::take(input)?),* })
            }
        }
    };
}
pub(crate) use record;

/// Writes several values in turn.
macro_rules! put {
    ($output:expr; $($value:expr),*) => {{
        $($value.put($output);)*
    }};
}
pub(crate) use put;

/// Appends one frame: the length of what `write` appends, then that.
pub(crate) fn put_frame(output: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = output.len();
    0i32.put(output);
    write(output);
    let length = (output.len() - start - 4) as i32;
    output[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Removes the first frame, once all of it has arrived. An oversized one is refused from its length.
pub(crate) fn take_frame(input: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, WireError> {
    let Some(prefix) = input.first_chunk() else {
        return Ok(None);
    };
    let stated = i32::from_be_bytes(*prefix);
    let length = usize::try_from(stated)
        .ok()
        .filter(|length| *length <= limit)
        .ok_or(WireError::Length(stated))?;
    if input.len() < 4 + length {
        return Ok(None);
    }
    input.advance(4);
    Ok(Some(input.split_to(length).freeze()))
}
