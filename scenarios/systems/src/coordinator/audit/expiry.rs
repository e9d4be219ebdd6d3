//! `session-expiry`: a session ends when its timeout has passed in silence, and no sooner.
//!
//! A follower passes on each sign of life with its next heartbeat, and invents none. A leader counts
//! from the last sign that reached it, or from the start of its leadership.

use std::{collections::BTreeMap, time::Duration};

use caplab_coordinator::{
    report::{Event, Message, Outcome, Transaction},
    wire::{SessionId, Zxid},
};
use caplab_env::{ConnectionId, Instant};
use rustc_hash::FxHashSet;

use super::{Scene, Verdict, demand};

/// One server's part.
#[derive(Clone, Default)]
pub(super) struct Judge {
    connections: BTreeMap<ConnectionId, SessionId>,
    /// The sessions that have asked it something since its last heartbeat.
    heard: FxHashSet<SessionId>,
    /// Those that this heartbeat must name.
    to_pass_on: FxHashSet<SessionId>,
    /// While it leads: the sessions of its tree.
    lives: BTreeMap<SessionId, Life>,
}

#[derive(Clone)]
struct Life {
    timeout: Duration,
    last_sign: Instant,
    /// The first heartbeat since, at which the leader takes note.
    noted: Option<Instant>,
    is_ending: bool,
}

impl Judge {
    pub(super) fn see(&mut self, scene: &Scene) -> Verdict {
        let (server, at) = (scene.server, scene.report.at);
        match scene.report.event {
            Event::Started => *self = Self::default(),
            Event::Parted(_) => self.lives.clear(),
            Event::Established => {
                let sessions = scene.model.sessions_at(server.applied);
                sessions.for_each(|(id, _)| self.begin(id, server.applied, scene));
            }
            Event::Applied(zxid, Outcome::Attached(id)) if server.leads() => {
                self.begin(id, zxid, scene)
            }
            Event::Applied(_, Outcome::Ended(id)) => drop(self.lives.remove(&id)),
            Event::Welcomed(link, id) => {
                self.connections.insert(link, id);
                return granted(id, scene);
            }
            Event::Left(link) => drop(self.connections.remove(&link)),
            Event::Asked(link, ..) => {
                if let Some(&id) = self.connections.get(&link) {
                    self.heard.insert(id);
                    self.touch(id, at);
                }
            }
            Event::Received(link, Message::Heartbeat(ref ids)) if server.peer(link).is_some() => {
                ids.iter().for_each(|id| self.touch(*id, at));
            }
            Event::Sent(_, Message::Heartbeat(ref ids)) if server.following.is_some() => {
                return self.passed_on(ids);
            }
            Event::Appended(_, ref body) if server.leads() => {
                if let Some(session) = Transaction::expired_session(body) {
                    return self.expired(session, at);
                }
            }
            Event::Beat => return self.beat(scene),
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, id: SessionId, applied: Zxid, scene: &Scene) {
        if let Some(session) = scene.model.session_at(id, applied) {
            let life = Life {
                timeout: Duration::from_millis(session.timeout_ms as u64),
                last_sign: scene.report.at,
                noted: None,
                is_ending: self.lives.get(&id).is_some_and(|it| it.is_ending),
            };
            self.lives.insert(id, life);
        }
    }

    fn touch(&mut self, id: SessionId, at: Instant) {
        if let Some(life) = self.lives.get_mut(&id) {
            (life.last_sign, life.noted) = (at, None);
        }
    }

    fn passed_on(&self, ids: &[SessionId]) -> Verdict {
        if let Some(id) = ids.iter().find(|it| !self.to_pass_on.contains(it)) {
            return Err(format!(
                "told its leader that session {id:#x} lives, without having heard from it"
            ));
        }
        if let Some(id) = self.to_pass_on.iter().find(|it| !ids.contains(it)) {
            return Err(format!(
                "heard from session {id:#x}, and left it out of its heartbeat"
            ));
        }
        Ok(())
    }

    fn expired(&mut self, id: SessionId, at: Instant) -> Verdict {
        let Some(life) = self.lives.get_mut(&id) else {
            return Ok(());
        };
        let (silence, timeout) = (at - life.last_sign, life.timeout);
        demand!(
            std::mem::replace(&mut life.is_ending, true) || silence >= timeout,
            "expired session {id:#x} after {silence:?} of silence, though its timeout is {timeout:?}"
        );
        Ok(())
    }

    fn beat(&mut self, scene: &Scene) -> Verdict {
        let (server, at) = (scene.server, scene.report.at);
        std::mem::swap(&mut self.to_pass_on, &mut self.heard);
        self.heard.clear();
        // A new leader may have to wait for its disk before it begins to count.
        if !server.served_at_last_beat {
            return Ok(());
        }
        for (id, life) in self.lives.iter_mut().filter(|it| !it.1.is_ending) {
            let (noted, timeout) = (*life.noted.get_or_insert(at), life.timeout);
            demand!(
                server.last_beat - noted <= timeout,
                "has not expired session {id:#x} after {:?} of silence, though its timeout is {timeout:?}",
                at - life.last_sign
            );
        }
        Ok(())
    }
}

/// A shorter timeout than two ticks could pass between two heartbeats' news of the session.
fn granted(id: SessionId, scene: &Scene) -> Verdict {
    let Some(session) = scene.model.session_at(id, scene.server.applied) else {
        return Ok(());
    };
    let (timeout_ms, tick_time) = (session.timeout_ms, scene.settings.tick_time);
    let allowed = (2 * tick_time).as_millis()..=(20 * tick_time).as_millis();
    demand!(
        allowed.contains(&(timeout_ms as u128)),
        "gave session {id:#x} a timeout of {timeout_ms} ms, which is not 2 to 20 ticks"
    );
    Ok(())
}
