//! Counts by member, which are read as Redis's sorted sets are.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Transaction, command::Query, resp::Reply};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally(BTreeMap<Box<[u8]>, u64>);

impl Tally {
    pub(super) fn add(&mut self, member: &[u8], step: u64, most_members: u64) {
        let count = match self.0.len() as u64 >= most_members {
            _ if let Some(count) = self.0.get_mut(member) => count,
            true => self
                .0
                .entry(Transaction::OTHER.as_bytes().into())
                .or_default(),
            false => self.0.entry(member.into()).or_default(),
        };
        *count = count.saturating_add(step);
    }

    /// Gives whether any member is left.
    pub(super) fn forget(&mut self, member: &[u8]) -> bool {
        self.0.remove(member);
        !self.0.is_empty()
    }

    pub(super) fn answer(&self, query: &Query) -> Reply {
        let (first, last, descending, with_counts) = match *query {
            Query::Size => return Reply::Integer(self.0.len() as i64),
            Query::Count(ref member) => {
                let count = self.0.get(&**member).copied();
                return count.map_or(Reply::Value(None), Reply::Score);
            }
            Query::Ranks {
                first,
                last,
                descending,
                with_counts,
            } => (first, last, descending, with_counts),
        };
        // Counting is frequent and reading rare, so the order is made only here.
        let mut ranked: Vec<_> = self.0.iter().collect();
        ranked.sort_by_key(|(_, count)| **count);
        if descending {
            ranked.reverse();
        }
        let size = ranked.len() as i64;
        let from_start = |rank: i64| if rank < 0 { rank + size } else { rank };
        let [first, end] = [from_start(first), from_start(last).saturating_add(1)];
        let [first, end] = [first, end].map(|it| it.clamp(0, size) as usize);
        let rows = ranked[first..end.max(first)].iter();
        let rows = rows.map(|(member, count)| (Bytes::copy_from_slice(member), **count));
        match with_counts {
            true => Reply::Scores(rows.collect()),
            false => Reply::Values(rows.map(|(member, _)| member).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;
    use crate::resp::{Version, encode_strings};

    #[test]
    fn a_full_tally_keeps_its_members_exact_and_ranks_as_redis_does() {
        let mut tally = Tally::default();
        for (member, step) in [("a", 2), ("b", 1), ("c", 2), ("d", 4), ("b", 9), ("e", 1)] {
            tally.add(member.as_bytes(), step, 3);
        }
        for (first, last, descending, with_counts, words) in [
            (0, -1, true, true, "b 10 (other) 5 c 2 a 2"),
            (0, 1, false, false, "a c"),
            (-2, i64::MAX, false, false, "(other) b"),
            (i64::MIN, 0, true, false, "b"),
            (3, 1, true, false, ""),
        ] {
            let ranks = Query::Ranks {
                first,
                last,
                descending,
                with_counts,
            };
            let (mut sent, mut expected) = (BytesMut::new(), BytesMut::new());
            tally.answer(&ranks).encode(Version::Two, &mut sent);
            encode_strings(&mut expected, &Vec::from_iter(words.split_whitespace()));
            assert_eq!(sent, expected);
        }
        assert_eq!(tally.answer(&Query::Count("d".into())), Reply::Value(None));
    }
}
