//! The agent's rare paths, and the bug that can be planted in it.

use caplab_env::{Bug, Probe};

macro_rules! probes {
    ($($probe:ident $name:literal $description:literal,)*) => {
        $(pub(crate) static $probe: Probe = Probe::new($name, $description);)*

        /// The agent's probes.
        pub static PROBES: &[&Probe] = &[$(&$probe),*];
    };
}

probes! {
    LOG_LEFT_OPEN "agent.log-left-open" "closed a log that a crash had left open",
    RESENT "agent.resent" "kept a log to send it again",
    SPILLED "agent.spilled" "stored events on disk because its sink was failing",
    DROPPED "agent.dropped" "dropped best-effort events",
    SPOOL_FULL "agent.spool-full" "held its source back because its spool was full",
    FAILED_OVER "agent.failed-over" "left a collector for the next",
    SILENT_COLLECTOR "agent.silent-collector" "left a collector that gave no sign of life",
    FIRST_FILE_ROTATED "agent.first-file-rotated" "found its first file only after it was rotated",
    FOLLOWED_ROTATION "agent.followed-rotation" "followed a rotation to the next file",
    FOUND_RENAMED "agent.found-renamed" "found its place in a file that was renamed meanwhile",
    REMEMBERED "agent.remembered" "started on the flows that it had last been given",
    NAME_TAKEN_OVER "agent.name-taken-over" "took its name from the session of its last run",
    RECONFIGURED "agent.reconfigured" "restarted a logical node with new settings",
    NODE_FAILED "agent.node-failed" "restarted a logical node after a disk error",
}

pub(crate) static UNCLOSED_LOG: Bug = Bug::new(
    "unclosed-log-resent",
    "FLUME-540",
    "flume-chaos",
    "A log that a crash left without its closing marker is resent for ever.",
)
.caught_by("recovers");

/// The bugs that can be planted in the agent.
pub static BUGS: &[&Bug] = &[&UNCLOSED_LOG];
