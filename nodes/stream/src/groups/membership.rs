//! A group's members, and Kafka's classic protocol of rebalancing.
//!
//! Whenever a member comes or goes, all must *join* again, which they learn from their heartbeats.
//! Once all have, or their time is up, a new generation begins. One member is sent everyone's
//! subscriptions and works out who reads what; all then *sync* to get their shares.
//!
//! | Phase | Kafka's name | It ends when |
//! |---|---|---|
//! | Stable | `Stable`, or `Empty` | A member joins, leaves, falls silent or changes its subscription |
//! | Joining | `PreparingRebalance` | All have joined, or the rebalance timeout removes the rest |
//! | Syncing | `CompletingRebalance` | The group's leader sends the assignments |
//!
//! Each request names its generation. That fences a member which has missed a rebalance, so it
//! cannot commit offsets for a partition that another now reads.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use caplab_env::{ConnectionId, Instant};
use caplab_kafka::{
    ResponseError::{self, *},
    messages::{
        JoinGroupResponse, SyncGroupResponse, join_group_response::JoinGroupResponseMember,
    },
    wire::text,
};

use crate::{
    config::GroupSettings,
    offsets::{Generation, Member, Profile},
};

/// The most that a group's subscriptions may come to, and its assignments.
const MAX_GROUP_BYTES: usize = 16 << 20;
/// What a member's id and bookkeeping count for.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Stable,
    Joining {
        not_before: Instant,
        until: Instant,
    },
    Syncing {
        until: Instant,
    },
}

#[derive(Debug)]
pub(crate) enum Reply {
    Joined(JoinGroupResponse),
    Synced(SyncGroupResponse),
    Refused(ResponseError),
}

/// What a step leaves to be done.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub(crate) replies: Vec<(ConnectionId, Reply)>,
    /// To be committed before any assignment among the replies leaves.
    pub(crate) save: Option<Generation>,
    pub(crate) expired: bool,
}

/// Who a request says it is from.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) member: &'a str,
    pub(crate) instance: Option<&'a str>,
    pub(crate) generation: i32,
}

#[derive(Default)]
pub(crate) struct Membership {
    pub(crate) current: Generation,
    phase: Phase,
    /// The ids that were handed out and not yet joined with, and until when they may be.
    invited: BTreeMap<String, Instant>,
}

