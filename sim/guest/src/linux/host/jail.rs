//! A guest's namespaces, from the launch of its first process to the death of its last.
//!
//! Process 1 of the namespace is a shell that is never let run. It dies with the tracer's thread,
//! however that ends, and the kernel then kills every other process of the namespace.

use std::{
    convert::Infallible,
    ffi::CString,
    fmt::Display,
    fs, io,
    net::Ipv4Addr,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    rc::Rc,
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags},
    sched::CloneFlags,
    sys::{
        personality::{self, Persona},
        prctl,
        ptrace::{self, Options},
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, SigmaskHow, Signal},
        stat::{Mode, umask},
    },
    unistd,
};
use rustix::pipe::{PipeFlags, pipe_with};
use syscalls::Sysno;

use super::{Stop, Tracee, Tracer, USER, filter::FILTER, mounts, traps};
use crate::platform::failure::{Failure, Outcome, refuse};

const STACK_BYTES: u64 = 8 << 20;
pub(crate) const MOST_DESCRIPTORS: u64 = 16_384;

/// All that a launch needs.
pub(crate) struct Plan {
    pub(crate) command: String,
    /// As `NAME=VALUE`.
    pub(crate) variables: Vec<String>,
    pub(crate) host_name: String,
    pub(crate) address: Ipv4Addr,
    pub(crate) process_id: u32,
    /// Paths of the machine that its own folders would hide, and where it sees each.
    pub(crate) shown: Vec<(PathBuf, PathBuf)>,
}

/// Dropping it kills all that runs in it.
pub(crate) struct Jail {
    pub(crate) tracer: Rc<Tracer>,
    init: Tracee,
    /// The tracer's ends of its standard input, output and error.
    pub(crate) pipes: [OwnedFd; 3],
}

impl Jail {
    /// Also gives the shell that will run the command, stopped before its first instruction.
    pub(crate) fn launch(plan: &Plan) -> Outcome<(Self, Tracee)> {
        let tracer = Tracer::of_this_thread()?;
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let (input, output, error) = (pipe()?, pipe()?, pipe()?);
        let jail = Self {
            init: spawn(plan, &[input.0, output.1, error.1])?,
            pipes: [input.1, output.0, error.0],
            tracer,
        };
        let (tracer, init) = (&jail.tracer, jail.init);
        if tracer.wait(init) != Stop::Signal(libc::SIGTRAP) {
            return refuse("the shell did not start");
        }
        init.set_options(
            Options::PTRACE_O_EXITKILL
                | Options::PTRACE_O_TRACESECCOMP
                | Options::PTRACE_O_TRACESYSGOOD
                | Options::PTRACE_O_TRACEEXEC
                | Options::PTRACE_O_TRACECLONE
                | Options::PTRACE_O_TRACEFORK
                | Options::PTRACE_O_TRACEVFORK,
        )?;
        let injection = tracer.inject_into(init)?;
        injection.call(Sysno::fork, [0; 6])?;
        let Some(shell) = injection.child() else {
            return refuse("this machine allows no more processes");
        };
        tracer.wait(shell);
        injection.restore(shell)?;
        shell.set_signal_mask(0)?;
        // So that orphans leave no zombies.
        let action = injection.stage(bytemuck::bytes_of(&[libc::SIG_IGN as u64, 0, 0, 0]))?;
        injection.call(
            Sysno::rt_sigaction,
            [libc::SIGCHLD as u64, action, 0, 8, 0, 0],
        )?;
        Ok((jail, shell))
    }

    /// How the tracer reaches the guest's `path`.
    pub(crate) fn outside(&self, path: impl AsRef<Path>) -> PathBuf {
        let mut outside = self.init.proc("root").into_os_string();
        outside.push(path.as_ref());
        outside.into()
    }

    /// The guest's name for what a link in `/proc` points to.
    pub(crate) fn inside(link: &Path) -> io::Result<PathBuf> {
        let target = fs::read_link(link)?;
        Ok(Path::new("/").join(target.strip_prefix(mounts::STAGE).unwrap_or(&target)))
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        self.init.kill(libc::SIGKILL);
        self.tracer.reap(self.init);
        self.tracer.forget_the_dead();
        traps::lift();
    }
}

