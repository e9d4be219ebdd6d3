//! The stream's rare paths, and the bugs that can be planted in it.

use caplab_env::{Bug, Probe};

macro_rules! probes {
    ($($probe:ident = $name:literal, $description:literal;)*) => {
        $(pub(crate) static $probe: Probe = Probe::new(concat!("stream.", $name), $description);)*
        /// The stream's probes.
        pub static PROBES: &[&Probe] = &[$(&$probe),*];
    };
}

probes! {
    CONTROLLER = "controller", "became the controller";
    SESSION_EXPIRED = "session-expired", "lost its coordinator session";
    SHRUNK = "in-sync-shrunk", "asked to drop a lagging follower from the in-sync set";
    GROWN = "in-sync-grown", "asked to add a follower to the in-sync set";
    RESIGNED = "resigned", "resigned a partition because no follower reached it";
    ELIGIBLE_LEADER = "eligible-leader", "led a partition whose in-sync set had emptied";
    PASSED_OVER = "passed-over", "was not trusted to lead a partition that had no leader";
    TAIL_CUT = "tail-cut", "cut a diverged tail";
    COMMITTED_CUT = "committed-cut", "cut committed records that its leader lacks";
    DEPOSED = "deposed", "deposed a leader that lacks committed records";
    STARTED_OVER = "started-over", "emptied a log to follow from the leader's oldest batch";
    DATA_LOST = "data-lost", "reported that it may have lost data";
    DUPLICATE = "duplicate", "recognised a batch that was sent again";
    OUT_OF_SEQUENCE = "out-of-sequence", "refused a batch that skipped a sequence number";
    TOO_FEW_IN_SYNC = "too-few-in-sync", "refused a batch for lack of in-sync replicas";
    HEAD_DROPPED = "head-dropped", "dropped a log's oldest batches";
    GROUPS_LOADED = "groups-loaded", "took over consumer groups from another coordinator";
    MEMBER_EXPIRED = "member-expired", "removed a silent member from its group";
    STALE_COMMIT = "stale-commit", "refused offsets from a consumer that had lost its place";
}

pub(crate) static TRUNCATE_TO_WATERMARK: Bug = Bug::new(
    "truncate-to-watermark",
    "KIP-101",
    "kafka-chaos",
    "A restarting follower truncates to its high watermark.",
)
.caught_by("in-sync-holds");

pub(crate) static OFFSET_WITHOUT_EPOCH: Bug = Bug::new(
    "offset-without-epoch",
    "KIP-279",
    "kafka-chaos",
    "The leader tells a follower where an epoch ends, but not which epoch that is.",
)
.caught_by("one-log-per-epoch");

pub(crate) static REJOIN_AT_STALE_WATERMARK: Bug = Bug::new(
    "rejoin-at-stale-watermark",
    "KAFKA-7128",
    "kafka-chaos",
    "A follower rejoins the in-sync set at a new leader's stale high watermark.",
)
.caught_by("in-sync-holds");

/// The bugs that can be planted in the stream.
pub static BUGS: &[&Bug] = &[
    &TRUNCATE_TO_WATERMARK,
    &OFFSET_WITHOUT_EPOCH,
    &REJOIN_AT_STALE_WATERMARK,
];
