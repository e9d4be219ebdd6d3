//! Who is taken for a stranger, and who never is.

use std::rc::Rc;

use caplab_env::{Address, Instant};

use super::*;
use crate::{
    Config, Member,
    database::{Action, Caller, Transaction},
    wire::{CreateMode, Request, Zxid},
    zab::{Log, Snapshot},
};

const OURS: ClusterId = ClusterId(0xa);
const THEIRS: ClusterId = ClusterId(0xb);

fn config(id: ServerId, size: u8) -> Config {
    let address = |id, port| Address::new(format!("host-{id}"), port);
    let mut config = Config::new(address(id, 2181), "data");
    config.id = id;
    let member = |id| Member::new(id, address(id, 2888), address(id, 3888));
    config.members = (1..=size).map(member).collect();
    config
}

fn epochs(current: Epoch, naming: Option<(ClusterId, Lineage)>) -> Epochs {
    Epochs {
        current,
        memory: Memory::Intact,
        naming: naming.map(|(cluster, lineage)| Naming {
            cluster,
            standalone: false,
            lineage,
        }),
        ..Epochs::default()
    }
}

fn named(config: Config, cluster: ClusterId, current: Epoch, lineage: Lineage) -> Roll {
    let epochs = epochs(current, Some((cluster, lineage)));
    Roll::new(Rc::new(config), Some(cluster), epochs, Ancestry::default())
}

fn founded(id: ServerId, cluster: ClusterId) -> Roll {
    named(config(id, 3), cluster, 1, Lineage::none())
}

fn unnamed(id: ServerId, current: Epoch, ancestry: Ancestry) -> Roll {
    let config = Rc::new(config(id, 3));
    Roll::new(config, None, epochs(current, None), ancestry)
}

fn wiped(id: ServerId, size: u8) -> Roll {
    let config = Rc::new(config(id, size));
    Roll::new(config, None, Epochs::default(), Ancestry::default())
}

/// Says whether the caller would go on to Zab.
fn call(caller: &mut Roll, peer: &Roll) -> bool {
    let hello = caller.card_for(peer.own().from);
    let card = peer.card_for(hello.from);
    let kinship = caller.judge(&card).max(peer.judge(&hello));
    caller.record(card, kinship, Instant::ZERO);
    caller.accepts(&card, kinship)
}

#[test]
fn it_takes_a_majority_to_turn_a_server_away() {
    let (mut first, second, mut third) = (founded(1, OURS), founded(2, OURS), founded(3, THEIRS));
    assert!(!call(&mut first, &third) && !call(&mut third, &first));
    assert_eq!([first.verdict(), third.verdict()], [Verdict::Undecided; 2]);
    assert!(call(&mut first, &second) && !call(&mut third, &second));
    assert_eq!(first.verdict(), Verdict::Member);
    assert_eq!(third.verdict(), Verdict::Stranger(OURS));
}

#[test]
fn strangers_of_two_clusters_make_no_majority() {
    let mut first = founded(1, OURS);
    call(&mut first, &founded(2, THEIRS));
    call(&mut first, &founded(3, ClusterId(0xc)));
    assert_eq!(first.verdict(), Verdict::Undecided);
}

#[test]
fn a_wiped_server_sides_only_with_a_majority() {
    let (first, mut second, mut third) = (founded(1, OURS), wiped(2, 3), founded(3, THEIRS));
    assert!(!call(&mut second, &third) && !call(&mut second, &first));
    call(&mut third, &second);
    call(&mut third, &wiped(1, 3));
    assert_eq!(third.verdict(), Verdict::Undecided);
    assert!(call(&mut second, &founded(3, OURS)));
}

#[test]
fn one_of_a_pair_lends_its_identity_to_the_other() {
    let (mut first, mut second) = (named(config(1, 2), OURS, 1, Lineage::none()), wiped(2, 2));
    assert!(call(&mut first, &second) && call(&mut second, &first));
    assert_eq!(first.verdict(), Verdict::Member);
}

