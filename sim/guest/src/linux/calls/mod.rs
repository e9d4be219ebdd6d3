//! What each system call that the filter stops does in a guest.

mod attributes;
mod descriptors;
mod files;
mod futex;
mod identity;
mod names;
mod polling;
mod processes;
mod sockets;
mod time;
mod transfer;

use std::rc::Rc;

use libc::AT_FDCWD;
use syscalls::Sysno;

pub(super) use self::{futex::Sleeper, polling::real_events};
use self::{
    names::Name,
    time::{MICROSECONDS, NANOSECONDS},
    transfer::Transfer,
};
use super::{
    failure::{Outcome, errno, refuse},
    thread::{Answer, Thread},
};

/// What a handler gives.
type Reply = Outcome<Answer>;

const DONE: Reply = Ok(Answer::Value(0));
const PASS: Reply = Ok(Answer::Pass);

fn value(value: impl TryInto<i64>) -> Reply {
    Ok(Answer::Value(value.try_into().unwrap_or(i64::MAX)))
}

impl Thread {
    #[rustfmt::skip]
    pub(super) async fn call(self: &Rc<Self>, number: u64, arguments: [u64; 6]) -> Reply {
        use Sysno::*;

        let [a, b, c, d, e, f] = arguments;
        let (fd, here) = (a as i32, |path| Name::new(AT_FDCWD as u64, path));
        let Some(call) = Sysno::new(number as usize) else {
            // It is newer than this crate, so programs are ready for a kernel without it.
            return errno(libc::ENOSYS);
        };
        match call {
            futex => self.futex(arguments).await,
            sched_yield => self.yield_now().await,

            read => self.receive(Transfer::single(fd, b, c)).await,
            pread64 => self.receive(Transfer::single(fd, b, c).at(d)).await,
            readv => self.receive(self.vectored(fd, b, c)?).await,
            preadv | preadv2 => self.receive(self.vectored(fd, b, c)?.at(d)).await,
            recvfrom => self.receive(Transfer::single(fd, b, c).flagged(d).addressed(e, f)).await,
            recvmsg => self.receive(self.message(fd, b, true)?.flagged(c)).await,
            write => self.send(Transfer::single(fd, b, c)).await,
            pwrite64 => self.send(Transfer::single(fd, b, c).at(d)).await,
            writev => self.send(self.vectored(fd, b, c)?).await,
            pwritev => self.send(self.vectored(fd, b, c)?.at(d)).await,
            pwritev2 if f == 0 => self.send(self.vectored(fd, b, c)?.at(d)).await,
            sendto => self.send(Transfer::single(fd, b, c).flagged(d).addressed(e, f)).await,
            sendmsg => self.send(self.message(fd, b, false)?.flagged(c)).await,

            poll => self.poll(a, b, self.after_milliseconds(c), 0).await,
            ppoll => self.poll(a, b, self.after(c, NANOSECONDS)?, d).await,
            select => self.select(a, [b, c, d], (e, MICROSECONDS), 0).await,
            pselect6 => self.select(a, [b, c, d], (e, NANOSECONDS), f).await,
            epoll_create | epoll_create1 => self.create_epoll(),
            epoll_ctl => self.control_epoll(fd, b as i32, c as i32, d),
            epoll_wait => self.wait_for_epoll(fd, b, c, self.after_milliseconds(d), 0).await,
            epoll_pwait => self.wait_for_epoll(fd, b, c, self.after_milliseconds(d), e).await,
            epoll_pwait2 => self.wait_for_epoll(fd, b, c, self.after(d, NANOSECONDS)?, e).await,

            socket => self.create_socket(fd, b as i32, c as i32),
            bind => self.bind(fd, b, c),
            listen => self.listen(fd),
            accept => self.accept(fd, b, c, 0).await,
            accept4 => self.accept(fd, b, c, d).await,
            connect => self.connect(fd, b, c).await,
            shutdown => self.on_socket(fd, |it| it.shut_down(&self.kernel, b as i32)),
            getsockname => self.on_socket(fd, |it| self.write_address(Some(it.local.get()), b, c)),
            getpeername => self.on_socket(fd, |it| self.write_address(Some(it.peer()?), b, c)),
            getsockopt => self.socket_option(fd, (b as i32, c as i32), d, e),

            close => self.close(fd, fd),
            close_range if c as u32 & libc::CLOSE_RANGE_CLOEXEC != 0 => PASS,
            close_range => self.close(fd, (b as u32).min(i32::MAX as u32) as i32),
            dup => self.duplicate(fd, None),
            dup2 | dup3 => self.duplicate(fd, Some(b as i32)),
            fcntl => self.control_descriptor(fd, b as i32, c).await,
            flock => self.lock_whole_file(fd, b as i32).await,
            ioctl => self.control_device(fd, b as u32, c),

            open => self.open(here(a), b as i32, c).await,
            creat => self.open(here(a), libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, b).await,
            openat => self.open(Name::new(a, b), c as i32, d).await,
            mkdir => self.make_directory(here(a)).await,
            mkdirat => self.make_directory(Name::new(a, b)).await,
            unlink | rmdir => self.remove(here(a)).await,
            unlinkat => self.remove(Name::new(a, b)).await,
            rename => self.rename(here(a), here(b)).await,
            renameat2 if e as u32 & !libc::RENAME_NOREPLACE != 0 => errno(libc::EINVAL),
            renameat | renameat2 => self.rename(Name::new(a, b), Name::new(c, d)).await,
            link | symlink => self.add_link(here(b)).await,
            linkat => self.add_link(Name::new(c, d)).await,
            symlinkat => self.add_link(Name::new(b, c)).await,
            chmod => self.change_mode(self.open_path(here(a))?),
            fchmodat => self.change_mode(self.open_path(Name::new(a, b))?),
            utime | utimes => self.set_times(here(a), b, false),
            futimesat => self.set_times(Name::new(a, b), c, false),
            utimensat => self.set_times(Name::new(a, b), c, true),
            fchmod => self.change_mode(self.process.borrow_file(fd)?),

            truncate => self.truncate(self.open_path(here(a))?, b).await,
            ftruncate => self.truncate(self.process.borrow_file(fd)?, b).await,
            fallocate => self.allocate(fd, b as i32, c.saturating_add(d)).await,
            fsync | fdatasync => self.sync_descriptor(fd).await,
            sync | syncfs => self.sync_everything().await,
            // It promises no durability.
            sync_file_range => DONE,
            mmap => self.map_shared(e as i32, c as i32),
            msync => self.sync_mapping(a, b, c as i32).await,

            stat | lstat | fstat => self.file_status(b),
            newfstatat => self.file_status(c),
            statfs | fstatfs => self.file_system_status(b),
            getrandom => self.random_bytes(a, b),
            sysinfo => self.system_status(a),
            getrusage => self.usage(b),
            times => self.times(a),
            sched_getaffinity => self.affinity(c, b),
            getcpu => self.tracee().offer(a, 0u32).and(self.tracee().offer(b, 0u32)).and(DONE),
            getpriority => value(20),
            getgroups | setpriority | sched_setaffinity | sched_setscheduler | sched_setparam => DONE,
            setrlimit | prlimit64 => self.set_limit(),

            clock_gettime => self.read_clock(fd, b, NANOSECONDS).await,
            gettimeofday => self.read_clock(libc::CLOCK_REALTIME, a, MICROSECONDS).await,
            time => self.read_seconds(a).await,
            clock_getres => self.tracee().offer(b, [0u64, 1]).and(DONE),
            clock_settime | settimeofday | adjtimex | clock_adjtime => errno(libc::EPERM),
            nanosleep => self.sleep(self.after(a, NANOSECONDS)?, b).await,
            clock_nanosleep if b == 0 => self.sleep(self.after(c, NANOSECONDS)?, d).await,
            clock_nanosleep => self.sleep(self.at(fd, c)?, 0).await,
            alarm => self.alarm(a),
            setitimer => self.set_timer(self.interval_timer(fd), b, c, MICROSECONDS, false),
            getitimer => self.get_timer(&self.interval_timer(fd), b, MICROSECONDS),
            timer_create => self.create_timer(fd, b, c),
            timer_settime => self.set_timer(self.timer(fd)?, c, d, NANOSECONDS, b & 1 == 1),
            timer_gettime => self.get_timer(&self.timer(fd)?, b, NANOSECONDS),
            timer_getoverrun => self.timer(fd).and(DONE),
            timer_delete => self.delete_timer(fd),
            timerfd_create => self.create_timer_descriptor(fd, b),
            timerfd_settime => self.set_timer(self.timer_of(fd)?, c, d, NANOSECONDS, b & 1 == 1),
            timerfd_gettime => self.get_timer(&self.timer_of(fd)?, b, NANOSECONDS),

            clone => self.check_clone(a as i32),
            fork | vfork => PASS,
            execve | exit_group => Ok(Answer::PassFatally),
            exit => self.exit(a),
            set_tid_address => { self.end_futex.set(a); PASS }
            wait4 => self.wait_for_child(call, [a, b, c, 0, 0], 2, d).await,
            waitid => self.wait_for_child(call, [a, b, c, d, 0], 3, e).await,
            kill | rt_sigqueueinfo | pidfd_send_signal => self.send_signal(None),
            tkill => self.send_signal(Some(fd)),
            tgkill | rt_tgsigqueueinfo => self.send_signal(Some(b as i32)),
            pause => self.sleep(super::NEVER, 0).await,
            signalfd | signalfd4 => self.create_signal_descriptor(b),
            rt_sigsuspend => self.suspend(a).await,
            rt_sigtimedwait => self.take_signal(a, self.after(c, NANOSECONDS)?).await,

            // Programs do without these, as they must on an older kernel.
            clone3 | rseq | statx | openat2 | fchmodat2 | copy_file_range | sendmmsg | recvmmsg
            | io_uring_setup | io_setup | inotify_init | inotify_init1 | futex_waitv | mbind
            | get_mempolicy | set_mempolicy | sched_getattr | sched_setattr | ioprio_get | ioprio_set
            | perf_event_open | userfaultfd | landlock_create_ruleset | seccomp => errno(libc::ENOSYS),
            // With this they copy by reading and writing.
            sendfile | splice => errno(libc::EINVAL),
            pwritev2 | setxattr | lsetxattr | fsetxattr | removexattr | lremovexattr
            | fremovexattr => errno(libc::EOPNOTSUPP),
            _ => refuse(format!("made the system call `{call}`, which caplab cannot make deterministic")),
        }
    }
}
