//! What a client is told of records, offsets and assignments is what the committed log has.

use caplab_kafka::{
    ResponseError, batch,
    messages::{
        FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetCommitRequest,
        OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, ProduceRequest,
        ProduceResponse, SyncGroupRequest, SyncGroupResponse, fetch_response::PartitionData,
    },
};
use caplab_stream::reports::{GroupEntry, Key, Message, Position, Report};

use super::{
    Event, Judge, Verdict, World,
    calls::{self, Calls},
    demand,
    groups::{entries, offset_in},
    lineage::{Lineage, digest, header, records_digest},
};

const ACKS_ALL: i16 = -1;
const LATEST: i64 = -1;

#[derive(Clone, Default)]
pub(super) struct Answers(Calls<(Message, Then)>);

/// How things stood when a request came.
#[derive(Clone, Default)]
struct Then {
    /// For a fetch: the end of the committed records in each of its partitions.
    ends: Vec<i64>,
    /// For a group: the end of the broker's log of the offsets topic, if it led that.
    groups: Option<Position>,
}

impl Judge for Answers {
    const NAME: &'static str = "answers-are-committed";
    const DEMAND: &'static str = "The records, offsets and assignments that clients are told of \
        are those in the committed log";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        let host = event.host;
        match event.now {
            Report::Starts { .. } => self.0.forget(host),
            Report::Takes { request, .. } => {
                if let Some(then) = Then::of(world, host, request) {
                    self.0.open(host, request, (request.clone(), then));
                }
            }
            Report::Answers(response) => {
                if let Some((request, then)) = self.0.close(host, response) {
                    return judge(world, host, &request, response, &then);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Then {
    /// `None` for a request that is not judged.
    fn of(world: &World, host: usize, request: &Message) -> Option<Self> {
        let mut then = Self::default();
        if let Some(fetch) = request.get::<FetchRequest>() {
            let end = |it: &Lineage| it.offset_after(it.committed);
            let lineages = wanted(world, fetch).map(|it| world.clean(it.0?));
            then.ends = lineages.map(|it| it.map_or(0, end)).collect();
        } else if let Some(produce) = request.get::<ProduceRequest>() {
            (produce.acks == ACKS_ALL).then_some(())?;
        } else if request.get::<ListOffsetsRequest>().is_none() {
            let is_judged = request.get::<OffsetCommitRequest>().is_some()
                || request.get::<OffsetFetchRequest>().is_some()
                || request.get::<SyncGroupRequest>().is_some();
            let key = is_judged.then(|| world.offsets_key())??;
            then.groups = world.led(host, key).map(|it| it.end);
        }
        Some(then)
    }
}

fn wanted<'a>(
    world: &'a World,
    fetch: &'a FetchRequest,
) -> impl Iterator<Item = (Option<Key>, i64)> {
    fetch.topics.iter().flat_map(|topic| {
        (topic.partitions.iter()).map(|it| (world.key(&topic.topic, it.partition), it.fetch_offset))
    })
}

fn judge(
    world: &World,
    host: usize,
    request: &Message,
    response: &Message,
    then: &Then,
) -> Verdict {
    if let Some((request, response)) = request.get().zip(response.get::<FetchResponse>()) {
        let parts = response.responses.iter().flat_map(|it| &it.partitions);
        let mut parts = wanted(world, request).zip(parts).zip(&then.ends);
        return parts.try_for_each(|(((key, offset), part), end)| {
            key.map_or(Ok(()), |key| fetched(world, key, offset, part, *end))
        });
    }
    if let Some((request, response)) = request.get().zip(response.get()) {
        return produced(world, request, response);
    }
    if let Some((request, response)) = request.get().zip(response.get()) {
        return listed(world, host, request, response);
    }
    let Some(lineage) = world.offsets_key().and_then(|it| world.clean(it)) else {
        return Ok(());
    };
    if let Some((request, response)) = request.get().zip(response.get()) {
        return stored(world, lineage, then.groups, request, response);
    }
    if let Some((request, response)) = request.get().zip(response.get()) {
        return recalled(world, lineage, then.groups, request, response);
    }
    let synced = request.get().zip(response.get());
    synced.map_or(Ok(()), |(request, response)| {
        assigned(lineage, request, response)
    })
}

fn produced(world: &World, request: &ProduceRequest, response: &ProduceResponse) -> Verdict {
    for ((key, sent), receipt) in calls::batches(world, request).zip(calls::receipts(response)) {
        let key = key.filter(|_| receipt.error_code == 0);
        let Some((key, lineage)) = key.and_then(|it| Some((it, world.clean(it)?))) else {
            continue;
        };
        let offset = receipt.base_offset;
        let is_there = lineage.committed_from(offset).next().is_some_and(|it| {
            (it.base_offset, it.sequence) == (offset, header(sent).sequence())
                && it.records_digest == records_digest(sent)
        });
        demand!(
            is_there,
            "acknowledged a batch for offset {offset} of {}, where it is not committed",
            world.name(key)
        );
    }
    Ok(())
}

/// `was_committed` is the end of the committed records when the request came.
fn fetched(
    world: &World,
    key: Key,
    offset: i64,
    part: &PartitionData,
    was_committed: i64,
) -> Verdict {
    let Some(lineage) = world.clean(key) else {
        return Ok(());
    };
    let (start, end) = (
        part.log_start_offset,
        lineage.offset_after(lineage.committed),
    );
    demand!(
        part.high_watermark <= end,
        "gave {} as the watermark of {}, which is committed only up to offset {end}",
        part.high_watermark,
        world.name(key)
    );
    demand!(
        part.error_code != ResponseError::OffsetOutOfRange.code()
            || !(start..=was_committed).contains(&offset),
        "said that {} has no offset {offset}, though it was committed up to {was_committed}",
        world.name(key)
    );
    let mut committed = lineage.committed_from(offset);
    for batch in batch::batches(part.records.as_deref().unwrap_or_default()) {
        demand!(
            batch.is_ok_and(|it| committed.next().map(|it| it.digest) == Some(digest(it.bytes()))),
            "answered a fetch from offset {offset} of {} with other batches than the committed \
             ones",
            world.name(key)
        );
    }
    Ok(())
}

fn listed(
    world: &World,
    host: usize,
    request: &ListOffsetsRequest,
    response: &ListOffsetsResponse,
) -> Verdict {
    let asked = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    for ((topic, asked), answer) in asked.zip(response.topics.iter().flat_map(|it| &it.partitions))
    {
        let key = world.key(&topic.name, asked.partition_index);
        let key = key.filter(|_| asked.timestamp == LATEST && answer.error_code == 0);
        let Some((key, lineage)) = key.and_then(|it| Some((it, world.clean(it)?))) else {
            continue;
        };
        let end = lineage.offset_after(lineage.committed);
        let is_deposed = (world.led(host, key)).is_some_and(|it| it.epoch < lineage.committed_in);
        demand!(
            answer.offset == end || is_deposed && answer.offset < end,
            "gave {} as the end of {}, which is committed up to offset {end}",
            answer.offset,
            world.name(key)
        );
    }
    Ok(())
}

fn stored(
    world: &World,
    lineage: &Lineage,
    then: Option<Position>,
    request: &OffsetCommitRequest,
    response: &OffsetCommitResponse,
) -> Verdict {
    let mut answers = response.topics.iter().flat_map(|it| &it.partitions);
    if answers.all(|it| it.error_code != 0) {
        return Ok(());
    }
    let (group, wanted) = (
        request.group_id.as_str(),
        calls::offsets(&world.latest, request),
    );
    let next = then.and_then(|it| lineage.entry(lineage.committed, it.index + 1));
    demand!(
        next == Some((group, GroupEntry::Offsets(wanted))),
        "acknowledged offsets of the group {group}, which are not committed"
    );
    Ok(())
}

fn recalled(
    world: &World,
    lineage: &Lineage,
    then: Option<Position>,
    request: &OffsetFetchRequest,
    response: &OffsetFetchResponse,
) -> Verdict {
    let group = request.group_id.as_str();
    for topic in &response.topics {
        for answer in topic.partitions.iter().filter(|it| it.error_code == 0) {
            let Some(key) = world.key(&topic.name, answer.partition_index) else {
                continue;
            };
            let in_log = |end| offset_in(lineage, end, group, key).unwrap_or(-1);
            let (told, committed) = (answer.committed_offset, || in_log(lineage.committed));
            // A deposed coordinator may not know of later commits.
            let then = then.filter(|it| lineage.extends(lineage.committed, *it));
            demand!(
                then.is_some_and(|it| told == in_log(it)) || told == committed(),
                "told the group {group} that its offset in {} is {told}, and the committed log \
                 has {}",
                world.name(key),
                committed()
            );
        }
    }
    Ok(())
}

fn assigned(
    lineage: &Lineage,
    request: &SyncGroupRequest,
    response: &SyncGroupResponse,
) -> Verdict {
    let (group, member) = (request.group_id.as_str(), request.member_id.as_str());
    let is_its_share = |entry| {
        matches!(entry, GroupEntry::Generation(number, shares)
            if number == request.generation_id && shares.get(member) == Some(&response.assignment))
    };
    demand!(
        response.error_code != 0 || entries(lineage, lineage.committed, group).any(is_its_share),
        "gave {member} a share in generation {} of the group {group}, which is not committed",
        request.generation_id
    );
    Ok(())
}
