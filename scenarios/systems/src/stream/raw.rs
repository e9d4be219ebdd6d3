//! Clients that speak the protocol themselves, and do often what a library does rarely.
//!
//! One has several batches in flight, sends old ones again and skips ahead, on a topic that
//! retention keeps short. Two others form a group, fall silent, and go on in generations that are
//! over. They record nothing: the [invariants](super::invariants) judge what the brokers answer.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use bytes::{Bytes, BytesMut};
use caplab_core::Seat;
use caplab_env::Stream;
use caplab_kafka::{
    ResponseError::{self, *},
    batch::{Builder, Sequence},
    messages::{
        CreateTopicsRequest, FetchRequest, FindCoordinatorRequest, HeartbeatRequest,
        InitProducerIdRequest, JoinGroupRequest, LeaveGroupRequest, ListOffsetsRequest,
        MetadataRequest, OffsetCommitRequest, OffsetFetchRequest, ProduceRequest, SyncGroupRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        fetch_request::{FetchPartition, FetchTopic},
        join_group_request::JoinGroupRequestProtocol,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_request::MetadataRequestTopic,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
        sync_group_request::SyncGroupRequestAssignment,
    },
    protocol::{Request, StrBytes},
    wire::{self, check, text},
};

use super::{Shared, service::CLIENT_PORT};

pub(super) const TOPIC: &str = "scratch";
/// The `retention.bytes` of that topic, which is about eight batches.
pub(super) const RETAINED_BYTES: usize = 600;
const GROUP: &str = "stragglers";
const SESSION: Duration = Duration::from_millis(1_500);
/// How long it waits for a broker.
const PATIENCE: Duration = Duration::from_secs(2);
/// The longest pause between two things that it does.
const PAUSE_MICROS: u64 = 900_000;
/// How many of its batches it may send again, which is more than a broker remembers.
const RESENT: usize = 7;

/// Creates the topic, and starts the clients beside the host of `seat`.
pub(super) async fn start(seat: &Seat, shared: &Rc<Shared>) {
    let setting = |(name, value): (&str, usize)| {
        let setting = CreatableTopicConfig::default().with_name(text(name));
        setting.with_value(Some(text(&value.to_string())))
    };
    let settings = [
        ("retention.bytes", RETAINED_BYTES),
        ("segment.bytes", 8 << 10),
    ];
    let topic = CreatableTopic::default()
        .with_name(text(TOPIC))
        .with_num_partitions(1)
        .with_replication_factor(-1)
        .with_configs(settings.map(setting).into());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    let mut line = Line::new(seat);
    let is_there = |it: &_| matches!(check(*it), Ok(()) | Err(TopicAlreadyExists));
    while !(line.call(&request, 4).await).is_some_and(|it| is_there(&it.topics[0].error_code)) {
        line.pause().await;
    }
    seat.env.spawn(Writer::default().run(line, shared.clone()));
    for _ in 0..2 {
        (seat.env).spawn(Straggler::default().run(Line::new(seat), shared.clone()));
    }
}

/// A connection to one broker. A method gives `None` if that did not answer.
struct Line {
    seat: Seat,
    /// The broker that is thought to be the right one. Without one, any is asked.
    host: Option<usize>,
    stream: Option<Stream>,
    correlation: i32,
}

impl Line {
    fn new(seat: &Seat) -> Self {
        Self {
            seat: seat.clone(),
            host: None,
            stream: None,
            correlation: 0,
        }
    }

    fn draw(&self, choices: usize) -> usize {
        self.seat.env.random_below(choices as u64) as usize
    }

    async fn pause(&self) {
        let env = &self.seat.env;
        env.sleep(Duration::from_micros(env.random_below(PAUSE_MICROS)))
            .await;
    }

    fn turn_to(&mut self, broker: Option<i32>) {
        let host = broker.and_then(|it| usize::try_from(it).ok());
        (self.host, self.stream) = (host.filter(|it| *it > 0), None);
    }

    async fn call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        self.pipeline(std::slice::from_ref(request), version)
            .await?
            .pop()
    }

    /// Sends all `requests` before it reads the first answer.
    async fn pipeline<R: Request>(
        &mut self,
        requests: &[R],
        version: i16,
    ) -> Option<Vec<R::Response>> {
        let mut bytes = BytesMut::new();
        for request in requests {
            self.correlation += 1;
            wire::put_request(
                &mut bytes,
                self.correlation,
                &"raw".into(),
                version,
                request,
            )
            .expect("that version has these fields");
        }
        let host = (self.host).unwrap_or_else(|| 1 + self.draw(self.seat.site.hosts()));
        let (Seat { env, site, .. }, kept) = (&self.seat, self.stream.take());
        let exchange = async {
            let mut stream = match kept {
                Some(stream) => stream,
                None => env.connect(&site.address(host, CLIENT_PORT)).await.ok()?,
            };
            stream.label("raw-request");
            stream.write_all(&bytes).await.ok()?;
            let (mut inbox, mut responses) = (BytesMut::new(), Vec::new());
            while responses.len() < requests.len() {
                match wire::take_frame(&mut inbox, usize::MAX).ok()? {
                    Some(frame) => responses.push(wire::decode_response(frame, version).ok()?.1),
                    None => (stream.read(&mut inbox).await.ok()? > 0).then_some(())?,
                }
            }
            Some((stream, responses))
        };
        let (stream, responses) = env.timeout(PATIENCE, exchange).await.ok().flatten().unzip();
        self.stream = stream;
        responses
    }
}

