//! A group heeds only the members of its current generation, and loses one only with cause.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::Instant;
use caplab_kafka::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest,
    SyncGroupRequest,
};
use caplab_stream::reports::{GroupEntry, Key, Message, Position, Report};

use super::{Event, Judge, Verdict, World, calls, demand, lineage::Lineage, world::Leadership};

const JOINING: &str = "PreparingRebalance";
const SYNCING: &str = "CompletingRebalance";

#[derive(Clone, Default)]
pub(super) struct Groups {
    /// Each broker's latest leadership of the offsets topic.
    coordinators: BTreeMap<usize, Coordinator>,
    /// The timeouts that each member has asked for: of its session, and of a rebalance.
    timeouts: BTreeMap<String, (Duration, Duration)>,
}

#[derive(Clone, Default)]
struct Coordinator {
    began: Instant,
    groups: BTreeMap<String, Group>,
    /// The request that it is carrying out.
    request: Option<Message>,
    asked_at: Instant,
}

#[derive(Clone, Default)]
struct Group {
    generation: i32,
    state: &'static str,
    /// When either of those last changed.
    since: Instant,
    members: BTreeMap<String, Member>,
    /// The last generation in the log.
    saved: i32,
}

#[derive(Clone, Copy)]
struct Member {
    heard_at: Instant,
    /// Whether it waits for the others to join or to sync.
    waits: bool,
}

/// Who a request says that it is from.
struct Caller<'a> {
    member: &'a str,
    /// A join has none.
    generation: Option<i32>,
    /// The state of the group in which it gets no answer yet.
    waits_in: Option<&'static str>,
}

impl<'a> Caller<'a> {
    fn of(request: &'a Message) -> Option<Self> {
        let (member, generation, waits_in) = if let Some(it) = request.get::<HeartbeatRequest>() {
            (&it.member_id, Some(it.generation_id), None)
        } else if let Some(it) = request.get::<OffsetCommitRequest>() {
            (&it.member_id, Some(it.generation_id_or_member_epoch), None)
        } else if let Some(it) = request.get::<SyncGroupRequest>() {
            (&it.member_id, Some(it.generation_id), Some(SYNCING))
        } else {
            (
                &request.get::<JoinGroupRequest>()?.member_id,
                None,
                Some(JOINING),
            )
        };
        Some(Self {
            member,
            generation,
            waits_in,
        })
    }
}

/// The entries of `group` in the log that ends at `end`, from the last back to its deletion.
pub(super) fn entries(
    lineage: &Lineage,
    end: Position,
    group: &str,
) -> impl Iterator<Item = GroupEntry> {
    let all = lineage
        .back_from(end)
        .filter_map(move |(index, _)| lineage.entry(end, index));
    (all.filter(move |it| it.0 == group).map(|it| it.1)).take_while(|it| *it != GroupEntry::Deleted)
}

/// The offset that this log has for `group` in the partition `key`.
pub(super) fn offset_in(lineage: &Lineage, end: Position, group: &str, key: Key) -> Option<i64> {
    entries(lineage, end, group).find_map(|entry| match entry {
        GroupEntry::Offsets(offsets) => offsets.get(&key).copied(),
        _ => None,
    })
}

fn last_generation(led: Leadership<'_>, group: &str) -> Option<GroupEntry> {
    entries(led.lineage, led.end, group).find(|it| matches!(it, GroupEntry::Generation(..)))
}

