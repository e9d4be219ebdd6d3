//! What all the processes of one guest share, from its start to its end.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    os::unix::{fs::MetadataExt, process::ExitStatusExt},
    path::PathBuf,
    process::ExitStatus,
    rc::{Rc, Weak},
    task::{Context, Waker},
    time::Duration,
};

use caplab_env::Env;
use caplab_sim::machine::Machine;
use futures::channel::mpsc::UnboundedSender;
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, fstat, memfd_create};

use super::{
    calls::Sleeper,
    console::Console,
    disk::Disk,
    failure::{Outcome, refuse},
    host::{Jail, SPARE_FILES, Tracer, Vdso},
    image::vdso_path,
    process::Process,
    socket::Socket,
    surroundings,
    thread::Thread,
    timer::Timer,
};
use crate::{Command, DIRECTORY, Ending, Event, fatal_signal};

pub(super) struct Kernel {
    pub(super) env: Env,
    pub(super) machine: Machine,
    pub(super) tracer: Rc<Tracer>,
    pub(super) patience: Duration,
    /// `None` once the guest is dead.
    jail: RefCell<Option<Jail>>,
    /// The guest's `/`, as a descriptor and as the tracer's path to it.
    pub(super) root: (File, PathBuf),
    /// The devices of its own file systems, and last those of its `/proc` and of `memfd_create`.
    pub(super) devices: [u64; 7],
    pub(super) vdso: Vdso,
    pub(super) console: Console,
    pub(super) disk: Disk,
    events: UnboundedSender<Event>,

    pub(super) processes: RefCell<Vec<Rc<Process>>>,
    /// The threads that the scheduler has yet to take up.
    pub(super) newborn: RefCell<Vec<Rc<Thread>>>,
    /// Who waits on a futex, the oldest first.
    pub(super) sleepers: RefCell<Vec<Sleeper>>,
    pub(super) sockets: RefCell<Vec<Weak<Socket>>>,
    pub(super) timers: RefCell<Vec<Weak<Timer>>>,
    /// The numbers that it is given for inodes which the whole machine shares.
    pub(super) inodes: RefCell<FxHashMap<(u64, u64), u64>>,
    /// When each of its own files and folders last changed, if the simulated disk does not keep that.
    pub(super) stamps: RefCell<FxHashMap<(u64, u64), u64>>,
    /// Where the guest finds each text that was made up for it.
    pub(super) texts: RefCell<FxHashMap<String, String>>,

    pub(super) waker: RefCell<Waker>,
    /// Counts what may have made a descriptor ready.
    pub(super) news: Cell<u64>,
    /// Once its clock has passed this, the simulation must catch up.
    pub(super) horizon: Cell<u64>,
    /// The stops since all its threads last waited.
    pub(super) stops_without_rest: Cell<u64>,
    /// The simulated time that its stops have taken.
    pub(super) cpu_time: Cell<u64>,
    pub(super) is_stopping: Cell<bool>,
}

