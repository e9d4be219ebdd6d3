//! One process of a guest: its threads, its descriptors, and its birth and death.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    os::fd::OwnedFd,
    rc::{Rc, Weak},
};

use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit, getrlimit, pidfd_getfd, pidfd_open, prlimit,
};

use super::{
    epoll::Epoll,
    failure::{Outcome, refuse},
    host::{MOST_DESCRIPTORS, Tracee},
    kernel::Kernel,
    signal_source::SignalSource,
    socket::Socket,
    thread::Thread,
    timer::Timer,
};

/// Of all the processes of a guest together.
const MOST_THREADS: usize = 1_000;

/// What a descriptor stands for, if the tracer keeps that. The real one is only a placeholder.
#[derive(Clone)]
pub(super) enum Object {
    Socket(Rc<Socket>),
    Epoll(Rc<Epoll>),
    Timer(Rc<Timer>),
    Signals(Rc<SignalSource>),
}

pub(super) struct Process {
    pub(super) leader: Tracee,
    /// As the guest knows it.
    pub(super) id: i32,
    /// Whether it is the shell that runs the command.
    is_first: bool,
    handle: OwnedFd,
    parent: Weak<Self>,
    pub(super) threads: RefCell<Vec<Rc<Thread>>>,
    pub(super) objects: RefCell<BTreeMap<i32, Object>>,
    /// The timers of `timer_create` by their ids, and that of `alarm` under -1.
    pub(super) timers: RefCell<BTreeMap<i32, Rc<Timer>>>,
    /// Where its vDSO lies.
    pub(super) vdso: Cell<u64>,
    /// Whether it has executed or ended, which a parent waits for after `vfork`.
    pub(super) has_left_home: Cell<bool>,
    /// Its own limit on descriptors, while a fault imposes another.
    own_limit: Cell<Option<Rlimit>>,
}

impl Process {
    /// Takes up a new process, and gives its thread.
    pub(super) fn adopt(
        kernel: &Rc<Kernel>,
        leader: Tracee,
        parent: Option<&Rc<Self>>,
    ) -> Outcome<Rc<Thread>> {
        let process = Rc::new(Self {
            leader,
            id: id_in_namespace(leader)?,
            is_first: parent.is_none(),
            handle: pidfd_open(pid(leader), PidfdFlags::empty())?,
            parent: parent.map_or_else(Weak::new, Rc::downgrade),
            threads: RefCell::default(),
            objects: parent.map(|it| it.objects.clone()).unwrap_or_default(),
            timers: RefCell::default(),
            vdso: Cell::new(parent.map_or(0, |it| it.vdso.get())),
            has_left_home: Cell::new(false),
            own_limit: Cell::new(parent.and_then(|it| it.own_limit.get())),
        });
        kernel.processes.borrow_mut().push(process.clone());
        process.add_thread(kernel, leader)
    }

    pub(super) fn add_thread(
        self: &Rc<Self>,
        kernel: &Rc<Kernel>,
        tracee: Tracee,
    ) -> Outcome<Rc<Thread>> {
        let id = if tracee == self.leader {
            self.id
        } else {
            id_in_namespace(tracee)?
        };
        let thread = Rc::new(Thread::new(kernel.clone(), self.clone(), tracee, id));
        self.threads.borrow_mut().push(thread.clone());
        kernel.newborn.borrow_mut().push(thread.clone());
        let processes = kernel.processes.borrow();
        if processes
            .iter()
            .map(|it| it.threads.borrow().len())
            .sum::<usize>()
            > MOST_THREADS
        {
            return refuse(format!(
                "has more than {MOST_THREADS} threads and processes"
            ));
        }
        Ok(thread)
    }

    pub(super) fn object(&self, descriptor: i32) -> Option<Object> {
        self.objects.borrow().get(&descriptor).cloned()
    }

    /// The tracer's own copy of one of its descriptors. They share their offset and their flags.
    pub(super) fn borrow_file(&self, descriptor: i32) -> Outcome<OwnedFd> {
        Ok(pidfd_getfd(
            &self.handle,
            descriptor,
            PidfdGetfdFlags::empty(),
        )?)
    }

    /// Has one of its threads, or with `None` each, look for a signal when it waits.
    pub(super) fn note_signal(&self, thread: Option<i32>) {
        let threads = self.threads.borrow();
        let meant = threads
            .iter()
            .filter(|it| thread.is_none_or(|id| it.id.get() == id));
        meant.for_each(|it| it.note_signal());
    }

    /// Sends a signal to one of its threads, or with `None` to any.
    pub(super) fn raise(&self, thread: Option<i32>, signal: i32, code: i32, details: [u64; 2]) {
        let threads = self.threads.borrow();
        match threads.iter().find(|it| Some(it.id.get()) == thread) {
            Some(thread) => (thread.tracee()).queue(Some(self.leader), signal, code, details),
            None => self.leader.queue(None, signal, code, details),
        }
        self.note_signal(thread);
    }

    /// Imposes the fault `descriptor-limit`, or with `None` lifts it.
    pub(super) fn limit_descriptors(&self, limit: Option<u64>) {
        // Only the soft limit changes, since a hard one could not be raised again.
        let set = |limit| prlimit(Some(pid(self.leader)), Resource::Nofile, limit).ok();
        let maximum = getrlimit(Resource::Nofile)
            .maximum
            .map(|it| it.min(MOST_DESCRIPTORS));
        match limit {
            Some(_) => {
                let own = set(Rlimit {
                    current: limit.min(maximum),
                    maximum,
                });
                self.own_limit.update(|it| it.or(own));
            }
            None => drop(self.own_limit.take().and_then(set)),
        }
    }

    /// Reaps a process that is dying. `reaped` is a thread whose status has been taken already.
    pub(super) fn bury(self: &Rc<Self>, kernel: &Kernel, reaped: Option<(Tracee, i32)>) {
        let status_of = |tracee| match reaped {
            Some((it, status)) if it == tracee => status,
            _ => kernel.tracer.reap(tracee),
        };
        for thread in self
            .threads
            .borrow()
            .iter()
            .filter(|it| it.tracee() != self.leader)
        {
            status_of(thread.tracee());
        }
        let status = status_of(self.leader);
        self.release();
        kernel
            .processes
            .borrow_mut()
            .retain(|it| !Rc::ptr_eq(it, self));
        self.parent.upgrade().inspect(|it| it.note_signal(None));
        kernel.stir();
        kernel.note_exit(self.is_first, status);
    }

    /// Lets go of all that a dead process held.
    pub(super) fn release(&self) {
        self.has_left_home.set(true);
        self.threads
            .take()
            .iter()
            .for_each(|it| it.is_gone.set(true));
        drop((self.objects.take(), self.timers.take()));
    }
}

impl Kernel {
    /// SIGKILL ends a process without waiting for its turn. Call this wherever one may be sent.
    pub(super) fn bury_the_killed(&self) {
        let killed = || {
            let processes = self.processes.borrow();
            processes
                .iter()
                .find(|it| it.leader.registers().is_err())
                .cloned()
        };
        while let Some(process) = killed() {
            process.bury(self, None);
        }
    }
}

fn pid(tracee: Tracee) -> Pid {
    Pid::from_raw(tracee.id()).expect("no thread has the id 0")
}

fn id_in_namespace(tracee: Tracee) -> Outcome<i32> {
    let [id] = tracee.status(["NSpid:"])?;
    id.parse()
        .or(refuse("runs on a kernel that hides the ids of threads"))
}
