//! A journal on the simulated disk recovers to a state that it really passed through, and to none
//! older than what it had reported as safe.

mod kept;

use std::{
    cell::RefCell, collections::VecDeque, future::poll_fn, io, rc::Rc, task::Poll, time::Duration,
};

use caplab_env::Env;
use caplab_faults::{Fault, Kind, Start, Strike, Target, Topology};
use caplab_journal::{
    Event, Journal, Record, Recovery, Ticket,
    files::{self, Stored},
};
use caplab_sim::{Options, Stage, Trace, World, simulate};
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{Index, select},
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};

const SAVED: &str = "/data/saved";

#[derive(Clone, Debug)]
enum Step {
    /// A record of this many bytes.
    Append(usize),
    /// This many records, at most.
    Cut(u64),
    Drop(u64),
    Reset(u64),
    Save,
    Wait(u64),
}

#[derive(Clone, Debug)]
enum Blow {
    Fault(Kind),
    /// One file loses its tail, whether or not the journal runs.
    Truncate {
        /// Which of the journal's files; or else its last segment.
        file: Option<Index>,
        size: Index,
        /// The size is rounded down to a multiple of this.
        unit: usize,
    },
}

#[derive(Clone, Debug)]
struct Case {
    seed: u64,
    options: caplab_journal::Options,
    steps: Vec<Step>,
    /// Each fault, after so many microseconds.
    faults: Vec<(u64, Blow)>,
}

fn cases() -> impl Strategy<Value = Case> {
    let step = prop_oneof![
        8 => (0..1500usize).prop_map(Step::Append),
        1 => (1..4u64).prop_map(Step::Cut),
        1 => (1..6u64).prop_map(Step::Drop),
        1 => prop_oneof![5 => Just(Step::Save), 1 => (0..50u64).prop_map(Step::Reset)],
        6 => (0..4000u64).prop_map(Step::Wait),
    ];
    let kinds = [
        Kind::PowerLoss,
        Kind::PowerLoss,
        Kind::Crash,
        Kind::DiskError,
        Kind::DiskFull,
    ];
    let fault = select(kinds.to_vec()).prop_map(Blow::Fault);
    let faults = vec((0..30_000u64, fault), 1..8);
    let units = select(vec![1, 512, 1024, usize::MAX]);
    let truncate = (option::weighted(0.3, any::<Index>()), any::<Index>(), units)
        .prop_map(|(file, size, unit)| Blow::Truncate { file, size, unit });
    let harm = prop_oneof![
        2 => Just(Blow::Fault(Kind::BitRot)),
        1 => Just(Blow::Fault(Kind::FileTruncate)),
        2 => truncate,
    ];
    let harm = option::weighted(0.7, (any::<Index>(), (0..60_000u64, harm)));
    let sizes = (select(vec![1, 4096, 1 << 20]), 0..5);
    (any::<u64>(), sizes, vec(step, 0..150), faults, harm).prop_map(
        |(seed, (segment_bytes, mode), steps, mut faults, harm)| {
            let mut options = caplab_journal::Options::default();
            (options.segment_bytes, options.sync) = (segment_bytes, mode < 2);
            options.lazy = mode == 4;
            if let Some((position, harm)) = harm {
                faults.insert(position.index(faults.len() + 1), harm);
            }
            faults.push((1000, Blow::Fault(Kind::PowerLoss)));
            Case {
                seed,
                options,
                steps,
                faults,
            }
        },
    )
}

/// A journal's content. Each record's tag is the number of the state that it made.
#[derive(Clone, Default)]
struct State {
    dropped: u64,
    records: VecDeque<Record>,
}

impl State {
    fn last(&self) -> u64 {
        self.dropped + self.records.len() as u64
    }

    fn drop_head(&mut self, count: u64) {
        let count = count.min(self.records.len() as u64);
        self.records.drain(..count as usize);
        self.dropped += count;
    }

    fn get(&self, index: u64) -> Option<&Record> {
        self.records
            .get(index.checked_sub(self.dropped + 1)? as usize)
    }
}

#[derive(Default)]
struct Model {
    steps: VecDeque<Step>,
    /// Every state so far, and the earliest that recovery may give.
    states: Vec<State>,
    safe: usize,
    /// The same, so long as nothing unsynced was lost.
    written: usize,
    /// The state in which the file was last saved for certain.
    saved: usize,
    rotten: bool,
    /// Whether a fault may have taken what was never synced.
    lost_unsynced: bool,
    recoveries: u32,
}

