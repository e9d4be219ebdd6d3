//! Pairs the brokers' responses with their requests.

use std::collections::{BTreeMap, VecDeque};

use caplab_env::ConnectionId;
use caplab_kafka::messages::{
    OffsetCommitRequest, ProduceRequest, ProduceResponse,
    produce_response::PartitionProduceResponse,
};
use caplab_stream::reports::{Key, Message, View};
use rustc_hash::FxHashMap;

use super::World;

/// What a judge has noted of each request that is still unanswered.
#[derive(Clone)]
pub(super) struct Calls<T> {
    open: FxHashMap<(usize, ConnectionId), VecDeque<(i32, T)>>,
    /// Emptied queues, which save the next request an allocation.
    spare: Vec<VecDeque<(i32, T)>>,
}

impl<T> Default for Calls<T> {
    fn default() -> Self {
        Self {
            open: FxHashMap::default(),
            spare: Vec::new(),
        }
    }
}

impl<T> Calls<T> {
    pub(super) fn open(&mut self, host: usize, request: &Message, note: T) {
        let queue = self.open.entry((host, request.connection));
        let queue = queue.or_insert_with(|| self.spare.pop().unwrap_or_default());
        queue.push_back((request.correlation, note));
    }

    pub(super) fn close(&mut self, host: usize, response: &Message) -> Option<T> {
        let queue = self.open.get_mut(&(host, response.connection))?;
        let (_, note) = queue.pop_front_if(|it| it.0 == response.correlation)?;
        if queue.is_empty() {
            self.spare
                .extend(self.open.remove(&(host, response.connection)));
        }
        Some(note)
    }

    /// A new process numbers its connections afresh.
    pub(super) fn forget(&mut self, host: usize) {
        self.open.retain(|it, _| it.0 != host);
    }
}

/// Each batch of `request`, with its partition if there is one.
pub(super) fn batches<'a>(
    world: &'a World,
    request: &'a ProduceRequest,
) -> impl Iterator<Item = (Option<Key>, &'a [u8])> {
    request.topic_data.iter().flat_map(|topic| {
        topic.partition_data.iter().map(|it| {
            let batch = it.records.as_deref().unwrap_or_default();
            (world.key(&topic.name, it.index), batch)
        })
    })
}

/// The answer to each of those, in the same order.
pub(super) fn receipts(
    response: &ProduceResponse,
) -> impl Iterator<Item = &PartitionProduceResponse> {
    (response.responses.iter()).flat_map(|it| &it.partition_responses)
}

/// The offsets that `request` commits in the topics that `view` has.
pub(super) fn offsets(view: &View, request: &OffsetCommitRequest) -> BTreeMap<Key, i64> {
    let all = request.topics.iter().flat_map(|wanted| {
        wanted.partitions.iter().filter_map(|it| {
            let topic = *view.state.topics.get(wanted.name.as_str())?;
            let partition = it.partition_index;
            Some((Key { topic, partition }, it.committed_offset))
        })
    });
    all.collect()
}
