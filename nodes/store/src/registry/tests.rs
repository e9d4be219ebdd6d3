use caplab_env::Address;
use caplab_journal::identity::ClusterId;

use super::*;
use crate::{Config, registry};

const OURS: Origin = Origin::Marked(ClusterId(0xa));
const THEIRS: Origin = Origin::Marked(ClusterId(0xb));
const FRESH: ClusterId = ClusterId(0xf);

/// `None` while it has to wait.
type Outcome = Option<Result<ClusterId, Cause>>;

fn applicant(place: u64, origin: Origin) -> Applicant {
    let config = Config::new("data", Address::new("host-1", 1), Vec::new());
    let mut applicant = Applicant::new(&config, "broker", origin);
    applicant.member.identity = place;
    applicant
}

fn unmarked(incarnation: u64, epoch: u64, claim: u64) -> Origin {
    Origin::Unmarked(Unmarked {
        incarnation,
        epoch,
        claim,
    })
}

fn present(registry: &mut Registry, own: &Applicant) -> Outcome {
    let (last, fresh) = (None, 0);
    present_at(registry, own, Start { last, fresh })
}

fn present_at(registry: &mut Registry, own: &Applicant, start: Start) -> Outcome {
    loop {
        let changed = match registry.judge_start(own, start) {
            Step::Enter(cluster) => return Some(Ok(cluster)),
            Step::Refuse(refusal) => return Some(Err(refusal.cause)),
            Step::AskMaster(_) => return None,
            Step::Write(changed) => changed,
            Step::Apply => registry.applying(own, Some(FRESH))?,
        };
        *registry = registry::decode("", Some(registry::encode(&changed))).unwrap();
    }
}

fn arrive(registry: &mut Registry, place: u64, origin: Origin) -> Outcome {
    present(registry, &applicant(place, origin))
}

/// As it was written before clusters had identities.
fn old_registry() -> Registry {
    let text = r#"{"epoch":5,"heir":null,"founders":[{"identity":1,"incarnation":10,"weight":1},
        {"identity":2,"incarnation":20,"weight":1},{"identity":3,"incarnation":30,"weight":1}]}"#;
    registry::decode("", Some(text.into())).unwrap()
}

#[test]
fn whoever_comes_first_to_an_empty_coordinator_does_not_name_the_cluster() {
    let refused = |cause| Some(Err(cause));
    for (first, outcome) in [
        (THEIRS, refused(Cause::OtherCluster(ClusterId(0xb)))),
        (unmarked(7, 9, 9), refused(Cause::Unproven)),
        // The free place may be that of a replica with data.
        (Origin::Empty, None),
    ] {
        let registry = &mut Registry::default();
        assert_eq!(arrive(registry, 9, first), None);
        assert_eq!(arrive(registry, 1, OURS), None);
        assert_eq!(arrive(registry, 2, OURS), Some(Ok(ClusterId(0xa))));
        assert_eq!(arrive(registry, 9, first), outcome);
    }
}

#[test]
fn a_quorum_of_empty_directories_does_not_adopt_a_stranger() {
    let registry = &mut Registry::default();
    assert_eq!(arrive(registry, 1, THEIRS), None);
    assert_eq!(arrive(registry, 2, Origin::Empty), None);
    assert_eq!(arrive(registry, 3, Origin::Empty), Some(Ok(FRESH)));
    assert!(arrive(registry, 1, THEIRS).unwrap().is_err());
    assert_eq!(arrive(registry, 1, Origin::Empty), Some(Ok(FRESH)));
    assert_eq!(arrive(registry, 4, Origin::Empty), None);
}

#[test]
fn of_two_replicas_the_one_with_data_names_the_cluster() {
    let registry = &mut Registry::default();
    let outcomes = [(1, OURS), (2, Origin::Empty)].map(|(place, origin)| {
        let mut own = applicant(place, origin);
        own.member.replicas = 2;
        present(registry, &own)
    });
    assert_eq!(outcomes, [None, Some(Ok(ClusterId(0xa)))]);
}

#[test]
fn an_empty_directory_with_another_cluster_s_settings_is_refused() {
    let outcome = |second_name: &str, change: fn(&mut Applicant)| {
        let registry = &mut Registry::default();
        let mut all = [1, 2, 3].map(|place| applicant(place, Origin::Empty));
        for (own, name) in all.iter_mut().zip(["a", second_name, "a"]) {
            own.member.group = Some(name.into());
        }
        change(&mut all[2]);
        all.map(|own| present(registry, &own)).into_iter().last()?
    };
    let rename: fn(&mut Applicant) = |it| it.member.group = Some("c".into());
    let refused = |cause| Some(Err(cause));
    assert_eq!(outcome("a", |_| ()), Some(Ok(FRESH)));
    assert_eq!(outcome("b", rename), Some(Ok(FRESH)));
    assert_eq!(outcome("a", rename), refused(Cause::OtherGroup("a".into())));
    assert_eq!(
        outcome("a", |it| it.kind = "kv".into()),
        refused(Cause::OtherKind("broker".into()))
    );
    assert_eq!(
        outcome("a", |it| it.member.replicas = 1),
        refused(Cause::OtherSize(3))
    );
}

