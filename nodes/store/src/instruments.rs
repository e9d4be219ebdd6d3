//! The store's rare paths, and the bugs that can be planted in it.

use caplab_env::{Bug, Probe};

macro_rules! probes {
    ($($probe:ident = $name:literal, $description:literal;)*) => {
        $(pub(crate) static $probe: Probe = Probe::new($name, $description);)*
        /// The store's probes.
        pub static PROBES: &[&Probe] = &[$(&$probe),*];
    };
}

probes! {
    TAIL_CUT = "store.tail-cut", "cut a diverged tail";
    UNIT_CUT = "store.unit-cut", "cut half a unit of work on becoming master";
    COPY = "store.copy", "replaced its log with a copy of the master's";
    COPY_ABANDONED = "store.copy-abandoned", "lost the master in the middle of a copy";
    CHECKPOINT = "store.checkpoint", "saved a checkpoint";
    HANDOVER = "store.handover", "handed its candidacy to a better replica";
    STEP_DOWN = "store.step-down", "stepped down for lack of slaves";
    DEPOSED = "store.deposed", "found its claim gone while it was master";
    OLD_CLAIM = "store.old-claim", "withdrew a claim that an earlier run or attempt had left";
    SESSION_EXPIRED = "store.session-expired", "lost its coordinator session";
    WIPED = "store.wiped", "gave up its vote because its directory was emptied";
    DAMAGED = "store.damaged", "gave up its vote because its data was damaged";
    REPAIRED = "store.repaired", "caught up and regained its vote";
    TURNED_AWAY = "store.turned-away", "stopped because its directory is not of this cluster";
}

macro_rules! bugs {
    ($($bug:ident = $name:literal, $source:literal, $scenario:literal, $check:literal,
        $description:literal;)*) => {
        $(pub(crate) static $bug: Bug =
            Bug::new($name, $source, $scenario, $description).caught_by($check);)*
        /// The bugs that can be planted in the store.
        pub static BUGS: &[&Bug] = &[$(&$bug),*];
    };
}

bugs! {
    STALE_ELECTION_VIEW = "stale-election-view", "AMQ-5082", "activemq-chaos", "recovers",
        "The election view is not rebuilt after the coordinator session is lost.";
    IGNORE_LOST_CLAIM = "ignore-lost-claim", "activemq 1eca031356", "activemq-chaos",
        "store-steps-down",
        "A master ignores that its election node is gone.";
    CHECKPOINT_AHEAD = "checkpoint-ahead", "activemq 42e1c463d4", "activemq-chaos",
        "store-logs-fit",
        "A checkpoint is named after the position received, not the one applied.";
    HALF_A_UNIT = "half-a-unit", "activemq b1d8cbe4cd", "activemq-chaos", "store-logs-fit",
        "A new master replays half a unit of work.";
    RESYNC_IN_PLACE = "resync-in-place", "activemq ede1705e34", "activemq-chaos",
        "store-voters-hold",
        "A resync discards a good replica's records before it has the new copy.";
    NEVER_STEP_DOWN = "never-step-down", "ActiveMQ 5.15's election", "activemq-chaos",
        "store-steps-down",
        "A master that sees the coordinator but no slave never steps down.";
    RANK_BY_POSITION = "rank-by-position", "ActiveMQ 5.15's election", "activemq-chaos",
        "store-commits-survive",
        "Candidates are ranked by position, with no epoch.";
    ACKNOWLEDGE_BEFORE_SYNC = "acknowledge-before-sync", "generic", "activemq-chaos",
        "store-voters-hold",
        "A record counts as stored before it is synced.";
    FORGET_PROMISE = "forget-promise", "generic", "activemq-chaos", "store-promises-hold",
        "A promised epoch is kept in memory only.";
    TRUST_ANY_CLUSTER = "trust-any-cluster", "generic", "activemq-chaos", "store-voters-hold",
        "A directory joins whichever cluster it finds, whatever cluster wrote it.";
    COMMIT_BY_COUNTING = "commit-by-counting", "Figure 8 of the Raft paper", "kv-primary-chaos",
        "store-commits-survive",
        "A new master commits an earlier epoch's records by counting copies.";
    VOTE_BEFORE_CATCH_UP = "vote-before-catch-up", "generic", "kv-primary-chaos",
        "store-voters-hold",
        "A wiped replica takes its vote back when it attaches, before it has caught up.";
    STALE_CONFIRMATION = "stale-confirmation", "generic", "kv-primary-chaos", "reads-confirmed",
        "A read relies on answers that the slaves gave before it came.";
}
