//! A replica that follows another's claim: it votes, takes records, and acknowledges them.
//!
//! | Stage | It waits for | And then |
//! |---|---|---|
//! | Promising | Its promise to be on disk | Sends its ballot |
//! | Voted | The master's `Attach` | Cuts what the master does not share, or begins a copy |
//! | Fetching, Copying | A checkpoint and its records, into the spare journal | Makes that the log, in one step |
//! | Following | Records | Acknowledges each once it is stored |
//!
//! Each new link starts at the top, so nothing has to be repaired after a lost message.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use caplab_env::{Backoff, ConnectionId, Instant, Role};
use caplab_journal::Record;

use super::{
    common::Common,
    message::{Ack, Attach, Breach, Hello, ToMaster, ToSlave},
    outside::Outside,
};
use crate::{
    application::Application,
    error::Error,
    format::{self, Checkpoint, Standing},
    instruments::{COPY_ABANDONED, REPAIRED, TAIL_CUT, VOTE_BEFORE_CATCH_UP},
    registry::Claim,
};

/// The first pause before dialling again. It doubles, up to a quarter of the timeout.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

enum Stage {
    /// The promise is not durable yet, or was refused.
    Promising,
    Voted,
    /// Taking a copy's checkpoint, of which these bytes have come.
    Fetching(Attach, BytesMut),
    /// Taking a copy's records into the spare journal.
    Copying(Attach, Checkpoint, Bytes),
    Following(Attach),
}

/// One connection to the master.
struct Link {
    id: ConnectionId,
    stage: Stage,
    /// What the master last said.
    commit: u64,
    round: u64,
    told: Ack,
    told_at: Instant,
}

pub(crate) struct Slave {
    pub(crate) claim: Claim,
    /// False if an earlier promise rules this claim out. Its holder is told so, and nothing more.
    promised: bool,
    link: Option<Link>,
    /// When to dial, or to give up on a silent link.
    deadline: Instant,
    backoff: Backoff,
}

impl Slave {
    pub(crate) fn new(claim: Claim, common: &mut Common, outside: &mut dyn Outside) -> Self {
        let mut slave = Self {
            promised: common.replica.promise(claim.epoch, claim.token),
            claim,
            link: None,
            deadline: Instant::ZERO,
            backoff: Backoff::new(FIRST_PAUSE, common.config.session_timeout / 4),
        };
        slave.tick(common, outside);
        slave
    }

