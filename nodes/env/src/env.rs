//! The handle that nodes hold.

use std::{future::poll_fn, io, pin::pin, rc::Rc, task::Poll, time::Duration};

use futures::future::LocalBoxFuture;

use crate::{
    Address, Disk, Instant, Instruments, Io, JoinHandle, Listener, Stream, TimedOut, Timer,
    UdpSocket, backend::Backend,
};

/// Everything that one process can do to the world. Cheap to clone.
#[derive(Clone)]
pub struct Env {
    backend: Rc<dyn Backend>,
    disk: Disk,
    instruments: Instruments,
}

impl Env {
    /// Joins the parts of a world into a handle.
    pub fn new(backend: Rc<dyn Backend>, disk: Disk, instruments: Instruments) -> Self {
        Self {
            backend,
            disk,
            instruments,
        }
    }

    /// The world that it was made from, for that world's own extensions.
    #[doc(hidden)]
    pub fn backend(&self) -> Rc<dyn Backend> {
        self.backend.clone()
    }

    /// The monotonic clock. It can drift, but never steps.
    #[inline]
    pub fn now(&self) -> Instant {
        self.backend.now()
    }

    /// The time since 1970 by this host's clock, which can step either way.
    pub fn wall_clock(&self) -> Duration {
        self.backend.wall_clock()
    }

    /// Random bits: from the seed in simulation, cryptographically strong in production.
    pub fn random(&self) -> u64 {
        self.backend.random()
    }

    /// A random number below `bound`, or 0 if that is 0.
    pub fn random_below(&self, bound: u64) -> u64 {
        ((u128::from(self.random()) * u128::from(bound)) >> 64) as u64
    }

    /// Runs `task` until it ends or the process does. A panic in it ends the process.
    ///
    /// The handle can be awaited for the output, or can abort the task. Dropping it does neither.
    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        let (handle, task) = JoinHandle::of(task);
        self.backend.spawn(task);
        handle
    }

    /// A reusable timer.
    pub fn timer(&self) -> Timer {
        Timer(self.backend.alarm())
    }

    /// Waits for `duration`.
    pub async fn sleep(&self, duration: Duration) {
        self.timer().until(self.now() + duration).await;
    }

    /// Gives `future`'s output, or drops it once `limit` has passed.
    pub async fn timeout<T>(
        &self,
        limit: Duration,
        future: impl Future<Output = T>,
    ) -> Result<T, TimedOut> {
        let deadline = self.now() + limit;
        let mut timer = self.timer();
        let mut future = pin!(future);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => timer.poll_until(context, deadline).map(|()| Err(TimedOut)),
        })
        .await
    }

    /// Listens on `address`; port 0 picks a free port.
    pub fn listen(&self, address: &Address) -> io::Result<Listener> {
        self.backend.listen(address)
    }

    /// Connects to `address`. Across a partition this hangs, so give it a deadline.
    pub fn connect(&self, address: &Address) -> Io<Stream> {
        self.backend.connect(address)
    }

    /// Binds a socket for datagrams to `address`; port 0 picks a free port. These ports are apart
    /// from those that [`listen`](Self::listen) takes.
    pub fn bind(&self, address: &Address) -> io::Result<UdpSocket> {
        self.backend.bind(address)
    }

    /// Starts `program`, with no shell, and gives its standard output. Where that ends, a read
    /// fails if the program did. Dropping the stream kills it. A simulated host has no programs.
    pub fn run_command(&self, program: &str, arguments: &[String]) -> io::Result<Stream> {
        self.backend.run_command(program, arguments)
    }

    /// Catches the request to stop from now on, and gives a future that ends when one comes: SIGTERM
    /// or SIGINT, or the fault `stop`. A process that has not called this is simply killed.
    pub fn terminated(&self) -> io::Result<LocalBoxFuture<'static, ()>> {
        self.backend.terminated()
    }

    /// How many files and sockets the process may have open, if there is a limit.
    pub fn descriptor_limit(&self) -> Option<u64> {
        self.backend.descriptor_limit()
    }

    /// The host's disk.
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// The same world with another view of its disk, such as a [confined](Disk::confined) one.
    #[must_use]
    pub fn with_disk(&self, disk: Disk) -> Self {
        Self {
            disk,
            ..self.clone()
        }
    }

    /// Where the process reports its role and progress.
    pub fn instruments(&self) -> &Instruments {
        &self.instruments
    }
}
