//! One replica: it takes the role that the election gives, and hands each input to that role.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use bytes::Bytes;
use caplab_env::{Address, ConnectionId, Instant, Instruments, Role};
use caplab_journal::{self as journal, LogState};

use super::{
    common::Common,
    election::{Election, Resignation},
    master::Master,
    outside::{Input, Outside},
    replica::{Recovered, Replica},
    slave::Slave,
};
use crate::{
    application::{Application, Event, ReplicaStatus, Status},
    config::Config,
    error::Error,
    format::Standing,
    instruments::{DEPOSED, WIPED},
    registry::{Applicant, Card, Claim},
    report::Report,
};

enum RoleState {
    Idle,
    Master(Box<Master>),
    Slave(Box<Slave>),
}

/// Who is at the other end of a link, and so which messages come on it.
pub(crate) enum Sender {
    Master,
    Slave,
}

/// Give it inputs with [`handle`](Self::handle). It acts on all of them together in
/// [`next_event`](Self::next_event), so that one message and one write can answer many.
pub(crate) struct Node {
    common: Common,
    role: RoleState,
    reported: (Role, u64),
    /// Whether something has happened that it has not acted on.
    is_stirred: bool,
}

impl Node {
    pub(crate) fn new(
        config: Config,
        (card, mut own): (Card, Applicant),
        recovered: Recovered,
        application: &dyn Application,
        instruments: Instruments,
    ) -> Result<Self, Error> {
        let replica = Replica::new(&config, recovered, application, instruments.clone())?;
        instruments.state(|| Report::Opened);
        own.member.incarnation = Some(replica.vote.incarnation);
        let reported = (Role::Electing, replica.vote.epoch);
        instruments.role(reported.0, reported.1);
        let common = Common {
            election: Election::new(&config, card.clone(), own, instruments.clone()),
            config,
            card,
            instruments,
            now: Instant::ZERO,
            replica,
            events: VecDeque::new(),
            warned: BTreeSet::new(),
        };
        Ok(Self {
            common,
            role: RoleState::Idle,
            reported,
            is_stirred: true,
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.common.config
    }

    pub(crate) fn card(&self) -> &Card {
        &self.common.card
    }

    pub(crate) fn log_slot(&self) -> usize {
        self.common.replica.log_slot()
    }

    /// Where it queues its work for the disk.
    pub(crate) fn journal_in(&mut self, slot: usize) -> &mut LogState {
        self.common.replica.journal_in(slot)
    }

    fn role(&self) -> Role {
        match &self.role {
            RoleState::Idle => Role::Electing,
            RoleState::Master(master) => master.role(),
            RoleState::Slave(slave) => slave.role(),
        }
    }

    /// The master that it is or follows.
    pub(crate) fn master_claim(&self) -> Option<&Claim> {
        match &self.role {
            RoleState::Master(master) if master.is_serving() => Some(&master.claim),
            RoleState::Slave(slave) if slave.role() != Role::Electing => Some(&slave.claim),
            _ => None,
        }
    }

    pub(crate) fn master(&self) -> Option<&Card> {
        self.master_claim().map(|claim| &claim.card)
    }

    pub(crate) fn advertise_console(&mut self, address: Address) {
        self.common.election.console = Some(address);
    }

    pub(crate) fn status(&self) -> Status {
        let replica = &self.common.replica;
        Status {
            role: self.role(),
            epoch: replica.vote.epoch,
            master: self.master().map(|card| card.address.clone()),
            applied: replica.applied,
            last: replica.log.last(),
        }
    }

    pub(crate) fn replicas(&self) -> Vec<ReplicaStatus> {
        match &self.role {
            RoleState::Master(master) => master.replicas(self.common.replica.log.last()),
            _ => Vec::new(),
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        matches!(&self.role, RoleState::Master(it) if it.is_serving() && it.has_room(&self.common))
    }

    fn serving(&mut self) -> Option<(&mut Master, &mut Common)> {
        match &mut self.role {
            RoleState::Master(master) if master.is_serving() => Some((master, &mut self.common)),
            _ => None,
        }
    }

    pub(crate) fn append(&mut self, unit: impl Iterator<Item = Bytes>) -> Option<u64> {
        self.is_stirred = true;
        let (master, common) = self.serving()?;
        let first = common.replica.log.last() + 1;
        let last = master.append(unit, common);
        if last > first {
            common
                .instruments
                .state(|| Report::Appended { first, last });
        }
        Some(last)
    }

    pub(crate) fn read(&mut self, index: u64) -> Option<Bytes> {
        let (master, common) = self.serving()?;
        master.read(index, common)
    }

    pub(crate) fn confirm(&mut self) -> Option<u64> {
        self.is_stirred = true;
        let (master, common) = self.serving()?;
        Some(master.confirm(common))
    }

    /// `None` for a link that it has let go of.
    pub(crate) fn sender_on(&self, link: ConnectionId) -> Option<Sender> {
        match &self.role {
            RoleState::Master(master) if master.has_link(link) => Some(Sender::Slave),
            RoleState::Slave(slave) if slave.has_link(link) => Some(Sender::Master),
            _ => None,
        }
    }

    /// When it wants [`Input::Deadline`].
    pub(crate) fn deadline(&self) -> Instant {
        let of_role = match &self.role {
            RoleState::Idle => Instant::NEVER,
            RoleState::Master(master) => master.deadline(),
            RoleState::Slave(slave) => slave.deadline(),
        };
        of_role.min(self.common.election.deadline)
    }

    /// Whether [`next_event`](Self::next_event) has anything to do.
    #[inline]
    pub(crate) fn is_stirred(&self) -> bool {
        self.is_stirred || !self.common.events.is_empty()
    }

    pub(crate) fn handle(
        &mut self,
        input: Input,
        now: Instant,
        outside: &mut dyn Outside,
    ) -> Result<(), Error> {
        use RoleState::{Master, Slave};
        let common = &mut self.common;
        (common.now, self.is_stirred) = (now, true);
        match (input, &mut self.role) {
            (Input::Accepted(link), Master(master)) => master.accepted(link, common),
            (Input::Accepted(link), _) => outside.close(link),
            (Input::FromSlave(link, message), Master(master)) => {
                master.receive(link, Ok(message), common, outside);
            }
            (Input::Garbled(link, error), Master(master)) => {
                master.receive(link, Err(error.into()), common, outside);
            }
            (Input::Closed(link), Master(master)) => master.closed(link),
            (Input::Receiving(link), Slave(slave)) if slave.has_link(link) => {
                slave.hear(common, outside)
            }
            (Input::FromMaster(link, message), Slave(slave)) if slave.has_link(link) => {
                slave.receive(Ok(message), common, outside);
            }
            (Input::Garbled(link, error), Slave(slave)) if slave.has_link(link) => {
                slave.receive(Err(error.into()), common, outside);
            }
            (Input::Closed(link), Slave(slave)) if slave.has_link(link) => {
                slave.hang_up(common, outside)
            }
            (Input::Journal(slot, event), _) => self.handle_journal(slot, event, outside)?,
            (Input::Coordinator(news), _) => common.election.hear(news, &common.config, now)?,
            (Input::Deadline, role) => {
                match role {
                    RoleState::Idle => {}
                    Master(master) => master.tick(common, outside),
                    Slave(slave) => slave.tick(common, outside),
                }
                common.election.is_unsettled |=
                    now >= common.election.deadline || !matches!(role, Master(_));
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_journal(
        &mut self,
        slot: usize,
        event: Result<journal::Event, journal::Error>,
        outside: &mut dyn Outside,
    ) -> Result<(), Error> {
        let common = &mut self.common;
        let master = match &mut self.role {
            RoleState::Master(master) => Some(master),
            _ => None,
        };
        match event {
            // A read that the old log began is of no use to anyone now.
            Ok(_) | Err(journal::Error::Damaged(_)) if slot != common.replica.log_slot() => {}
            Ok(journal::Event::Done { ticket }) => {
                let wanted = master.and_then(|master| master.oldest_wanted());
                common.replica.saved(ticket, wanted.unwrap_or(u64::MAX));
            }
            Ok(journal::Event::Read {
                ticket,
                first,
                mut records,
            }) => {
                if !common.replica.take_replay(ticket, &mut records)
                    && let Some(master) = master
                {
                    master.take_read(ticket, first, records, common);
                }
                return Ok(());
            }
            Ok(_) => {}
            Err(journal::Error::Damaged(damage)) => {
                common.replica.found_damage(&damage.path)?;
                common.resign(Resignation::Unfit);
                self.leave_role(outside);
            }
            Err(error) => return Err(error.into()),
        }
        self.common.instruments.state(|| Report::Wrote);
        Ok(())
    }

    /// Acts on all that has happened, until there is something to tell the owner.
    pub(crate) fn next_event(
        &mut self,
        application: &mut dyn Application,
        now: Instant,
        outside: &mut dyn Outside,
    ) -> Result<Option<Event>, Error> {
        self.common.now = now;
        // Nothing is applied while an event waits: the owner must learn of a demotion before it
        // sees the next master's records.
        while self.common.events.is_empty() && self.is_stirred {
            self.is_stirred = self.advance(application, outside)?;
        }
        let event = self.common.events.pop_front();
        match event {
            Some(Event::Promoted { .. }) => self.common.instruments.state(|| Report::Promoted),
            Some(Event::Demoted) => self.common.instruments.state(|| Report::Demoted),
            _ => {}
        }
        Ok(event)
    }

    /// Gives whether it has made more work for itself.
    fn advance(
        &mut self,
        application: &mut dyn Application,
        outside: &mut dyn Outside,
    ) -> Result<bool, Error> {
        if mem::take(&mut self.common.election.is_unsettled) {
            self.follow_election(outside);
        }
        let common = &mut self.common;
        let before = (common.replica.commit, common.replica.applied);
        match &mut self.role {
            _ if !common.events.is_empty() => {}
            RoleState::Idle => {}
            RoleState::Master(master) => master.advance(common, application, outside),
            RoleState::Slave(slave) => slave.advance(common, application, outside)?,
        }
        let mut has_more = !common.events.is_empty() || common.election.is_unsettled;
        if common.events.is_empty() && common.replica.apply(application)? {
            let index = common.replica.applied;
            common.events.push_back(Event::Committed { index });
            has_more |= common.replica.is_checkpoint_due()
                || matches!(&self.role, RoleState::Master(it) if it.is_elected());
        }
        let (commit, applied) = (common.replica.commit, common.replica.applied);
        if (commit, applied) != before {
            common
                .instruments
                .state(|| Report::Advanced { commit, applied });
        }
        let current = (self.role(), self.common.replica.vote.epoch);
        if mem::replace(&mut self.reported, current) != current {
            self.common.instruments.role(current.0, current.1);
        }
        Ok(has_more)
    }

    /// Takes the standing and the role that the coordinator's view gives.
    fn follow_election(&mut self, outside: &mut dyn Outside) {
        let (election, replica) = (&self.common.election, &mut self.common.replica);
        if replica.vote.standing == Standing::New
            && let Some(standing) = election.standing()
        {
            if standing == Standing::Wiped {
                tracing::warn!(
                    "this directory replaces another: it has no vote until it catches up"
                );
                replica.instruments.probe(&WIPED);
            }
            // The coordinator would say the same again, so this is saved with the first promise.
            replica.vote.standing = standing;
        }
        if replica.vote.standing == Standing::Voter && election.is_left_out() {
            tracing::warn!("another replica has this one's place: it waits for one to be absent");
            replica.set_standing(Standing::Wiped);
        }
        let rival = (election.rival()).filter(|_| replica.vote.standing != Standing::New);
        match (&self.role, election.mandate(), rival) {
            (RoleState::Master(master), Some(claim), _) if master.claim.token == claim.token => {}
            (_, Some(claim), _) => {
                let claim = claim.clone();
                self.leave_role(outside);
                let replica = &mut self.common.replica;
                let intact = replica.vote.standing != Standing::Damaged;
                if intact && replica.promise(claim.epoch, claim.token) {
                    self.role = RoleState::Master(Box::new(Master::new(claim, &self.common)));
                } else {
                    self.common.resign(Resignation::Unfit);
                }
            }
            (RoleState::Slave(slave), None, Some(claim)) if slave.claim.token == claim.token => {}
            (_, None, Some(claim)) => {
                let claim = claim.clone();
                // The old master must hear nothing more once the next epoch is promised.
                self.leave_role(outside);
                self.role =
                    RoleState::Slave(Box::new(Slave::new(claim, &mut self.common, outside)));
            }
            (RoleState::Slave(slave), None, None) if slave.role() != Role::Electing => {}
            (_, None, None) => self.leave_role(outside),
        }
        let common = &mut self.common;
        common
            .election
            .act(&common.replica.vote, common.now, outside);
    }

    pub(crate) fn leave_role(&mut self, outside: &mut dyn Outside) {
        let common = &mut self.common;
        match mem::replace(&mut self.role, RoleState::Idle) {
            RoleState::Idle => {}
            RoleState::Master(master) => {
                common.instruments.state(|| Report::Left);
                if master.is_serving() {
                    common.events.push_back(Event::Demoted);
                    if common.election.is_willing() {
                        common.instruments.probe(&DEPOSED);
                    }
                }
                master.leave(outside);
            }
            RoleState::Slave(mut slave) => slave.hang_up(common, outside),
        }
    }
}
