//! Each change to a partition's leader or to its sets needs a cause that its writer can know of.
//!
//! The defences against lost data count too: they may fire only after a fault has harmed the disk.

use std::{collections::BTreeMap, sync::Arc};

use caplab_env::Instant;
use caplab_stream::reports::{Amendment, Key, Placement, Report, State, View};

use super::{Event, Judge, Verdict, World, demand, world::trusted};

#[derive(Clone, Default)]
pub(super) struct Moves {
    /// Each broker's latest leadership of each partition.
    terms: BTreeMap<(usize, Key), Term>,
    /// When each broker started, or last gave partitions back to their first replicas.
    rebalanced_at: BTreeMap<usize, Instant>,
    /// The states that were worked out from the latest version, one of which may follow it.
    successors: Vec<Arc<State>>,
}

#[derive(Clone, Default)]
struct Term {
    began: Instant,
    followers: BTreeMap<i32, Follower>,
    /// The latest proposal, with the version that it is for.
    wish: Option<(u64, Amendment)>,
}

#[derive(Clone, Copy)]
struct Follower {
    run: i32,
    fetched_at: Instant,
    /// The leader's last batch then.
    end_then: u64,
    /// It has all that the leader had at this time.
    caught_up_at: Instant,
}

impl Judge for Moves {
    const NAME: &'static str = "moves-have-cause";
    const DEMAND: &'static str = "A replica joins or leaves the in-sync set, and a partition \
        changes its leader, only with cause";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        let host = event.host;
        match *event.now {
            Report::Starts { now } => drop(self.rebalanced_at.insert(host, now)),
            Report::Leads { key, now, .. } => {
                let term = Term {
                    began: now,
                    ..Term::default()
                };
                self.terms.insert((host, key), term);
            }
            Report::Counts {
                key,
                follower,
                follower_epoch,
                end,
                now,
                ..
            } => {
                if let Some((term, led)) =
                    self.terms.get_mut(&(host, key)).zip(world.led(host, key))
                {
                    term.count((follower, follower_epoch), end.index, led.end.index, now);
                }
            }
            Report::Proposes {
                key,
                version,
                ref amendment,
                now,
            } => {
                let term = self.terms.entry((host, key)).or_default();
                term.wish = Some((version, amendment.clone()));
                return term.propose(world, host, key, now);
            }
            Report::Reviews { now } => {
                let terms = self.terms.iter().filter(|it| it.0.0 == host);
                for (&(_, key), term) in terms.filter(|it| world.led(host, it.0.1).is_some()) {
                    term.review(world, host, key, now)?;
                }
            }
            Report::Writes { ref next, now } => {
                if world.view(host).version == world.latest.version {
                    self.successors.push(next.clone());
                }
                return self.write(world, event, next, now);
            }
            Report::Sees(ref view) if view.version > world.latest.version => {
                demand!(
                    self.successors.drain(..).any(|it| *it == view.state),
                    "read version {} of the cluster's state, which nobody had worked out from the \
                     one before",
                    view.version
                );
            }
            _ => {}
        }
        Ok(())
    }
}

impl Moves {
    fn write(&mut self, world: &World, event: &Event<'_>, next: &State, now: Instant) -> Verdict {
        let (host, base) = (event.host, world.view(event.host));
        let may_rebalance = now - self.rebalanced_at[&host] >= world.rules.leader_rebalance;
        for (&key, before) in &base.state.partitions {
            let Some(after) = next.partitions.get(&key) else {
                continue;
            };
            let term = self.terms.get(&(host, key));
            let wish = term.and_then(|it| it.wish_for(before));
            let wish = wish.filter(|_| world.led(host, key).is_some());
            let step = Move {
                world,
                event,
                base,
                next,
                before,
                after,
                wish,
            };
            let verdict = step.leaving().and(step.joining()).and(step.election());
            let name = || world.name(key);
            verdict.map_err(|it| format!("wrote a state of {} that {it}", name()))?;
            if let Some(leader) = step.deposed_without_cause() {
                demand!(
                    may_rebalance && after.leader == after.replicas.first().copied(),
                    "deposed stream-{leader} as leader of {} in epoch {}, though that had its \
                     session and an unharmed disk, and had neither restarted nor resigned",
                    name(),
                    before.epoch
                );
                self.rebalanced_at.insert(host, now);
            }
        }
        Ok(())
    }
}

