//! The child's side: ending with the launcher, and reporting to it.

use std::{env, io, panic, sync::Once};

use serde::Serialize;

use crate::{LAUNCHER_VARIABLE, Status, status};

/// If a launcher started this process, ends it with the launcher and reports its panics.
#[cfg(feature = "join")]
pub fn join_launcher() {
    let Some(launcher) = launcher() else { return };
    report_panics();
    end_with(launcher);
}

/// If a launcher started this process, tells it of a change of role, and of any later panic.
pub fn report_role(role: impl Serialize, epoch: u64) {
    if launcher().is_some() {
        report_panics();
        status::send(io::stdin(), &Status::Role { role, epoch });
    }
}

fn launcher() -> Option<i32> {
    env::var(LAUNCHER_VARIABLE).ok()?.parse().ok()
}

fn report_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            // Printed first, since the launcher may kill this process as soon as it hears.
            print(panic);
            status::send(io::stdin(), &Status::panic(&panic.to_string()));
        }));
    });
}

#[cfg(all(feature = "join", target_os = "linux"))]
fn end_with(launcher: i32) {
    use rustix::process::{Signal, set_parent_process_death_signal};

    if let Err(error) = set_parent_process_death_signal(Some(Signal::KILL)) {
        tracing::warn!("this process may outlive its launcher: {error}");
    }
    // The launcher may have ended before the signal was asked for. Until it is reaped it keeps
    // its entry in `/proc`, but with an empty command line.
    let command_line = procfs::process::Process::new(launcher).and_then(|it| it.cmdline());
    if command_line.unwrap_or_default().is_empty() {
        std::process::exit(1);
    }
}

#[cfg(all(feature = "join", not(target_os = "linux")))]
fn end_with(_launcher: i32) {}
