//! The changes from one role to the next, and which of them each event belongs to.

use std::collections::BTreeMap;

use caplab_env::{ConnectionId, Instant};

use super::{
    Event, Message, Parting, Stance, Status, Step,
    election::{Canvass, Choice},
    follower::Follower,
    leader::Leader,
    learner::Learner,
};
use crate::{Config, ServerId, instruments::probes, report};

pub(super) enum Role {
    Looking,
    Following(Follower),
    Leading(Leader),
}

/// An accepted connection that is not a follower's.
struct Visitor {
    heard: Instant,
    /// The status that it was last sent, once it has asked.
    told: Option<Status>,
}

/// The roles, apart from the replica that they borrow at each step.
pub(super) struct Roles {
    pub(super) role: Role,
    /// Runs while the server is looking or standing.
    canvass: Option<Canvass>,
    visitors: BTreeMap<ConnectionId, Visitor>,
    /// Rises whenever a role ends.
    pub(super) term: u64,
}

impl Roles {
    pub(super) fn new(step: &mut Step) -> Self {
        let mut roles = Self {
            role: Role::Looking,
            canvass: None,
            visitors: BTreeMap::new(),
            term: 0,
        };
        roles.look(None, step.now, step);
        roles
    }

    pub(super) fn deadline(&self, config: &Config) -> Instant {
        let role = match &self.role {
            Role::Looking => Instant::NEVER,
            Role::Following(follower) => follower.deadline(config.sync_timeout()),
            Role::Leading(leader) => leader.deadline(),
        };
        self.canvass
            .as_ref()
            .map_or(role, |canvass| role.min(canvass.deadline()))
    }

    pub(super) fn is_leader_link(&self, link: ConnectionId) -> bool {
        let canvassed = self.canvass.as_ref().is_some_and(|it| it.owns(link));
        !canvassed && !self.visitors.contains_key(&link)
    }