impl Kernel {
    pub(super) fn boot(
        env: &Env,
        command: &Command,
        events: UnboundedSender<Event>,
    ) -> Outcome<Rc<Self>> {
        let Some(machine) = Machine::of(env) else {
            return refuse("a guest runs only in simulation");
        };
        let plan = surroundings::plan(command, machine.host(), machine.hosts());
        let (jail, shell) = Jail::launch(&plan)?;
        let mut devices = [fstat(memfd_create("", MemfdFlags::CLOEXEC)?)?.st_dev; 7];
        let folders = [DIRECTORY, "/", "/tmp", "/dev/shm", SPARE_FILES, "/proc"];
        for (device, folder) in devices.iter_mut().zip(folders) {
            *device = fs::metadata(jail.outside(folder))?.dev();
        }
        let volume = command.directory.as_ref().map(|it| machine.volume(it));
        let kernel = Rc::new(Self {
            env: env.clone(),
            tracer: jail.tracer.clone(),
            patience: command.patience,
            root: (File::open(jail.outside("/"))?, jail.outside("/")),
            vdso: Vdso::create(&jail.outside(vdso_path()))?,
            console: Console::new(&jail.pipes)?,
            disk: Disk::mount(volume, jail.outside(DIRECTORY), &command.provided)?,
            jail: RefCell::new(Some(jail)),
            machine,
            devices,
            events,
            processes: RefCell::default(),
            newborn: RefCell::default(),
            sleepers: RefCell::default(),
            sockets: RefCell::default(),
            timers: RefCell::default(),
            inodes: RefCell::default(),
            stamps: RefCell::default(),
            texts: RefCell::default(),
            waker: RefCell::new(Waker::noop().clone()),
            news: Cell::new(0),
            horizon: Cell::new(0),
            stops_without_rest: Cell::new(0),
            cpu_time: Cell::new(0),
            is_stopping: Cell::new(false),
        });
        kernel
            .disk
            .losses()
            .for_each(|it| kernel.tell(Event::Remark(it)));
        let first = Process::adopt(&kernel, shell, None);
        let prepared = first.and_then(|it| it.prepare_image());
        prepared.inspect_err(|_| kernel.kill())?;
        Ok(kernel)
    }

    /// Its monotonic clock, which runs a few microseconds ahead of the host's while it is busy.
    pub(super) fn now(&self) -> u64 {
        self.vdso.now()
    }

    pub(super) fn wall_clock(&self) -> u64 {
        self.now().wrapping_add(self.vdso.wall_offset())
    }

    pub(super) fn entropy(&self, length: usize) -> Vec<u8> {
        let words = std::iter::repeat_with(|| self.env.random().to_le_bytes());
        words.flatten().take(length).collect()
    }

    /// Has the threads that wait for a descriptor look again.
    pub(super) fn stir(&self) {
        self.news.update(|it| it + 1);
    }

    /// Gives the scheduler another turn.
    pub(super) fn wake(&self) {
        self.waker.borrow().wake_by_ref();
    }

    /// Polls something of the simulated world, which will wake the scheduler.
    pub(super) fn poll<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        poll(&mut Context::from_waker(&self.waker.borrow()))
    }

    pub(super) fn tell(&self, event: Event) {
        // An owner that no longer listens is about to kill the guest.
        let _ = self.events.unbounded_send(event);
    }

    pub(super) fn is_dead(&self) -> bool {
        self.jail.borrow().is_none()
    }

    /// Ends the guest, if a process that has ended with `status` was its reason to live.
    pub(super) fn note_exit(&self, is_first: bool, status: i32) {
        let (status, is_stopping) = (ExitStatus::from_raw(status), self.is_stopping.get());
        let signal = fatal_signal(status);
        let has_failed = is_first && !status.success() && (!is_stopping || signal.is_some());
        if has_failed || self.processes.borrow().is_empty() {
            // A program may abort on an error, and gets SIGBUS for a mapped file that was cut.
            let may_be_meant = matches!(signal, None | Some("SIGABRT" | "SIGBUS"));
            self.end(if is_stopping && signal.is_none() {
                Ending::Stopped
            } else if may_be_meant && self.disk.excuses_a_stop(self.now()) {
                Ending::DiskFault(status)
            } else {
                Ending::Died(status)
            });
        }
    }

    pub(super) fn end(&self, ending: Ending) {
        if !self.is_dead() {
            self.console.flush(|it| self.tell(it));
            self.kill();
            self.tell(Event::Ended(ending));
        }
    }

    /// Kills every process at once.
    pub(super) fn kill(&self) {
        if self.jail.take().is_some() {
            self.disk.absorb_all_mappings();
            self.processes.take().iter().for_each(|it| it.release());
            drop((self.newborn.take(), self.sleepers.take()));
            self.wake();
        }
    }
}
