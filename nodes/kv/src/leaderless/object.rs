//! All that is known of one key, and how two such copies become one.
//!
//! With `wall-clock` and `logical` versions an object has at most one version and no clock, and
//! the greater stamp wins. With `vector` versions it is a dotted version vector: the clock covers
//! every write that the copy has seen, so a version that one copy covers and does not hold has
//! been replaced. Either merge is commutative, associative and idempotent, which is why replicas
//! converge whatever the order of their messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Versions;
use crate::{command::Form, resp::Reply};

/// Names one write. No two writes have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) counter: u64,
    pub(super) actor: u64,
}

/// What a client wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Content {
    /// `None` is a tombstone.
    pub(super) value: Option<Bytes>,
    /// Microseconds since 1970, by the coordinating node's clock. Only `wall-clock` versions let it
    /// decide what is kept.
    pub(super) written_at: u64,
}

/// For each actor, the highest of its counters that was seen, along with all below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Clock(pub(super) BTreeMap<u64, u64>);

impl Clock {
    fn covers(&self, stamp: Stamp) -> bool {
        self.0.get(&stamp.actor) >= Some(&stamp.counter)
    }

    fn absorb(&mut self, other: &Self) {
        for (&actor, &counter) in &other.0 {
            let known = self.0.entry(actor).or_default();
            *known = counter.max(*known);
        }
    }

    /// The text that a client hands back with its write: `ACTOR:COUNTER,…`.
    fn to_context(&self) -> Bytes {
        let pairs = self.0.iter();
        let pairs: Vec<_> = pairs.map(|(actor, n)| format!("{actor:x}:{n}")).collect();
        pairs.join(",").into()
    }

    pub(super) fn from_context(context: &[u8]) -> Option<Self> {
        let pairs = str::from_utf8(context).ok()?.split_terminator(',');
        let pairs = pairs.map(|pair| {
            let (actor, counter) = pair.split_once(':')?;
            // Half the range, so that counting on from it cannot overflow.
            let counter = counter.parse::<i64>().ok()?.try_into().ok()?;
            Some((u64::from_str_radix(actor, 16).ok()?, counter))
        });
        pairs.collect::<Option<_>>().map(Self)
    }
}

/// The default is a key that was never written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Object {
    pub(super) clock: Clock,
    /// The versions that nothing has replaced, sorted by stamp.
    pub(super) siblings: Vec<(Stamp, Content)>,
}

impl Object {
    /// One version, for the greater stamp to win.
    pub(super) fn single(stamp: Stamp, content: Content) -> Self {
        Self {
            clock: Clock::default(),
            siblings: vec![(stamp, content)],
        }
    }

    /// The greatest counter of its versions.
    pub(super) fn counter(&self) -> u64 {
        self.siblings.last().map_or(0, |(stamp, _)| stamp.counter)
    }

    pub(super) fn merge(&mut self, other: Self, versions: Versions) {
        if versions != Versions::Vector {
            let stamp = |object: &Self| object.siblings.last().map(|(stamp, _)| *stamp);
            if stamp(&other) > stamp(self) {
                *self = other;
            }
            return;
        }
        let is_kept_there = |stamp: &Stamp| other.siblings.iter().any(|(it, _)| it == stamp);
        self.siblings
            .retain(|(stamp, _)| !other.clock.covers(*stamp) || is_kept_there(stamp));
        let theirs = other.siblings.into_iter();
        self.siblings
            .extend(theirs.filter(|(stamp, _)| !self.clock.covers(*stamp)));
        self.siblings.sort_by_key(|(stamp, _)| *stamp);
        self.clock.absorb(&other.clock);
    }

    /// Adds a version in place of those that `context` covers.
    ///
    /// A counter speaks for all the actor's earlier ones. So `actor` must belong to this one copy,
    /// which has then seen them all, and the whole copy must travel, never the new version alone.
    pub(super) fn supersede(&mut self, context: &Clock, actor: u64, content: Content) {
        self.siblings.retain(|(stamp, _)| !context.covers(*stamp));
        self.clock.absorb(context);
        let counter = self.clock.0.entry(actor).or_default();
        *counter = counter.saturating_add(1);
        let counter = *counter;
        self.siblings.push((Stamp { counter, actor }, content));
        self.siblings.sort_by_key(|(stamp, _)| *stamp);
    }

