//! Joining, leaving and inspecting consumer groups.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use caplab_env::Instant;
use caplab_kafka::{
    ResponseError::*,
    messages::{
        DescribeGroupsRequest, DescribeGroupsResponse, HeartbeatRequest, HeartbeatResponse,
        JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
        ListGroupsRequest, ListGroupsResponse, SyncGroupRequest, SyncGroupResponse,
        describe_groups_response::{DescribedGroup, DescribedGroupMember},
        leave_group_response::MemberResponse,
        list_groups_response::ListedGroup,
    },
    protocol::StrBytes,
    wire::text,
};

use super::call::{Call, Pending};
use super::{code, commits::pass, millis};
use crate::{
    groups::{Caller, Group, Reply},
    node::Node,
    offsets::Profile,
    replication::Gate,
};

/// No client knows more than a few ways of assigning, and each join compares them with everyone's.
const MAX_PROTOCOLS: usize = 32;

/// Who has sent a request.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    /// Its `client.id`.
    pub(super) client: &'a str,
    pub(super) host: &'a str,
}

fn profile(origin: Origin<'_>, request: &JoinGroupRequest) -> Profile {
    let protocols = request.protocols.iter().take(MAX_PROTOCOLS);
    Profile {
        instance: request.group_instance_id.as_deref().map(str::to_owned),
        client: origin.client.to_owned(),
        host: format!("/{}", origin.host),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(match request.rebalance_timeout_ms {
            ..=0 => request.session_timeout_ms,
            given => given,
        }),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols
            .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)))
            .collect(),
    }
}

/// What the group says to the request that waits, once it does or is no longer served here.
fn reply(broker: &mut Node, call: Call, gate: Gate) -> Option<Reply> {
    let reply = broker.groups.take_reply(call.connection);
    match broker.replicas.still_led(gate.key, gate.epoch) {
        Ok(_) => reply,
        Err(_) => Some(Reply::Refused(NotCoordinator)),
    }
}

pub(super) fn join(
    broker: &mut Node,
    call: Call,
    request: Arc<JoinGroupRequest>,
    origin: Origin<'_>,
) -> Pending {
    let (profile, config, now) = (
        profile(origin, &request),
        broker.config.clone(),
        broker.now(),
    );
    let (settings, is_new) = (&config.groups, request.member_id.is_empty());
    let mut id = request.member_id.to_string();
    let fresh = format!("{:.100}-{:016x}", profile.client, (broker.random)());
    let room = broker
        .groups
        .check_room(&request.group_id, &broker.replicas, |group| {
            let known = group.membership.current.members.get(&id);
            known.is_none_or(|it| it.profile.size() < profile.size())
        });
    let joined = broker.groups.step(
        &request.group_id,
        &mut broker.replicas,
        |members, effects| {
            room?;
            let timeout = profile.session_timeout;
            if !(settings.min_session_timeout..=settings.max_session_timeout).contains(&timeout) {
                return Err(InvalidSessionTimeout);
            }
            if is_new {
                members.invite(&fresh, now + timeout, settings)?;
                id = fresh;
                if call.version >= 4 && profile.instance.is_none() {
                    return Err(MemberIdRequired);
                }
            }
            members.join((&id, profile), call.connection, settings, now, effects)
        },
    );
    let refusal = move |code, id: &str| {
        let response = JoinGroupResponse::default().with_generation_id(-1);
        response.with_error_code(code).with_member_id(text(id))
    };
    let gate =
        match joined.and_then(|()| broker.groups.shard_of(&request.group_id, &broker.replicas)) {
            Ok(key) => broker.replicas.gate(key),
            Err(MemberIdRequired) => return call.now(refusal(MemberIdRequired.code(), &id)),
            Err(error) => return call.now(refusal(error.code(), &request.member_id)),
        };
    call.later(Instant::NEVER, move |broker, _| {
        Some(match reply(broker, call, gate)? {
            Reply::Joined(response) => response,
            Reply::Refused(error) => refusal(error.code(), &id),
            Reply::Synced(_) => refusal(RebalanceInProgress.code(), &id),
        })
    })
}

