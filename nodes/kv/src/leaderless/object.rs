//! All that is known of one key, and how two such copies become one.
//!
//! With `wall-clock` and `logical` versions an object has at most one version and no clock, and
//! the greater stamp wins. With `vector` versions it is a dotted version vector: the clock covers
//! every write that the copy has seen, so a version that one copy covers and does not hold has
//! been replaced. Either merge is commutative, associative and idempotent, which is why replicas
//! converge whatever the order of their messages.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Versions, context};
use crate::{command::Form, resp::Reply};

/// Names one write. No two writes have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// The greater one is the later.
    pub counter: u64,
    /// Who counted.
    pub actor: u64,
}

/// What a client wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// Microseconds since 1970, by the coordinating node's clock. Only `wall-clock` versions let it
    /// decide what is kept.
    pub written_at: u64,
}

/// Each actor in order, and the highest of its counters that was seen, along with all below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>")]
pub struct Clock(pub Vec<(u64, u64)>);

impl From<Vec<(u64, u64)>> for Clock {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        match pairs.is_sorted_by(|one, next| one.0 < next.0) {
            true => Self(pairs),
            false => Self(Vec::from_iter(BTreeMap::from_iter(pairs))),
        }
    }
}

impl Clock {
    fn find(&self, actor: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&actor, |it| it.0)
    }

    fn covers(&self, stamp: Stamp) -> bool {
        (self.find(stamp.actor)).is_ok_and(|it| self.0[it].1 >= stamp.counter)
    }

    fn includes(&self, other: &Self) -> bool {
        let mut own = self.0.iter();
        (other.0.iter()).all(|theirs| own.any(|it| it.0 == theirs.0 && it.1 >= theirs.1))
    }

    fn counter_mut(&mut self, actor: u64) -> &mut u64 {
        let position = self.find(actor).unwrap_or_else(|position| {
            self.0.insert(position, (actor, 0));
            position
        });
        &mut self.0[position].1
    }

    fn absorb(&mut self, other: &Self) {
        if self.includes(other) {
            return;
        }
        // Inserting each in its place would take quadratic time for a long context.
        self.0.extend_from_slice(&other.0);
        self.0.sort_by_key(|&(actor, counter)| (actor, !counter));
        self.0.dedup_by_key(|it| it.0);
    }
}

/// What an [`Object`] is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    /// The writes that it has seen. Empty without version vectors.
    pub clock: Clock,
    /// The versions that nothing has replaced, sorted by stamp.
    pub siblings: Vec<(Stamp, Content)>,
}

/// One copy of a key, cheap to clone. The default is a key that was never written.
#[derive(Clone, Debug, Default)]
pub struct Object(Option<Arc<Parts>>);

impl From<Parts> for Object {
    fn from(parts: Parts) -> Self {
        Self(Some(Arc::new(parts)))
    }
}

impl Deref for Object {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        static NOTHING: Parts = Parts {
            clock: Clock(Vec::new()),
            siblings: Vec::new(),
        };
        self.0.as_deref().unwrap_or(&NOTHING)
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<Parts>(&**self, &**other) || **self == **other
    }
}

impl Eq for Object {}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Parts::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Parts::deserialize(deserializer).map(Self::from)
    }
}

impl Object {
    /// One version, for the greater stamp to win.
    pub fn single(stamp: Stamp, content: Content) -> Self {
        Self::from(Parts {
            clock: Clock::default(),
            siblings: vec![(stamp, content)],
        })
    }

    /// Its parts, to be changed. Its clones stay as they are.
    pub fn parts_mut(&mut self) -> &mut Parts {
        Arc::make_mut(self.0.get_or_insert_default())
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
        if self.includes(&other) {
            return;
        }
        if other.includes(self) {
            *self = other;
        } else {
            let Parts { clock, siblings } = self.parts_mut();
            siblings.retain(|(stamp, _)| !other.has_replaced(*stamp));
            let theirs = (other.siblings.iter()).filter(|(stamp, _)| !clock.covers(*stamp));
            siblings.extend(theirs.cloned());
            siblings.sort_by_key(|(stamp, _)| *stamp);
            clock.absorb(&other.clock);
        }
    }

    fn has_replaced(&self, stamp: Stamp) -> bool {
        self.clock.covers(stamp) && self.siblings.iter().all(|(it, _)| *it != stamp)
    }

    /// Whether merging `other` into this version vector would change nothing.
    fn includes(&self, other: &Self) -> bool {
        self.clock.includes(&other.clock)
            && (other.siblings.iter()).all(|(stamp, _)| self.clock.covers(*stamp))
            && !(self.siblings.iter()).any(|(stamp, _)| other.has_replaced(*stamp))
    }

    /// Adds a version in place of those that `context` covers.
    ///
    /// A counter speaks for all the actor's earlier ones. So `actor` must belong to this one copy,
    /// which has then seen them all, and the whole copy must travel, never the new version alone.
    pub(super) fn supersede(&mut self, context: &Clock, actor: u64, content: Content) {
        let Parts { clock, siblings } = self.parts_mut();
        siblings.retain(|(stamp, _)| !context.covers(*stamp));
        clock.absorb(context);
        let counter = clock.counter_mut(actor);
        *counter = counter.saturating_add(1);
        let counter = *counter;
        siblings.push((Stamp { counter, actor }, content));
        siblings.sort_by_key(|(stamp, _)| *stamp);
    }

    /// Equal for equal copies of `key`, and 0 for a key that was never written.
    pub(super) fn digest(&self, key: &[u8]) -> u64 {
        if self.siblings.is_empty() && self.clock.0.is_empty() {
            return 0;
        }
        let stamps = self.siblings.iter().map(|(it, _)| (it.actor, it.counter));
        let clock = self.clock.0.iter().map(|&(actor, n)| (actor, !n));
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
        let contents = self.siblings.iter().map(|(_, it)| it);
        let contents = contents.filter_map(|it| Some((it.written_at, it.value.as_ref()?)));
        match form {
            Form::Value => Reply::Value(contents.max_by_key(|it| it.0).map(|it| it.1.clone())),
            Form::Exists => Reply::Integer(self.values().next().is_some().into()),
            Form::Versions => {
                let mut contents = Vec::from_iter(contents);
                contents.sort_by_key(|it| it.0);
                let values = contents.iter().map(|it| it.1.clone());
                Reply::Values(
                    [context::write(&self.clock)]
                        .into_iter()
                        .chain(values)
                        .collect(),
                )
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
        let saw_a = context::read(&context::write(&copy.clock)).unwrap();
        copy.supersede(&saw_a, 7, content("b"));
        copy.supersede(&saw_a, 7, content("c"));
        let expected = ["7:3", "b", "c"].map(Bytes::from).to_vec();
        assert_eq!(copy.to_reply(Form::Versions), Reply::Values(expected));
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