/// Starts process 1. As with `posix_spawn`, it borrows this thread's memory until it executes.
fn spawn(plan: &Plan, pipes: &[OwnedFd; 3]) -> Outcome<Tracee> {
    let flags = CloneFlags::CLONE_VM
        | CloneFlags::CLONE_VFORK
        | CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWIPC;
    let texts = |texts: &[String]| {
        let texts = texts.iter().map(|it| CString::new(&**it));
        (texts.collect::<Result<Vec<_>, _>>()).or(refuse("its command holds a zero byte"))
    };
    let arguments = texts(&["sh".into(), "-c".into(), plan.command.clone()])?;
    let variables = texts(&plan.variables)?;
    let owner = (unistd::geteuid().as_raw(), unistd::getegid().as_raw());
    let (mut stack, mut trouble) = (vec![0; 256 << 10], None);
    let child = || {
        trouble =
            (settle_in(plan, pipes, owner).and_then(|()| execute(&arguments, &variables))).err();
        1
    };
    // No handler of ours may run in the child.
    traps::lift();
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    // SAFETY: this thread sleeps until the child has executed or ended, so the child is alone in
    // using what it borrows, and this thread's allocator. It needs far less than this stack.
    let cloned =
        unsafe { nix::sched::clone(Box::new(child), &mut stack, flags, Some(libc::SIGCHLD)) };
    step(
        "restore the signal mask",
        mask.and_then(|it| it.thread_set_mask()),
    )?;
    let init = Tracee::new(step(NAMESPACES, cloned)?.as_raw());
    match trouble {
        None => Ok(init),
        Some(failure) => {
            Tracer::of_this_thread()?.reap(init);
            Err(failure)
        }
    }
}

const NAMESPACES: &str = "set up a user namespace, which guests need. Containers and AppArmor \
    often forbid that; see \"What the machine must allow\" in docs/reference/programs.md";
const TRACING: &str = "trace a child with ptrace, which guests need. Yama, a container or a \
    debugger can forbid that; see \"What the machine must allow\" in docs/reference/programs.md";

fn step<T>(what: &str, outcome: Result<T, impl Into<io::Error>>) -> Outcome<T> {
    let explain =
        |error: &dyn Display| format!("the kernel answered \"{error}\" when asked to {what}");
    outcome.map_err(|error| Failure::Refused(explain(&error.into())))
}

/// The child's side of the launch.
fn settle_in(plan: &Plan, pipes: &[OwnedFd; 3], (user, group): (u32, u32)) -> Outcome<()> {
    step(
        "end a child with its parent",
        prctl::set_pdeathsig(Signal::SIGKILL),
    )?;
    step(TRACING, ptrace::traceme())?;
    let namespaces = || {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{USER} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{USER} {group} 1"))?;
        // Not every kernel has this file, and few programs care.
        let _ = fs::write(
            "/proc/sys/kernel/ns_last_pid",
            (plan.process_id - 1).to_string(),
        );
        unistd::sethostname(&plan.host_name)?;
        raise_loopback(plan.address)?;
        mounts::enter(plan)
    };
    step(NAMESPACES, namespaces())?;
    step(
        "give a child the same start in every run",
        forget_the_parent(pipes),
    )
}

fn forget_the_parent([input, output, error]: &[OwnedFd; 3]) -> nix::Result<()> {
    unistd::setsid()?;
    unistd::dup2_stdin(input)?;
    unistd::dup2_stdout(output)?;
    unistd::dup2_stderr(error)?;
    // SAFETY: it closes nothing before the program is replaced.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })?;
    for signal in 1..=64 {
        // SAFETY: the default action runs no code, and the child has its own table of handlers.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    // A core size of 1 stops dumps to a pipe too.
    for (resource, wanted) in [
        (Resource::RLIMIT_STACK, STACK_BYTES),
        (Resource::RLIMIT_NOFILE, MOST_DESCRIPTORS),
        (Resource::RLIMIT_CORE, 1),
    ] {
        let hard = getrlimit(resource)?.1;
        let may_rise = resource == Resource::RLIMIT_STACK;
        let soft = wanted.min(hard);
        setrlimit(resource, soft, if may_rise { hard } else { soft })?;
    }
    personality::set(Persona::ADDR_NO_RANDOMIZE)?;
    // SAFETY: it only makes `rdtsc` fault, which nothing does before the program is replaced.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) })?;
    SigSet::from(Signal::SIGTRAP).thread_unblock()
}

fn execute(arguments: &[CString], variables: &[CString]) -> Outcome<Infallible> {
    let filtered = seccompiler::apply_filter(&FILTER).map_err(io::Error::other);
    step("filter a child's system calls with seccomp", filtered)?;
    let flags = AtFlags::empty();
    step(
        "run /bin/sh",
        unistd::execveat(AT_FDCWD, c"/bin/sh", arguments, variables, flags),
    )
}

/// No packet uses it. Programs look at it to learn their address, and whether they have IPv4.
fn raise_loopback(address: Ipv4Addr) -> io::Result<()> {
    use rustix::net::{AddressFamily, SocketType, socket};

    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let up = (libc::IFF_UP as u16).to_ne_bytes();
    let alias = [&[libc::AF_INET as u8, 0, 0, 0], &address.octets()[..]].concat();
    for (change, name, value) in [
        (libc::SIOCSIFFLAGS, "lo", &up[..]),
        (libc::SIOCSIFADDR, "lo:1", &alias),
    ] {
        let mut request = [0; size_of::<libc::ifreq>()];
        request[..name.len()].copy_from_slice(name.as_bytes());
        request[libc::IFNAMSIZ..][..value.len()].copy_from_slice(value);
        // SAFETY: both requests only read an `ifreq`, and `request` is as long as one.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), change as _, &request) })?;
    }
    Ok(())
}
