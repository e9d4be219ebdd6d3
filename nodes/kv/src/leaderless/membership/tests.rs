use caplab_env::Address;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const OURS: ClusterId = ClusterId(7);
const THEIRS: ClusterId = ClusterId(3);

fn config(node: usize, size: usize) -> Config {
    let members = (0..size as u16).map(|it| Address::new("host", it));
    let listen = Address::new("host", 6379);
    Config::new(node + 1, members.collect(), listen, "data".into())
}

fn start(node: usize, size: usize, mark: Mark) -> Membership {
    Membership::new(Rc::new(config(node, size)), mark, false)
}

fn cluster(marks: &[Mark]) -> Vec<Membership> {
    let start = |(node, &mark)| start(node, marks.len(), mark);
    marks.iter().enumerate().map(start).collect()
}

fn hello(from: &Membership, to: usize) -> Hello {
    Hello {
        from: from.config.me(),
        to: to as NodeId,
        layout: from.config.layout(),
        members: from.members_digest,
        incarnation: 0,
        refilling: false,
        standing: from.own,
    }
}

fn hear(nodes: &mut [Membership], listener: usize, speaker: usize) {
    if listener != speaker {
        let report = Report::Heard(hello(&nodes[speaker], listener));
        nodes[listener].set_report(speaker as NodeId, report);
    }
}

fn stored(node: &Membership) -> Mark {
    match node.own.mark {
        Mark::AmongUnnamed => Mark::Blank,
        mark => mark,
    }
}

fn act(node: &mut Membership, drawn: ClusterId) {
    if node.stranger_in().is_none() {
        node.own.is_open |= node.may_open(true);
        if let Some(mark) = node.next_mark(|| drawn).filter(|_| node.own.is_open) {
            node.set_mark(mark);
        }
    }
}

/// Lets the nodes that are `up` talk until nothing changes.
fn meet(nodes: &mut [Membership], up: &[usize]) {
    for _ in 0..8 {
        for &listener in up {
            up.iter().for_each(|&it| hear(nodes, listener, it));
            act(&mut nodes[listener], OURS);
        }
    }
}

#[test]
fn old_directories_serve_without_a_member_and_agree_once_it_is_back() {
    let mut nodes = cluster(&[Mark::Unnamed; 3]);
    meet(&mut nodes, &[0, 1]);
    assert!(nodes[0].works_with(1, &hello(&nodes[1], 0)));
    assert_eq!(nodes[0].own.mark, Mark::Unnamed);
    meet(&mut nodes, &[0, 1, 2]);
    assert!(nodes.iter().all(|it| it.own.mark == Mark::Agreed(OURS)));
}

#[test]
fn a_stranger_neither_opens_nor_stops_nor_names_anyone() {
    for foreign in [Mark::Agreed(THEIRS), Mark::Unnamed] {
        let ours = Mark::Agreed(OURS);
        let mut nodes = cluster(&[foreign, ours, ours]);
        meet(&mut nodes, &[0, 1]);
        assert!(nodes.iter().all(|it| it.stranger_in().is_none()));
        meet(&mut nodes, &[1, 2]);
        // One confirmed node is enough to tell it, and to name a wiped one.
        nodes[2] = start(2, 3, Mark::Blank);
        meet(&mut nodes, &[0, 2]);
        assert_eq!(nodes[2].own.mark, Mark::Blank);
        meet(&mut nodes, &[0, 1, 2]);
        assert_eq!(nodes[2].own.mark, ours);
        assert_eq!(nodes[0].stranger_in(), Some(OURS));
        assert!(!nodes[0].own.is_open && nodes[0].own.mark == foreign);
    }
}

#[test]
fn of_two_members_only_one_that_was_confirmed_stops_the_other() {
    let mut nodes = cluster(&[Mark::Agreed(OURS), Mark::Agreed(THEIRS)]);
    meet(&mut nodes, &[0, 1]);
    assert!(nodes.iter().all(|it| it.stranger_in().is_none()));
    nodes[1] = start(1, 2, Mark::Blank);
    meet(&mut nodes, &[0, 1]);
    nodes[1] = start(1, 2, Mark::Agreed(THEIRS));
    meet(&mut nodes, &[0, 1]);
    let verdicts: Vec<_> = nodes.iter().map(Membership::stranger_in).collect();
    assert_eq!(verdicts, [None, Some(OURS)]);
}

#[test]
fn empty_directories_do_not_believe_a_lone_or_moved_one() {
    let mut nodes = cluster(&[Mark::Blank, Mark::Blank, Mark::Agreed(THEIRS)]);
    meet(&mut nodes, &[0, 1, 2]);
    assert!(nodes[..2].iter().all(|it| it.own.mark == Mark::Blank));

    let mut nodes = cluster(&[Mark::Blank, Mark::Agreed(THEIRS)]);
    nodes[1].own.has_moved = true;
    meet(&mut nodes, &[0, 1]);
    assert_eq!(nodes[0].own.mark, Mark::Blank);
}

#[test]
fn with_quorums_of_one_a_lone_node_opens_after_asking_unless_it_has_moved() {
    let mut config = config(0, 3);
    (config.r, config.w) = (1, 1);
    let mut node = Membership::new(Rc::new(config), Mark::Agreed(OURS), false);
    assert!(!node.may_open(false) && node.may_open(true));
    (1..3).for_each(|peer| node.set_report(peer, Report::Unreachable));
    assert!(node.may_open(false));
    node.own.has_moved = true;
    assert!(!node.may_open(true));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1000,
        ..Default::default()
    })]

    /// Reports go stale in any order, nodes restart, and one is wiped or replaced again and again.
    #[test]
    fn honest_members_never_disagree_and_agree_in_the_end(
        first in prop::sample::select(&[Mark::Blank, Mark::Unnamed][..]),
        unlucky in 0..3usize,
        steps in prop::collection::vec((0..40u8, 0..3usize, 0..3usize, 10..1000u64), 0..200),
    ) {
        let (mut nodes, mut put_away) = (cluster(&[first; 3]), None);
        for (what, one, other, drawn) in steps {
            let mark = stored(&nodes[unlucky]);
            match what {
                0 => nodes[one] = start(one, 3, stored(&nodes[one])),
                1 if put_away.is_none() => nodes[unlucky] = start(unlucky, 3, Mark::Blank),
                2 => {
                    let next = put_away.take().unwrap_or_else(|| {
                        put_away = Some(mark);
                        Mark::Agreed(THEIRS)
                    });
                    nodes[unlucky] = start(unlucky, 3, next);
                }
                _ => {
                    hear(&mut nodes, one, other);
                    act(&mut nodes[one], ClusterId(drawn));
                }
            }
            let (foreign, honest): (Vec<_>, Vec<_>) = (0..3).partition(|&it| it == unlucky && put_away.is_some());
            prop_assert!(foreign.iter().all(|&it| !nodes[it].own.is_open));
            prop_assert!(honest.iter().all(|&it| nodes[it].stranger_in().is_none()));
            let agreed: Vec<_> = honest.iter().filter_map(|&it| nodes[it].own.mark.agreed()).collect();
            prop_assert!(agreed.iter().all(|&id| id == agreed[0] && id != THEIRS));
        }
        if let Some(mark) = put_away {
            nodes[unlucky] = start(unlucky, 3, mark);
        }
        meet(&mut nodes, &[0, 1, 2]);
        prop_assert!(nodes[0].own.mark.agreed().is_some());
        prop_assert!(nodes.iter().all(|it| it.own.is_open && it.own.mark == nodes[0].own.mark));
    }
}