impl Term {
    fn count(&mut self, (id, run): (i32, i32), stored: u64, end: u64, now: Instant) {
        let last = self.followers.get(&id);
        let caught_up_at = match last {
            _ if stored >= end => now,
            Some(it) if it.run == run && stored >= it.end_then => it.fetched_at,
            _ => last.map_or(self.began, |it| it.caught_up_at),
        };
        let follower = Follower {
            run,
            fetched_at: now,
            end_then: end,
            caught_up_at,
        };
        self.followers.insert(id, follower);
    }

    fn wish_for(&self, placement: &Placement) -> Option<&Amendment> {
        let wish = self.wish.as_ref().filter(|it| it.0 == placement.version);
        wish.map(|it| &it.1)
    }

    fn propose(&mut self, world: &World, host: usize, key: Key, now: Instant) -> Verdict {
        let (lag, name) = (world.rules.replica_lag, world.name(key));
        match self.wish.as_ref().map(|it| &it.1) {
            Some(Amendment::Admit(id, _)) => {
                self.followers
                    .entry(*id)
                    .and_modify(|it| it.caught_up_at = now);
            }
            Some(Amendment::Expel(ids)) => {
                for id in ids {
                    let behind = now
                        - self
                            .followers
                            .get(id)
                            .map_or(self.began, |it| it.caught_up_at);
                    demand!(
                        behind >= lag,
                        "asked to drop stream-{id} from the in-sync set of {name}, though that had \
                         been behind for only {behind:.3?}"
                    );
                }
            }
            Some(Amendment::Resign) => {
                let fetches = self.followers.values().map(|it| it.fetched_at);
                let silence = now - fetches.fold(self.began, Instant::max);
                let in_sync = world.view(host).state.partitions[&key].in_sync.len();
                demand!(
                    silence >= lag && in_sync < world.rules.min_insync,
                    "resigned {name}, with {in_sync} in sync and a fetch {silence:.3?} ago"
                );
            }
            None => {}
        }
        Ok(())
    }

    /// A silent follower stops all commits, so its leader must act.
    fn review(&self, world: &World, host: usize, key: Key, now: Instant) -> Verdict {
        let placement = &world.view(host).state.partitions[&key];
        for id in placement.in_sync.iter().filter(|it| **it != host as i32) {
            let silence = now
                - self
                    .followers
                    .get(id)
                    .map_or(self.began, |it| it.fetched_at);
            demand!(
                silence <= world.rules.replica_lag || self.wish_for(placement).is_some(),
                "kept stream-{id} in the in-sync set of {}, though that had not fetched for \
                 {silence:.3?}",
                world.name(key)
            );
        }
        Ok(())
    }
}

/// What one write does to one partition.
struct Move<'a> {
    world: &'a World,
    event: &'a Event<'a>,
    base: &'a View,
    next: &'a State,
    before: &'a Placement,
    after: &'a Placement,
    /// What the writer has proposed, as its leader.
    wish: Option<&'a Amendment>,
}

