use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const TOPIC: &str = "orders";

/// Three brokers and one partition, changed as brokers would change them.
struct Bench {
    cluster: Cluster,
    sessions: Sessions,
    config: Config,
}

impl Bench {
    fn new(eligible_leaders: bool) -> Self {
        let mut config = Config::new(1, "", Address::new("host", 1), Vec::new());
        (config.min_insync, config.eligible_leaders) = (Some(2), eligible_leaders);
        let mut bench = Self {
            cluster: Cluster::new(1),
            sessions: Sessions::new(),
            config,
        };
        (1..=3).for_each(|id| bench.start(id, false));
        let mut order = Order::Create {
            id: 7,
            layout: Layout::Given(vec![vec![1, 2, 3]]),
            settings: Settings::default(),
        };
        (order.apply(TOPIC, &mut bench.cluster, &bench.config)).unwrap();
        bench
    }

    fn state(&self) -> &Partition {
        self.cluster.partition(TOPIC, 0).unwrap().1
    }

    fn key(&self) -> Key {
        self.cluster.topics[TOPIC].key(0)
    }

    fn control(&mut self) {
        for id in 1..=3 {
            let member = self.cluster.brokers.get(&id);
            if member.is_some_and(|it| self.sessions.contains(&session_name(id, it.epoch))) {
                self.config.id = id;
                self.cluster.control(&self.config, &self.sessions, false);
            }
        }
    }

    fn start(&mut self, id: BrokerId, lost: bool) {
        let member = Member {
            address: Address::new("host", 1),
            listeners: BTreeMap::new(),
            directory: 0,
            run: 0,
            epoch: 0,
            live: true,
            capacity: Some(2),
        };
        self.config.id = id;
        let epoch = self.cluster.enrol(&self.config, member, |_| lost);
        self.sessions.insert(session_name(id, epoch));
        self.control();
    }

    fn stop(&mut self, id: BrokerId) {
        (self.sessions).remove(&session_name(id, self.cluster.brokers[&id].epoch));
        self.control();
    }

    fn propose(&mut self, version: u64, amendment: Amendment) {
        let proposal = Proposal { version, amendment };
        (self.cluster).amend(&self.config, TOPIC, self.key(), &proposal);
        self.control();
    }

    fn offer(&mut self, id: BrokerId, index: u64, is_intact: bool) {
        let partition = self.cluster.partition_mut(TOPIC, self.key()).unwrap();
        let end = Position { epoch: 4, index };
        partition.offers.insert(id, Offer { end, is_intact });
        self.control();
    }
}

#[test]
fn only_a_record_of_the_eligible_keeps_the_last_replica_from_leading_without_its_data() {
    for (eligible_leaders, leaders) in [(true, [None, None, Some(2)]), (false, [Some(1); 3])] {
        let mut bench = Bench::new(eligible_leaders);
        [3, 2, 1].into_iter().for_each(|id| bench.stop(id));
        let seen = [1, 3, 2].map(|id| {
            bench.start(id, id == 1);
            bench.state().leader
        });
        assert_eq!(seen, leaders);
    }
}

#[test]
fn when_all_may_have_lost_data_the_longest_log_leads_once_all_have_shown_theirs() {
    let mut bench = Bench::new(true);
    bench.sessions.clear();
    (1..=3).for_each(|id| bench.start(id, true));
    for (id, index) in [(1, 5), (2, 9), (3, 7)] {
        assert_eq!(bench.state().leader, None);
        bench.offer(id, index, true);
    }
    assert_eq!(bench.state().leader, Some(2));
}

