//! RESP, the Redis wire protocol. Its versions 2 and 3 differ only in how replies are written.
//!
//! A request is a flat array of strings, or a line of words as typed into a terminal. Nothing
//! nests and every length is checked before its bytes are waited for, so a peer can cost no more
//! than the limit that the caller gives.

use std::{borrow::Cow, ops::Deref};

use bytes::{Buf, Bytes, BytesMut};

/// The most strings in a request.
pub(crate) const MAX_STRINGS: usize = 16 << 10;
/// Each replica limits a key's siblings, but their merged copies can have more.
const MAX_REPLY_STRINGS: usize = 1 << 16;
/// The longest line: a length, a status, an error or a typed command.
const MAX_LINE: usize = 16 << 10;

/// Bytes that end their connection.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProtocolError {
    #[error("a line is longer than {MAX_LINE} bytes")]
    LongLine,
    #[error("a length is not a number")]
    BadLength,
    #[error("more than {MAX_STRINGS} arguments")]
    TooManyStrings,
    #[error("a message is longer than {0} bytes")]
    TooLong(usize),
    #[error("expected a string, as in $3\\r\\nGET\\r\\n")]
    NotAString,
    #[error("quotes work only in the array form, as redis-cli sends it")]
    Quoted,
    #[error("this port speaks RESP, not HTTP")]
    Http,
    #[error("the input ends within a command")]
    Unfinished,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Version {
    #[default]
    Two = 2,
    Three = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Status(Cow<'static, str>),
    Error(String),
    Integer(i64),
    Value(Option<Bytes>),
    Values(Vec<Bytes>),
    Array(Vec<Reply>),
    /// What `EXEC` gives when a watched key has changed.
    NoArray,
    Map(Vec<(&'static str, Reply)>),
    Score(u64),
    /// Members with their scores.
    Scores(Vec<(Bytes, u64)>),
}

impl Reply {
    pub(crate) const OK: Self = Self::Status(Cow::Borrowed("OK"));

    /// The command is wrong, and had no effect.
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Error(format!("ERR {cause}"))
    }

    /// The command had no effect, and may work later or on another server.
    pub(crate) fn try_again(cause: impl std::fmt::Display) -> Self {
        Self::Error(format!("TRYAGAIN {cause}"))
    }

    /// The write may or may not take effect.
    pub(crate) fn unknown(cause: impl std::fmt::Display) -> Self {
        Self::Error(format!("UNKNOWN {cause}; the write may still take effect"))
    }

    pub(crate) fn text(text: impl Into<Bytes>) -> Self {
        Self::Value(Some(text.into()))
    }

    pub(crate) fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    pub(crate) fn encode(&self, version: Version, out: &mut BytesMut) {
        let is_three = version == Version::Three;
        match self {
            Self::Status(text) => line(out, b'+', text.as_bytes()),
            Self::Error(text) => line(out, b'-', text.replace(['\r', '\n'], " ").as_bytes()),
            Self::Integer(number) => line(out, b':', number.to_string().as_bytes()),
            Self::Value(None) | Self::NoArray if is_three => line(out, b'_', b""),
            Self::Value(None) => line(out, b'$', b"-1"),
            Self::NoArray => line(out, b'*', b"-1"),
            Self::Value(Some(value)) => string(out, value),
            Self::Values(values) => encode_strings(out, values),
            Self::Array(replies) => {
                begin_array(out, replies.len());
                replies.iter().for_each(|it| it.encode(version, out));
            }
            Self::Map(entries) => {
                match is_three {
                    true => count(out, b'%', entries.len()),
                    false => begin_array(out, 2 * entries.len()),
                }
                for (name, value) in entries {
                    string(out, name.as_bytes());
                    value.encode(version, out);
                }
            }
            Self::Score(score) if is_three => line(out, b',', &Digits::of::<10>(*score)),
            Self::Score(score) => string(out, &Digits::of::<10>(*score)),
            Self::Scores(rows) => {
                begin_array(out, if is_three { 1 } else { 2 } * rows.len());
                for (member, score) in rows {
                    if is_three {
                        begin_array(out, 2);
                    }
                    string(out, member);
                    Self::Score(*score).encode(version, out);
                }
            }
        }
    }
}

/// Appends the head of an array, which `length` replies must follow.
pub(crate) fn begin_array(out: &mut BytesMut, length: usize) {
    count(out, b'*', length);
}

/// A number as text, at a fraction of what `format!` costs.
pub(crate) struct Digits {
    buffer: [u8; 20],
    start: usize,
}

impl Digits {
    /// `RADIX` is from 10 to 16.
    pub(crate) fn of<const RADIX: u64>(mut number: u64) -> Self {
        let (mut buffer, mut start) = ([0; 20], 20);
        loop {
            start -= 1;
            buffer[start] = b"0123456789abcdef"[(number % RADIX) as usize];
            number /= RADIX;
            if number == 0 {
                return Self { buffer, start };
            }
        }
    }
}

impl Deref for Digits {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

fn line(out: &mut BytesMut, mark: u8, content: &[u8]) {
    out.extend_from_slice(&[mark]);
    out.extend_from_slice(content);
    out.extend_from_slice(b"\r\n");
}

fn count(out: &mut BytesMut, mark: u8, count: usize) {
    line(out, mark, &Digits::of::<10>(count as u64));
}

fn string(out: &mut BytesMut, content: &[u8]) {
    count(out, b'$', content.len());
    out.extend_from_slice(content);
    out.extend_from_slice(b"\r\n");
}

/// Appends an array of strings, which is the form of every request.
pub(crate) fn encode_strings(out: &mut BytesMut, strings: &[impl AsRef<[u8]>]) {
    begin_array(out, strings.len());
    for content in strings {
        string(out, content.as_ref());
    }
}

/// Takes the first request out of `inbox`, if all of it has arrived. A blank line has no words.
pub(crate) fn decode_request(
    inbox: &mut BytesMut,
    limit: usize,
) -> Result<Option<Vec<Bytes>>, ProtocolError> {
    decode(inbox, limit, |reader| match reader.line()? {
        [b'*', count @ ..] => reader.strings(count, MAX_STRINGS),
        // A web page can make a browser post to this port, and its body would run as commands.
        typed if typed.ends_with(b" HTTP/1.1") => Err(ProtocolError::Http.into()),
        typed if typed.contains(&b'"') || typed.contains(&b'\'') => {
            Err(ProtocolError::Quoted.into())
        }
        typed => {
            let words = typed.split(u8::is_ascii_whitespace);
            let words = words.filter(|word| !word.is_empty());
            Ok(words.map(Bytes::copy_from_slice).collect())
        }
    })
}

/// Takes the first flat version 2 reply out of `inbox`, if all of it has arrived.
pub(crate) fn decode_reply(
    inbox: &mut BytesMut,
    limit: usize,
) -> Result<Option<Reply>, ProtocolError> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    decode(inbox, limit, |reader| {
        Ok(match reader.line()? {
            b"+OK" => Reply::OK,
            b"$-1" => Reply::Value(None),
            [b'+', status @ ..] => Reply::Status(text(status).into()),
            [b'-', error @ ..] => Reply::Error(text(error)),
            [b':', digits @ ..] => Reply::Integer(number(digits)?),
            [b'$', length @ ..] => {
                Reply::Value(Some(Bytes::copy_from_slice(reader.content(length)?)))
            }
            [b'*', count @ ..] => Reply::Values(reader.strings(count, MAX_REPLY_STRINGS)?),
            _ => return Err(ProtocolError::NotAString.into()),
        })
    })
}

enum Stop {
    Incomplete,
    Error(ProtocolError),
}

impl From<ProtocolError> for Stop {
    fn from(error: ProtocolError) -> Self {
        Self::Error(error)
    }
}

fn decode<T>(
    inbox: &mut BytesMut,
    limit: usize,
    parse: impl FnOnce(&mut Reader) -> Result<T, Stop>,
) -> Result<Option<T>, ProtocolError> {
    if inbox.is_empty() {
        return Ok(None);
    }
    let mut reader = Reader {
        bytes: inbox,
        position: 0,
        limit,
    };
    match parse(&mut reader) {
        Ok(message) => {
            inbox.advance(reader.position);
            Ok(Some(message))
        }
        Err(Stop::Incomplete) => Ok(None),
        Err(Stop::Error(error)) => Err(error),
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Result<T, ProtocolError> {
    let parsed = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
    parsed.ok_or(ProtocolError::BadLength)
}

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
    limit: usize,
}

impl<'a> Reader<'a> {
    fn line(&mut self) -> Result<&'a [u8], Stop> {
        let rest = &self.bytes[self.position..];
        let Some(length) = rest.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
            let too_long = rest.len() >= MAX_LINE;
            return Err(match too_long {
                true => ProtocolError::LongLine.into(),
                false => Stop::Incomplete,
            });
        };
        self.position += length + 1;
        let line = &rest[..length];
        Ok(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn content(&mut self, length: &[u8]) -> Result<&'a [u8], Stop> {
        let end = self.position.saturating_add(number(length)?);
        if end > self.limit {
            return Err(ProtocolError::TooLong(self.limit).into());
        }
        let content = self.bytes.get(self.position..end + 2);
        let content = content.ok_or(Stop::Incomplete)?.strip_suffix(b"\r\n");
        self.position = end + 2;
        Ok(content.ok_or(ProtocolError::NotAString)?)
    }

    /// The strings are copied, and only once all are there: a stored slice would pin the buffer.
    fn strings(&mut self, count: &[u8], most: usize) -> Result<Vec<Bytes>, Stop> {
        let count: usize = number(count)?;
        if count > most {
            return Err(ProtocolError::TooManyStrings.into());
        }
        let mut strings = Vec::with_capacity(count.min(8));
        for _ in 0..count {
            strings.push(match self.line()? {
                [b'$', length @ ..] => self.content(length)?,
                _ => return Err(ProtocolError::NotAString.into()),
            });
        }
        Ok(strings.into_iter().map(Bytes::copy_from_slice).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn request(bytes: &[u8]) -> Result<Option<Vec<Bytes>>, ProtocolError> {
        decode_request(&mut bytes.into(), 100)
    }

    #[test]
    fn a_typed_line_reads_as_the_array_does() {
        let expected = request(b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n").unwrap();
        assert_eq!(expected, Some(vec!["GET".into(), "a".into()]));
        for typed in ["GET a\r\n", " GET \t a \n"] {
            assert_eq!(request(typed.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn mistakes_are_refused_without_waiting_for_more() {
        for (bytes, error) in [
            (&b"*1\r\n$101\r\n"[..], ProtocolError::TooLong(100)),
            (
                b"*1\r\n$18446744073709551615\r\n",
                ProtocolError::TooLong(100),
            ),
            (b"*16385\r\n", ProtocolError::TooManyStrings),
            (b"*1\r\n$-1\r\n", ProtocolError::BadLength),
            (b"*1\r\n*1\r\n", ProtocolError::NotAString),
            (b"*1\r\n$1\r\nabc", ProtocolError::NotAString),
            (b"SET a \"b c\"\r\n", ProtocolError::Quoted),
            (b"POST / HTTP/1.1\r\n", ProtocolError::Http),
            (&[b'a'; MAX_LINE], ProtocolError::LongLine),
        ] {
            assert_eq!(request(bytes), Err(error));
        }
    }

    #[test]
    fn an_error_stays_one_line() {
        let mut out = BytesMut::new();
        Reply::invalid("a\r\n+OK").encode(Version::Two, &mut out);
        assert_eq!(out, "-ERR a  +OK\r\n");
    }

    #[test]
    fn each_version_has_its_own_nulls_maps_and_scores() {
        let reply = Reply::Array(vec![
            Reply::Value(None),
            Reply::NoArray,
            Reply::Map(vec![("a", Reply::Integer(1))]),
            Reply::Scores(vec![("m".into(), 7)]),
        ]);
        for (version, lines) in [
            (Version::Two, "*4 $-1 *-1 *2 $1 a :1 *2 $1 m $1 7 "),
            (Version::Three, "*4 _ _ %1 $1 a :1 *1 *2 $1 m ,7 "),
        ] {
            let mut out = BytesMut::new();
            reply.encode(version, &mut out);
            assert_eq!(out, lines.replace(' ', "\r\n"));
        }
    }

    fn any_reply() -> impl Strategy<Value = Reply> {
        let bytes = || any::<Vec<u8>>().prop_map(Bytes::from);
        prop_oneof![
            "[A-Z]*".prop_map(|text| Reply::Status(text.into())),
            "[ -~]*".prop_map(Reply::Error),
            any::<i64>().prop_map(Reply::Integer),
            prop::option::of(bytes()).prop_map(Reply::Value),
            prop::collection::vec(bytes(), 0..4).prop_map(Reply::Values),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn replies_survive_any_split(sent in prop::collection::vec(any_reply(), 0..8), piece in 1..40usize) {
            let mut wire = BytesMut::new();
            sent.iter().for_each(|reply| reply.encode(Version::Two, &mut wire));
            let (mut inbox, mut received) = (BytesMut::new(), Vec::new());
            for bytes in wire.chunks(piece) {
                inbox.extend_from_slice(bytes);
                while let Some(reply) = decode_reply(&mut inbox, 4096).unwrap() {
                    received.push(reply);
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn any_bytes_are_consumed_awaited_or_refused(bytes in "([*$:+-][0-9-]{0,3}|\r\n|\n|[a-c ]){0,30}") {
            let mut inbox = BytesMut::from(bytes.as_bytes());
            match decode_request(&mut inbox, 100) {
                Ok(Some(_)) => prop_assert!(inbox.len() < bytes.len()),
                Ok(None) | Err(_) => prop_assert_eq!(inbox.len(), bytes.len()),
            }
        }
    }
}