impl Model {
    fn recovered(&mut self, last: u64, found: &[(u64, Record)], saved: Stored, lazy: bool) {
        let saved = match saved {
            Stored::Intact(bytes) => usize::from_le_bytes(bytes[..].try_into().unwrap()),
            Stored::Missing => 0,
            Stored::Damaged if self.rotten => self.saved,
            Stored::Damaged => panic!("a saved file is torn"),
        };
        assert!(saved >= self.saved, "a save was undone");
        let fits = |state: &State| {
            let kept = found.iter().filter(|it| it.0 > state.dropped);
            state.last() == last && kept.map(|it| &it.1).eq(&state.records)
        };
        let written = if self.lost_unsynced { 0 } else { self.written };
        let mut states = self.states[self.safe.max(saved).max(written)..].to_vec();
        if lazy {
            // Its drops can outlast the appends that came before them.
            let dropped = states.iter().map(|it| it.dropped).max().unwrap();
            let gone = dropped.min(last - found.len() as u64);
            states
                .iter_mut()
                .for_each(|it| it.drop_head(gone.saturating_sub(it.dropped)));
        }
        let state = states.into_iter().rfind(fits);
        let state = state.expect("what was recovered is too old, or never was");
        self.safe = self.states.len();
        self.states.push(state);
        self.saved = saved;
    }

    /// Takes steps up to the next wait, and gives its length.
    fn advance(&mut self, journal: &mut Journal, saves: &mut Vec<(Ticket, usize)>) -> Option<u64> {
        loop {
            let (number, mut state) = (self.states.len(), self.states.last()?.clone());
            let length = state.records.len() as u64;
            match self.steps.pop_front()? {
                Step::Wait(micros) => return Some(micros),
                Step::Append(bytes) => {
                    let record = Record::new(number as u64, vec![number as u8; bytes]);
                    journal.append(record.clone());
                    state.records.push_back(record);
                }
                Step::Cut(count) => {
                    state
                        .records
                        .truncate(length.saturating_sub(count) as usize);
                    journal.truncate_after(state.last());
                }
                Step::Drop(count) => {
                    state.drop_head(count);
                    journal.drop_before(state.dropped + 1);
                }
                Step::Reset(dropped) => {
                    journal.reset(dropped);
                    state = State {
                        dropped,
                        ..State::default()
                    };
                }
                Step::Save => {
                    let content = number.to_le_bytes().to_vec();
                    saves.push((journal.save(SAVED, content.into()), number));
                }
            }
            self.states.push(state);
        }
    }
}

async fn live(
    env: Env,
    options: caplab_journal::Options,
    model: Rc<RefCell<Model>>,
) -> Result<(), caplab_journal::Error> {
    let mut found = Vec::new();
    let visit = |index, record: &Record| found.push((index, record.clone()));
    let (mut journal, recovery) = Journal::open(&env, "/data", options, visit).await?;
    let saved = files::read(&env, SAVED).await?;
    model.borrow_mut().recoveries += 1;
    if recovery.damage.is_some() {
        let model = model.borrow();
        let is_due = model.rotten || options.lazy && model.lost_unsynced;
        assert!(is_due, "a torn write was taken for damage");
        let genuine = |it: &(u64, Record)| model.states[it.1.tag as usize].get(it.0) == Some(&it.1);
        assert!(found.iter().all(genuine), "damaged data was served");
    } else {
        // A lazy journal's saves vouch for nothing before them.
        let saved = if options.lazy { Stored::Missing } else { saved };
        model
            .borrow_mut()
            .recovered(journal.last_index(), &found, saved, options.lazy);
    }
    let (mut timer, mut saves) = (env.timer(), Vec::new());
    let mut resume = if recovery.damage.is_some() {
        caplab_env::Instant::NEVER
    } else {
        env.now()
    };
    poll_fn(|context| {
        let model = &mut *model.borrow_mut();
        while timer.poll_until(context, resume).is_ready() {
            let wait = model
                .advance(&mut journal, &mut saves)
                .map(Duration::from_micros);
            resume = env.now() + wait.unwrap_or(Duration::MAX);
        }
        while let Poll::Ready(event) = journal.poll(context)? {
            if let (Event::Done { ticket }, false) = (event, options.lazy) {
                model.saved = saves.iter().find(|it| it.0 == ticket).unwrap().1;
            }
            let state = model.states.last().unwrap();
            let made = |index| state.get(index).map_or(0, |record| record.tag as usize);
            model.safe = model.safe.max(made(journal.durable())).max(model.saved);
            model.written = model.written.max(made(journal.written()));
        }
        Poll::Pending
    })
    .await
}

