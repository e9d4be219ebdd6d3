//! Clocks, timers, chance and the order of threads.

use std::{
    collections::BTreeSet,
    fs,
    hash::{BuildHasher, RandomState},
    io::Read,
    os::unix::fs::MetadataExt,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Instant, SystemTime},
};

use caplab_faults::{Effect, Kind, Offset};
use nix::sys::{
    signal::{SigEvent, SigSet, SigevNotify, Signal},
    timer::{Expiration, Timer, TimerSetTimeFlags},
    timerfd::{ClockId, TimerFd, TimerFlags},
};

use crate::rig::{SECOND, fault, options, program, run, run_with, shell};

fn wall_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 1_767_225_600
}

#[test]
fn sleeps_and_timed_waits_take_simulated_time() {
    let command = program(|| {
        thread::sleep(20 * SECOND);
        println!("{}", wall_seconds());
        let (mutex, start) = (Mutex::new(()), Instant::now());
        drop(Condvar::new().wait_timeout(mutex.lock().unwrap(), 30 * SECOND));
        println!("{}", start.elapsed().as_millis());
    });
    let seen = run(&command, &[]);
    assert_eq!(seen.lines, ["20", "30000"]);
    assert_eq!(seen.times[1].as_secs(), 50);
}

#[test]
fn timers_fire_on_simulated_time() {
    let command = program(|| {
        let counter = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty()).unwrap();
        let every = |seconds: u32| Expiration::Interval((seconds * SECOND).into());
        counter.set(every(2), TimerSetTimeFlags::empty()).unwrap();
        (0..2).for_each(|_| counter.wait().unwrap());
        println!("{}", wall_seconds());

        let (signal, thread_id) = (Signal::SIGUSR1, nix::unistd::gettid().as_raw());
        SigSet::from(signal).thread_block().unwrap();
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal,
            thread_id,
            si_value: 0,
        });
        let mut timer = Timer::new(nix::time::ClockId::CLOCK_MONOTONIC, event).unwrap();
        timer.set(every(3), TimerSetTimeFlags::empty()).unwrap();
        (0..2).for_each(|_| assert_eq!(SigSet::from(signal).wait(), Ok(signal)));
        println!("{}", wall_seconds());
    });
    assert_eq!(run(&command, &[]).lines, ["4", "10"]);
}

#[test]
fn a_skew_steps_only_the_wall_clock_and_a_pause_holds_the_guest() {
    let command = program(|| {
        let start = Instant::now();
        for _ in 0..2 {
            thread::sleep(10 * SECOND);
            println!("{} {}", start.elapsed().as_secs(), wall_seconds());
        }
    });
    let skew = Effect::ClockSkew {
        offset: Offset::new(100 * SECOND, false),
        drift: 0.0,
    };
    let seen = run(&command, &[fault(skew, 5, 15), fault(Kind::Pause, 18, 31)]);
    let readings = Vec::from_iter(seen.lines.iter().map(|it| it.split_once(' ').unwrap()));
    assert_eq!(readings[0], ("10", "110"));
    assert!(["30", "31"].contains(&readings[1].0), "{readings:?}");
    assert_eq!(seen.times[1].as_secs(), 31);
}

#[test]
fn a_thread_that_polls_the_clock_or_yields_lets_time_pass() {
    let command = program(|| {
        let start = Instant::now();
        while start.elapsed() < 5 * SECOND {}
        let sleeper = thread::spawn(|| thread::sleep(5 * SECOND));
        while !sleeper.is_finished() {
            thread::yield_now();
        }
        println!("{}", start.elapsed().as_secs());
    });
    assert_eq!(run(&command, &[]).lines, ["10"]);
}

#[test]
fn all_that_could_differ_comes_from_the_seed() {
    let command = program(|| {
        let mut bytes = [0; 8];
        fs::File::open("/dev/urandom")
            .unwrap()
            .read_exact(&mut bytes)
            .unwrap();
        println!("{bytes:?}");
        println!("{}", RandomState::new().hash_one(0));
        fs::write("file", "").unwrap();
        for path in ["file", "/tmp", "/proc/self/fd/1", "/proc/self"] {
            let it = fs::metadata(path).unwrap();
            println!("{} {} {:?}", it.dev(), it.ino(), it.modified());
        }
        let (heap, stat) = (Box::new(0), fs::read_to_string("/proc/self/stat"));
        println!("{} {heap:p} {:p} {stat:?}", std::process::id(), &bytes);
        #[expect(unsafe_code, reason = "the counter is one more clock")]
        // SAFETY: every x86-64 processor has the instruction.
        let counter = unsafe { std::arch::x86_64::_rdtsc() };
        println!("{counter} {:?}", thread::available_parallelism());
    });
    let [first, again, other] = [1, 1, 2].map(|seed| run_with(options(seed, 1), &command, &[]));
    assert_eq!(first, again);
    assert_eq!(first.lines.len(), 8, "{first:?}");
    assert!(first.lines[0] != other.lines[0] && first.lines[1] != other.lines[1]);
}

#[test]
fn the_seed_orders_threads() {
    let command = program(|| {
        let order = Arc::new(Mutex::new(String::new()));
        let spawn = |name| {
            let order = order.clone();
            thread::spawn(move || {
                for _ in 0..4 {
                    drop(fs::read("/dev/null"));
                    order.lock().unwrap().push(name);
                }
            })
        };
        ['a', 'b', 'c']
            .map(spawn)
            .into_iter()
            .for_each(|it| it.join().unwrap());
        println!("{}", order.lock().unwrap());
    });
    let order = |seed| run_with(options(seed, 1), &command, &[]).lines;
    let orders = Vec::from_iter((0..8).map(order));
    assert!(BTreeSet::from_iter(&orders).len() > 4, "{orders:?}");
    assert_eq!(orders, Vec::from_iter((0..8).map(order)));
}

#[test]
fn a_guest_that_never_rests_does_not_hold_the_run_up() {
    let seen = run(
        &shell("sleep 50 && echo late & while :; do echo; done >/dev/null"),
        &[],
    );
    assert_eq!(seen.lines, ["late"]);
}

#[test]
fn a_longer_path_gives_the_same_run() {
    let mut command = shell("cat /dev/null; env echo $(date +%N)");
    let short = run(&command, &[]);
    let path = format!("/none:/nor/this:{}", std::env::var("PATH").unwrap());
    command.variables.push(("PATH".to_owned(), path));
    assert_eq!((short.lines.len(), &short), (1, &run(&command, &[])));
}

#[test]
fn the_variables_have_one_size_so_that_the_stack_does_not_move() {
    let size = |home: &str| {
        let mut command = shell("wc -c </proc/self/environ");
        command.variables.push(("HOME".to_owned(), home.to_owned()));
        run(&command, &[]).lines[0].parse::<u32>().unwrap()
    };
    // They fill whole blocks, and a name of any length may need one more.
    assert_eq!(size("/a") % 2048, size("/a/home/with/a/longer/name") % 2048);
}
