use std::time::Duration;

use bytes::Bytes;
use caplab_env::{Address, ConnectionId, Instant};
use caplab_kafka::{
    ResponseError::{self, *},
    batch::Builder,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{membership::*, shard::*};
use crate::{Config, GroupSettings, offsets::*};

const SECOND: Duration = Duration::from_secs(1);

/// One group, with sessions of 10 s and rebalances of 30 s. A member's name is its connection's.
struct Bench {
    group: Membership,
    settings: GroupSettings,
    now: Instant,
    effects: Effects,
}

fn connection(member: &str) -> ConnectionId {
    ConnectionId::new(member.as_bytes()[0].into())
}

fn caller(member: &str, generation: i32) -> Caller<'_> {
    Caller {
        member,
        instance: None,
        generation,
    }
}

fn profile(protocol: &str, instance: Option<&str>) -> Profile {
    Profile {
        instance: instance.map(str::to_owned),
        session_timeout: 10 * SECOND,
        rebalance_timeout: 30 * SECOND,
        protocol_type: "consumer".into(),
        protocols: vec![(protocol.into(), Bytes::new())],
        ..Profile::default()
    }
}

impl Bench {
    /// Members `a` and `b`, stable in generation 1.
    fn new() -> Self {
        let mut bench = Self {
            group: Membership::default(),
            settings: Config::new(0, "", Address::new("host", 1), Vec::new()).groups,
            now: Instant::ZERO,
            effects: Effects::default(),
        };
        (bench.enter("a", profile("range", Some("desk")))).unwrap();
        bench.enter("b", profile("range", None)).unwrap();
        assert_eq!(bench.pass(2), "");
        assert_eq!(bench.pass(1), "a joined 1 leading 2, b joined 1 leading 0");
        bench.sync("b", 1).unwrap();
        assert_eq!(bench.pass(0), "");
        bench.sync("a", 1).unwrap();
        assert_eq!(bench.pass(0), "a got A, b got B");
        bench
    }

    fn enter(&mut self, member: &str, profile: Profile) -> Result<(), ResponseError> {
        (self.group).invite(member, self.now + SECOND, &self.settings)?;
        self.join(member, profile)
    }

    fn join(&mut self, member: &str, profile: Profile) -> Result<(), ResponseError> {
        let (to, effects) = (connection(member), &mut self.effects);
        (self.group).join((member, profile), to, &self.settings, self.now, effects)
    }

    fn sync(&mut self, member: &str, generation: i32) -> Result<(), ResponseError> {
        let shares = [("a", &b"A"[..]), ("b", b"B")].into();
        let (caller, to) = (caller(member, generation), connection(member));
        (self.group).sync(caller, shares, to, self.now, &mut self.effects)
    }

    /// Lets time pass, ticking only when the group asks for it, and tells the replies so far.
    fn pass(&mut self, seconds: u32) -> String {
        self.now += seconds * SECOND;
        if self.group.deadline() <= self.now {
            self.group.tick(self.now, &mut self.effects);
        }
        assert!(self.group.deadline() > self.now);
        let tell = |(to, reply): (ConnectionId, Reply)| {
            let who = char::from(to.number() as u8);
            match reply {
                Reply::Joined(it) => {
                    format!(
                        "{who} joined {} leading {}",
                        it.generation_id,
                        it.members.len()
                    )
                }
                Reply::Synced(it) => format!("{who} got {}", it.assignment.escape_ascii()),
                Reply::Refused(error) => format!("{who} {error:?}"),
            }
        };
        Vec::from_iter(self.effects.replies.drain(..).map(tell)).join(", ")
    }

    fn beat(&mut self, member: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.heartbeat(caller(member, generation), self.now)
    }

    fn commit(&mut self, member: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.may_commit(caller(member, generation), self.now)
    }
}

#[test]
fn a_silent_member_is_removed_and_commits_are_fenced_by_generation() {
    let mut bench = Bench::new();
    bench.pass(6);
    assert_eq!(bench.beat("b", 1), Ok(()));
    bench.pass(6);
    assert_eq!(bench.beat("b", 1), Err(RebalanceInProgress));
    assert_eq!(bench.commit("a", 1), Err(UnknownMemberId));
    assert_eq!(bench.commit("b", 1), Ok(()), "it may finish its work");
    bench.join("b", profile("range", None)).unwrap();
    assert_eq!(bench.pass(0), "b joined 2 leading 1");
    assert_eq!(bench.commit("b", 2), Err(RebalanceInProgress));
    bench.sync("b", 2).unwrap();
    assert_eq!(bench.commit("b", 1), Err(IllegalGeneration));
    assert_eq!(bench.commit("", -1), Err(UnknownMemberId));
    assert_eq!(bench.commit("b", 2), Ok(()));
}

#[test]
fn a_member_that_beats_but_never_joins_or_syncs_holds_the_group_up_only_so_long() {
    let mut bench = Bench::new();
    let stall = |bench: &mut Bench, member, generation| {
        let beats = (0..6).map(|_| (bench.beat(member, generation), bench.pass(5)).1);
        beats.collect::<String>()
    };
    bench.enter("c", profile("range", None)).unwrap();
    bench.join("b", profile("range", None)).unwrap();
    let joined = stall(&mut bench, "a", 1);
    assert_eq!(joined, "b joined 2 leading 2, c joined 2 leading 0");
    bench.sync("c", 2).unwrap();
    assert_eq!(stall(&mut bench, "b", 2), "c RebalanceInProgress");
    assert_eq!(bench.beat("b", 2), Err(UnknownMemberId));
}

#[test]
fn a_newcomer_needs_a_shared_protocol_and_takes_its_instances_place() {
    let mut bench = Bench::new();
    let stranger = bench.enter("c", profile("sticky", None));
    assert_eq!(stranger, Err(InconsistentGroupProtocol));
    assert_eq!(bench.group.state(), "Stable");
    bench.enter("d", profile("range", Some("desk"))).unwrap();
    let replaced = bench.join("a", profile("range", Some("desk")));
    assert_eq!(replaced, Err(FencedInstanceId));
    bench.join("b", profile("range", None)).unwrap();
    assert_eq!(bench.pass(0), "b joined 2 leading 2, d joined 2 leading 0");
}

#[test]
fn members_go_on_under_a_coordinator_that_has_replayed_the_log() {
    let mut bench = Bench::new();
    let saved = Entry::Generation(bench.effects.save.take().unwrap());
    let mut shard = Shard::new(0);
    shard.replay(&encode("readers", &saved, 0)).unwrap();
    bench.now += 100 * SECOND;
    shard.open(bench.now);
    bench.group = shard.groups.remove("readers").unwrap().membership;
    assert_eq!(shard.deadline, bench.now + 10 * SECOND);
    assert_eq!(bench.commit("a", 1), Ok(()));
    bench.sync("b", 1).unwrap();
    assert_eq!(bench.pass(0), "b got B");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_record_that_is_no_entry_changes_nothing(value in vec(0..4u8, 0..30)) {
        let (mut shard, mut batch) = (Shard::new(0), Builder::default());
        batch.push(0, Some(b"readers"), Some(&value));
        let replayed = shard.replay(&batch.finish(None));
        prop_assert!(replayed.is_some() || shard.groups.is_empty());
        prop_assert!(shard.replay(&value).is_none());
    }
}