/// Starts a fault, and gives what heals it.
fn strike(world: &World, kind: Kind) -> impl FnOnce() {
    let fault = Fault::new(kind, Start::At(Duration::ZERO), vec![Target::Host(1)]);
    let strike = Strike::aim(&fault, world.topology(), &*world.monitor(), None).unwrap();
    world.strike(&fault, &strike);
    move || world.heal(&fault, &strike)
}

async fn inflict(world: &World, env: &Env, kind: Kind) {
    let heal = strike(world, kind);
    if !kind.is_instant() {
        env.sleep(Duration::from_millis(3)).await;
        heal();
    }
    if matches!(kind, Kind::DiskError | Kind::DiskFull) {
        // Spares the wait for a restart, and leaves what was unsynced at risk.
        Box::pin(inflict(world, env, Kind::Crash)).await;
    }
}

async fn truncate(env: &Env, file: Option<Index>, size: Index, unit: usize) -> io::Result<()> {
    let names = env.disk().list("/data").await?;
    let name = match file {
        Some(file) if !names.is_empty() => Some(file.get(&names)),
        _ => names.iter().rfind(|name| name.ends_with(".segment")),
    };
    let name = name.ok_or(io::ErrorKind::NotFound)?;
    let file = env.disk().open(format!("/data/{name}")).await?;
    let size = size.index(file.size().max(1) as usize) / unit * unit;
    file.truncate(size as u64).await?;
    file.sync().await
}

/// Starts the process that takes `steps`.
fn install(
    world: &World,
    options: caplab_journal::Options,
    steps: Vec<Step>,
) -> Rc<RefCell<Model>> {
    let model = Rc::new(RefCell::new(Model {
        steps: steps.into(),
        states: vec![State::default()],
        ..Model::default()
    }));
    let shared = model.clone();
    world.install(
        world.topology().process(0, 1),
        Rc::new(move |env| {
            let life = live(env, options, shared.clone());
            Box::pin(async { life.await.map_err(|error| error.to_string()) })
        }),
    );
    model
}

fn run(case: Case, plant: Option<&str>) -> Trace {
    let mut options = Options::new(case.seed, Topology::new(1, &["journal"]));
    options.plants.extend(plant.map(String::from));
    options.hardware.lasting_cache = true;
    let (_, trace) = simulate(options, move |world| async move {
        let model = install(&world, case.options, case.steps);
        let env = world.client(0);
        for (delay, blow) in case.faults {
            env.sleep(Duration::from_micros(delay)).await;
            match blow {
                Blow::Fault(kind) => {
                    let loses_unsynced = matches!(kind, Kind::PowerLoss | Kind::DiskError);
                    model.borrow_mut().rotten |= matches!(kind, Kind::BitRot | Kind::FileTruncate);
                    model.borrow_mut().lost_unsynced |= loses_unsynced;
                    inflict(&world, &env, kind).await;
                }
                Blow::Truncate { file, size, unit } => {
                    model.borrow_mut().rotten = true;
                    if let Err(error) = truncate(&env, file, size, unit).await {
                        assert_eq!(error.kind(), io::ErrorKind::NotFound);
                    }
                }
            }
        }
        model.borrow_mut().recoveries = 0;
        env.sleep(Duration::from_secs(1)).await;
        assert_eq!(model.borrow().recoveries, 1, "the journal opens at last");
    });
    trace
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn recovery_keeps_what_was_durable_and_invents_nothing(case in cases()) {
        prop_assert_eq!(run(case, None).halt.map(|it| it.summary), None);
    }
}

#[test]
fn the_property_rejects_each_planted_bug() {
    for bug in caplab_journal::BUGS {
        let mut runner = TestRunner::new(config());
        let mut drawn = (0..1000).map(|_| cases().new_tree(&mut runner).unwrap().current());
        assert!(
            drawn.any(|case| run(case, Some(bug.name)).halt.is_some()),
            "{}",
            bug.name
        );
    }
}

