//! A replica's part in the election: watching, making and withdrawing the claim, and keeping the
//! list of members up to date.

use std::{rc::Rc, time::Duration};

use caplab_env::{Address, Backoff, Instant, Instruments};
use caplab_journal::identity::ClusterId;

use super::outside::{News, Outside};
use crate::{
    config::Config,
    error::Error,
    format::{Standing, Vote},
    instruments::{IGNORE_LOST_CLAIM, OLD_CLAIM},
    registry::{Applicant, Card, Claim, Cluster, Member, Origin, Registry, Step, View, Write},
    report::Report,
};

/// Why a candidate or a master gives up its claim.
#[derive(Clone, Copy)]
pub(crate) enum Resignation {
    /// It cannot get a quorum, or its disk fails it.
    Unfit,
    /// The replica with this identity has a better log.
    InFavourOf(u64),
    /// A peer has promised this epoch, which is later than the claim's.
    Outdated(u64),
}

/// A master's wish to give a place among the members to a newcomer.
pub(crate) struct Succession {
    /// The absent member that loses it, unless a place is free.
    pub(crate) absent: Option<u64>,
    pub(crate) newcomer: Member,
}

pub(crate) struct Election {
    instruments: Instruments,
    /// A standalone store has no coordinator, and grants itself each epoch.
    is_standalone: bool,
    /// The latest, which may be out of date.
    view: Option<Rc<View>>,
    /// Whether something has changed that [`act`](Self::act) has not seen.
    pub(crate) is_unsettled: bool,
    card: Card,
    /// What its claims say of its web console.
    pub(super) console: Option<Address>,
    /// How this replica presents itself at the registry.
    own: Applicant,
    timeout: Duration,
    succession: Option<Succession>,
    /// The token of the claim that this replica has asked for, and still wants.
    attempt: Option<u64>,
    /// The claim on which it stands or reigns.
    mandate: Option<Claim>,
    heir: Option<u64>,
    /// The latest epoch that a peer is known to have promised.
    latest_promised: u64,
    /// Counts the candidacies and reigns that failed since it was last part of a working group.
    backoff: Backoff,
    claim_after: Instant,
    vacant_since: Instant,
    /// When [`act`](Self::act) has something to do.
    pub(crate) deadline: Instant,
}

impl Election {
    pub(crate) fn new(
        config: &Config,
        card: Card,
        own: Applicant,
        instruments: Instruments,
    ) -> Self {
        Self {
            instruments,
            is_standalone: config.is_standalone(),
            view: None,
            is_unsettled: true,
            card,
            console: None,
            own,
            timeout: config.session_timeout,
            succession: None,
            attempt: None,
            mandate: None,
            heir: None,
            latest_promised: 0,
            backoff: Backoff::new(config.session_timeout / 4, config.session_timeout * 2),
            claim_after: Instant::ZERO,
            vacant_since: Instant::NEVER,
            deadline: Instant::NEVER,
        }
    }

    /// The identity of this replica's cluster, unless it is standalone.
    pub(crate) fn cluster_id(&self) -> Option<ClusterId> {
        match self.own.origin {
            Origin::Marked(id) => Some(id),
            Origin::Empty | Origin::Unmarked(_) => None,
        }
    }

    pub(crate) fn mandate(&self) -> Option<&Claim> {
        self.mandate.as_ref()
    }

    fn view(&self) -> Option<&View> {
        self.view.as_deref()
    }