#[test]
fn an_old_registry_takes_its_founders_and_those_that_voted_with_them() {
    let registry = &mut old_registry();
    let (unproven, ours) = (Some(Err(Cause::Unproven)), Some(Ok(ClusterId(10))));
    assert!(arrive(registry, 3, THEIRS).unwrap().is_err());
    assert_eq!(arrive(registry, 3, unmarked(77, 6, 66)), unproven);
    assert_eq!(arrive(registry, 3, unmarked(77, 5, 55)), None);
    assert_eq!(arrive(registry, 1, unmarked(88, 5, 55)), None);
    assert_eq!(arrive(registry, 2, unmarked(20, 4, 400)), ours);
    assert_eq!(arrive(registry, 3, unmarked(77, 5, 55)), unproven);
    assert_eq!(arrive(registry, 1, unmarked(10, 5, 500)), ours);
    assert_eq!(arrive(registry, 3, unmarked(31, 5, 500)), ours);
    // A copy of the coordinator from before the upgrade.
    let marked = Origin::Marked(ClusterId(10));
    assert_eq!(arrive(&mut old_registry(), 1, marked), ours);
}

#[test]
fn an_old_registry_with_no_founder_left_waits_for_everyone() {
    let registry = &mut old_registry();
    let mut arrive = |place| arrive(registry, place, unmarked(place + 100, 5, place));
    let ours = || Some(Ok(ClusterId(10)));
    assert_eq!(
        [1, 2, 9, 3, 1, 2, 9].map(&mut arrive),
        [
            None,
            None,
            None,
            ours(),
            ours(),
            ours(),
            Some(Err(Cause::Unproven))
        ]
    );
}

/// Whether a directory with the token `last` is admitted at `place`. It gets no further.
fn begin(registry: &mut Registry, place: u64, last: Option<u64>, fresh: u64) -> bool {
    let outcome = present_at(registry, &applicant(place, OURS), Start { last, fresh });
    outcome.unwrap().is_ok()
}

fn enrol(registry: &mut Registry, place: u64, incarnation: u64, token: u64) {
    let mut own = applicant(place, OURS).member;
    (own.incarnation, own.start) = (Some(incarnation), Some(token));
    registry.cluster = registry.cluster.as_ref().unwrap().enrolling(&own);
}

/// Three members, whose tokens are 10, 20 and 30.
fn running() -> Registry {
    let mut registry = Registry::default();
    for place in 1..=3 {
        arrive(&mut registry, place, OURS);
    }
    for place in 1..=3 {
        enrol(&mut registry, place, place, place * 10);
    }
    registry
}

#[test]
fn a_start_may_end_at_any_step_and_a_whole_one_outdates_every_copy() {
    let registry = &mut running();
    assert!(begin(registry, 1, Some(10), 11));
    assert!(begin(registry, 1, Some(10), 12));
    assert!(begin(registry, 1, Some(12), 13));
    assert!(begin(registry, 1, Some(12), 14));
    enrol(registry, 1, 1, 14);
    for last in [None, Some(10), Some(12), Some(99)] {
        assert!(!begin(registry, 1, last, 15) && !begin(registry, 9, last, 15));
    }
    assert!(begin(registry, 1, Some(14), 15));
}

#[test]
fn a_directory_keeps_its_place_at_a_new_address_or_at_another_member_s() {
    let registry = &mut running();
    for (place, last) in [(2, 10), (1, 20), (9, 30)] {
        assert!(begin(registry, place, Some(last), last + 1));
        enrol(registry, place, last / 10, last + 1);
    }
    assert!(!begin(registry, 3, Some(30), 32));
}

#[test]
fn an_old_copy_of_a_founder_is_refused_by_its_epoch_or_by_its_original() {
    let registry = &mut old_registry();
    let (unproven, ours) = (Some(Err(Cause::Unproven)), Some(Ok(ClusterId(10))));
    assert_eq!(arrive(registry, 9, unmarked(10, 6, 66)), unproven);
    assert_eq!(arrive(registry, 2, unmarked(20, 5, 500)), ours);
    enrol(registry, 2, 20, 1);
    registry.epoch = 9;
    assert_eq!(arrive(registry, 1, unmarked(10, 6, 66)), unproven);
    assert_eq!(arrive(registry, 9, unmarked(20, 4, 44)), unproven);
    assert_eq!(arrive(registry, 1, unmarked(10, 5, 500)), ours);
}