#[test]
fn new_padding_does_not_hide_a_cut_from_the_start_after_a_power_loss() {
    let write = [Step::Append(1400), Step::Wait(2000)];
    // Each moment, since the gap between the check of the size and the padding is tiny.
    for moment in (5_000..25_000).step_by(10) {
        let case = Case {
            seed: moment,
            options: caplab_journal::Options::default(),
            steps: write.iter().cycle().take(16).cloned().collect(),
            faults: vec![
                (moment, Blow::Fault(Kind::FileTruncate)),
                (40, Blow::Fault(Kind::PowerLoss)),
            ],
        };
        assert_eq!(run(case, None).halt.map(|it| it.summary), None, "{moment}");
    }
}

/// Runs `test` beside a host's disk, which it can make lose power.
fn with_disk(seed: u64, test: impl AsyncFnOnce(&World, &Env) + Send + 'static) {
    let options = Options::new(seed, Topology::new(1, &["journal"]));
    let (_, trace) = simulate(options, move |world| async move {
        let idle = |_| Box::pin(std::future::pending()) as _;
        world.install(world.topology().process(0, 1), Rc::new(idle));
        test(&world, &world.client(0)).await;
    });
    assert_eq!(trace.halt.map(|it| it.summary), None, "seed {seed}");
}

/// Opens a journal with four writes to a segment.
async fn open(env: &Env, lazy: bool) -> (Journal, Recovery) {
    let mut options = caplab_journal::Options::default();
    (options.segment_bytes, options.sync, options.lazy) = (4096, !lazy, lazy);
    let opening = Journal::open(env, "/data", options, |_, _| ());
    opening.await.unwrap()
}

async fn write_each(journal: &mut Journal, count: u64) {
    for tag in 0..count {
        let index = journal.append(Record::new(tag, "body"));
        while journal.written() < index {
            poll_fn(|context| journal.poll(context)).await.unwrap();
        }
    }
}

#[test]
fn a_lazy_journal_that_turns_to_syncing_makes_all_that_it_holds_durable() {
    for seed in 0..20 {
        with_disk(seed, async move |world, env| {
            let mut journal = open(env, true).await.0;
            write_each(&mut journal, 10).await;
            match seed % 2 {
                0 => journal = open(env, false).await.0,
                _ => journal.set_sync(true),
            }
            write_each(&mut journal, 1).await;
            assert_eq!(journal.durable(), 11);
            inflict(world, env, Kind::PowerLoss).await;
            let (journal, recovery) = open(env, false).await;
            assert_eq!((journal.last_index(), recovery.damage), (11, None));
        });
    }
}

#[test]
fn a_power_loss_during_a_repair_leaves_the_old_records_or_the_new() {
    let outcomes = std::sync::Arc::new(std::sync::Mutex::new([0, 0]));
    for seed in 0..200 {
        let outcomes = outcomes.clone();
        with_disk(seed, async move |world, env| {
            let (disk, lazy) = (env.disk(), seed % 2 == 0);
            let mut journal = open(env, lazy).await.0;
            write_each(&mut journal, 8).await;
            journal.flush().await.unwrap();
            let intact = disk.read("/data/0000000002.segment").await.unwrap();
            let first = disk.open("/data/0000000001.segment").await.unwrap();
            first.truncate(1024).await.unwrap();
            first.sync().await.unwrap();

            let mut journal = open(env, lazy).await.0;
            for tag in 1..8 {
                journal.append(Record::new(tag, "body"));
            }
            journal.mark_repaired();
            let moment = Duration::from_micros(seed * 100);
            drop(env.timeout(moment, journal.flush()).await);
            inflict(world, env, Kind::PowerLoss).await;

            let (journal, recovery) = open(env, lazy).await;
            let mut copies = Vec::new();
            for name in ["0000000002.segment", "0000000002.segment.aside"] {
                copies.extend(disk.read(format!("/data/{name}")).await);
            }
            match recovery.damage {
                Some(_) => assert_eq!(copies, [intact]),
                None => assert_eq!((journal.last_index(), copies.len()), (8, 0)),
            }
            outcomes.lock().unwrap()[usize::from(recovery.damage.is_some())] += 1;
        });
    }
    assert!(outcomes.lock().unwrap().iter().all(|count| *count > 20));
}