    /// This replica's cluster, as the registry has it.
    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        let cluster = self.view()?.registry.cluster.as_ref()?;
        (Some(cluster.id) == self.cluster_id()).then_some(cluster)
    }

    /// Another member's claim. There is none to follow until the registry has this start's token
    /// alone, since a backup from before it would pass for the directory that voted.
    pub(crate) fn rival(&self) -> Option<&Claim> {
        let claim = self.view()?.claim.as_ref()?;
        let is_of_this_cluster = claim.cluster == Some(self.cluster()?.id);
        let is_rival = is_of_this_cluster && claim.card.identity != self.card.identity;
        (is_rival && self.enrolling().is_none()).then_some(claim)
    }

    /// The cluster with this replica's entries brought up to date, if that is a change.
    fn enrolling(&self) -> Option<Cluster> {
        self.cluster()?.enrolling(&self.own.member)
    }

    /// What a new directory turns out to be, once that is known.
    pub(crate) fn standing(&self) -> Option<Standing> {
        if self.is_standalone {
            return Some(Standing::Voter);
        }
        let standing = self.cluster()?.standing(&self.own.member);
        self.enrolling().is_none().then_some(standing)
    }

    /// Whether other replicas have all the places among the members.
    pub(crate) fn is_left_out(&self) -> bool {
        self.cluster().is_some_and(|it| !it.has(self.card.identity)) && self.enrolling().is_none()
    }

    /// The replicas that would win a tie against this one.
    pub(crate) fn heavier(&self) -> Vec<u64> {
        let members = self.cluster().into_iter().flat_map(|it| &it.members);
        let heavier = members.filter(|member| member.weight > self.card.weight);
        heavier.map(|member| member.identity).collect()
    }

    pub(crate) fn is_willing(&self) -> bool {
        self.backoff.failures() == 0
    }

    /// Notes that this replica is a serving master, or the slave of one.
    pub(crate) fn succeeded(&mut self) {
        self.backoff.reset();
        self.claim_after = Instant::ZERO;
    }

    /// Gives up the claim. Unless it has an heir, it stands back for a while: if it is the one that
    /// is cut off, the others need their turn.
    pub(crate) fn resign(&mut self, why: Resignation, now: Instant) {
        self.is_unsettled = true;
        if self.attempt.take().is_none() {
            return;
        }
        (self.mandate, self.heir) = (None, None);
        match why {
            Resignation::InFavourOf(heir) => return self.heir = Some(heir),
            Resignation::Outdated(epoch) => self.latest_promised = self.latest_promised.max(epoch),
            Resignation::Unfit => {}
        }
        self.claim_after = now + self.backoff.next_pause();
    }

    /// Asks for a change of members to be written.
    pub(crate) fn propose(&mut self, succession: Succession) {
        (self.succession, self.is_unsettled) = (Some(succession), true);
    }

    /// It fails if the coordinator has lost its data, and another cluster has taken the path.
    pub(crate) fn hear(&mut self, news: News, config: &Config, now: Instant) -> Result<(), Error> {
        self.is_unsettled = true;
        match news {
            News::Seen(view) => self.see(view, config, now)?,
            News::Expired => self.lose_claim(),
            News::Other => {}
        }
        Ok(())
    }

    fn lose_claim(&mut self) {
        self.attempt = None;
        if !self.instruments.planted(&IGNORE_LOST_CLAIM) {
            self.mandate = None;
        }
    }

    fn see(&mut self, view: Rc<View>, config: &Config, now: Instant) -> Result<(), Error> {
        self.view = Some(view.clone());
        if let Step::Refuse(refusal) = view.registry.judge(&self.own) {
            return Err(refusal.error(config));
        }
        let is_member = self.cluster().is_some_and(|it| it.has(self.card.identity));
        let is_wanted = |claim: &Claim| view.owns_claim && Some(claim.token) == self.attempt;
        let is_vacant = view.claim.is_none();
        match view.claim.clone().filter(is_wanted) {
            Some(claim) if is_member => self.mandate = Some(claim),
            _ => self.lose_claim(),
        }
        self.vacant_since = match is_vacant {
            true => self.vacant_since.min(now),
            false => Instant::NEVER,
        };
        Ok(())
    }

    /// Takes the next step, if it is time for one.
    pub(crate) fn act(&mut self, vote: &Vote, now: Instant, outside: &mut dyn Outside) {
        self.deadline = Instant::NEVER;
        if self.is_standalone {
            if self.mandate.is_none() {
                self.mandate = Some(self.claim(vote.epoch, outside));
                self.is_unsettled = true;
            }
        } else if let Err(retry) = outside.refresh_view() {
            self.deadline = retry;
        } else if let Some(write) = self.next_write(vote, now, outside) {
            outside.write_registry(write);
        }
    }

    fn next_write(
        &mut self,
        vote: &Vote,
        now: Instant,
        outside: &mut dyn Outside,
    ) -> Option<Write> {
        let succession = self.succession.take();
        let view = self.view()?;
        let mut registry = view.registry.clone();
        let Some(cluster) = self.cluster() else {
            // The coordinator has lost its data, and learns the identity anew from a quorum.
            return match registry.judge(&self.own) {
                Step::Apply => registry.applying(&self.own, None).map(Write::Registry),
                _ => None,
            };
        };
        if let Some(changed) = self.enrolling() {
            registry.cluster = Some(changed);
            return Some(Write::Registry(registry));
        }
        if let Some(claim) = &view.claim {
            // The registry was read later. If it is newer, a notification is on its way.
            if claim.card.identity != self.card.identity || registry.epoch > claim.epoch {
                return None;
            }
            if self.mandate.is_some() {
                let Succession { absent, newcomer } = succession?;
                registry.cluster = Some(cluster.replacing(absent, newcomer)?);
                return Some(Write::Registry(registry));
            }
            if claim.token != vote.claim || self.backoff.failures() == 0 && self.heir.is_none() {
                self.instruments.probe(&OLD_CLAIM);
            }
            registry.heir = self.heir;
            return Some(Write::Withdraw(registry));
        }

        let turn = self.turn(&registry, vote.standing);
        if now < turn {
            self.deadline = turn;
            return None;
        }
        let claim = self.claim(registry.epoch.max(vote.epoch), outside);
        (registry.epoch, registry.heir) = (claim.epoch, None);
        Some(Write::Claim(registry, claim))
    }

    /// Begins an attempt on the epoch after `latest`.
    fn claim(&mut self, latest: u64, outside: &mut dyn Outside) -> Claim {
        let token = outside.random();
        (self.attempt, self.heir) = (Some(token), None);
        let epoch = latest.max(self.latest_promised).saturating_add(1);
        self.instruments.state(|| Report::Claimed {
            claim: token,
            epoch,
        });
        Claim {
            cluster: self.cluster_id(),
            epoch,
            token,
            card: self.card.clone(),
            console: self.console.clone(),
        }
    }

    /// When this replica may claim the vacancy.
    fn turn(&self, registry: &Registry, standing: Standing) -> Instant {
        let deference = match (standing, registry.heir) {
            _ if self.is_left_out() => return Instant::NEVER,
            (Standing::New | Standing::Damaged, _) => return Instant::NEVER,
            (_, Some(heir)) if heir == self.card.identity => return Instant::ZERO,
            (Standing::Wiped, _) => self.timeout / 2,
            (Standing::Voter, Some(_)) => self.timeout / 4,
            (Standing::Voter, None) => Duration::ZERO,
        };
        self.claim_after.max(self.vacant_since + deference)
    }
}