    /// Equal for equal copies of `key`, and 0 for a key that was never written.
    pub(super) fn digest(&self, key: &[u8]) -> u64 {
        if self.siblings.is_empty() && self.clock.0.is_empty() {
            return 0;
        }
        let stamps = self.siblings.iter().map(|(it, _)| (it.actor, it.counter));
        let clock = self.clock.0.iter().map(|(&actor, &n)| (actor, !n));
        stamps.chain(clock).fold(xxh3_64(key), |digest, (a, b)| {
            let pair = u128::from(a) << 64 | u128::from(b);
            xxh3_64_with_seed(&pair.to_le_bytes(), digest)
        })
    }

    /// About the bytes that it takes in a record or a message.
    pub(super) fn size(&self) -> usize {
        let values: usize = self.values().map(Bytes::len).sum();
        values + 32 * self.siblings.len() + 16 * self.clock.0.len()
    }

    pub(super) fn sibling_count(&self) -> usize {
        self.siblings.len()
    }

    /// Whether the key was deleted, with no value left beside that.
    pub(super) fn is_tombstone(&self) -> bool {
        !self.siblings.is_empty() && self.values().next().is_none()
    }

    fn values(&self) -> impl Iterator<Item = &Bytes> {
        self.siblings.iter().filter_map(|(_, it)| it.value.as_ref())
    }

    /// A client that cannot merge siblings gets the value that was written last, which is also
    /// the last that others get. A value beats a concurrent delete.
    pub(super) fn to_reply(&self, form: Form) -> Reply {
        let mut contents: Vec<_> = self.siblings.iter().map(|(_, it)| it).collect();
        contents.sort_by_key(|it| it.written_at);
        let values = contents.iter().filter_map(|it| it.value.as_ref());
        let value = values.clone().next_back();
        match form {
            Form::Value => Reply::Value(value.cloned()),
            Form::Exists => Reply::Integer(value.is_some().into()),
            Form::Versions => {
                let context = std::iter::once(self.clock.to_context());
                Reply::Values(context.chain(values.cloned()).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn content(value: impl Into<Bytes>) -> Content {
        Content {
            value: Some(value.into()),
            written_at: 0,
        }
    }

    fn merged(first: &Object, second: &Object, versions: Versions) -> Object {
        let mut both = first.clone();
        both.merge(second.clone(), versions);
        both
    }

    fn elements(object: &Object) -> BTreeSet<u8> {
        object.values().flatten().copied().collect()
    }

    #[test]
    fn the_greater_stamp_wins_in_either_order() {
        let version = |counter, actor| Object::single(Stamp { counter, actor }, content("v"));
        for (older, newer) in [
            (version(1, 9), version(2, 1)),
            (version(2, 1), version(2, 2)),
        ] {
            assert_eq!(merged(&older, &newer, Versions::Logical), newer);
            assert_eq!(merged(&newer, &older, Versions::Logical), newer);
        }
    }

    #[test]
    fn a_write_replaces_what_it_saw_and_nothing_else() {
        let mut copy = Object::default();
        copy.supersede(&Clock::default(), 7, content("a"));
        let saw_a = Clock::from_context(&copy.clock.to_context()).unwrap();
        copy.supersede(&saw_a, 7, content("b"));
        copy.supersede(&saw_a, 7, content("c"));
        let expected = ["7:3", "b", "c"].map(Bytes::from).to_vec();
        assert_eq!(copy.to_reply(Form::Versions), Reply::Values(expected));
    }

    #[test]
    fn a_mistyped_context_is_refused() {
        for context in ["7", "7:x", "z:1", "7:-1", "7:18446744073709551615"] {
            assert_eq!(Clock::from_context(context.as_bytes()), None, "{context}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Clients read some replica, and much later add an element through another.
        #[test]
        fn vectors_converge_and_lose_no_update(steps in prop::collection::vec((0..3u8, 0..3usize, 0..3usize), 0..60)) {
            let (mut replicas, mut seen) = (<[Object; 3]>::default(), <[Object; 3]>::default());
            let mut added = BTreeSet::new();
            for (element, (what, one, other)) in (0u8..).zip(steps) {
                match what {
                    0 => seen[one] = replicas[other].clone(),
                    1 => replicas[one] = merged(&replicas[one], &replicas[other], Versions::Vector),
                    _ => {
                        let value: Vec<_> = elements(&seen[one]).into_iter().chain([element]).collect();
                        replicas[other].supersede(&seen[one].clock, other as u64, content(value));
                        added.insert(element);
                    }
                }
            }
            let [a, b, c] = &replicas;
            let join = |first: &Object, second: &Object| merged(first, second, Versions::Vector);
            let all = join(&join(a, b), c);
            prop_assert_eq!(&all, &join(&join(c, a), &join(b, c)));
            prop_assert_eq!(elements(&all), added);
            prop_assert_eq!(a.digest(b"k") == b.digest(b"k"), a == b);
        }
    }
}
