//! A replica's part in the election: watching, making and withdrawing the claim, and keeping the
//! list of members up to date.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use caplab_env::{Backoff, Env, Instant};
use caplab_journal::identity::ClusterId;

use crate::{
    Config, Error, Report,
    admission::{Applicant, Origin, Step},
    instruments::{IGNORE_LOST_CLAIM, OLD_CLAIM},
    message::Card,
    registry::{Claim, Cluster, Member, Registry},
    session::{News, Session, View, Write},
    stored::{Standing, Vote},
};

/// A master's wish to give a place among the members to a newcomer.
pub(crate) struct Succession {
    /// The absent member that loses it, unless a place is free.
    pub(crate) absent: Option<u64>,
    pub(crate) newcomer: Member,
}

pub(crate) struct Election {
    env: Env,
    /// A standalone store has none, and grants itself each epoch.
    session: Option<Session>,
    card: Card,
    /// How this replica presents itself at the registry.
    own: Applicant,
    timeout: Duration,
    pub(crate) succession: Option<Succession>,
    /// The token of the claim that this replica has asked for, and still wants.
    attempt: Option<u64>,
    /// The claim on which it stands or reigns.
    mandate: Option<Claim>,
    heir: Option<u64>,
    /// The latest epoch that a peer is known to have promised.
    floor: u64,
    /// Counts the candidacies and reigns that failed since it was last part of a working group.
    backoff: Backoff,
    claim_after: Instant,
    vacant_since: Instant,
    /// When [`act`](Self::act) has something to do.
    pub(crate) deadline: Instant,
}

impl Election {
    pub(crate) fn new(
        env: &Env,
        config: &Config,
        card: Card,
        own: Applicant,
        mut session: Option<Session>,
    ) -> Self {
        session.iter_mut().for_each(Session::forget);
        Self {
            env: env.clone(),
            session,
            card,
            own,
            timeout: config.session_timeout,
            succession: None,
            attempt: None,
            mandate: None,
            heir: None,
            floor: 0,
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
        self.session.as_ref()?.view()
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
        if self.session.is_none() {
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

    /// From when the session may have expired unnoticed.
    pub(crate) fn doubtful_from(&self) -> Instant {
        let session = self.session.as_ref();
        session.map_or(Instant::NEVER, |it| it.doubtful_from)
    }

    pub(crate) fn is_willing(&self) -> bool {
        self.backoff.failures() == 0
    }

    /// Notes that this replica is a serving master, or the slave of one.
    pub(crate) fn succeeded(&mut self) {
        self.backoff.reset();
        self.claim_after = Instant::ZERO;
    }

    /// Gives up the claim, in favour of `heir` if there is one. Without one it stands back for a
    /// while: if it is the one that is cut off, the others need their turn.
    pub(crate) fn resign(&mut self, heir: Option<u64>, floor: u64) {
        if self.attempt.take().is_none() {
            return;
        }
        (self.mandate, self.heir, self.floor) = (None, heir, self.floor.max(floor));
        if heir.is_none() {
            self.claim_after = self.env.now() + self.backoff.next_pause();
        }
    }

    /// Ends the session, which frees the claim at once.
    pub(crate) async fn close(&mut self) {
        if let Some(session) = &mut self.session {
            session.close().await;
        }
    }

    /// Ready when something has happened. Call [`act`](Self::act) then. It fails if the
    /// coordinator has lost its data, and another cluster has taken the path.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        config: &Config,
    ) -> Poll<Result<(), Error>> {
        let Some(session) = &mut self.session else {
            return Poll::Pending;
        };
        match ready!(session.poll(context))? {
            News::Seen => self.see(config)?,
            News::Expired => self.lose_claim(),
            News::Other => {}
        }
        Poll::Ready(Ok(()))
    }

    fn lose_claim(&mut self) {
        self.attempt = None;
        if !self.env.instruments().planted(&IGNORE_LOST_CLAIM) {
            self.mandate = None;
        }
    }

    fn see(&mut self, config: &Config) -> Result<(), Error> {
        let view = self.view().expect("the session has seen the nodes");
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
            true => self.vacant_since.min(self.env.now()),
            false => Instant::NEVER,
        };
        Ok(())
    }

    /// Takes the next step, if it is time for one.
    pub(crate) fn act(&mut self, vote: &Vote) {
        self.deadline = Instant::NEVER;
        match self.session.as_mut().map(Session::refresh) {
            Some(Ok(())) => {
                if let (Some(write), Some(session)) = (self.next_write(vote), &mut self.session) {
                    session.write(write);
                }
            }
            Some(Err(retry)) => self.deadline = retry,
            None if self.mandate.is_none() => {
                self.mandate = Some(self.claim(vote.epoch));
                self.deadline = Instant::ZERO;
            }
            None => {}
        }
    }

    fn next_write(&mut self, vote: &Vote) -> Option<Write> {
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
                self.env.instruments().probe(&OLD_CLAIM);
            }
            registry.heir = self.heir;
            return Some(Write::Withdraw(registry));
        }

        let turn = self.turn(&registry, vote.standing);
        if self.env.now() < turn {
            self.deadline = turn;
            return None;
        }
        let claim = self.claim(registry.epoch.max(vote.epoch));
        (registry.epoch, registry.heir) = (claim.epoch, None);
        Some(Write::Claim(registry, claim))
    }

    /// Begins an attempt on the epoch after `latest`.
    fn claim(&mut self, latest: u64) -> Claim {
        let token = self.env.random();
        (self.attempt, self.heir) = (Some(token), None);
        let epoch = latest.max(self.floor).saturating_add(1);
        (self.env.instruments()).state(|| Report::Claimed {
            claim: token,
            epoch,
        });
        Claim {
            cluster: self.cluster_id(),
            epoch,
            token,
            card: self.card.clone(),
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
