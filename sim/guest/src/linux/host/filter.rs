//! The seccomp filter: the system calls that run without a stop. Every other one goes to the tracer.

use std::{collections::BTreeMap, sync::LazyLock};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use syscalls::Sysno::{self, *};

/// None of these waits, and each gives the same answer in every run.
#[rustfmt::skip]
const FREE: &[Sysno] = &[
    // Memory.
    brk, munmap, mprotect, madvise, mremap, mincore, mlock, mlock2, munlock, mlockall, munlockall,
    membarrier, memfd_create, pkey_alloc, pkey_free, pkey_mprotect, shmget, shmat, shmdt, shmctl,
    // A thread's own state.
    rt_sigaction, rt_sigprocmask, rt_sigreturn, rt_sigpending, sigaltstack, arch_prctl, prctl,
    set_robust_list, get_robust_list, umask, chdir, fchdir, getcwd, personality, getrlimit,
    // Who it is, which its namespaces fix.
    getpid, gettid, getppid, getpgid, getpgrp, getsid, setpgid, setsid, uname, capget, capset,
    getuid, geteuid, getgid, getegid, getresuid, getresgid, setuid, setgid, setreuid, setregid,
    setresuid, setresgid, setfsuid, setfsgid, setgroups,
    sched_getparam, sched_getscheduler, sched_get_priority_max, sched_get_priority_min,
    // What neither reads nor changes the bytes of a file.
    lseek, access, faccessat, faccessat2, readlink, readlinkat, getdents, getdents64, fadvise64,
    readahead, chown, fchown, lchown, fchownat,
    getxattr, lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr,
    // Descriptors that the real kernel keeps.
    pipe, pipe2, socketpair, eventfd, eventfd2, setsockopt, pidfd_open,
    // The launch, which comes before the tracer can take stops.
    execveat,
];

pub(super) static FILTER: LazyLock<BpfProgram> = LazyLock::new(|| {
    let rule = |argument, operator, value: i32| {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value as u64);
        SeccompRule::new(vec![condition.expect("a valid argument")]).expect("one condition")
    };
    let bit = |mask: i32| SeccompCmpOp::MaskedEq(mask as u64);
    let mut rules: BTreeMap<_, _> = FREE.iter().map(|it| (it.id().into(), Vec::new())).collect();
    // Only a shared mapping of a file can change that file.
    let anonymous = rule(3, bit(libc::MAP_ANONYMOUS), libc::MAP_ANONYMOUS);
    let private = rule(3, bit(libc::MAP_SHARED), 0);
    rules.insert(libc::SYS_mmap, vec![anonymous, private]);
    let flags = [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_SETFL];
    let flags = flags.map(|it| rule(1, SeccompCmpOp::Eq, it));
    rules.insert(libc::SYS_fcntl, flags.into());
    let (other, free) = (SeccompAction::Trace(0), SeccompAction::Allow);
    let filter = SeccompFilter::new(rules, other, free, TargetArch::x86_64);
    (filter.and_then(BpfProgram::try_from)).expect("a short and valid filter")
});