impl Move<'_> {
    fn restarts(&self, broker: i32) -> bool {
        self.base.state.runs.get(&broker) != self.next.runs.get(&broker)
    }

    fn is_gone(&self, broker: i32) -> bool {
        !self.base.sessions.contains(&broker) && !self.restarts(broker)
    }

    /// A loss shows when a broker starts, or when followers compare their logs with their leader's.
    fn has_lost(&self, broker: i32) -> bool {
        (self.restarts(broker) || self.before.leader == Some(broker))
            && self.world.harms(self.event, broker as usize) > 0
    }

    fn is_dropped(&self, broker: i32) -> bool {
        match self.wish {
            Some(Amendment::Expel(lagging)) => lagging.contains(&broker),
            Some(Amendment::Resign) => self.before.leader == Some(broker),
            _ => false,
        }
    }

    fn is_admitted(&self, broker: i32) -> bool {
        let run = self.next.runs.get(&broker);
        run.is_some_and(|it| self.wish == Some(&Amendment::Admit(broker, it.epoch)))
    }

    fn is_unclean(&self) -> bool {
        self.after.unclean_epoch != self.before.unclean_epoch
    }

    fn leaving(&self) -> Verdict {
        let (before, after, rules) = (self.before, self.after, self.world.rules);
        let mut sound = trusted(before).filter(|it| !self.has_lost(*it));
        if self.is_unclean() {
            let heir = sound.find(|it| !(rules.unclean_election && self.is_gone(*it)));
            return heir.map_or(Ok(()), |it| {
                Err(format!(
                    "gives up committed records, though stream-{it} has them all"
                ))
            });
        }
        for &id in before.in_sync.difference(&after.in_sync) {
            demand!(
                self.is_gone(id) || self.is_dropped(id) || self.has_lost(id),
                "takes stream-{id} out of the in-sync set, though that has its session and an \
                 unharmed disk, and its leader has not asked"
            );
        }
        let (left, lost) = (
            trusted(after).count(),
            trusted(before).count() - sound.clone().count(),
        );
        let least = if rules.eligible_leaders {
            rules.min_insync
        } else {
            1
        };
        let forgotten = sound.find(|id| trusted(after).all(|it| it != *id));
        forgotten
            .filter(|_| left + lost < least)
            .map_or(Ok(()), |id| {
                Err(format!(
                    "forgets that stream-{id} has every committed record, and leaves {left} \
                to elect"
                ))
            })
    }

    fn joining(&self) -> Verdict {
        let (before, after) = (self.before, self.after);
        demand!(
            after.version != before.version
                || (after.epoch, &after.in_sync) == (before.epoch, &before.in_sync),
            "changes its epoch or its in-sync set, and keeps version {} for proposals to apply to",
            before.version
        );
        demand!(
            after.in_sync.is_disjoint(&after.eligible),
            "has a replica both in sync and eligible"
        );
        for id in trusted(after).filter(|it| !self.is_unclean() && !self.is_admitted(*it)) {
            let is_elected = after.leader == Some(id) && after.epoch != before.epoch;
            demand!(
                before.in_sync.contains(&id)
                    || before.eligible.contains(&id)
                        && (is_elected || !after.in_sync.contains(&id)),
                "counts on stream-{id}, though no leader has found its latest run in sync"
            );
        }
        Ok(())
    }

    fn election(&self) -> Verdict {
        let (before, after) = (self.before, self.after);
        let Some(leader) = after.leader else {
            return Ok(());
        };
        let is_right = match after.epoch == before.epoch {
            true => after.leader == before.leader && !self.restarts(leader),
            false => (self.base.state.epoch + 1..=self.next.epoch).contains(&after.epoch),
        };
        demand!(
            is_right,
            "lets a new process of stream-{leader} lead in epoch {}, which is not new",
            after.epoch
        );
        demand!(
            after.in_sync.contains(&leader),
            "lets stream-{leader} lead from outside the in-sync set"
        );
        demand!(
            after.epoch == before.epoch || !self.is_gone(leader),
            "elects stream-{leader}, which has no session"
        );
        Ok(())
    }

    fn deposed_without_cause(&self) -> Option<i32> {
        let (before, after) = (self.before, self.after);
        let has_cause =
            |it| self.is_gone(it) || self.restarts(it) || self.is_dropped(it) || self.has_lost(it);
        let is_over = (after.leader, after.epoch) != (before.leader, before.epoch);
        before.leader.filter(|it| is_over && !has_cause(*it))
    }
}
