//! What replicas say to each other, as length-prefixed postcard frames.
//!
//! A slave dials the holder of the claim and says `Hello`, then sends its `Ballot` once its promise
//! is durable. An elected master answers `Attach`, and records follow. `Append` and `Ack` also keep
//! the link alive from the start, so that a slow disk is not taken for a dead peer.
//!
//! A replica that the registry has not admitted says `Knock`, and may get a `Refusal`.

use bytes::Bytes;
use caplab_journal::{Record, identity::ClusterId};
use serde::{Deserialize, Serialize};

use super::ballot::Ballot;
use crate::{
    config::{Config, MAX_BATCH_BYTES, MAX_RECORD_BYTES},
    registry::{Card, Claim},
    report::Report,
};

/// The version of these messages. It leads the first of them.
pub(crate) const PROTOCOL: u32 = 2;
/// The longest frame that a master takes. Anyone can dial it, so this is small.
pub(crate) const TO_MASTER_LIMIT: usize = 64 << 10;
/// The longest frame that a slave takes: a batch that ends in the longest record.
pub(crate) const TO_SLAVE_LIMIT: usize = MAX_RECORD_BYTES + 2 * MAX_BATCH_BYTES;

/// A message that a correct peer would not have sent. It ends the connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Breach {
    #[error(transparent)]
    Frame(#[from] caplab_env::frame::FrameError),
    #[error("{0}")]
    Rule(&'static str),
}

impl Breach {
    pub(crate) fn report(&self) -> Report {
        let cause = self.to_string();
        Report::Breach { cause }
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) protocol: u32,
    pub(crate) security_token: String,
    pub(crate) replicas: usize,
    pub(crate) card: Card,
    /// The oldest epoch in which the sender would follow this master.
    pub(crate) epoch: u64,
    pub(crate) claim: u64,
    /// The sender's, or the one that its empty directory asks to join.
    pub(crate) cluster: Option<ClusterId>,
    /// Whether the sender has a vote, or would have one after a restart.
    pub(crate) has_vote: bool,
}

impl Hello {
    /// From a replica without a vote, to the holder of `claim`.
    pub(crate) fn new(
        config: &Config,
        card: &Card,
        cluster: Option<ClusterId>,
        claim: &Claim,
    ) -> Self {
        Self {
            protocol: PROTOCOL,
            security_token: config.security_token.clone(),
            replicas: config.replicas,
            card: card.clone(),
            epoch: claim.epoch,
            claim: claim.token,
            cluster,
            has_vote: false,
        }
    }

    pub(crate) fn without_token(mut self) -> Self {
        self.security_token.clear();
        self
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ToMaster {
    Hello(Box<Hello>),
    Ballot(Ballot),
    Ack(Ack),
    Knock(Box<Hello>),
}

impl ToMaster {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Hello(_) => "hello",
            Self::Ballot(_) => "ballot",
            Self::Ack(_) => "ack",
            Self::Knock(_) => "knock",
        }
    }

    /// Not `Debug`, which would put the security token in reports.
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Hello(hello) | Self::Knock(hello) => format!("epoch {}", hello.epoch),
            Self::Ballot(it) => format!("last index {}, commit {}", it.last, it.commit),
            Self::Ack(it) => format!("stored through {}, round {}", it.stored, it.round),
        }
    }

    pub(crate) fn report(&self) -> Report {
        match self {
            Self::Hello(it) | Self::Knock(it) => Report::Dialled { claim: it.claim },
            Self::Ballot(it) => it.report(),
            Self::Ack(it) => Report::Acknowledged { stored: it.stored },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ack {
    /// Records through this index have left the slave's memory, which makes room for more.
    pub(crate) written: u64,
    /// Records through this index count towards a commit.
    pub(crate) stored: u64,
    /// The latest round that the slave has heard of, with no later epoch promised.
    pub(crate) round: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ToSlave {
    Attach(Attach),
    /// The next bytes of the checkpoint that `Attach` announced.
    Checkpoint(Bytes),
    Append {
        first: u64,
        records: Vec<Record>,
        commit: u64,
        round: u64,
    },
    /// The answer to a `Knock` that will never be let in, with the cause.
    Refusal(String),
}

impl ToSlave {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Attach(_) => "attach",
            Self::Checkpoint(_) => "checkpoint",
            Self::Append { records, .. } if records.is_empty() => "heartbeat",
            Self::Append { .. } => "append",
            Self::Refusal(_) => "refusal",
        }
    }

    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Attach(it) => format!("after index {}, through {}", it.after, it.target),
            Self::Checkpoint(part) => format!("{} bytes", part.len()),
            Self::Append {
                first,
                records,
                commit,
                round,
            } => match records.len() as u64 {
                0 => format!("commit {commit}, round {round}"),
                1 => format!("index {first}, commit {commit}"),
                count => format!("indexes {first} to {}, commit {commit}", first + count - 1),
            },
            Self::Refusal(cause) => cause.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attach {
    /// Records will come from the one after this.
    pub(crate) after: u64,
    /// The length of the checkpoint, if the slave is to take a whole new copy.
    pub(crate) copy: Option<u64>,
    /// With this record the slave has all that it can ever have acknowledged.
    pub(crate) target: u64,
    /// Whether it must sync records before it acknowledges them.
    pub(crate) on_disk: bool,
}

#[cfg(test)]
mod tests {
    use bytes::{BufMut, BytesMut};
    use caplab_env::frame::{self, FrameError};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::format::{self, Checkpoint, Vote};

    fn framed(variant: u8, body: &[u8]) -> BytesMut {
        let mut inbox = BytesMut::new();
        inbox.put_u32(body.len() as u32 + 1);
        inbox.put_u8(variant);
        inbox.put_slice(body);
        inbox
    }

    #[test]
    fn a_count_of_records_is_not_trusted_with_memory() {
        let first_then_count = [1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
        let outcome = frame::decode::<ToSlave>(&mut framed(2, &first_then_count), TO_SLAVE_LIMIT);
        assert!(matches!(outcome, Err(FrameError::Malformed(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn appends_round_trip(records: Vec<(u64, Vec<u8>)>, first: u64, commit: u64, round: u64) {
            let records = records.into_iter().map(|(tag, body)| Record::new(tag, body)).collect();
            let sent = ToSlave::Append { first, records, commit, round };
            let mut wire = BytesMut::new();
            frame::encode(&mut wire, &sent);
            prop_assert_eq!(frame::decode(&mut wire, TO_SLAVE_LIMIT).unwrap(), Some(sent));
        }

        #[test]
        fn any_whole_frame_is_decided(variant in 0..4u8, body in vec(0..3u8, 0..60), noise: Vec<u8>) {
            for body in [body, noise] {
                let to_master = frame::decode::<ToMaster>(&mut framed(variant, &body), 1000);
                let to_slave = frame::decode::<ToSlave>(&mut framed(variant, &body), 1000);
                prop_assert!(!matches!(to_master, Ok(None)) && !matches!(to_slave, Ok(None)));
            }
        }

        #[test]
        fn a_stored_file_that_is_cut_short_is_refused(index: u64, epoch: u64, cut in 1..5usize) {
            let checkpoint = Checkpoint { index, ..Checkpoint::default() }.encode(Vec::new());
            let standing = format::Standing::Voter;
            let vote = Vote { incarnation: index, standing, epoch, claim: index }.encode();
            prop_assert_eq!(format::decode::<Checkpoint>(&checkpoint).unwrap().0.index, index);
            prop_assert_eq!(format::decode::<Vote>(&vote).unwrap().0.epoch, epoch);
            let short = |bytes: Bytes| bytes.slice(..bytes.len() - cut);
            prop_assert!(format::decode::<Checkpoint>(&short(checkpoint)).is_none());
            prop_assert!(format::decode::<Vote>(&short(vote)).is_none());
        }
    }
}
