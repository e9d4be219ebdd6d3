//! What a replica tells the invariants of a simulation.
//!
//! Reports say what was sent or decided, and are made where that happens. Whether it was right is
//! for the invariants to work out, from the disks and from the other replicas' reports.

use caplab_env::{ConnectionId, Instant};

use crate::{format::Standing, lineage::Position};

/// One step of a replica. A claim is named by its token, and times are by the replica's own clock.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Report {
    /// The process has started, and has read nothing yet. Its peers know it by `identity`.
    Starting { identity: u64 },
    /// It has recovered its directory.
    Opened,
    /// It was asked to stop.
    Closing,
    /// It has found synced data changed or missing.
    FoundDamage,
    /// Its journal has finished a change.
    Wrote,
    /// It asks the coordinator for `epoch`.
    Claimed { claim: u64, epoch: u64 },
    /// It asks the coordinator to delete a claim.
    Withdrew { claim: Option<u64> },
    /// It has learnt which claim its session holds.
    Saw { own_claim: Option<u64> },
    /// It begins to gather ballots.
    Stood { claim: u64, at: Instant },
    /// It has opened a link to the holder of `claim`.
    Dialled { claim: u64 },
    /// It has cast a ballot for the claim that it last dialled or stood on. `reigns` has the first
    /// record of each of the latest epochs in its log.
    Voted {
        standing: Standing,
        last: Position,
        reigns: Vec<Position>,
    },
    /// It gives its candidacy to the replica with the identity `heir`.
    Yielded { heir: u64 },
    /// It is master, and its first record has the index `first`.
    Elected { first: u64 },
    /// Its application has appended several records as one unit of work.
    Appended { first: u64, last: u64 },
    /// It is neither candidate nor master any more.
    Left,
    /// A message has come to a candidate or a master.
    Heard { link: ConnectionId, at: Instant },
    /// A candidate or a master, which has let in these `links`, considers whether to go on. Each
    /// comes with the identity of its replica.
    Heartbeat {
        links: Vec<(ConnectionId, u64)>,
        at: Instant,
    },
    /// It has answered the master, and vouched for the records through `stored`.
    Acknowledged { stored: u64 },
    /// It drops a link because its peer broke the protocol.
    Breach { cause: String },
    /// It has committed or applied more.
    Advanced { commit: u64, applied: u64 },
    /// It has taken or restored a checkpoint. `digest` is the hash of the records through `index`,
    /// and `state` that of the application's state.
    Captured { index: u64, digest: u64, state: u64 },
    /// It has told its application to serve.
    Promoted,
    /// It has told its application to stop serving.
    Demoted,
    /// A read has come to its application, while it was master. The application reports this.
    ReadAsked(Reader),
    /// Its application answers a read from its state, and reports this too.
    ReadAnswered(Reader),
}

/// Tells a read from the others that one process has had: its connection, and its number there.
pub type Reader = (ConnectionId, u64);