#[test]
fn a_working_quorum_speaks_only_for_its_own_addresses() {
    let (mut second, mut stranger) = (founded(2, OURS), founded(3, THEIRS));
    second.serving = true;
    call(&mut stranger, &second);
    assert_eq!(stranger.verdict(), Verdict::Stranger(OURS));

    // Another ensemble's server has taken the address of our third, while our first is down.
    let mut elsewhere = config(3, 3);
    elsewhere.members[0].election = Address::new("other", 3888);
    let mut squatter = named(elsewhere, THEIRS, 9, Lineage::none());
    squatter.serving = true;
    call(&mut second, &squatter);
    assert_eq!(second.verdict(), Verdict::Undecided);
    assert!(!call(&mut wiped(2, 3), &squatter));
}

/// A session's start and then its `requests`, all at `time_ms`, with a snapshot after `snapshot`.
fn history(time_ms: i64, requests: &[Request], snapshot: u64) -> Ancestry {
    const FIRST: Zxid = 1 << 32 | 1;
    let open = Action::Open {
        password: "secret".into(),
        timeout_ms: 4000,
    };
    let writes = requests.iter().map(|request| Action::Write {
        session: FIRST,
        attachment: FIRST,
        caller: Caller::default(),
        request: request.clone(),
    });
    let (mut state, mut log) = (Snapshot::empty(), Log::after(0, 0));
    for (action, zxid) in [open].into_iter().chain(writes).zip(FIRST..) {
        let transaction = Transaction {
            time_ms,
            ticket: 0,
            action,
        };
        log.push(zxid, transaction.encode());
        if log.last_index() == snapshot {
            state.replay(&log);
            log = Log::after(snapshot, zxid);
        }
    }
    Ancestry::trace(state, &log)
}

fn create(path: &str) -> Request {
    Request::create(path, "", CreateMode::Persistent)
}

fn delete(path: &str) -> Request {
    let (path, version) = (path.into(), -1);
    Request::Delete { path, version }
}

#[test]
fn unnamed_replicas_are_never_foreign_however_far_each_got() {
    let story = [
        create("/a"),
        create("/b"),
        delete("/a"),
        delete("/b"),
        create("/c"),
    ];
    let states = || (0..=5).flat_map(|length| (0..=length as u64 + 1).map(move |at| (length, at)));
    for (own, other) in states().flat_map(|own| states().map(move |other| (own, other))) {
        let replica = |id, (length, at)| unnamed(id, 1, history(7, &story[..length], at));
        assert!(
            call(&mut replica(1, own), &replica(2, other)),
            "{own:?} {other:?}"
        );
    }
}

#[test]
fn unnamed_directories_of_two_ensembles_are_told_apart() {
    let story = [create("/a"), create("/b"), create("/c")];
    for (ours_at, theirs_at) in [(0, 0), (0, 3), (3, 0), (3, 3)] {
        let mut ours = unnamed(1, 1, history(7, &story[..2], ours_at));
        let mut theirs = unnamed(3, 9, history(8, &story, theirs_at));
        assert!(!call(&mut ours, &theirs) && !call(&mut theirs, &ours));
        call(&mut theirs, &wiped(2, 3));
        assert_eq!(theirs.verdict(), Verdict::Undecided);
    }
}

#[test]
fn a_whole_log_must_hold_what_a_snapshot_has_committed() {
    let mut ours = unnamed(1, 1, history(7, &[create("/a")], 2));
    let theirs = history(8, &[create("/b"), delete("/b"), create("/c")], 0);
    assert!(!call(&mut ours, &unnamed(3, 9, theirs)));
}

#[test]
fn a_server_that_missed_the_naming_is_judged_by_its_history() {
    let story = [create("/a")];
    let lineage = history(7, &story, 0).lineage.ending_in(3);
    let [mut first, second] = [1, 2].map(|id| named(config(id, 3), OURS, 5, lineage));
    for (current, ancestry, verdict) in [
        (2, history(7, &story, 0), Verdict::Member),
        (2, history(8, &story, 0), Verdict::Stranger(OURS)),
        (3, Ancestry::default(), Verdict::Stranger(OURS)),
        (2, Ancestry::default(), Verdict::Unproven),
    ] {
        let mut third = unnamed(3, current, ancestry);
        // Only a shared history lets the two go on while the second is down.
        assert_eq!(call(&mut third, &first), verdict == Verdict::Member);
        call(&mut first, &third);
        assert_eq!(
            first.verdict() == Verdict::Member,
            verdict == Verdict::Member
        );
        call(&mut third, &second);
        assert_eq!(third.verdict(), verdict);
    }
}
