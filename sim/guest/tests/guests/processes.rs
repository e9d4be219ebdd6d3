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
    assert!(
        run(&shell("mkfifo pipe"), &[])
            .refusal()
            .contains("`mknodat`")
    );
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

#[test]
fn a_signal_can_be_read_from_a_descriptor() {
    use nix::sys::{
        signal::{SigSet, Signal, raise},
        signalfd::SignalFd,
    };

    let command = program(|| {
        let set = SigSet::from(Signal::SIGUSR1);
        set.thread_block().unwrap();
        let source = SignalFd::new(&set).unwrap();
        raise(Signal::SIGUSR1).unwrap();
        println!("{}", source.read_signal().unwrap().unwrap().ssi_signo);
        // No second one comes, so this waits in simulated time.
        println!("{:?}", source.read_signal());
    });
    let seen = run(&command, &[]);
    assert_eq!(
        (&seen.lines[..], seen.endings.len()),
        (&["10".to_owned()][..], 0)
    );
}

#[test]
fn a_crash_is_no_clean_stop_and_no_stop_on_a_disk_error() {
    let ending = |script: &str, faults: &[_]| {
        let script = format!(
            "exec 2>/dev/null; trap 'kill -ABRT $$' TERM; sleep 2 & wait; echo x >a; {script}"
        );
        match run(&shell(&script), faults).endings[..] {
            [Ending::Died(_), ..] => "died",
            [Ending::DiskFault(_)] => "excused",
            ref other => panic!("{other:?}"),
        }
    };
    let (full, pause) = (fault(Kind::DiskFull, 1, 3), fault(Kind::Pause, 3, 30));
    assert_eq!(ending("sleep 2; exit 1", &[full.clone(), pause]), "excused");
    assert_eq!(
        ending("sleep 9; exit 1", std::slice::from_ref(&full)),
        "died"
    );
    assert_eq!(ending("kill -SEGV $$", &[full]), "died");
    assert_eq!(ending("", &[fault(Kind::Stop, 1, 59)]), "died");
}
