//! Changes to several keys that take effect together or not at all. Primary mode only.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The longest encoded [`Transaction`].
pub const MAX_TRANSACTION_BYTES: usize = 2 << 20;

/// Conditions, and the changes to make if all of them hold. It travels and is logged in postcard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub(crate) conditions: Vec<(Bytes, Option<Bytes>)>,
    pub(crate) steps: Vec<Step>,
}

/// The primary's log stores these, so variants are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    Set(Bytes, Bytes),
    Delete(Bytes),
    Add {
        key: Bytes,
        counts: Vec<(Bytes, u64)>,
        most_members: u64,
    },
    Forget {
        key: Bytes,
        member: Bytes,
    },
}

impl Step {
    pub(crate) fn key(&self) -> &Bytes {
        let (Self::Set(key, _)
        | Self::Delete(key)
        | Self::Add { key, .. }
        | Self::Forget { key, .. }) = self;
        key
    }
}

impl Transaction {
    /// The member of a full tally that counts all newcomers.
    pub const OTHER: &str = "(other)";

    /// Demands that `key` has this value, or none.
    pub fn require(&mut self, key: impl Into<Bytes>, value: Option<Bytes>) {
        self.conditions.push((key.into(), value));
    }

    /// Sets `key`.
    pub fn set(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) {
        self.steps.push(Step::Set(key.into(), value.into()));
    }

    /// Deletes the value or the tally at `key`.
    pub fn delete(&mut self, key: impl Into<Bytes>) {
        self.steps.push(Step::Delete(key.into()));
    }

    /// Adds to members of the tally at `key`, which Redis's tools read as a sorted set. Once it
    /// has `most_members`, newcomers count under [`OTHER`](Self::OTHER), so that it stays bounded
    /// and each named count stays exact.
    pub fn add(
        &mut self,
        key: impl Into<Bytes>,
        counts: impl IntoIterator<Item = (impl Into<Bytes>, u64)>,
        most_members: u64,
    ) {
        let counts: Vec<_> = counts.into_iter().map(|(it, n)| (it.into(), n)).collect();
        if !counts.is_empty() {
            let key = key.into();
            self.steps.push(Step::Add {
                key,
                counts,
                most_members,
            });
        }
    }

    /// Takes `member` out of the tally at `key`.
    pub fn forget(&mut self, key: impl Into<Bytes>, member: impl Into<Bytes>) {
        let (key, member) = (key.into(), member.into());
        self.steps.push(Step::Forget { key, member });
    }

    /// What it demands of `key`, if anything: a value, or that there is none.
    pub fn required(&self, key: &str) -> Option<Option<&Bytes>> {
        let condition = self.conditions.iter().find(|it| it.0 == key);
        condition.map(|it| it.1.as_ref())
    }

    /// The last value that it sets `key` to.
    pub fn value_set(&self, key: &str) -> Option<&Bytes> {
        self.steps.iter().rev().find_map(|step| match step {
            Step::Set(set, value) if set == key => Some(value),
            _ => None,
        })
    }

    /// How much it adds to `member` of the tally at `key`.
    pub fn added(&self, key: &str, member: &str) -> u64 {
        let counts = self.steps.iter().flat_map(|step| match step {
            Step::Add { counts, .. } if step.key() == key => &counts[..],
            _ => &[],
        });
        counts.filter(|it| it.0 == member).map(|it| it.1).sum()
    }
}
