//! Kafka's requests. A handler has the request's effect at once, and gives what will answer it.

mod admin;
mod call;
mod commits;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod produce;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use caplab_env::ConnectionId;
use caplab_kafka::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, ApiVersionsResponse, api_versions_response::ApiVersion,
    },
    wire::{self, WireError},
};

pub(crate) use self::call::{Pending, Responder};
use self::{call::Call, groups::Origin};
use crate::{node::Node, reports::Report};

/// Lists each API that is served, with its versions, its handler and its answer's name in reports.
/// The versions end before those that name topics by id.
macro_rules! apis {
    ($origin:ident; $($api:ident $min:literal..=$max:literal => $handler:expr, $name:literal;)*) => {
        pub(crate) const VERSIONS: &[(ApiKey, i16, i16)] = &[$((ApiKey::$api, $min, $max)),*];

        pub(crate) fn response_name(api: ApiKey) -> &'static str {
            match api {
                $(ApiKey::$api => $name,)*
                _ => "response",
            }
        }

        fn dispatch(broker: &mut Node, call: Call, mut body: Bytes, $origin: Origin<'_>) -> Result<Pending, WireError> {
            match (call.api, call.version) {
                $((ApiKey::$api, $min..=$max) => {
                    let request = wire::decode(&mut body, call.version)?;
                    Ok(take(broker, call, request, $handler))
                })*
                // A client that is newer than we are learns our versions from the oldest form.
                (ApiKey::ApiVersions, _) => {
                    let error = ResponseError::UnsupportedVersion.code();
                    Ok(Call { version: 0, ..call }.now(versions().with_error_code(error)))
                }
                (api, version) => {
                    Err(WireError::Malformed(format!("{api:?} version {version} is not served")))
                }
            }
        }
    };
}

apis! {
    origin;
    Produce 3..=9 => produce::produce, "produced";
    Fetch 4..=12 => fetch::fetch, "fetched";
    ListOffsets 1..=6 => offsets::list, "offsets";
    Metadata 0..=9 => metadata::metadata, "cluster";
    OffsetCommit 2..=8 => commits::commit, "committed";
    OffsetFetch 1..=7 => commits::fetch, "committed-offsets";
    FindCoordinator 0..=3 => metadata::find_coordinator, "coordinator";
    JoinGroup 0..=7 => |broker, call, request| groups::join(broker, call, request, origin), "joined";
    Heartbeat 0..=4 => groups::heartbeat, "heard";
    LeaveGroup 0..=4 => groups::leave, "left";
    SyncGroup 0..=5 => groups::sync, "assignment";
    DescribeGroups 0..=5 => groups::describe, "groups";
    ListGroups 0..=4 => groups::list, "groups";
    ApiVersions 0..=4 => |_, call: Call, _: Arc<ApiVersionsRequest>| call.now(versions()), "versions";
    CreateTopics 2..=6 => admin::create_topics, "created";
    DeleteTopics 1..=5 => admin::delete_topics, "deleted";
    InitProducerId 0..=4 => produce::init_producer_id, "producer-id";
    OffsetForLeaderEpoch 2..=4 => offsets::for_epoch, "epoch-ends";
    DescribeConfigs 1..=4 => admin::describe_configs, "settings";
    CreatePartitions 0..=3 => admin::create_partitions, "created";
    DeleteGroups 0..=2 => commits::delete_groups, "deleted";
}

fn take<R: Send + Sync + 'static>(
    broker: &mut Node,
    call: Call,
    request: R,
    handler: impl FnOnce(&mut Node, Call, Arc<R>) -> Pending,
) -> Pending {
    let request = Arc::new(request);
    broker.instruments.state(|| Report::Takes {
        request: call.message(request.clone()),
        now: broker.now(),
    });
    handler(broker, call, request)
}

fn versions() -> ApiVersionsResponse {
    let describe = |&(api, min, max): &(ApiKey, i16, i16)| {
        // librdkafka compresses only for a broker that lists Produce 0, as Kafka 4 still does.
        let min = if api == ApiKey::Produce { 0 } else { min };
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(min)
            .with_max_version(max)
    };
    ApiVersionsResponse::default().with_api_keys(VERSIONS.iter().map(describe).collect())
}

/// Takes a request from `host`, on a connection that came by the listener at that position.
pub(crate) fn handle(
    broker: &mut Node,
    (connection, listener): (ConnectionId, usize),
    host: &str,
    mut frame: Bytes,
) -> Result<Pending, WireError> {
    let (api, header) = wire::decode_request_header(&mut frame)?;
    let client = header.client_id.as_deref().unwrap_or_default();
    let call = Call {
        connection,
        listener,
        api,
        version: header.request_api_version,
        correlation: header.correlation_id,
    };
    dispatch(broker, call, frame, Origin { client, host })
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

fn code<T>(outcome: Result<T, ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
