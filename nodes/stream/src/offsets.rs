//! The records of the offsets topic. They are stored in postcard, so no field or variant can be added
//! or moved within a format version.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant};
use caplab_kafka::batch::{Batch, Builder};
use serde::{Deserialize, Serialize};

use crate::cluster::Key;

/// The value of a record of the offsets topic, whose key is the group's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    Offsets(Vec<(Key, Commit)>),
    Generation(Generation),
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub(crate) number: i32,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    pub(crate) members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) profile: Profile,
    pub(crate) assignment: Bytes,
    #[serde(skip)]
    pub(crate) heard_at: Instant,
    /// Where its join or its sync waits, whichever the phase calls for.
    #[serde(skip)]
    pub(crate) waiting: Option<ConnectionId>,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// `group.instance.id`: a newcomer with the same takes this member's place.
    pub(crate) instance: Option<String>,
    pub(crate) client: String,
    pub(crate) host: String,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocol_type: String,
    /// The ways of assigning that it knows, best first, each with its subscription.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

impl Profile {
    pub(crate) fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|it| it.0 == protocol);
        found.map(|it| &it.1)
    }

    pub(crate) fn size(&self) -> usize {
        let sizes = self.protocols.iter().map(|it| it.0.len() + it.1.len());
        let instance = self.instance.as_ref().map_or(0, String::len);
        sizes.sum::<usize>() + instance + self.client.len() + self.protocol_type.len()
    }
}

pub(crate) fn encode(group: &str, entry: &Entry, timestamp: i64) -> Bytes {
    let value = postcard::to_stdvec(entry).expect("entries serialise");
    let mut batch = Builder::default();
    batch.push(timestamp, Some(group.as_bytes()), Some(&value));
    batch.finish(None)
}

pub(crate) fn decode(batch: &[u8]) -> Option<(&str, Entry, i64)> {
    let record = Batch::parse(batch).ok()?.records().ok()?.next()?.ok()?;
    let entry = postcard::from_bytes(record.value?).ok()?;
    Some((str::from_utf8(record.key?).ok()?, entry, record.timestamp))
}
