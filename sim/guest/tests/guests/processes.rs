//! Children, pipes, signals, and how a guest ends.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use caplab_faults::Kind;
use caplab_guest::Ending;

use crate::rig::{fault, program, run, shell};

#[test]
fn a_pipe_carries_more_than_it_holds() {
    let script =
        "dd if=/dev/zero bs=300000 count=3 2>/dev/null | (sleep 1; wc -c); yes | head -n 1";
    assert_eq!(run(&shell(script), &[]).lines, ["900000", "y"]);
}

#[test]
fn signals_end_and_interrupt_children() {
    let script = "exec 2>/dev/null
        sleep 100 & kill $!; wait $!; echo $?
        sleep 100 & sleep 1; kill -9 $!; wait $!; echo $?
        timeout 5 sleep 100; echo $?";
    let seen = run(&shell(script), &[]);
    assert_eq!(seen.lines, ["143", "137", "124"]);
    assert_eq!(seen.times[2].as_secs(), 6);
}

#[test]
fn a_stop_is_sigterm_and_a_crash_is_not() {
    let command = shell("trap 'echo leaving; exit' TERM; echo started; sleep 100 & wait");
    let seen = run(
        &command,
        &[fault(Kind::Stop, 1, 2), fault(Kind::Crash, 3, 4)],
    );
    assert_eq!(seen.lines, ["started", "leaving", "started", "started"]);
    assert_eq!(seen.endings, [Ending::Stopped]);
}

#[test]
fn a_guest_lives_as_long_as_its_daemon() {
    let seen = run(&shell("(sleep 5; printf unfinished; exit 3) &"), &[]);
    assert_eq!(seen.lines, ["unfinished"]);
    assert_eq!(seen.endings, [Ending::Died(ExitStatus::from_raw(3 << 8))]);
}

#[test]
fn a_thread_can_abort_its_process() {
    let command = program(|| drop(std::thread::spawn(std::process::abort).join()));
    let endings = run(&command, &[]).endings;
    assert!(
        matches!(endings[..], [Ending::Died(it)] if it.signal() == Some(libc::SIGABRT)),
        "{endings:?}"
    );
}

#[test]
fn a_thread_can_replace_its_program() {
    use std::os::unix::process::CommandExt;

    let command = program(|| drop(std::process::Command::new("echo").arg("replaced").exec()));
    assert_eq!(run(&command, &[]).lines, ["replaced"]);
}

#[test]
fn a_thread_that_spins_is_refused() {
    let mut command = shell("while :; do :; done");
    command.patience = Duration::from_millis(200);
    assert!(
        run(&command, &[])
            .refusal()
            .contains("computed for 200ms without a system call")
    );
}

#[test]
fn a_call_that_cannot_be_simulated_is_named() {
    let command = program(|| {
        drop(nix::sys::signalfd::SignalFd::new(
            &nix::sys::signal::SigSet::all(),
        ))
    });
    assert!(run(&command, &[]).refusal().contains("`signalfd4`"));
}

#[test]
fn threads_and_output_have_limits() {
    let command = program(|| {
        loop {
            std::thread::Builder::new()
                .stack_size(1 << 16)
                .spawn(crate::rig::idle)
                .unwrap();
        }
    });
    assert!(
        run(&command, &[])
            .refusal()
            .contains("more than 1000 threads")
    );
    let flood = shell("dd if=/dev/zero bs=64M");
    assert!(run(&flood, &[]).refusal().contains("MiB of output"));
}