    pub(crate) fn role(&self) -> Role {
        let Some(link) = &self.link else {
            return Role::Electing;
        };
        match link.stage {
            Stage::Promising | Stage::Voted => Role::Electing,
            Stage::Following(attach) if link.told.stored >= attach.target => Role::Follower,
            _ => Role::CatchingUp,
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Call this at the [`deadline`](Self::deadline).
    pub(crate) fn tick(&mut self, common: &mut Common, outside: &mut dyn Outside) {
        let now = common.now;
        if now < self.deadline {
            return;
        }
        self.hang_up(common, outside);
        let id = outside.dial(&self.claim.card.address);
        let (cluster, replica) = (common.election.cluster_id(), &common.replica);
        let hello = Hello {
            epoch: replica.vote.epoch.saturating_add((!self.promised).into()),
            has_vote: replica.vote.standing == Standing::Voter || !replica.is_quiet(),
            ..Hello::new(&common.config, &common.card, cluster, &self.claim)
        };
        send(id, &ToMaster::Hello(Box::new(hello)), common, outside);
        self.link = Some(Link {
            id,
            stage: Stage::Promising,
            commit: 0,
            round: 0,
            told: Ack::default(),
            told_at: now,
        });
        self.deadline = now + common.config.session_timeout;
    }

    pub(crate) fn hang_up(&mut self, common: &mut Common, outside: &mut dyn Outside) {
        let Some(link) = self.link.take() else { return };
        outside.close(link.id);
        if matches!(link.stage, Stage::Fetching(..) | Stage::Copying(..)) {
            common.instruments.probe(&COPY_ABANDONED);
            common.replica.spare.reset(0);
        }
        self.deadline = common.now + self.backoff.next_pause();
    }

    pub(crate) fn has_link(&self, id: ConnectionId) -> bool {
        self.link.as_ref().is_some_and(|link| link.id == id)
    }

    /// Bytes have come from the master.
    pub(crate) fn hear(&mut self, common: &Common, outside: &mut dyn Outside) {
        let (now, timeout) = (common.now, common.config.session_timeout);
        self.deadline = now + timeout;
        // On a slow link, heartbeats can wait behind one long record for more than the timeout.
        if let Some(link) = self
            .link
            .as_mut()
            .filter(|it| now - it.told_at >= timeout / 2)
        {
            link.acknowledge(link.told, common, outside);
        }
    }

    pub(crate) fn receive(
        &mut self,
        message: Result<ToSlave, Breach>,
        common: &mut Common,
        outside: &mut dyn Outside,
    ) {
        if let Some(link) = &mut self.link
            && let Err(breach) = message.and_then(|it| link.receive(it, common))
        {
            tracing::warn!("left the master at {}: {breach}", self.claim.card.address);
            common.instruments.state(|| breach.report());
            self.hang_up(common, outside);
        }
    }

    /// Does all that has become possible.
    pub(crate) fn advance(
        &mut self,
        common: &mut Common,
        application: &mut dyn Application,
        outside: &mut dyn Outside,
    ) -> Result<(), Error> {
        let Some(link) = &mut self.link else {
            return Ok(());
        };
        let replica = &mut common.replica;
        match &mut link.stage {
            Stage::Promising if self.promised && replica.is_quiet() => {
                replica.instruments.promised(self.claim.epoch);
                let ballot = replica.ballot(common.election.is_willing());
                send(link.id, &ToMaster::Ballot(ballot), common, outside);
                link.stage = Stage::Voted;
            }
            Stage::Copying(attach, checkpoint, state)
                if replica.spare.last() >= attach.target && replica.is_quiet() =>
            {
                replica.switch(std::mem::take(checkpoint), state, application)?;
                link.stage = Stage::Following(*attach);
            }
            _ => {}
        }

        let replica = &mut common.replica;
        let mut ack = Ack {
            round: link.round,
            ..Ack::default()
        };
        match link.stage {
            Stage::Copying(..) => ack.written = replica.spare.journal.written(),
            Stage::Following(attach) => {
                assert!(
                    (replica.vote.epoch, replica.vote.claim)
                        == (self.claim.epoch, self.claim.token),
                    "a slave helps only the master that has its latest promise"
                );
                // The rest of a unit may never come, and half of one must not be applied.
                let commit = link.commit.min(replica.log.outline.sealed);
                replica.commit = replica.commit.max(commit);
                if replica.vote.standing != Standing::Voter
                    && (replica.log.last() >= attach.target
                        || replica.instruments.planted(&VOTE_BEFORE_CATCH_UP))
                {
                    // The save waits for the records, so the vote never returns without them.
                    replica.set_standing(Standing::Voter);
                    replica.instruments.probe(&REPAIRED);
                    let target = attach.target;
                    replica.tell(|end| format!("took its vote back with a log that ends at {end}, while the master's reached index {target}"));
                }
                ack.written = replica.log.journal.written();
                ack.stored = replica.stored(attach.on_disk);
                assert!(
                    ack.stored <= replica.log.last(),
                    "it vouches only for records that it has"
                );
                self.backoff.reset();
            }
            _ => {}
        }
        if ack != link.told {
            link.acknowledge(ack, common, outside);
        }
        Ok(())
    }
}

fn send(link: ConnectionId, message: &ToMaster, common: &Common, outside: &mut dyn Outside) {
    common.instruments.state(|| message.report());
    outside.send_to_master(link, message);
}

impl Link {
    fn acknowledge(&mut self, ack: Ack, common: &Common, outside: &mut dyn Outside) {
        (self.told, self.told_at) = (ack, common.now);
        send(self.id, &ToMaster::Ack(ack), common, outside);
    }

    fn receive(&mut self, message: ToSlave, common: &mut Common) -> Result<(), Breach> {
        match message {
            ToSlave::Attach(attach) => self.attach(attach, common),
            ToSlave::Checkpoint(part) => self.take_checkpoint(&part, common),
            ToSlave::Refusal(_) => Err(Breach::Rule("it refused out of turn")),
            ToSlave::Append {
                first,
                records,
                commit,
                round,
            } => {
                (self.commit, self.round) = (commit, round);
                match records.is_empty() {
                    true => Ok(()),
                    false => self.append(first, records, common),
                }
            }
        }
    }

    fn attach(&mut self, attach: Attach, common: &mut Common) -> Result<(), Breach> {
        let replica = &mut common.replica;
        if !matches!(self.stage, Stage::Voted) || attach.target >= 1 << 62 {
            return Err(Breach::Rule("it attached out of turn"));
        }
        common.election.succeeded();
        if attach.copy.is_some() && attach.after <= attach.target {
            replica.spare.reset(attach.after);
            replica.spare.journal.set_sync(attach.on_disk);
            self.stage = Stage::Fetching(attach, BytesMut::new());
            return Ok(());
        }
        let possible = replica.commit..=replica.log.last();
        if !possible.contains(&attach.after) || replica.vote.standing == Standing::Damaged {
            return Err(Breach::Rule("it attached where this log cannot go on"));
        }
        let epoch = replica.vote.epoch;
        if replica.log.truncate_after(attach.after) {
            replica.instruments.probe(&TAIL_CUT);
            replica.tell(|end| {
                format!(
                    "joined the master of epoch {epoch}, which had it cut its log back to {end}"
                )
            });
        } else {
            replica.tell(|end| {
                format!("joined the master of epoch {epoch} with a log that ends at {end}")
            });
        }
        replica.log.journal.set_sync(attach.on_disk);
        if attach.on_disk {
            // An earlier master may not have asked for syncs.
            replica.log.journal.barrier();
        }
        self.stage = Stage::Following(attach);
        Ok(())
    }

    fn take_checkpoint(&mut self, part: &[u8], common: &mut Common) -> Result<(), Breach> {
        let Stage::Fetching(attach, bytes) = &mut self.stage else {
            return Err(Breach::Rule("it sent a checkpoint out of turn"));
        };
        bytes.extend_from_slice(part);
        if Some(bytes.len() as u64) >= attach.copy {
            let (checkpoint, state) = format::decode::<Checkpoint>(&bytes.split().freeze())
                .filter(|(it, _)| (attach.after..=attach.target).contains(&it.index))
                .ok_or(Breach::Rule("its checkpoint does not fit its records"))?;
            common.replica.spare.outline.lineage = checkpoint.lineage.clone();
            common.replica.spare.outline.sealed = checkpoint.index;
            self.stage = Stage::Copying(*attach, checkpoint, state);
        }
        Ok(())
    }

    fn append(
        &mut self,
        first: u64,
        records: Vec<Record>,
        common: &mut Common,
    ) -> Result<(), Breach> {
        let replica = &mut common.replica;
        let (log, is_copy) = match self.stage {
            Stage::Copying(..) => (&replica.spare, true),
            Stage::Following(_) => (&replica.log, false),
            _ => return Err(Breach::Rule("it sent records out of turn")),
        };
        if first != log.last() + 1 {
            return Err(Breach::Rule("it skipped or repeated records"));
        }
        for record in records {
            match is_copy {
                true => replica.spare.append(record),
                false => replica.append(record),
            };
        }
        Ok(())
    }
}