#[test]
fn a_damaged_last_replica_waits_for_all_the_others_and_leads_only_in_an_unclean_election() {
    for (others, unclean, leader) in [(5, false, Some(1)), (4, false, None), (4, true, Some(3))] {
        let mut bench = Bench::new(true);
        bench.config.min_insync = Some(1);
        (1..=3).for_each(|id| bench.stop(id));
        bench.start(3, true);
        bench.offer(3, 5, false);
        for (id, index) in [(1, others), (2, 1)] {
            assert_eq!(bench.state().leader, None);
            bench.start(id, false);
            bench.offer(id, index, true);
        }
        bench.config.unclean_election = unclean;
        bench.control();
        assert_eq!(bench.state().leader, leader);
        let stored = serde_json::from_slice(&bench.cluster.encode());
        assert_eq!(Some(bench.cluster), stored.ok());
    }
}

#[test]
fn a_proposal_is_void_once_the_partition_or_the_follower_has_changed() {
    let mut bench = Bench::new(true);
    let stale = bench.state().version;
    bench.propose(stale, Amendment::Expel(vec![3]));
    bench.propose(stale, Amendment::Expel(vec![2]));
    assert_eq!(bench.state().in_sync, [1, 2]);

    let (version, caught_up) = (bench.state().version, bench.cluster.brokers[&3].epoch);
    bench.start(3, true);
    bench.propose(version, Amendment::Admit(3, caught_up));
    assert_eq!(bench.state().in_sync, [1, 2]);
    assert!(bench.state().version > version, "the leader learns of it");
}

#[test]
fn only_the_controller_elects_and_its_successor_has_a_higher_epoch() {
    let mut bench = Bench::new(true);
    let first = bench.cluster.controller.unwrap();
    (bench.sessions).remove(&session_name(3, bench.cluster.brokers[&3].epoch));
    let before = bench.cluster.clone();
    bench.config.id = 2;
    bench.cluster.control(&bench.config, &bench.sessions, true);
    assert_eq!((first.broker, &bench.cluster), (1, &before));

    bench.stop(1);
    let second = bench.cluster.controller.unwrap();
    assert!(second.broker == 2 && second.epoch > first.epoch);
    assert_eq!(bench.state().leader, Some(2));
}

#[test]
fn a_broker_is_given_no_more_replicas_than_it_can_hold_open() {
    let mut bench = Bench::new(true);
    let outcomes = [2, 1].map(|partitions| {
        let mut order = Order::Create {
            id: 8,
            layout: Layout::Given(vec![vec![2]; partitions]),
            settings: Settings::default(),
        };
        let outcome = order.apply("more", &mut bench.cluster, &bench.config);
        outcome.map_err(|it| it.error)
    });
    let refusal = caplab_kafka::ResponseError::PolicyViolation;
    assert_eq!(outcomes, [Err(refusal), Ok(())]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// A model in which the in-sync replicas commit a record after every step, if they may.
    #[test]
    fn the_trusted_hold_every_committed_record(steps in vec((0..6, 1..=3), 0..60)) {
        let (mut bench, mut committed) = (Bench::new(true), 0);
        let mut holds = [0; 4];
        for (step, id) in steps {
            let (version, leader) = (bench.state().version, bench.state().leader);
            let is_follower = leader.is_some_and(|it| it != id);
            match step {
                0 => bench.stop(id),
                1 => bench.start(id, false),
                2 => {
                    holds[1] = 0;
                    bench.start(1, true);
                }
                3 if is_follower => bench.propose(version, Amendment::Expel(vec![id])),
                4 if is_follower => {
                    holds[id as usize] = committed;
                    bench.propose(version, Amendment::Admit(id, bench.cluster.brokers[&id].epoch));
                }
                _ => bench.propose(version, Amendment::Resign),
            }
            let state = bench.state();
            let trusted = [&state.in_sync[..], &state.eligible].concat();
            prop_assert!(trusted.iter().any(|it| *it != 1), "{state:?}");
            prop_assert!(trusted.iter().all(|it| holds[*it as usize] == committed));
            prop_assert!(state.leader.is_none_or(|it| state.in_sync.contains(&it)));
            if state.leader.is_some() && state.can_commit() {
                committed += 1;
                state.in_sync.iter().for_each(|it| holds[*it as usize] = committed);
            }
        }
    }
}
