//! Each judge hears a broker go wrong, in a story that no plant tells.

use std::time::Duration;

use bytes::Bytes;
use caplab_core::Test;
use caplab_env::{ConnectionId, Connections, Instant};
use caplab_history::Check;
use caplab_kafka::{
    batch::{self, Builder, Sequence},
    messages::{
        JoinGroupRequest, ProduceResponse,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
    wire::text,
};
use caplab_stream::{
    Flush,
    reports::{
        Amendment, Key, Message, OFFSETS_TOPIC, Placement, Position, Report, Run, State, View,
    },
};

use super::Rules;
use crate::stream::raw;

const RULES: Rules = Rules {
    min_insync: 2,
    unclean_election: false,
    eligible_leaders: true,
    flush: Flush::EveryBatch,
    replica_lag: Duration::from_secs(4),
    leader_rebalance: Duration::from_secs(300),
};
const EPOCH: i32 = 5;
const DATA: Key = Key {
    topic: 1,
    partition: 0,
};
const OFFSETS: Key = Key {
    topic: 2,
    partition: 0,
};

fn second(count: u64) -> Instant {
    Instant::ZERO + Duration::from_secs(count)
}

/// Broker 1 leads both partitions, and all three are in sync.
fn state() -> State {
    let placement = || Placement {
        replicas: vec![1, 2, 3],
        leader: Some(1),
        epoch: EPOCH,
        version: 0,
        in_sync: [1, 2, 3].into(),
        eligible: [].into(),
        unclean_epoch: 0,
        noted: 0,
    };
    State {
        id: 1,
        epoch: EPOCH,
        runs: [1, 2, 3].map(|epoch| (epoch, Run { id: 0, epoch })).into(),
        topics: [
            (raw::TOPIC.into(), DATA.topic),
            (OFFSETS_TOPIC.into(), OFFSETS.topic),
        ]
        .into(),
        partitions: [(DATA, placement()), (OFFSETS, placement())].into(),
    }
}

/// What `check` says if broker 1 begins to lead, and then reports `story`.
fn witness(
    check: &str,
    story: impl Fn(ConnectionId) -> Vec<Report> + Send + Sync + 'static,
) -> Option<String> {
    let test = Test::new("story").service("stream", async move |env, site| {
        if site.host() > 1 {
            return std::future::pending().await;
        }
        let connection = Connections::new(&env).connect(&site.address(1, 1));
        let (now, end, next) = (Instant::ZERO, Position::default(), state().into());
        let sees = |version| {
            let (state, sessions) = (state(), [1, 2, 3].into());
            Report::Sees(
                View {
                    version,
                    state,
                    sessions,
                }
                .into(),
            )
        };
        let start = [
            Report::Starts { now },
            sees(0),
            Report::Writes { next, now },
            sees(1),
        ];
        let leads = [DATA, OFFSETS].map(|key| Report::Leads {
            key,
            epoch: EPOCH,
            end,
            now,
        });
        for report in start.into_iter().chain(leads).chain(story(connection)) {
            env.instruments().state(|| report);
        }
        std::future::pending().await
    });
    let test = (super::all(RULES).into_iter()).fold(test, Test::invariant);
    let test = test.operation("idle", async |_, _| Ok(0_i64));
    let run = test.duration(Duration::from_secs(1)).faults([]).run(0);
    let mut checks = run.result().checks.iter();
    let found = checks.find(|it| it.name == Check::named(check)).unwrap();
    found.witness.as_ref().map(|it| it.summary.clone())
}

#[track_caller]
fn says(witness: Option<String>, words: &str) {
    assert!(
        witness.as_ref().is_some_and(|it| it.contains(words)),
        "{witness:?}"
    );
}

/// The batch with record `base` of one producer, as the leader stores it after `index` others.
fn batch(index: u64, base: i32) -> Bytes {
    let mut builder = Builder::default();
    builder.push(1, None, Some(b"value"));
    let mut bytes = builder.finish(Some(Sequence::new(7, 0, base))).to_vec();
    batch::stamp(&mut bytes, index as i64, EPOCH);
    bytes.into()
}

fn appends(index: u64, base: i32) -> Report {
    let epoch = if index == 0 { 0 } else { EPOCH };
    Report::Appends {
        key: DATA,
        after: Position { epoch, index },
        batch: batch(index, base),
    }
}

#[test]
fn a_follower_is_dropped_only_once_it_has_lagged() {
    let expel = |at| {
        witness("moves-have-cause", move |_| {
            let (amendment, now) = (Amendment::Expel(vec![2]), second(at));
            vec![Report::Proposes {
                key: DATA,
                version: 0,
                amendment,
                now,
            }]
        })
    };
    says(expel(3), "behind for only 3.000s");
    assert_eq!(expel(5), None);
}

#[test]
fn a_leader_is_not_deposed_for_lost_data_while_its_disk_is_unharmed() {
    let depose = |_| {
        let mut next = state();
        let placement = next.partitions.get_mut(&DATA).unwrap();
        (placement.leader, placement.in_sync, placement.version) = (None, [2, 3].into(), 1);
        vec![Report::Writes {
            next: next.into(),
            now: second(1),
        }]
    };
    says(
        witness("moves-have-cause", depose),
        "takes stream-1 out of the in-sync set",
    );
}

#[test]
fn a_commit_needs_the_disks() {
    let watermark = Position {
        epoch: EPOCH,
        index: 1,
    };
    let commit = move |_| {
        vec![
            appends(0, 0),
            Report::Commits {
                key: DATA,
                watermark,
            },
        ]
    };
    says(witness("in-sync-holds", commit), "its disk lacks batch 1");
}

#[test]
fn an_acknowledgement_needs_a_commit() {
    let early = |connection| {
        let request = raw::produce(batch(0, 0));
        let receipt = PartitionProduceResponse::default();
        let topic = TopicProduceResponse::default().with_partition_responses(vec![receipt]);
        let response = ProduceResponse::default().with_responses(vec![topic]);
        vec![
            Report::Takes {
                request: Message::new(connection, 1, request),
                now: second(1),
            },
            appends(0, 0),
            Report::Answers(Message::new(connection, 1, response)),
        ]
    };
    says(
        witness("answers-are-committed", early),
        "where it is not committed",
    );
}

#[test]
fn a_producers_batch_is_stored_once_and_in_its_turn() {
    let then = |base| {
        witness("sequences-hold", move |_| {
            vec![appends(0, 0), appends(1, base)]
        })
    };
    says(then(0), "where record 1 of producer 7");
    says(then(2), "where record 1 of producer 7");
    assert_eq!(then(1), None);
}

#[test]
fn a_member_expires_only_after_its_session() {
    let expire = |at| {
        witness("generations-hold", move |connection| {
            let join = JoinGroupRequest::default().with_member_id(text("a"));
            let request = Message::new(
                connection,
                1,
                join.with_session_timeout_ms(6_000)
                    .with_rebalance_timeout_ms(9_000),
            );
            let step = |generation, state, members, at| Report::Steps {
                group: "g".into(),
                generation,
                state,
                members,
                now: second(at),
            };
            vec![
                Report::Takes {
                    request,
                    now: second(0),
                },
                step(1, "CompletingRebalance", vec!["a".into()], 0),
                // A timer's step, which is no sign of life.
                step(1, "CompletingRebalance", vec!["a".into()], 2),
                step(2, "Empty", Vec::new(), at),
            ]
        })
    };
    says(expire(5), "silent for only 5.000s");
    assert_eq!(expire(6), None);
}