pub(super) fn sync(broker: &mut Node, call: Call, request: Arc<SyncGroupRequest>) -> Pending {
    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let shares = (request.assignments.iter()).map(|it| (it.member_id.as_str(), &it.assignment[..]));
    let now = broker.now();
    let synced = broker.groups.step(
        &request.group_id,
        &mut broker.replicas,
        |members, effects| members.sync(caller, shares.collect(), call.connection, now, effects),
    );
    let refusal = |code| SyncGroupResponse::default().with_error_code(code);
    let mut gate =
        match synced.and_then(|()| broker.groups.shard_of(&request.group_id, &broker.replicas)) {
            Ok(key) => broker.replicas.gate(key),
            Err(error) => return call.now(refusal(error.code())),
        };
    let mut assigned = None;
    call.later(Instant::NEVER, move |broker, _| {
        if assigned.is_none() {
            match reply(broker, call, gate)? {
                Reply::Synced(response) => assigned = Some(response),
                Reply::Refused(error) => return Some(refusal(error.code())),
                Reply::Joined(_) => return Some(refusal(RebalanceInProgress.code())),
            }
            // The generation is in the log by now.
            gate = broker.replicas.gate(gate.key);
        }
        match pass(broker, gate, call, false)? {
            Ok(()) => assigned.take(),
            Err(error) => Some(refusal(error.code())),
        }
    })
}

pub(super) fn heartbeat(broker: &mut Node, call: Call, request: Arc<HeartbeatRequest>) -> Pending {
    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let now = broker.now();
    let heard = broker
        .groups
        .step(&request.group_id, &mut broker.replicas, |it, _| {
            it.heartbeat(caller, now)
        });
    call.now(HeartbeatResponse::default().with_error_code(code(heard)))
}

pub(super) fn leave(broker: &mut Node, call: Call, request: Arc<LeaveGroupRequest>) -> Pending {
    let (mut response, now) = (LeaveGroupResponse::default(), broker.now());
    let left = broker.groups.step(
        &request.group_id,
        &mut broker.replicas,
        |members, effects| {
            if call.version < 3 {
                return members.leave((&request.member_id, None), now, effects);
            }
            for member in request.members.iter().cloned() {
                let who = (
                    member.member_id.as_str(),
                    member.group_instance_id.as_deref(),
                );
                let answer = MemberResponse::default()
                    .with_error_code(code(members.leave(who, now, effects)))
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id);
                response.members.push(answer);
            }
            Ok(())
        },
    );
    call.now(response.with_error_code(code(left)))
}

/// A group without members has only offsets, which are a consumer's.
fn protocol_type(group: &Group) -> StrBytes {
    text(group.membership.protocol_type().unwrap_or("consumer"))
}

pub(super) fn list(broker: &mut Node, call: Call, request: Arc<ListGroupsRequest>) -> Pending {
    let mut response = ListGroupsResponse::default();
    let Some(groups) = broker.groups.all() else {
        return call.now(response.with_error_code(CoordinatorLoadInProgress.code()));
    };
    let states = request.states_filter.iter();
    let states: BTreeSet<_> = states.map(|it| it.to_ascii_lowercase()).collect();
    for (name, group) in groups {
        let state = group.membership.state();
        if states.is_empty() || states.contains(&state.to_ascii_lowercase()) {
            let listed = ListedGroup::default()
                .with_group_id(text(name))
                .with_protocol_type(protocol_type(group));
            response.groups.push(listed.with_group_state(state.into()));
        }
    }
    call.now(response)
}

pub(super) fn describe(
    broker: &mut Node,
    call: Call,
    request: Arc<DescribeGroupsRequest>,
) -> Pending {
    let names: BTreeSet<_> = request.groups.iter().map(|it| it.as_str()).collect();
    let describe = |name: &str| {
        let described = DescribedGroup::default().with_group_id(text(name));
        let group = match broker.groups.group(name, &broker.replicas) {
            Ok(Some(group)) => group,
            Ok(None) => return described.with_group_state("Dead".into()),
            Err(error) => return described.with_error_code(error.code()),
        };
        let current = &group.membership.current;
        let members = current.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            let subscription = profile.subscription(&current.protocol);
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(profile.instance.as_deref().map(text))
                .with_client_id(text(&profile.client))
                .with_client_host(text(&profile.host))
                .with_member_metadata(subscription.cloned().unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        described
            .with_group_state(group.membership.state().into())
            .with_protocol_type(protocol_type(group))
            .with_protocol_data(text(&current.protocol))
            .with_members(members.collect())
    };
    let groups = names.into_iter().map(describe).collect();
    call.now(DescribeGroupsResponse::default().with_groups(groups))
}
