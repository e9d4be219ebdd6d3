//! Runs a command on simulated hosts, and keeps what it says.

use std::{
    cell::RefCell,
    env,
    io::{self, Write},
    rc::Rc,
    sync::Once,
    thread,
    time::Duration,
};

use caplab_faults::{Effect, Fault, Start, Target, Topology};
use caplab_guest::{Command, Ending, Event, Guest};
use caplab_sim::{Nemesis, Options, simulate};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// A command that runs `body`. In the guest, this runs it and does not return.
pub(crate) fn program(body: impl FnOnce()) -> Command {
    if env::var_os("CAPLAB_HOST").is_some() {
        body();
        std::process::exit(0);
    }
    let (binary, test) = (env::current_exe().unwrap(), thread::current());
    let test = test.name().unwrap();
    shell(&format!(
        "exec '{}' --quiet --nocapture --exact {test}",
        binary.display()
    ))
}

pub(crate) fn shell(text: &str) -> Command {
    let mut command = Command::new(text, env!("CARGO_MANIFEST_DIR"));
    command.directory = Some("/guest".into());
    command
}

/// In a guest, the number of its host.
pub(crate) fn host() -> usize {
    env::var("CAPLAB_HOST").unwrap().parse().unwrap()
}

/// A fault on host 1, from one second to another.
pub(crate) fn fault(effect: impl Into<Effect>, from: u32, to: u32) -> Fault {
    let fault = Fault::new(effect, Start::At(from * SECOND), vec![Target::Host(1)]);
    match fault.kind().is_instant() {
        true => fault,
        false => fault.lasting((to - from) * SECOND),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    /// Without those of the test harness.
    pub(crate) lines: Vec<String>,
    /// When each came.
    pub(crate) times: Vec<Duration>,
    pub(crate) endings: Vec<Ending>,
}

impl Seen {
    pub(crate) fn refusal(&self) -> String {
        match &self.endings[..] {
            [Ending::Refused(refusal)] => refusal.to_string(),
            _ => panic!("not refused: {self:?}"),
        }
    }
}

pub(crate) fn options(seed: u64, hosts: usize) -> Options {
    Options::new(seed, Topology::new(hosts, &["guest"]))
}

/// Where this machine forbids guests, says so and ends these tests. In CI that fails them.
pub(crate) fn require_guests() {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(|| {
        if let Err(refusal) = caplab_guest::check() {
            // The harness would swallow what `eprintln!` prints.
            let _ = writeln!(
                io::stderr(),
                "\nthe tests of guests are left out: {refusal}"
            );
            std::process::exit(env::var_os("CI").is_some().into());
        }
    });
}

/// A minute on one host.
pub(crate) fn run(command: &Command, plan: &[Fault]) -> Seen {
    run_with(options(1, 1), command, plan)
}

/// A guest that ends is started again only by a fault.
pub(crate) fn run_with(options: Options, command: &Command, plan: &[Fault]) -> Seen {
    require_guests();
    let (command, plan) = (command.clone(), plan.to_vec());
    let (seen, trace) = simulate(options, async move |world| {
        let (seen, monitor) = (Rc::new(RefCell::new(Seen::default())), world.monitor());
        monitor.begin();
        for place in world.topology().processes(0) {
            let shared = (command.clone(), seen.clone(), monitor.clone());
            let life = move |env| {
                let (command, seen, monitor) = shared.clone();
                Box::pin(async move {
                    let mut guest = Guest::start(&env, &command);
                    loop {
                        let event = guest.event().await;
                        let seen = &mut *seen.borrow_mut();
                        match event {
                            Event::Line(_, line) if !["", "running 1 test"].contains(&&*line) => {
                                seen.lines.push(line);
                                seen.times.push(Duration::from_nanos(monitor.now()));
                            }
                            Event::Ended(ending) => {
                                seen.endings.push(ending.clone());
                                if ending == Ending::Stopped {
                                    return Ok(());
                                }
                            }
                            _ => {}
                        }
                    }
                }) as _
            };
            world.install(place, Rc::new(life));
        }
        let stage = Rc::new(world.clone());
        let mut nemesis = Nemesis::new(&world.client(0), monitor, stage, plan, |_| {});
        nemesis.run(60 * SECOND).await;
        seen.take()
    });
    assert_eq!(trace.halt, None);
    seen.unwrap()
}

/// In a guest, waits for a fault to end it.
pub(crate) fn idle() {
    thread::sleep(3_600 * SECOND);
}
