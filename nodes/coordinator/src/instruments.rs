//! The coordinator's rare paths, and the bugs that can be planted in it.

pub use self::{bugs::BUGS, probes::PROBES};

pub(crate) mod probes {
    use caplab_env::Probe;

    macro_rules! probes {
        ($($probe:ident = $name:literal: $description:literal;)*) => {
            $(pub(crate) static $probe: Probe = Probe::new(concat!("coordinator.", $name), $description);)*

            /// The coordinator's probes.
            pub static PROBES: &[&Probe] = &[$(&$probe),*];
        };
    }

    probes! {
        DIFF = "diff": "caught up from its leader's log";
        TRUNCATION = "truncation": "cut transactions that its leader does not have";
        SNAPSHOT_INSTALLED = "snapshot-installed": "caught up from its leader's snapshot";
        SNAPSHOT_TAKEN = "snapshot-taken": "took a snapshot";
        LOG_SUPERSEDED = "log-superseded": "started with a snapshot that had replaced its log";
        STEP_DOWN = "step-down": "stopped leading";
        CANDIDACY_ABANDONED = "candidacy-abandoned": "gave up before its epoch was established";
        EPOCH_OUTBID = "epoch-outbid": "met a server that had promised a rival epoch";
        FOLLOWER_DROPPED = "follower-dropped": "dropped a silent or stalled follower";
        WINDOW_FULL = "window-full": "held proposals back from a slow follower";
        DAMAGE = "damage": "found its data damaged, and gave up its vote";
        VOTE_RESTORED = "vote-restored": "got its vote back after losing its data";
        SESSION_EXPIRED = "session-expired": "expired a session";
        SESSION_MOVED = "session-moved": "closed a connection whose session had moved";
        WRITE_AFTER_EXPIRY = "write-after-expiry": "refused a write that arrived after its session ended";
        WRITE_AFTER_MOVE = "write-after-move": "refused a write that its session had left behind";
        CLIENT_AHEAD = "client-ahead": "turned away a client that had seen a later state";
        WATCH_CAUGHT_UP = "watch-caught-up": "fired a restored watch for a change that it had missed";
        CLIENT_THROTTLED = "client-throttled": "stopped reading a client until there was room";
        THROTTLED_UNHEARD = "throttled-unheard": "did not vouch for a session that it had stopped reading";
        HEARD_BEFORE_CLOSE = "heard-before-close": "vouched for a session that was left without a connection";
        LATE_JOIN = "late-join": "refused an offer to follow that a newer one had overtaken";
    }
}

pub(crate) mod bugs {
    use caplab_env::Bug;

    macro_rules! bugs {
        ($($bug:ident = $name:literal, $source:literal, $check:literal: $description:literal;)*) => {
            $(pub(crate) static $bug: Bug = Bug::new($name, $source, "zookeeper-chaos", $description).caught_by($check);)*

            /// The bugs that can be planted in the coordinator.
            pub static BUGS: &[&Bug] = &[$(&$bug),*];
        };
    }

    bugs! {
        EARLY_LEADER_ACK = "early-leader-ack", "ZOOKEEPER-3911", "zab-commits":
            "A follower acknowledges the new leader before the catch-up is durable.";
        EPOCH_BEFORE_HISTORY = "epoch-before-history", "ZOOKEEPER-4643", "zab-commits":
            "A follower saves the new epoch before the history that belongs to it.";
        ORPHAN_KEPT = "orphan-kept", "ZOOKEEPER-2845", "zab-promises":
            "A follower reports what it has applied, not what it has logged, so an orphan is never cut.";
        POSITION_BEFORE_ENTRIES = "position-before-entries", "ZOOKEEPER-2355", "zab-promises":
            "A follower adopts the leader's position before the entries arrive.";
        WRITE_AFTER_CLOSE = "ephemeral-after-close", "ZOOKEEPER-1208", "tree-follows-log":
            "An ephemeral node is created after its session began to close.";
        UNCOMMITTED_SNAPSHOT = "uncommitted-snapshot", "ZOOKEEPER-1558", "zab-commits":
            "A would-be leader takes a snapshot that includes uncommitted entries.";
        WALL_CLOCK_SESSIONS = "wall-clock-sessions", "ZOOKEEPER-1366", "session-expiry":
            "Sessions are timed by the wall clock.";
        HALF_IS_MAJORITY = "half-is-majority", "generic", "zab-commits":
            "Half of an even ensemble is taken for a majority.";
        IGNORE_LIVE_SESSIONS = "ignore-live-sessions", "generic", "session-expiry":
            "The leader ignores the live sessions in its followers' heartbeats.";
        WRITE_AFTER_MOVE = "write-after-move", "generic", "tree-follows-log":
            "A write left on a session's old connection is applied after the session has moved.";
    }
}
