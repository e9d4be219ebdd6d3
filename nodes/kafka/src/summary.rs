//! What reports say of messages that hold record batches: the names of the records' values.

use std::any::Any;

use caplab_env::summary::{carried, joined};
use kafka_protocol::messages::{FetchResponse, ProduceRequest};

use crate::batch::{self, Batch};

/// No summary has room for more names than this.
const MOST_NAMES: usize = 4_000;

/// Of the batches that lie end to end in each of `parts`. Compressed ones are left out.
pub fn batches<'a>(parts: impl IntoIterator<Item = &'a bytes::Bytes>) -> String {
    let all = parts
        .into_iter()
        .flat_map(|it| batch::batches(it))
        .flatten();
    let plain = all.filter(|it| !it.header().is_compressed());
    let records = plain.flat_map(Batch::records).flatten().flatten();
    let values = records.filter_map(|it| it.value);
    joined(values.take(MOST_NAMES).map(carried))
}

/// Of a request or a response. It is empty for one that holds no records.
pub fn message(message: &dyn Any) -> String {
    if let Some(request) = message.downcast_ref::<ProduceRequest>() {
        let partitions = request.topic_data.iter().flat_map(|it| &it.partition_data);
        batches(partitions.flat_map(|it| &it.records))
    } else if let Some(response) = message.downcast_ref::<FetchResponse>() {
        let partitions = response.responses.iter().flat_map(|it| &it.partitions);
        batches(partitions.flat_map(|it| &it.records))
    } else {
        String::new()
    }
}