    pub(super) fn leader(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leading(leader) => Some(leader),
            _ => None,
        }
    }

    pub(super) fn handle(&mut self, event: Event, step: &mut Step) -> Result<(), Parting> {
        match (event, &mut self.role) {
            (Event::Accepted(link), _) => {
                self.visitors.insert(
                    link,
                    Visitor {
                        heard: step.now,
                        told: None,
                    },
                );
            }
            (Event::Received(link, message), _) => self.route(link, Some(message), step)?,
            (Event::Closed(link), _) => self.route(link, None, step)?,
            (Event::Saved(save), role) => {
                step.replica.handle_saved(save);
                match role {
                    Role::Looking => {}
                    Role::Following(follower) => follower.handle_saved(save, step),
                    Role::Leading(leader) => leader.handle_saved(save),
                }
            }
            (Event::Submit(body), Role::Leading(leader)) if leader.is_established() => {
                leader.propose(body, step)
            }
            (Event::Submit(body), Role::Following(follower)) if follower.is_serving() => {
                step.outside.send(follower.link, &Message::Forward(body));
            }
            (Event::Submit(_), _) => {}
            (Event::Heartbeat(sessions), role) => {
                match role {
                    Role::Looking => {}
                    Role::Following(follower) => follower.heartbeat(&sessions, step.outside),
                    Role::Leading(leader) => {
                        leader.live_sessions.extend(sessions);
                        leader.heartbeat(step);
                    }
                }
                let patience = step.replica.config.election_timeout() * 2;
                for (link, _) in self
                    .visitors
                    .extract_if(.., |_, it| step.now - it.heard > patience)
                {
                    step.outside.close(link);
                }
            }
        }
        Ok(())
    }

    fn route(
        &mut self,
        link: ConnectionId,
        message: Option<Message>,
        step: &mut Step,
    ) -> Result<(), Parting> {
        if self.visitors.remove(&link).is_some() {
            self.receive_visitor(link, message, step);
        } else if let Some(canvass) = self.canvass.as_mut().filter(|it| it.owns(link)) {
            canvass.handle_answer(link, message, step);
        } else if let Role::Leading(leader) = &mut self.role {
            leader.handle_message(link, message, step);
        } else if let Role::Following(follower) = &mut self.role
            && follower.link == link
        {
            follower.handle_message(message.ok_or(Parting::Closed)?, step)?;
        }
        Ok(())
    }

    fn receive_visitor(&mut self, link: ConnectionId, message: Option<Message>, step: &mut Step) {
        let status = self.status(step);
        match (message, &mut self.role) {
            (Some(Message::Ask { from }), _) => {
                self.visitors.insert(
                    link,
                    Visitor {
                        heard: step.now,
                        told: Some(status),
                    },
                );
                step.outside.send(link, &Message::Status(status));
                if let Some(canvass) = &mut self.canvass {
                    canvass.handle_asked(from, step);
                }
            }
            (
                Some(Message::Join {
                    credentials,
                    promise,
                }),
                Role::Leading(leader),
            ) => {
                leader.handle_join(Learner::new(link, credentials, promise, step.now), step);
            }
            _ => step.outside.close(link),
        }
    }

    pub(super) fn advance(&mut self, step: &mut Step) -> Result<(), Parting> {
        if let Some(canvass) = &mut self.canvass {
            canvass.handle_time(step);
            match &self.role {
                Role::Leading(leader)
                    if canvass.has_rival(step.replica.credentials(), leader.epoch()) =>
                {
                    return Err(Parting::Rival);
                }
                Role::Looking => match canvass.choose(step) {
                    Some(Choice::Stand) => self.role = Role::Leading(Leader::new(step)),
                    Some(Choice::Follow(leader)) => {
                        self.role = Role::Following(Follower::new(leader, step))
                    }
                    None => {}
                },
                _ => {}
            }
        }
        let settled = match &mut self.role {
            Role::Looking => false,
            Role::Following(follower)
                if step.now >= follower.deadline(step.replica.config.sync_timeout()) =>
            {
                return Err(Parting::Silent);
            }
            Role::Following(follower) => {
                follower.advance(step);
                true
            }
            Role::Leading(leader) => {
                leader.advance(step)?;
                leader.is_established()
            }
        };
        if let Some(canvass) = self.canvass.take_if(|_| settled) {
            canvass.end(step.outside);
        }
        Ok(())
    }

    pub(super) fn part(&mut self, parting: &Parting, step: &mut Step) {
        tracing::info!("looking for a leader: {parting}");
        step.tell(|| report::Event::Parted(parting.to_string()));
        let (lost_leader, served) = match std::mem::replace(&mut self.role, Role::Looking) {
            Role::Looking => (None, false),
            Role::Following(follower) => {
                step.outside.close(follower.link);
                (Some(follower.leader), follower.is_serving())
            }
            Role::Leading(leader) => {
                let served = leader.is_established();
                let probe = if served {
                    &probes::STEP_DOWN
                } else {
                    &probes::CANDIDACY_ABANDONED
                };
                step.replica.instruments.probe(probe);
                leader.end(step.outside);
                (None, served)
            }
        };
        // An attempt that came to nothing must not be repeated in a tight loop.
        let rest_until = step.now + step.replica.config.tick_time / 40 * u32::from(!served);
        self.look(lost_leader, rest_until, step);
    }

    fn look(&mut self, lost_leader: Option<ServerId>, rest_until: Instant, step: &mut Step) {
        self.term += 1;
        let replica = &step.replica;
        replica.instruments.role(
            caplab_env::Role::Electing,
            replica.epochs.promise.epoch.into(),
        );
        if let Some(canvass) = self.canvass.take() {
            canvass.end(step.outside);
        }
        self.canvass = Some(Canvass::new(lost_leader, rest_until, step));
    }

    fn status(&self, step: &Step) -> Status {
        let stance = match &self.role {
            Role::Looking => Stance::Looking,
            Role::Following(_) => Stance::Following,
            Role::Leading(leader) if leader.is_established() => {
                Stance::Leading(step.replica.epochs.current)
            }
            Role::Leading(_) => Stance::Standing,
        };
        Status {
            stance,
            credentials: step.replica.credentials(),
        }
    }

    pub(super) fn tell_visitors(&mut self, step: &mut Step) {
        if self.visitors.is_empty() {
            return;
        }
        let status = self.status(step);
        for (link, visitor) in &mut self.visitors {
            if visitor
                .told
                .is_some_and(|told| told.stance != status.stance)
            {
                visitor.told = Some(status);
                step.outside.send(*link, &Message::Status(status));
            }
        }
    }
}
