//! The real world: tokio's sockets and timers on one thread, and files on a pool of others.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this module is the one way out to the world"
)]

mod command;
mod datagram;
mod disk;
mod names;
mod network;

use std::{
    any::Any,
    cell::{Cell, RefCell},
    io,
    panic::{AssertUnwindSafe, resume_unwind},
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{Either, LocalBoxFuture, select},
};
use rand::{RngCore, SeedableRng, rngs::StdRng};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Address, Disk, Env, Instant, Instruments, Io, Listener, Role, Stream, UdpSocket,
    backend::{Alarm, Backend, Observer},
};

/// Runs `main` on this thread with a real [`Env`]. Its other tasks end with it, and a panic in
/// any of them unwinds out of this call. It raises the process's soft limit of open files to the
/// hard one.
pub fn run<F: Future>(main: impl FnOnce(Env) -> F) -> io::Result<F::Output> {
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(8)
        .build()?;
    let (panics, panicked) = oneshot::channel();
    let world = Rc::new(RealWorld {
        origin: tokio::time::Instant::now(),
        random: RefCell::new(
            StdRng::try_from_os_rng().map_err(|e| io::Error::other(e.to_string()))?,
        ),
        role: Cell::default(),
        panics: Rc::new(RefCell::new(Some(panics))),
    });
    let disk = Disk::new(Rc::new(disk::RealDisk));
    let env = Env::new(world.clone(), disk, Instruments::new(world.clone()));
    let output = tokio::task::LocalSet::new().block_on(&runtime, async {
        // The panic comes first, or a `main` that awaits the task could return and hide it.
        match select(panicked, pin!(main(env))).await {
            Either::Left((panic, _)) => resume_unwind(panic.expect("the world holds the sender")),
            Either::Right((output, _)) => output,
        }
    });
    Ok(output)
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    if let Err(error) = setrlimit(Resource::Nofile, raised) {
        tracing::warn!("cannot raise the limit of open files: {error}");
    }
}

fn descriptor_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Catches SIGTERM and SIGINT from now on, and gives a future that ends at the first of them.
/// Call it inside [`run`].
pub fn terminated() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    })
}

type PanicSender = oneshot::Sender<Box<dyn Any + Send>>;

struct RealWorld {
    origin: tokio::time::Instant,
    random: RefCell<StdRng>,
    role: Cell<Option<(Role, u64)>>,
    panics: Rc<RefCell<Option<PanicSender>>>,
}

impl Backend for RealWorld {
    fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().next_u64()
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        let panics = self.panics.clone();
        tokio::task::spawn_local(async move {
            // tokio would swallow the panic, and leave the node running on half its tasks.
            if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await
                && let Some(sender) = panics.take()
            {
                drop(sender.send(panic));
            }
        });
    }

    fn alarm(&self) -> Box<dyn Alarm> {
        Box::new(RealAlarm {
            origin: self.origin,
            sleep: Box::pin(tokio::time::sleep_until(self.origin)),
        })
    }

    fn listen(&self, address: &Address) -> io::Result<Listener> {
        network::listen(address)
    }

    fn connect(&self, address: &Address) -> Io<Stream> {
        Box::pin(network::connect(address.clone()))
    }

    fn bind(&self, address: &Address) -> io::Result<UdpSocket> {
        datagram::bind(address)
    }

    fn terminated(&self) -> io::Result<LocalBoxFuture<'static, ()>> {
        Ok(Box::pin(terminated()?))
    }

    fn descriptor_limit(&self) -> Option<u64> {
        descriptor_limit()
    }

    fn run_command(&self, program: &str, arguments: &[String]) -> io::Result<Stream> {
        command::run(program, arguments)
    }
}

impl Observer for RealWorld {
    fn role(&self, role: Role, epoch: u64) {
        if self.role.replace(Some((role, epoch))) != Some((role, epoch)) {
            tracing::info!(target: "caplab::role", "now {role} in epoch {epoch}");
            caplab_process::report_role(role, epoch);
        }
    }
}

struct RealAlarm {
    origin: tokio::time::Instant,
    sleep: Pin<Box<tokio::time::Sleep>>,
}

impl Alarm for RealAlarm {
    fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let deadline = self.origin + (deadline - Instant::ZERO);
        // tokio rounds up to its next millisecond, even for a deadline that has passed.
        if deadline <= tokio::time::Instant::now() {
            return Poll::Ready(());
        }
        if deadline != self.sleep.deadline() {
            self.sleep.as_mut().reset(deadline);
        }
        self.sleep.as_mut().poll(context)
    }
}
