//! The text of a clock, which a client hands back with its write: `ACTOR:COUNTER,…`, with the
//! actors in hex.

use bytes::Bytes;

use super::object::Clock;
use crate::resp::Digits;

pub(super) fn write(clock: &Clock) -> Bytes {
    let mut text = Vec::with_capacity(24 * clock.0.len());
    for &(actor, counter) in &clock.0 {
        text.extend_from_slice(&Digits::of::<16>(actor));
        text.push(b':');
        text.extend_from_slice(&Digits::of::<10>(counter));
        text.push(b',');
    }
    text.pop();
    text.into()
}

pub(super) fn read(context: &[u8]) -> Option<Clock> {
    let mut pairs = Vec::with_capacity(context.len() / 16);
    for pair in context.split_inclusive(|it| *it == b',') {
        let pair = pair.strip_suffix(b",").unwrap_or(pair);
        let (actor, counter) = pair.split_at(pair.iter().position(|it| *it == b':')?);
        // Half the range, so that counting on from it cannot overflow.
        let counter = number::<10>(&counter[1..]).filter(|it| i64::try_from(*it).is_ok())?;
        pairs.push((number::<16>(actor)?, counter));
    }
    Some(pairs.into())
}

fn number<const RADIX: u32>(digits: &[u8]) -> Option<u64> {
    let append = |number: u64, digit: &u8| {
        let digit = char::from(*digit).to_digit(RADIX)?;
        number.checked_mul(RADIX.into())?.checked_add(digit.into())
    };
    (digits.iter().try_fold(0, append)).filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_may_name_its_actors_in_any_order() {
        let clock = read(b"ffffffffffffffff:10,0:0,a:1,a:2").unwrap();
        assert_eq!(write(&clock), "0:0,a:2,ffffffffffffffff:10");
        assert_eq!(write(&read(b"").unwrap()), "");
    }

    #[test]
    fn a_mistyped_context_is_refused() {
        for context in ["7", "7:", "7:x", "z:1", "7:-1", "7:18446744073709551615"] {
            assert_eq!(read(context.as_bytes()), None, "{context}");
        }
    }
}
