//! The key-value service's rare paths.

use caplab_env::Probe;

pub(crate) static STAND_IN: Probe =
    Probe::new("kv.stand-in", "asked a stand-in for a silent owner");
pub(crate) static HANDED_OFF: Probe = Probe::new("kv.handed-off", "handed a copy to its owner");
pub(crate) static READ_REPAIR: Probe =
    Probe::new("kv.read-repair", "repaired a stale copy after a read");
pub(crate) static WRITE_BACK: Probe = Probe::new(
    "kv.write-back",
    "wrote a value back before answering a read",
);
pub(crate) static ANTI_ENTROPY: Probe =
    Probe::new("kv.anti-entropy", "pulled missing writes from a peer");
pub(crate) static SIBLINGS: Probe = Probe::new("kv.siblings", "kept concurrent writes as siblings");
pub(crate) static PURGED: Probe = Probe::new("kv.tombstone-purged", "forgot a deleted key");
pub(crate) static CLOCK_LEAPT: Probe = Probe::new(
    "kv.clock-leapt",
    "kept its tombstones when its wall clock leapt past their grace period",
);
pub(crate) static STAND_IN_PEEKED: Probe = Probe::new(
    "kv.stand-in-peeked",
    "showed a copy that it had yet to hand over",
);
pub(crate) static BACKLOG_DROPPED: Probe = Probe::new(
    "kv.backlog-dropped",
    "closed a connection that was far behind",
);
pub(crate) static REFILLED: Probe = Probe::new("kv.refilled", "refilled a damaged replica");
pub(crate) static COMPACTED: Probe = Probe::new("kv.compacted", "rewrote its journal");
pub(crate) static INTERRUPTED: Probe =
    Probe::new("kv.interrupted", "lost mastership with commands in flight");