#[derive(Default)]
struct Writer {
    next: Option<Sequence>,
    /// Its last batches, the newest first.
    sent: VecDeque<Bytes>,
    /// The end of the log, as far as it has heard.
    end: i64,
}

impl Writer {
    async fn run(mut self, mut line: Line, shared: Rc<Shared>) {
        while !shared.is_draining.get() {
            if self.act(&mut line).await.is_none() {
                line.turn_to(None);
            }
            line.pause().await;
        }
    }

    async fn act(&mut self, line: &mut Line) -> Option<()> {
        let is_new = line.host.is_none();
        if is_new {
            let topic = MetadataRequestTopic::default().with_name(Some(text(TOPIC)));
            let request = MetadataRequest::default().with_topics(Some(vec![topic]));
            let topics = line.call(&request, 4).await?.topics;
            line.turn_to(Some(topics.first()?.partitions.first()?.leader_id.0));
        }
        let code = match line.draw(8) {
            // A new leader's watermark may still be behind its predecessor's.
            _ if is_new => self.find_end(line).await?,
            0 => self.find_end(line).await?,
            1 => self.read(line).await?,
            // Any other broker may be a deposed leader that has yet to hear of it.
            2 => self.read(&mut Line::new(&line.seat)).await.map_or(0, |_| 0),
            _ => self.write(line).await?,
        };
        (code != NotLeaderOrFollower.code()).then_some(())
    }

    async fn find_end(&mut self, line: &mut Line) -> Option<i16> {
        let topic = ListOffsetsTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
        let request = ListOffsetsRequest::default().with_topics(vec![topic]);
        Some(line.call(&request, 5).await?.topics[0].partitions[0].error_code)
    }

    /// Reads near the end, which may be before the start or beyond the end.
    async fn read(&mut self, line: &mut Line) -> Option<i16> {
        let partition = FetchPartition::default()
            .with_fetch_offset(self.end + 4 - line.draw(20) as i64)
            .with_partition_max_bytes(line.draw(RETAINED_BYTES) as i32);
        let topic = FetchTopic::default()
            .with_topic(text(TOPIC))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default().with_topics(vec![topic]);
        Some(line.call(&request, 11).await?.responses[0].partitions[0].error_code)
    }

    async fn write(&mut self, line: &mut Line) -> Option<i16> {
        let mut next = match self.next.take().filter(|_| line.draw(30) > 0) {
            Some(next) => next,
            None => {
                let request = InitProducerIdRequest::default().with_transactional_id(None);
                Sequence::new(line.call(&request, 1).await?.producer_id.0, 0, 0)
            }
        };
        let mut requests = Vec::new();
        for _ in 0..=line.draw(3) {
            let (choice, count) = (line.draw(12), 1 + line.draw(2) as i32);
            let batch = match self.sent.get(line.draw(RESENT)) {
                Some(earlier) if choice < 4 => earlier.clone(),
                _ if choice == 4 => batch(next.after(1), count),
                _ if choice == 5 => batch(new_epoch(next).after(1), count),
                _ => {
                    self.sent.push_front(batch(next, count));
                    self.sent.truncate(RESENT);
                    next = next.after(count);
                    self.sent[0].clone()
                }
            };
            requests.push(produce(batch));
        }
        self.next = Some(next);
        let responses = line.pipeline(&requests, 8).await?;
        let mut receipts = responses
            .iter()
            .map(|it| &it.responses[0].partition_responses[0]);
        self.end = (receipts.clone()).fold(self.end, |end, it| end.max(it.base_offset));
        let code = receipts.next_back()?.error_code;
        // The log may lack an earlier batch, and would then refuse all that follow.
        if code == OutOfOrderSequenceNumber.code() && line.draw(2) == 0 {
            self.next = Some(new_epoch(next));
        }
        Some(code)
    }
}

fn new_epoch(last: Sequence) -> Sequence {
    Sequence::new(last.producer_id, last.producer_epoch.wrapping_add(1), 0)
}

