//! The broker's rare paths, which a sweep counts, and the bug that can be planted in it.

use caplab_env::{Bug, Probe};

macro_rules! probes {
    ($($constant:ident = $name:literal, $description:literal;)*) => {
        $(pub(crate) static $constant: Probe = Probe::new($name, $description);)*

        /// Every probe in the broker.
        pub static PROBES: &[&Probe] = &[$(&$constant),*];
    };
}

probes! {
    RESEND_RECOGNISED = "broker.resend-recognised", "recognised a resent message and stored it once";
    REDELIVERY = "broker.redelivery", "delivered a message again after its consumer went away";
    BODY_FROM_DISK = "broker.body-from-disk", "read a message's body back from the journal";
    RELOCATION = "broker.relocation", "copied an old message forward to free the journal";
    TRANSACTION_ABANDONED = "broker.transaction-abandoned", "rolled back the transaction of a lost connection";
    DEMOTED_IN_DOUBT = "broker.demoted-in-doubt", "stepped down with requests that it had not answered";
    SILENT_CLIENT = "broker.silent-client", "closed a connection whose heart-beats had stopped";
    WINDOW_FULL = "broker.window-full", "held back deliveries from a client that was not reading";
    INPUT_PAUSED = "broker.input-paused", "stopped reading from a client that was too far ahead";
    DEAD_LETTER = "broker.dead-letter", "moved a message to the dead-letter queue";
    FLOW_CONTROL = "broker.flow-control", "made a producer wait for room";
    PENDING_DROPPED = "broker.pending-dropped", "dropped a slow subscriber's oldest message";
}

pub(crate) static REQUEUE_AT_BACK: Bug = Bug::new(
    "requeue-at-back",
    "generic",
    "activemq-chaos",
    "A message that a consumer gives back goes to the end of its queue.",
)
.caught_by("queue-order");

/// The bugs that can be planted in the broker. The store and the journal have their own.
pub static BUGS: &[&Bug] = &[&REQUEUE_AT_BACK];
