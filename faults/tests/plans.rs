//! Properties of generated plans.

use std::{collections::BTreeSet, time::Duration};

use caplab_faults::{
    Cluster, Fault, Kind, Lineage, Moment, Start, Target, generate, plans,
    shrink::{mergers, without_host},
};
use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestError, TestRunner},
};

const SERVICES: [&str; 2] = ["coordinator", "broker"];

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn clusters() -> impl Strategy<Value = Cluster> {
    let kinds = proptest::sample::subsequence(Kind::ALL, 0..=Kind::ALL.len());
    (1..=9usize, 1..120_000u64, kinds).prop_map(|(hosts, millis, kinds)| {
        let mut cluster = Cluster::new(hosts, &SERVICES, Duration::from_millis(millis));
        cluster.kinds = kinds;
        cluster
    })
}

/// The plan of the first seed, and what the others make of it in turn.
fn descendant(seeds: &[u64], cluster: &Cluster) -> Vec<Fault> {
    let descend =
        |parent: Lineage, seed: &u64| parent.continued(*seed, cluster, moment(cluster, *seed));
    let first = Lineage::new(seeds[0], cluster);
    seeds[1..].iter().fold(first, descend).plan().to_vec()
}

fn moment(cluster: &Cluster, seed: u64) -> Moment<'static> {
    Moment {
        time: cluster.duration.mul_f64((seed % 100) as f64 / 100.0),
        service: SERVICES.get(seed as usize % 3).copied(),
        host: 1 + seed as usize % cluster.hosts,
    }
}

fn lines() -> impl Strategy<Value = Vec<u64>> {
    proptest::collection::vec(any::<u64>(), 1..5)
}

fn hosts_of<'a>(faults: impl Iterator<Item = &'a Fault>) -> BTreeSet<usize> {
    let host = |target: &Target| match target {
        Target::Host(host) | Target::Process(_, host) => *host,
        other => panic!("{other} is not chosen up front"),
    };
    faults.flat_map(|it| &it.targets).map(host).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_continued_plan_is_the_same_up_to_its_moment(first: u64, seed: u64, cluster in clusters()) {
        let (parent, moment) = (Lineage::new(first, &cluster), moment(&cluster, seed));
        let so_far = |lineage: &Lineage| {
            let due = lineage.plan().iter().filter(|it| it.at <= Start::At(moment.time));
            Vec::from_iter(due.cloned())
        };
        prop_assert_eq!(so_far(&parent.continued(seed, &cluster, moment)), so_far(&parent));
    }

    #[test]
    fn a_plan_without_a_host_names_only_the_rest(seed: u64, cluster in clusters()) {
        for fault in without_host(&generate(seed, &cluster), 1 + seed as usize % cluster.hosts) {
            prop_assert!(!fault.targets.is_empty());
            for target in fault.targets.iter().chain(&fault.from) {
                prop_assert!(Target::parse(&target.to_string(), cluster.hosts - 1, &SERVICES).is_ok());
            }
        }
    }

    #[test]
    fn a_plan_fits_its_cluster(seeds in lines(), cluster in clusters()) {
        let plan = descendant(&seeds, &cluster);
        prop_assert_eq!(&plan, &descendant(&seeds, &cluster));
        prop_assert!(plan.is_sorted_by_key(|it| it.at));
        for fault in &plan {
            prop_assert!(cluster.kinds.contains(&fault.kind()));
            prop_assert!(fault.at == Start::Recovery || fault.at < Start::At(cluster.duration));
            prop_assert!(!fault.targets.is_empty());
            for target in fault.targets.iter().chain(&fault.from) {
                let read_back = Target::parse(&target.to_string(), cluster.hosts, &SERVICES);
                prop_assert_eq!(read_back.as_ref(), Ok(target));
                prop_assert!(fault.on.is_some() || !target.needs_cue());
            }
        }
    }

    #[test]
    fn a_majority_keeps_its_data_and_is_healed(seeds in lines(), cluster in clusters()) {
        let plan = descendant(&seeds, &cluster);
        let harmed = plan.iter().filter(|it| it.kind().is_destructive() || it.at == Start::Recovery);
        prop_assert!(2 * hosts_of(harmed).len() < cluster.hosts);
    }
}

fn three_hosts() -> Cluster {
    Cluster::new(3, &SERVICES, Duration::from_secs(60))
}

#[test]
fn every_kind_is_drawn_by_some_seeds_and_left_out_by_others() {
    let plans: Vec<_> = (0..200)
        .map(|seed| generate(seed, &three_hosts()))
        .collect();
    for kind in Kind::ALL {
        let with_it = plans
            .iter()
            .filter(|plan| plan.iter().any(|it| it.kind() == *kind));
        assert!((20..180).contains(&with_it.count()), "{kind}");
    }
}

#[test]
fn a_failing_plan_shrinks_to_the_faults_that_matter() {
    let outcome = TestRunner::new(seeded()).run(&plans(three_hosts()), |plan| {
        let has = |kind| plan.iter().any(|it| it.kind() == kind);
        prop_assert!(!(has(Kind::Pause) && has(Kind::Crash)));
        Ok(())
    });
    let Err(TestError::Fail(_, plan)) = outcome else {
        panic!("no plan had both kinds");
    };
    assert_eq!(plan.len(), 2, "{plan:?}");
}

#[test]
fn only_alike_faults_at_one_time_are_merged() {
    let fault = |kind, second, hosts: &[usize]| {
        let targets = hosts.iter().copied().map(Target::Host).collect();
        Fault::new(kind, Start::At(Duration::from_secs(second)), targets)
    };
    let apart = [fault(Kind::Pause, 1, &[3]), fault(Kind::Crash, 9, &[3])];
    let pair = [fault(Kind::Crash, 1, &[1]), fault(Kind::Crash, 2, &[2])];
    let merged = [
        fault(Kind::Crash, 1, &[1, 2]),
        fault(Kind::Crash, 2, &[2, 1]),
    ];
    assert_eq!(
        mergers(&[&apart[..], &pair].concat()),
        merged.map(|it| [&apart[..], &[it]].concat())
    );
}