/// Its records follow from its place, as those of a batch that is sent again must.
fn batch(first: Sequence, count: i32) -> Bytes {
    let mut batch = Builder::default();
    for record in 0..count {
        batch.push(1, None, Some(&first.after(record).base.to_be_bytes()));
    }
    batch.finish(Some(first))
}

pub(super) fn produce(batch: Bytes) -> ProduceRequest {
    let topic = TopicProduceData::default()
        .with_name(text(TOPIC))
        .with_partition_data(vec![
            PartitionProduceData::default().with_records(Some(batch)),
        ]);
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(PATIENCE.as_millis() as i32 / 2)
        .with_topic_data(vec![topic])
}

/// A member that is slow to notice that its generation is over.
#[derive(Default)]
struct Straggler {
    id: StrBytes,
    /// The latest that it has joined, or 0.
    generation: i32,
    /// The shares that it hands out when it syncs, if it has yet to.
    shares: Option<Vec<SyncGroupRequestAssignment>>,
    is_fenced: bool,
}

impl Straggler {
    async fn run(mut self, mut line: Line, shared: Rc<Shared>) {
        while !shared.is_draining.get() {
            match self.act(&mut line).await.map(check) {
                None | Some(Err(NotCoordinator)) => line.turn_to(None),
                Some(outcome) => self.is_fenced |= outcome.is_err_and(fences),
            }
            line.pause().await;
        }
    }

    async fn act(&mut self, line: &mut Line) -> Option<i16> {
        if line.host.is_none() {
            let request = FindCoordinatorRequest::default().with_key(text(GROUP));
            let found = line.call(&request, 1).await?;
            line.turn_to(Some(found.node_id.0));
        }
        let choice = line.draw(24);
        match choice {
            0..4 => self.commit(line, self.generation).await,
            4 => self.commit(line, self.generation - 1).await,
            5 => self.commit(line, -1).await,
            6 => {
                line.seat.env.sleep(SESSION).await;
                self.commit(line, self.generation).await
            }
            7 => {
                let request = LeaveGroupRequest::default().with_group_id(text(GROUP));
                let request = request.with_member_id(self.id.clone());
                Some(line.call(&request, 2).await?.error_code)
            }
            8..11 => {
                let request = OffsetFetchRequest::default().with_group_id(text(GROUP));
                Some(line.call(&request.with_topics(None), 5).await?.error_code)
            }
            11.. if self.shares.is_some() => self.sync(line).await,
            13.. if self.is_fenced || self.generation == 0 => self.join(line).await,
            _ => {
                let request = HeartbeatRequest::default()
                    .with_group_id(text(GROUP))
                    .with_generation_id(self.generation)
                    .with_member_id(self.id.clone());
                Some(line.call(&request, 3).await?.error_code)
            }
        }
    }

    async fn join(&mut self, line: &mut Line) -> Option<i16> {
        loop {
            let request = JoinGroupRequest::default()
                .with_group_id(text(GROUP))
                .with_session_timeout_ms(SESSION.as_millis() as i32)
                .with_rebalance_timeout_ms(PATIENCE.as_millis() as i32)
                .with_member_id(self.id.clone())
                .with_protocol_type(text("raw"))
                .with_protocols(vec![
                    JoinGroupRequestProtocol::default().with_name(text("raw")),
                ]);
            let joined = line.call(&request, 5).await?;
            match check(joined.error_code) {
                Err(MemberIdRequired) => self.id = joined.member_id,
                Err(UnknownMemberId) if !self.id.is_empty() => self.id = StrBytes::new(),
                Err(error) => return Some(error.code()),
                Ok(()) => {
                    let shares = joined.members.into_iter().map(|it| {
                        let share = line.seat.env.random().to_be_bytes().to_vec();
                        SyncGroupRequestAssignment::default()
                            .with_member_id(it.member_id)
                            .with_assignment(share.into())
                    });
                    (self.generation, self.is_fenced) = (joined.generation_id, false);
                    self.shares = Some(shares.collect());
                    return if line.draw(3) == 0 {
                        Some(0)
                    } else {
                        self.sync(line).await
                    };
                }
            }
        }
    }

    async fn sync(&mut self, line: &mut Line) -> Option<i16> {
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_assignments(self.shares.take().unwrap_or_default());
        Some(line.call(&request, 3).await?.error_code)
    }

    async fn commit(&self, line: &mut Line, generation: i32) -> Option<i16> {
        let offset = line.draw(1_000_000) as i64;
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(GROUP))
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic]);
        let code = line.call(&request, 7).await?.topics[0].partitions[0].error_code;
        Some(if generation == self.generation {
            code
        } else {
            0
        })
    }
}

fn fences(error: ResponseError) -> bool {
    matches!(
        error,
        UnknownMemberId | IllegalGeneration | RebalanceInProgress
    )
}