impl Membership {
    pub(crate) fn restore(mut current: Generation, now: Instant) -> Self {
        for member in current.members.values_mut() {
            (member.heard_at, member.waiting) = (now, None);
        }
        Self {
            current,
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current.members.is_empty() && self.invited.is_empty()
    }

    /// About how much memory it takes, which is none when it is empty.
    pub(crate) fn size(&self) -> usize {
        let members = self.current.members.values();
        let sizes = members.map(|it| ENTRY_BYTES + it.profile.size() + it.assignment.len());
        sizes.sum::<usize>() + ENTRY_BYTES * self.invited.len()
    }

    pub(crate) fn protocol_type(&self) -> Option<&str> {
        let any = self.current.members.values().next()?;
        Some(&any.profile.protocol_type)
    }

    /// Its state, by Kafka's name.
    pub(crate) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Stable if self.current.members.is_empty() => "Empty",
            Phase::Stable => "Stable",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
        }
    }

    /// Lets a newcomer join as `member` until then. Handing out the id first keeps a client that
    /// repeats its join from becoming several members.
    pub(crate) fn invite(
        &mut self,
        member: &str,
        until: Instant,
        settings: &GroupSettings,
    ) -> Result<(), ResponseError> {
        if self.invited.len() + self.current.members.len() >= settings.max_members {
            return Err(GroupMaxSizeReached);
        }
        self.invited.insert(member.to_owned(), until);
        Ok(())
    }

    pub(crate) fn join(
        &mut self,
        (id, profile): (&str, Profile),
        connection: ConnectionId,
        settings: &GroupSettings,
        now: Instant,
        effects: &mut Effects,
    ) -> Result<(), ResponseError> {
        let instance = profile.instance.as_deref();
        let is_new = self.invited.remove(id).is_some();
        if !is_new {
            self.find(id, instance)?;
        }
        let replaced = self.holder(instance).filter(|_| is_new).cloned();
        let others = self.current.members.iter();
        let others = others.filter(|it| it.0 != id && Some(it.0) != replaced.as_ref());
        let others = others.map(|it| &it.1.profile);
        let is_shared = |name: &str| {
            let knows = |it: &Profile| it.subscription(name).is_some();
            (others.clone()).all(|it| it.protocol_type == profile.protocol_type && knows(it))
        };
        if profile.protocol_type.is_empty() || !profile.protocols.iter().any(|it| is_shared(&it.0))
        {
            return Err(InconsistentGroupProtocol);
        }
        if others.map(Profile::size).sum::<usize>() + profile.size() > MAX_GROUP_BYTES {
            return Err(GroupMaxSizeReached);
        }

        let was_empty = self.current.members.is_empty();
        if let Some(replaced) = replaced {
            self.dismiss(&replaced, FencedInstanceId, effects);
        }
        let member = self.current.members.entry(id.to_owned()).or_default();
        let is_changed = std::mem::replace(&mut member.profile, profile) != member.profile;
        member.heard_at = now;
        // The leader joins again to have the topics' new partitions shared out.
        let is_repeat = match self.phase {
            Phase::Stable => !is_changed && self.current.leader != id,
            Phase::Syncing { .. } => !is_changed,
            Phase::Joining { .. } => false,
        };
        if is_repeat {
            effects.replies.push((connection, self.joined(id)));
            return Ok(());
        }
        let delay = settings.initial_delay * u32::from(was_empty);
        self.rebalance(delay, now, effects);
        self.wait(id, connection, effects);
        self.tick(now, effects);
        Ok(())
    }

    pub(crate) fn sync(
        &mut self,
        caller: Caller<'_>,
        mut assignments: BTreeMap<&str, &[u8]>,
        connection: ConnectionId,
        now: Instant,
        effects: &mut Effects,
    ) -> Result<(), ResponseError> {
        self.heartbeat(caller, now)?;
        if assignments.values().map(|it| it.len()).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(InvalidRequest);
        }
        self.wait(caller.member, connection, effects);
        if self.phase != Phase::Stable && self.current.leader == caller.member {
            for (id, member) in &mut self.current.members {
                let share = assignments.remove(id.as_str()).unwrap_or_default();
                member.assignment = Bytes::copy_from_slice(share);
            }
            self.phase = Phase::Stable;
            effects.save = Some(self.current.clone());
        }
        if self.phase == Phase::Stable {
            for member in self.current.members.values_mut() {
                if let Some(connection) = member.waiting.take() {
                    member.heard_at = now;
                    let response = SyncGroupResponse::default()
                        .with_protocol_type(Some(text(&member.profile.protocol_type)))
                        .with_protocol_name(Some(text(&self.current.protocol)))
                        .with_assignment(member.assignment.clone());
                    effects.replies.push((connection, Reply::Synced(response)));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn heartbeat(
        &mut self,
        caller: Caller<'_>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear(caller, now)?;
        match self.phase {
            Phase::Joining { .. } => Err(RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Whether the caller may commit offsets. One outside any generation may if the group is empty.
    pub(crate) fn may_commit(
        &mut self,
        caller: Caller<'_>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if caller.generation < 0 && self.current.members.is_empty() {
            return Ok(());
        }
        self.hear(caller, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub(crate) fn leave(
        &mut self,
        (id, instance): (&str, Option<&str>),
        now: Instant,
        effects: &mut Effects,
    ) -> Result<(), ResponseError> {
        if self.invited.remove(id).is_some() {
            return Ok(());
        }
        let by_instance = self.holder(instance).filter(|_| id.is_empty());
        let id = by_instance.map_or(id, String::as_str).to_owned();
        self.find(&id, instance)?;
        self.dismiss(&id, UnknownMemberId, effects);
        self.rebalance(Duration::ZERO, now, effects);
        self.tick(now, effects);
        Ok(())
    }

    /// When [`tick`](Self::tick) next has something to do, unless a request comes first.
    pub(crate) fn deadline(&self) -> Instant {
        let mut silent = (self.current.members.values()).filter(|it| it.waiting.is_none());
        let sessions = (silent.clone()).map(|it| it.heard_at + it.profile.session_timeout);
        let phase = match self.phase {
            Phase::Stable => Instant::NEVER,
            Phase::Joining { not_before, .. } if silent.next().is_none() => not_before,
            Phase::Joining { until, .. } | Phase::Syncing { until } => until,
        };
        let invitations = self.invited.values().copied();
        sessions.chain(invitations).fold(phase, Instant::min)
    }

    /// Removes the members whose time is up, and begins the next generation if all have joined.
    pub(crate) fn tick(&mut self, now: Instant, effects: &mut Effects) {
        self.invited.retain(|_, until| now < *until);
        let is_over = match self.phase {
            Phase::Joining { until, .. } | Phase::Syncing { until } => now >= until,
            Phase::Stable => false,
        };
        let members = &mut self.current.members;
        let before = members.len();
        members.retain(|_, it| {
            it.waiting.is_some() || !is_over && now < it.heard_at + it.profile.session_timeout
        });
        if members.len() < before {
            effects.expired = true;
            self.rebalance(Duration::ZERO, now, effects);
        }
        let members = &self.current.members;
        if let Phase::Joining { not_before, .. } = self.phase
            && members.values().all(|it| it.waiting.is_some())
            && (now >= not_before || members.is_empty())
        {
            self.begin_generation(now, effects);
        }
    }

    fn holder(&self, instance: Option<&str>) -> Option<&String> {
        let instance = instance?;
        let mut members = self.current.members.iter();
        let found = members.find(|it| it.1.profile.instance.as_deref() == Some(instance));
        found.map(|it| it.0)
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ResponseError> {
        if self.holder(instance).is_some_and(|holder| holder != id) {
            return Err(FencedInstanceId);
        }
        self.current.members.get_mut(id).ok_or(UnknownMemberId)
    }

    fn hear(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), ResponseError> {
        let is_current = caller.generation == self.current.number;
        let member = self.find(caller.member, caller.instance)?;
        if !is_current {
            return Err(IllegalGeneration);
        }
        member.heard_at = now;
        Ok(())
    }

    fn wait(&mut self, id: &str, connection: ConnectionId, effects: &mut Effects) {
        let member = self.current.members.get_mut(id);
        let earlier = member.and_then(|it| it.waiting.replace(connection));
        (effects.replies).extend(earlier.map(|it| (it, Reply::Refused(RebalanceInProgress))));
    }

    fn dismiss(&mut self, id: &str, why: ResponseError, effects: &mut Effects) {
        let waiting = self.current.members.remove(id).and_then(|it| it.waiting);
        (effects.replies).extend(waiting.map(|it| (it, Reply::Refused(why))));
    }

    fn patience(&self) -> Duration {
        let timeouts = (self.current.members.values()).map(|it| it.profile.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    fn rebalance(&mut self, delay: Duration, now: Instant, effects: &mut Effects) {
        if matches!(self.phase, Phase::Joining { .. }) {
            return;
        }
        for member in self.current.members.values_mut() {
            if let Some(connection) = member.waiting.take() {
                member.heard_at = now;
                let refusal = Reply::Refused(RebalanceInProgress);
                effects.replies.push((connection, refusal));
            }
        }
        self.phase = Phase::Joining {
            not_before: now + delay.min(self.patience()),
            until: now + self.patience(),
        };
    }

    fn begin_generation(&mut self, now: Instant, effects: &mut Effects) {
        let current = &mut self.current;
        current.number = current.number.checked_add(1).unwrap_or(1);
        let known = current.members.get_key_value(&current.leader);
        let Some((leader, member)) = known.or(current.members.first_key_value()) else {
            self.phase = Phase::Stable;
            current.protocol.clear();
            effects.save = Some(current.clone());
            return;
        };
        // Each join made sure that some protocol is known to all.
        let profiles = current.members.values().map(|it| &it.profile);
        let mut names = member.profile.protocols.iter().map(|it| &it.0);
        let shared = names.find(|name| profiles.clone().all(|it| it.subscription(name).is_some()));
        (current.protocol, current.leader) = (shared.cloned().unwrap_or_default(), leader.clone());

        assert!(
            current.members.values().all(|it| it.waiting.is_some()),
            "a generation has only members that have joined it"
        );
        let mut waiting = Vec::new();
        for (id, member) in &mut current.members {
            member.heard_at = now;
            waiting.extend(member.waiting.take().map(|it| (it, id.clone())));
        }
        let replies = waiting.iter().map(|(to, id)| (*to, self.joined(id)));
        effects.replies.extend(replies);
        let until = now + self.patience();
        self.phase = Phase::Syncing { until };
    }

    fn joined(&self, id: &str) -> Reply {
        let current = &self.current;
        let describe = |(id, member): (&String, &Member)| {
            let subscription = member.profile.subscription(&current.protocol);
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.profile.instance.as_deref().map(text))
                .with_metadata(subscription.cloned().unwrap_or_default())
        };
        let mut response = JoinGroupResponse::default()
            .with_generation_id(current.number)
            .with_protocol_type(self.protocol_type().map(text))
            .with_protocol_name(Some(text(&current.protocol)))
            .with_leader(text(&current.leader))
            .with_member_id(text(id));
        if current.leader == id {
            response.members = current.members.iter().map(describe).collect();
        }
        Reply::Joined(response)
    }
}
