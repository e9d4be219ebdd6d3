//! The requests of a producer, and of a group's consumers.

use caplab_kafka::{
    ResponseError,
    batch::{Builder, Sequence},
    messages::{
        HeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, ProduceRequest, SyncGroupRequest,
        join_group_request::JoinGroupRequestProtocol,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
        sync_group_request::SyncGroupRequestAssignment,
    },
    wire::{check, text},
};

use super::{
    bench::{Bench, Reply, TOPIC},
    broker::client_of,
};
use crate::cluster::BrokerId;

pub(super) const GROUP: &str = "readers";
/// The broker that serves the group.
const COORDINATOR: BrokerId = 1;

type Outcome<T> = Result<T, ResponseError>;

/// The outcome, and its line in the transcript.
fn told<T>(
    outcome: Outcome<T>,
    describe: impl FnOnce(&T) -> String,
) -> (Outcome<T>, Option<String>) {
    let line = (outcome.as_ref()).map_or_else(|error| format!("refused: {error:?}"), describe);
    (outcome, Some(line))
}

impl Bench {
    /// The idempotent producer `p` sends its record with this number, with `acks=all`. The reply
    /// has the offset.
    pub(super) fn produce(
        &mut self,
        id: BrokerId,
        number: i32,
        value: &str,
    ) -> Reply<Outcome<i64>> {
        let mut batch = Builder::default();
        batch.push(0, None, Some(value.as_bytes()));
        let batch = batch.finish(Some(Sequence::new(1, 0, number)));
        let topic = TopicProduceData::default()
            .with_name(text(TOPIC))
            .with_partition_data(vec![
                PartitionProduceData::default().with_records(Some(batch)),
            ]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic]);
        self.world
            .note_message("p", id, &format!("produce {value}"));
        self.ask(("p", id), (request, 9), |response| {
            let answer = &response.responses[0].partition_responses[0];
            let outcome = check(answer.error_code).map(|()| answer.base_offset);
            told(outcome, |offset| format!("stored at offset {offset}"))
        })
    }
}

/// A member of the group, with a session of 10 seconds.
pub(super) struct Consumer {
    name: &'static str,
    /// Its id and its generation, from its latest join.
    joined: Reply<Outcome<(String, i32)>>,
}

impl Consumer {
    pub(super) fn new(name: &'static str) -> Self {
        let joined = Reply::default();
        Self { name, joined }
    }

    /// `None` while its join waits.
    pub(super) fn generation(&self) -> Option<i32> {
        Some(self.joined.get()?.as_ref().unwrap().1)
    }

    fn id(&self) -> &str {
        self.joined.get().map_or("", |it| &it.as_ref().unwrap().0)
    }

    fn say(&self, bench: &mut Bench, line: &str) {
        bench.world.note_message(self.name, COORDINATOR, line);
    }

    pub(super) fn join(&mut self, bench: &mut Bench) {
        let request = JoinGroupRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(self.id()))
            .with_session_timeout_ms(10_000)
            .with_rebalance_timeout_ms(30_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name(text("range")),
            ]);
        self.say(bench, "join");
        // From version 4 on, a newcomer must first ask for an id.
        self.joined = bench.ask((self.name, COORDINATOR), (request, 3), |it| {
            let outcome =
                check(it.error_code).map(|()| (it.member_id.to_string(), it.generation_id));
            told(outcome, |(_, number)| {
                format!(
                    "joined generation {number}, in which {} assigns",
                    client_of(&it.leader)
                )
            })
        });
    }

    /// The group's leader gives each member's share, which the broker passes on unread.
    pub(super) fn sync(
        &self,
        bench: &mut Bench,
        shares: &[(&Self, &'static str)],
    ) -> Reply<Outcome<String>> {
        let assign = |&(member, share): &(&Self, &'static str)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(text(member.id()))
                .with_assignment(share.into())
        };
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(self.id()))
            .with_generation_id(self.generation().unwrap())
            .with_assignments(shares.iter().map(assign).collect());
        let shares = shares
            .iter()
            .map(|(member, share)| format!("; {} reads {share}", member.name));
        self.say(bench, &format!("sync{}", shares.collect::<String>()));
        bench.ask((self.name, COORDINATOR), (request, 3), |it| {
            let share =
                check(it.error_code).map(|()| String::from_utf8(it.assignment.into()).unwrap());
            told(share, |share| format!("read {share}"))
        })
    }

    /// Only one that is refused is written down.
    pub(super) fn heartbeat(&self, bench: &mut Bench) -> Outcome<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(self.id()))
            .with_generation_id(self.generation().unwrap());
        let reply = bench.ask((self.name, COORDINATOR), (request, 3), |it| {
            let outcome = check(it.error_code);
            (
                outcome,
                outcome.err().map(|it| format!("heartbeat refused: {it:?}")),
            )
        });
        *reply.get().unwrap()
    }

    pub(super) fn commit(&self, bench: &mut Bench, partition: i32, offset: i64) -> Outcome<()> {
        let generation = self.generation().unwrap();
        let position = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![position]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(self.id()))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        let line =
            format!("commit offset {offset} of partition {partition}, in generation {generation}");
        self.say(bench, &line);
        let reply = bench.ask((self.name, COORDINATOR), (request, 7), |it| {
            told(check(it.topics[0].partitions[0].error_code), |()| {
                "committed".into()
            })
        });
        *reply.get().unwrap()
    }
}
