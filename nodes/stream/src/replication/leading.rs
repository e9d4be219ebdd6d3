//! What requests need of a partition's leader: finding it, appending, and waiting for the outcome.

use caplab_env::ConnectionId;
use caplab_kafka::{ResponseError, batch};

use super::{replica::Replica, replicas::Replicas};
use crate::cluster::{Epoch, Key};

/// The place in one leadership's log that an answer waits for.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    pub(crate) key: Key,
    pub(crate) epoch: Epoch,
    pub(crate) index: u64,
    /// Whether it must be committed, or only stored by the leader.
    pub(crate) committed: bool,
}

impl Replicas {
    /// A partition that this broker leads. `epoch` is the client's idea of it, or negative.
    pub(crate) fn led(
        &self,
        topic: &str,
        partition: i32,
        epoch: Epoch,
    ) -> Result<(Key, &Replica), ResponseError> {
        let found = self.cluster.partition(topic, partition);
        let (key, state) = found.ok_or(ResponseError::UnknownTopicOrPartition)?;
        match self.all.get(&key) {
            _ if epoch > state.epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ if (0..state.epoch).contains(&epoch) => Err(ResponseError::FencedLeaderEpoch),
            Some(replica) if replica.leads() => Ok((key, replica)),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// A partition that was led in `epoch`, if it still is.
    pub(crate) fn still_led(
        &mut self,
        key: Key,
        epoch: Epoch,
    ) -> Result<&mut Replica, ResponseError> {
        let replica = self.all.get_mut(&key);
        let led = replica.filter(|it| it.state.epoch == epoch && it.leads());
        led.ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Appends a valid batch to a partition that this broker leads.
    pub(crate) fn append(&mut self, key: Key, mut batch: Vec<u8>) {
        let replica = self.all.get_mut(&key).expect("it is held");
        assert!(replica.leads(), "only a leader adds batches of its own");
        let offset = replica.log.ledger().end().offset;
        batch::stamp(&mut batch, offset, replica.state.epoch);
        replica.log.append(batch.into(), self.wall_millis);
        self.touched.insert(key);
    }

    /// The gate that opens when all that a led partition holds now is committed.
    pub(crate) fn gate(&self, key: Key) -> Gate {
        let replica = &self.all[&key];
        Gate {
            key,
            epoch: replica.state.epoch,
            index: replica.log.ledger().end().index,
            committed: true,
        }
    }

    /// How the wait at `gate` ends, if it does. If not, `connection` is woken when it might.
    pub(crate) fn pass(
        &mut self,
        gate: Gate,
        connection: ConnectionId,
        overdue: bool,
    ) -> Option<Result<(), ResponseError>> {
        let replica = match self.still_led(gate.key, gate.epoch) {
            Ok(replica) => replica,
            Err(error) => return Some(Err(error)),
        };
        let reached = match gate.committed {
            true => replica.log.ledger().committed().index,
            false => replica.log.stored(),
        };
        if reached >= gate.index {
            Some(Ok(()))
        } else if gate.committed && !replica.state.can_commit() {
            Some(Err(ResponseError::NotEnoughReplicasAfterAppend))
        } else if overdue {
            Some(Err(ResponseError::RequestTimedOut))
        } else {
            replica.watchers.insert(connection);
            None
        }
    }
}
