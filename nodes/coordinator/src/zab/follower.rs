//! A follower: it promises, catches up, and then logs and acknowledges what its leader proposes.

use bytes::{Bytes, BytesMut};
use caplab_env::{ConnectionId, Instant, Role};

use super::{Memory, Message, Outside, Parting, Port, Promise, SaveId, Step};
use crate::{
    ServerId,
    identity::Naming,
    instruments::{bugs, probes},
    wire::{SessionId, Zxid},
};

/// The largest snapshot that is accepted.
const MAX_SNAPSHOT_BYTES: usize = u32::MAX as usize;
/// Keeps a heartbeat well within a frame.
const SESSIONS_PER_HEARTBEAT: usize = 50_000;

enum Stage {
    Joining,
    Promising(SaveId),
    /// Waiting to hear how to catch up, or gathering a snapshot.
    Promised(BytesMut),
    CatchingUp,
    /// Saving the epoch as current, behind the history.
    Adopting(SaveId),
    Synced,
    Serving,
}

pub(super) struct Follower {
    pub(super) leader: ServerId,
    pub(super) link: ConnectionId,
    stage: Stage,
    heard: Instant,
    /// How far the leader takes our log to reach.
    received: Zxid,
    acknowledged: Zxid,
}

impl Follower {
    pub(super) fn new(leader: ServerId, step: &mut Step) -> Self {
        let link = step.outside.dial(leader, Port::Quorum);
        let (credentials, promise) = (step.replica.credentials(), step.replica.epochs.promise);
        step.outside.send(
            link,
            &Message::Join {
                credentials,
                promise,
            },
        );
        Self {
            leader,
            link,
            stage: Stage::Joining,
            heard: step.now,
            received: 0,
            acknowledged: 0,
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    /// Whether the log is known to be a prefix of the leader's.
    fn is_aligned(&self) -> bool {
        !matches!(
            self.stage,
            Stage::Joining | Stage::Promising(_) | Stage::Promised(_)
        )
    }

    pub(super) fn deadline(&self, timeout: std::time::Duration) -> Instant {
        self.heard + timeout
    }

    pub(super) fn heartbeat(&self, sessions: &[SessionId], outside: &mut dyn Outside) {
        let none = sessions.is_empty().then_some(sessions);
        for sessions in sessions.chunks(SESSIONS_PER_HEARTBEAT).chain(none) {
            outside.send(self.link, &Message::Heartbeat(sessions.to_vec()));
        }
    }

    pub(super) fn handle_message(
        &mut self,
        message: Message,
        step: &mut Step,
    ) -> Result<(), Parting> {
        self.heard = step.now;
        let aligned = self.is_aligned();
        let replica = &mut *step.replica;
        match (message, &mut self.stage) {
            (Message::Propose { zxid, body }, _) if aligned => self.log(zxid, body, step)?,
            (Message::Commit(zxid), _) if aligned && zxid <= self.received => {
                replica.committed = replica.committed.max(replica.log.find(zxid).unwrap_or(0));
            }
            (Message::Heartbeat(_), _) => {}
            (
                Message::NewEpoch {
                    epoch,
                    founding,
                    naming,
                },
                Stage::Joining,
            ) => {
                self.promise(
                    Promise {
                        epoch,
                        leader: self.leader,
                    },
                    founding,
                    naming,
                    step,
                )?;
            }
            (Message::Diff { after, through }, Stage::Promised(_))
                if replica.epochs.memory == Memory::Intact =>
            {
                self.begin_diff(after, through, step)?;
            }
            (Message::Snapshot { piece, last }, Stage::Promised(pieces))
                if pieces.len() + piece.len() <= MAX_SNAPSHOT_BYTES =>
            {
                pieces.extend_from_slice(&piece);
                if last {
                    let installed = replica.install(std::mem::take(pieces).freeze(), step.outside);
                    installed.map_err(|_| Parting::Misbehaved("snapshot"))?;
                    replica.instruments.probe(&probes::SNAPSHOT_INSTALLED);
                    self.begin_catch_up(replica.log.last_zxid(), step);
                }
            }
            (Message::NewLeader, Stage::CatchingUp) => self.adopt(step),
            (Message::UpToDate, Stage::Synced) => {
                self.stage = Stage::Serving;
                replica.settle_identity();
                replica
                    .instruments
                    .role(Role::Follower, replica.epochs.current.into());
            }
            (Message::Restored, Stage::Serving) => {
                replica.instruments.probe(&probes::VOTE_RESTORED);
                tracing::info!("restored by server {}: voting again", self.leader);
                replica.epochs.memory = Memory::Intact;
                step.outside.save_epochs(replica.epochs);
            }
            (message, _) => return Err(Parting::Misbehaved(message.name())),
        }
        Ok(())
    }

    pub(super) fn handle_saved(&mut self, save: SaveId, step: &mut Step) {
        match self.stage {
            Stage::Promising(awaited) if awaited == save => {
                let replica = &step.replica;
                self.received = replica.position();
                if replica.instruments.planted(&bugs::ORPHAN_KEPT) {
                    self.received = replica.applied.database.zxid();
                }
                let (epoch, said) = (replica.epochs.promise.epoch, self.received);
                replica.tell(|_| format!("joined the leader of epoch {epoch}, and told it that its log ends at {said:#x}"));
                self.stage = Stage::Promised(BytesMut::new());
                step.outside.send(
                    self.link,
                    &Message::Promised {
                        last: self.received,
                    },
                );
            }
            Stage::Adopting(awaited) if awaited == save => self.confirm(step.outside),
            _ => {}
        }
    }

    /// Acknowledges, with one message, all that has become durable.
    pub(super) fn advance(&mut self, step: &mut Step) {
        let (log, durable) = (&step.replica.log, step.outside.durable());
        // Nothing is durable while a snapshot is still being installed.
        if !self.is_aligned() || durable < log.base() {
            return;
        }
        let zxid = log.zxid(durable).min(self.received);
        if zxid > self.acknowledged {
            self.acknowledged = zxid;
            step.outside.send(self.link, &Message::Ack(zxid));
        }
    }

    fn promise(
        &mut self,
        promise: Promise,
        founding: bool,
        naming: Naming,
        step: &mut Step,
    ) -> Result<(), Parting> {
        if step
            .replica
            .origin
            .cluster
            .is_some_and(|it| it != naming.cluster)
        {
            return Err(Parting::Renamed);
        }
        let epochs = &mut step.replica.epochs;
        if !epochs.promise.allows(promise) {
            return Err(Parting::Outbid);
        }
        (epochs.promise, epochs.naming) = (promise, Some(naming));
        if epochs.memory == Memory::Blank && founding {
            epochs.memory = Memory::Intact;
        } else if epochs.memory == Memory::Blank {
            tracing::warn!(
                "the data directory is empty and the ensemble is not new: not voting until restored"
            );
            epochs.memory = Memory::Lost;
        }
        // Saved even if it is unchanged: what is reported next must be durable, the log included.
        self.stage = Stage::Promising(step.outside.save_epochs(*epochs));
        Ok(())
    }

    fn begin_diff(&mut self, after: Zxid, through: Zxid, step: &mut Step) -> Result<(), Parting> {
        let replica = &mut *step.replica;
        if after != self.received {
            let shared =
                |index: &u64| replica.log.zxid(*index) == after && *index >= replica.committed;
            let index = replica
                .log
                .find(after)
                .filter(shared)
                .ok_or(Parting::Diverged)?;
            replica.instruments.probe(&probes::TRUNCATION);
            replica.log.truncate_after(index);
            step.outside.truncate_after(index);
            replica
                .tell(|end| format!("cut its log back to {end}, where it parts from its leader's"));
        }
        if through > after {
            replica.instruments.probe(&probes::DIFF);
            replica.tell(|_| {
                format!(
                    "began to fetch its leader's entries after {after:#x}, through {through:#x}"
                )
            });
        }
        if replica.instruments.planted(&bugs::POSITION_BEFORE_ENTRIES) {
            replica.adopted = through;
        }
        self.begin_catch_up(after, step);
        Ok(())
    }

    fn begin_catch_up(&mut self, after: Zxid, step: &mut Step) {
        let replica = &mut *step.replica;
        (self.stage, self.received) = (Stage::CatchingUp, after);
        self.acknowledged = after;
        let epoch = replica.epochs.promise.epoch.into();
        replica.instruments.promised(epoch);
        replica.instruments.role(Role::CatchingUp, epoch);
        if replica.instruments.planted(&bugs::EPOCH_BEFORE_HISTORY) {
            replica.epochs.current = replica.epochs.promise.epoch;
            step.outside.save_epochs(replica.epochs);
        }
    }

    fn log(&mut self, zxid: Zxid, body: Bytes, step: &mut Step) -> Result<(), Parting> {
        let opens_epoch = zxid >> 32 > self.received >> 32 && zxid as u32 == 1;
        if !opens_epoch && Some(zxid) != self.received.checked_add(1) {
            return Err(Parting::Misbehaved("propose"));
        }
        self.received = zxid;
        if zxid > step.replica.log.last_zxid() {
            step.replica.append(zxid, body, step.outside);
        }
        Ok(())
    }

    /// The save waits for the history. Were it first, a stop in between would leave a short log
    /// with the latest epoch, which wins elections.
    fn adopt(&mut self, step: &mut Step) {
        let replica = &mut *step.replica;
        replica.epochs.current = replica.epochs.promise.epoch;
        self.stage = Stage::Adopting(step.outside.save_epochs(replica.epochs));
        if replica.instruments.planted(&bugs::EARLY_LEADER_ACK) {
            self.confirm(step.outside);
        }
    }

    fn confirm(&mut self, outside: &mut dyn Outside) {
        self.stage = Stage::Synced;
        outside.send(self.link, &Message::Synced);
    }
}