impl Judge for Groups {
    const NAME: &'static str = "generations-hold";
    const DEMAND: &'static str =
        "A group heeds only its current generation, and a member expires only when its time is up";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        let host = event.host;
        if let Report::Leads { key, now, .. } = *event.now
            && Some(key) == world.offsets_key()
        {
            let coordinator = Coordinator {
                began: now,
                ..Coordinator::default()
            };
            self.coordinators.insert(host, coordinator);
        }
        let Some(coordinator) = self.coordinators.get_mut(&host) else {
            return Ok(());
        };
        let request = coordinator.request.take();
        if let Report::Fetches { .. } | Report::Counts { .. } | Report::Commits { .. } = event.now {
            return Ok(());
        }
        let key = world.offsets_key().filter(|it| world.clean(*it).is_some());
        let Some(led) = key.and_then(|it| world.led(host, it)) else {
            self.coordinators
                .retain(|it, _| *it != host || matches!(event.now, Report::Leads { .. }));
            return Ok(());
        };
        match event.now {
            Report::Takes { request, now } => {
                if let Some(join) = request.get::<JoinGroupRequest>() {
                    let millis = |it: i32| Duration::from_millis(it.max(0) as u64);
                    let timeouts = (
                        millis(join.session_timeout_ms),
                        millis(join.rebalance_timeout_ms),
                    );
                    self.timeouts.insert(join.member_id.to_string(), timeouts);
                }
                (coordinator.request, coordinator.asked_at) = (Some(request.clone()), *now);
            }
            Report::Steps {
                group: name,
                generation,
                state,
                members,
                now,
            } => {
                // A later step is a timer's, though nothing may have been reported in between.
                let request = request.filter(|_| coordinator.asked_at == *now);
                let began = coordinator.began;
                let group = coordinator.groups.entry(name.clone());
                let group = group.or_insert_with(|| Group::restore(led, name, began));
                demand!(
                    group.is_rebalancing() || group.saved == group.generation,
                    "went on in generation {} of the group {name}, which is not in its log",
                    group.generation
                );
                let (size, request_now) = (group.members.len(), request.as_ref());
                let verdict = group.dismiss(members, request_now, &self.timeouts, *now);
                verdict.map_err(|it| format!("removed a member of the group {name}: {it}"))?;
                let is_same = size == members.len() && size == group.members.len();
                demand!(
                    is_same || *state == JOINING || *generation > group.generation,
                    "changed the members of the group {name} without a rebalance"
                );
                let verdict = group.may_go_to(*generation, request_now);
                verdict.map_err(|it| {
                    format!("took the group {name} to generation {generation}, {it}")
                })?;
                group.step((*generation, state), members, request_now, *now);
                coordinator.request = request;
            }
            Report::Appends { key: to, batch, .. } if key == Some(*to) => {
                if let Some((name, entry)) = GroupEntry::decode(batch) {
                    return coordinator.append(world, host, led, name, entry, request.as_ref());
                }
            }
            Report::Answers(response) => {
                let beat = request.as_ref().and_then(|it| it.get::<HeartbeatRequest>());
                if let Some((beat, answer)) = beat.zip(response.get::<HeartbeatResponse>()) {
                    let (name, member) = (beat.group_id.as_str(), beat.member_id.as_str());
                    let stands =
                        |it: &Group| it.has(member, beat.generation_id) && it.state != JOINING;
                    demand!(
                        answer.error_code != 0 || coordinator.groups.get(name).is_some_and(stands),
                        "let {member} go on in generation {} of the group {name}, which is over",
                        beat.generation_id
                    );
                }
            }
            Report::Reviews { now } => {
                for (name, group) in &coordinator.groups {
                    let verdict = group.review(&self.timeouts, *now);
                    verdict.map_err(|it| format!("kept a member of the group {name}: {it}"))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Coordinator {
    fn append(
        &mut self,
        world: &World,
        host: usize,
        led: Leadership<'_>,
        name: &str,
        entry: GroupEntry,
        request: Option<&Message>,
    ) -> Verdict {
        match (
            &entry,
            request.and_then(Message::get::<OffsetCommitRequest>),
        ) {
            (GroupEntry::Offsets(offsets), Some(commit)) => {
                let (member, generation) = (
                    commit.member_id.as_str(),
                    commit.generation_id_or_member_epoch,
                );
                let group = self.groups.entry(name.to_owned()).or_default();
                demand!(
                    group.has(member, generation) && group.state != SYNCING
                        || generation < 0 && group.members.is_empty(),
                    "stored offsets of {member} from generation {generation}, while the group \
                     {name} \
                     was {} in generation {}",
                    group.state,
                    group.generation
                );
                demand!(
                    *offsets == calls::offsets(world.view(host), commit),
                    "stored other offsets for the group {name} than {member} had sent"
                );
            }
            // The log is being written afresh.
            (GroupEntry::Offsets(offsets), None) => {
                for (key, offset) in offsets {
                    demand!(
                        offset_in(led.lineage, led.end, name, *key) == Some(*offset),
                        "stored offset {offset} of {} for the group {name}, which is not its last \
                         commit",
                        world.name(*key)
                    );
                }
            }
            (GroupEntry::Generation(number, _), _) => {
                if let Some(group) = self.groups.get_mut(name) {
                    group.saved = *number;
                }
                let last = last_generation(led, name);
                let is_older = |it: &_| matches!(it, GroupEntry::Generation(it, _) if it < number);
                demand!(
                    last.is_none_or(|it| is_older(&it) || it == entry),
                    "stored generation {number} of the group {name} after a later one, or with \
                     other shares"
                );
            }
            (GroupEntry::Deleted, _) => drop(self.groups.remove(name)),
        }
        Ok(())
    }
}

impl Group {
    /// The group as a coordinator finds it in its log. Its members count as heard from then.
    fn restore(led: Leadership<'_>, name: &str, heard_at: Instant) -> Self {
        let Some(GroupEntry::Generation(generation, shares)) = last_generation(led, name) else {
            return Self::default();
        };
        let member = Member {
            heard_at,
            waits: false,
        };
        Self {
            generation,
            saved: generation,
            members: shares.into_keys().map(|it| (it, member)).collect(),
            ..Self::default()
        }
    }

    fn is_rebalancing(&self) -> bool {
        [JOINING, SYNCING].contains(&self.state)
    }

    fn has(&self, member: &str, generation: i32) -> bool {
        generation == self.generation && self.members.contains_key(member)
    }

    /// Takes out the members that are not among those that `stay`.
    fn dismiss(
        &mut self,
        stay: &[String],
        request: Option<&Message>,
        timeouts: &BTreeMap<String, (Duration, Duration)>,
        now: Instant,
    ) -> Verdict {
        let leaving = request.and_then(Message::get::<LeaveGroupRequest>);
        let is_rebalancing = self.is_rebalancing();
        for (id, member) in self.members.extract_if(.., |id, _| !stay.contains(id)) {
            let (session, rebalance) = timeouts.get(&id).copied().unwrap_or_default();
            if leaving.is_some_and(|it| it.member_id.as_str() == id) {
                continue;
            }
            let silence = now - member.heard_at;
            demand!(!member.waits, "{id} was waiting for the others");
            demand!(
                silence >= session || is_rebalancing && now - self.since >= rebalance,
                "{id} had been silent for only {silence:.3?} of its {session:?}"
            );
        }
        Ok(())
    }

    /// A member reads its old share until it joins again, so a generation waits for all.
    fn may_go_to(&self, generation: i32, request: Option<&Message>) -> Verdict {
        demand!(
            generation >= self.generation,
            "back from {}",
            self.generation
        );
        let last = request.and_then(Message::get::<JoinGroupRequest>);
        for (id, member) in self.members.iter().filter(|_| generation > self.generation) {
            demand!(
                member.waits || last.is_some_and(|it| it.member_id.as_str() == id),
                "which {id} had not joined"
            );
        }
        Ok(())
    }

    fn step(
        &mut self,
        (generation, state): (i32, &'static str),
        members: &[String],
        request: Option<&Message>,
        now: Instant,
    ) {
        if (self.generation, self.state) != (generation, state) {
            (self.generation, self.state, self.since) = (generation, state, now);
            self.members.values_mut().for_each(|it| it.waits = false);
        }
        for id in members {
            if !self.members.contains_key(id) {
                self.members.insert(
                    id.clone(),
                    Member {
                        heard_at: now,
                        waits: false,
                    },
                );
            }
        }
        let caller = request.and_then(Caller::of);
        if let Some(caller) = caller.filter(|it| it.generation.is_none_or(|it| it == generation))
            && let Some(member) = self.members.get_mut(caller.member)
        {
            member.heard_at = now;
            member.waits |= caller.waits_in == Some(state);
        }
    }

    /// A silent member's partitions go unread, so the coordinator must act.
    fn review(&self, timeouts: &BTreeMap<String, (Duration, Duration)>, now: Instant) -> Verdict {
        for (id, member) in self.members.iter().filter(|it| !it.1.waits) {
            let silence = now - member.heard_at.max(self.since);
            demand!(
                timeouts
                    .get(id)
                    .is_none_or(|(session, _)| silence <= *session),
                "{id} had been silent for {silence:.3?}, which is longer than its session"
            );
        }
        Ok(())
    }
}
