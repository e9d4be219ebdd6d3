//! One run, on a thread of its own.

use std::{
    any::Any,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    task::{Context, Poll},
    thread,
    time::Duration,
};

use caplab_faults::Topology;
use futures::future::LocalBoxFuture;
use madsim::{Config, runtime::Runtime};

use crate::{DiskImage, Hardware, Incident, Trace, World};

/// A task that has not yielded for this many real seconds never will.
const PATIENCE_IN_SECONDS: u32 = 60;

/// What a world is made from.
#[derive(Clone, Debug)]
pub struct Options {
    /// Decides every random choice.
    pub seed: u64,
    /// The hosts and services.
    pub topology: Topology,
    /// The speeds and buffer sizes.
    pub hardware: Hardware,
    /// The names of the bugs to switch on.
    pub plants: Vec<String>,
    /// What `foreign-disk` puts into each host: the [disks](World::disks) of another world.
    pub foreign_disks: Vec<DiskImage>,
    /// Whether the trace keeps what reports draw. It does not change the run.
    pub detail: bool,
    /// Whether it keeps the abstract states that guide a hunt. That does not change the run either.
    pub coverage: bool,
}

impl Options {
    /// Usual hardware, no bugs and no detail.
    pub fn new(seed: u64, topology: Topology) -> Self {
        Self {
            seed,
            topology,
            hardware: Hardware::USUAL,
            plants: Vec::new(),
            foreign_disks: Vec::new(),
            detail: false,
            coverage: false,
        }
    }
}

/// Runs `main` in a new world, and tears the world down.
///
/// If a task panics or spins, the trace says so in [`Trace::halt`], and `main` has one more turn
/// to notice through [`Monitor::poll_halted`](crate::Monitor::poll_halted) and return what it
/// has. Otherwise there is no output.
pub fn simulate<T, F>(
    options: Options,
    main: impl FnOnce(World) -> F + Send + 'static,
) -> (Option<T>, Trace)
where
    T: Send + 'static,
    F: Future<Output = T>,
{
    // Threads and channels are much code, which would be compiled anew for each `main`.
    let main: Main = Box::new(|world| Box::pin(async { Box::new(main(world).await) as Output }));
    let (output, trace) = on_a_fresh_thread(options, main);
    (
        output.map(|it| *it.downcast().expect("`main` gave this type")),
        trace,
    )
}

type Output = Box<dyn Any + Send>;
type Main = Box<dyn FnOnce(World) -> LocalBoxFuture<'static, Output> + Send>;

fn on_a_fresh_thread(options: Options, main: Main) -> (Option<Output>, Trace) {
    let turns = Arc::new(AtomicU64::new(0));
    let (sender, receiver) = mpsc::channel();
    let counter = turns.clone();
    // madsim seeds the standard library's hash maps only on a thread that has made none yet.
    let thread = thread::spawn(move || {
        let runtime = Runtime::with_seed_and_config(options.seed, Config::default());
        drop(sender.send(runtime.block_on(live(options, counter, main))));
    });
    let (mut seen, mut idle_seconds) = (0, 0);
    while idle_seconds < PATIENCE_IN_SECONDS {
        match receiver.recv_timeout(Duration::from_secs(1)) {
            Err(RecvTimeoutError::Timeout) => {
                let now = turns.load(Ordering::Relaxed);
                idle_seconds = if now == seen { idle_seconds + 1 } else { 0 };
                seen = now;
            }
            outcome => {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic));
                return outcome.expect("a thread that ends well has sent its outcome");
            }
        }
    }
    // A thread cannot be killed, so this one is left to spin.
    let summary =
        format!("A task spins: it has not yielded in {PATIENCE_IN_SECONDS} real seconds.");
    let trace = Trace {
        halt: Some(Incident { time: 0, summary }),
        ..Trace::default()
    };
    (None, trace)
}

async fn live(options: Options, turns: Arc<AtomicU64>, main: Main) -> (Option<Output>, Trace) {
    let world = World::new(options, turns);
    let monitor = world.monitor();
    let output = {
        let mut main = main(world.clone());
        let poll = |context: &mut Context<'_>| match main.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => monitor.poll_halted(context).map(|()| None),
        };
        world.scheduler().run_main(poll).await.flatten()
    };
    let trace = Trace {
        effort: world.scheduler().effort(),
        ..monitor.take_trace()
    };
    world.tear_down().await;
    (output, trace)
}
