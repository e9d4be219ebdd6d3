//! A replica that follows another's claim: it votes, takes records, and acknowledges them.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use caplab_env::{Backoff, ConnectionId, Instant, Role};
use caplab_journal::Record;

use crate::{
    Application, Error,
    ballot::Ballot,
    instruments::{COPY_ABANDONED, REPAIRED, TAIL_CUT, VOTE_BEFORE_CATCH_UP},
    message::{Ack, Attach, Breach, Hello, TO_SLAVE_LIMIT, ToMaster, ToSlave},
    registry::Claim,
    store::Node,
    stored::{self, Checkpoint, Standing},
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
    pub(crate) fn new(claim: Claim, node: &mut Node) -> Self {
        let mut slave = Self {
            promised: node.replica.promise(claim.epoch, claim.token),
            claim,
            link: None,
            deadline: Instant::ZERO,
            backoff: Backoff::new(FIRST_PAUSE, node.config.session_timeout / 4),
        };
        slave.tick(node);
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
    pub(crate) fn tick(&mut self, node: &mut Node) {
        let now = node.env.now();
        if now < self.deadline {
            return;
        }
        self.hang_up(node);
        let id = node.hub.connect(&self.claim.card.address);
        let (cluster, replica) = (node.election.cluster_id(), &node.replica);
        let hello = Hello {
            epoch: replica.vote.epoch.saturating_add((!self.promised).into()),
            has_vote: replica.vote.standing == Standing::Voter || !replica.is_quiet(),
            ..Hello::new(&node.config, &node.card, cluster, &self.claim)
        };
        ToMaster::Hello(Box::new(hello)).send(&node.env, &mut node.hub, id, "hello");
        self.link = Some(Link {
            id,
            stage: Stage::Promising,
            commit: 0,
            round: 0,
            told: Ack::default(),
            told_at: now,
        });
        self.deadline = now + node.config.session_timeout;
    }

    pub(crate) fn hang_up(&mut self, node: &mut Node) {
        let Some(link) = self.link.take() else { return };
        node.hub.close(link.id);
        if matches!(link.stage, Stage::Fetching(..) | Stage::Copying(..)) {
            node.env.instruments().probe(&COPY_ABANDONED);
            node.replica.spare.reset(0);
        }
        self.deadline = node.env.now() + self.backoff.next_pause();
    }

    pub(crate) fn closed(&mut self, id: ConnectionId, node: &mut Node) {
        if self.link.as_ref().is_some_and(|link| link.id == id) {
            self.hang_up(node);
        }
    }

    pub(crate) fn received(&mut self, id: ConnectionId, node: &mut Node) {
        let Some(link) = self.link.as_mut().filter(|link| link.id == id) else {
            return;
        };
        let (now, timeout) = (node.env.now(), node.config.session_timeout);
        self.deadline = now + timeout;
        // On a slow link, heartbeats can wait behind one long record for more than the timeout.
        if now - link.told_at >= timeout / 2 {
            link.tell(link.told, node);
        }
        if let Err(breach) = link.read(node) {
            tracing::warn!("left the master at {}: {breach}", self.claim.card.address);
            node.env.instruments().state(|| breach.report());
            self.hang_up(node);
        }
    }

    /// Does all that has become possible.
    pub(crate) fn advance(
        &mut self,
        node: &mut Node,
        application: &mut dyn Application,
    ) -> Result<(), Error> {
        let Some(link) = &mut self.link else {
            return Ok(());
        };
        let replica = &mut node.replica;
        match &mut link.stage {
            Stage::Promising if self.promised && replica.is_quiet() => {
                replica.instruments.promised(self.claim.epoch);
                let ballot = Ballot::of(replica, node.election.is_willing());
                ToMaster::Ballot(ballot).send(&node.env, &mut node.hub, link.id, "ballot");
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

        let mut ack = Ack {
            round: link.round,
            ..Ack::default()
        };
        match link.stage {
            Stage::Copying(..) => ack.written = replica.spare.journal.written(),
            Stage::Following(attach) => {
                let commit = link.commit.min(replica.log.outline.sealed);
                replica.commit = replica.commit.max(commit);
                if replica.vote.standing != Standing::Voter
                    && (replica.log.last() >= attach.target
                        || replica.instruments.planted(&VOTE_BEFORE_CATCH_UP))
                {
                    // The save waits for the records, so the vote never returns without them.
                    replica.set_standing(Standing::Voter);
                    replica.instruments.probe(&REPAIRED);
                }
                ack.written = replica.log.journal.written();
                ack.stored = replica.stored(attach.on_disk);
                self.backoff.reset();
            }
            _ => {}
        }
        if ack != link.told {
            link.tell(ack, node);
        }
        Ok(())
    }
}

impl Link {
    fn tell(&mut self, ack: Ack, node: &mut Node) {
        (self.told, self.told_at) = (ack, node.env.now());
        ToMaster::Ack(ack).send(&node.env, &mut node.hub, self.id, "ack");
    }

    fn read(&mut self, node: &mut Node) -> Result<(), Breach> {
        while let Some(message) = node.hub.receive_frame(self.id, TO_SLAVE_LIMIT)? {
            match message {
                ToSlave::Attach(attach) => self.attach(attach, node)?,
                ToSlave::Checkpoint(part) => self.take_checkpoint(&part, node)?,
                ToSlave::Refusal(_) => return Err(Breach::Rule("it refused out of turn")),
                ToSlave::Append {
                    first,
                    records,
                    commit,
                    round,
                } => {
                    (self.commit, self.round) = (commit, round);
                    if !records.is_empty() {
                        self.append(first, records, node)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn attach(&mut self, attach: Attach, node: &mut Node) -> Result<(), Breach> {
        let replica = &mut node.replica;
        if !matches!(self.stage, Stage::Voted) || attach.target >= 1 << 62 {
            return Err(Breach::Rule("it attached out of turn"));
        }
        node.election.succeeded();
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
        if replica.log.truncate_after(attach.after) {
            replica.instruments.probe(&TAIL_CUT);
        }
        replica.log.journal.set_sync(attach.on_disk);
        if attach.on_disk {
            // An earlier master may not have asked for syncs.
            replica.log.journal.barrier();
        }
        self.stage = Stage::Following(attach);
        Ok(())
    }

    fn take_checkpoint(&mut self, part: &[u8], node: &mut Node) -> Result<(), Breach> {
        let Stage::Fetching(attach, bytes) = &mut self.stage else {
            return Err(Breach::Rule("it sent a checkpoint out of turn"));
        };
        bytes.extend_from_slice(part);
        if Some(bytes.len() as u64) >= attach.copy {
            let (checkpoint, state) = stored::decode::<Checkpoint>(&bytes.split().freeze())
                .filter(|(it, _)| (attach.after..=attach.target).contains(&it.index))
                .ok_or(Breach::Rule("its checkpoint does not fit its records"))?;
            node.replica.spare.outline.lineage = checkpoint.lineage.clone();
            node.replica.spare.outline.sealed = checkpoint.index;
            self.stage = Stage::Copying(*attach, checkpoint, state);
        }
        Ok(())
    }

    fn append(&mut self, first: u64, records: Vec<Record>, node: &mut Node) -> Result<(), Breach> {
        let log = match self.stage {
            Stage::Copying(..) => &mut node.replica.spare,
            Stage::Following(_) => &mut node.replica.log,
            _ => return Err(Breach::Rule("it sent records out of turn")),
        };
        if first != log.last() + 1 {
            return Err(Breach::Rule("it skipped or repeated records"));
        }
        for record in records {
            log.append(record);
        }
        Ok(())
    }
}
