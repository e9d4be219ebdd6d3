//! `store-steps-down`: a candidate or a master gives up when it must, and only then.
//!
//! Neither mistake loses data. A master that stays keeps the others from electing one that can
//! serve, and one that goes without cause stops the service for an election.

use std::{collections::BTreeMap, time::Duration};

use caplab_core::Change;
use caplab_env::{ConnectionId, Instant, Role};
use caplab_faults::{Kind, Strike};
use caplab_store::Report;

use super::{audit::Verdict, facts::Facts, terms::Terms};
use crate::strikes;

/// In timeouts: how long a candidacy may last, and how long a master bears a disk that hangs.
const LONGEST_CANDIDACY: u32 = 8;
const LONGEST_STALL: u32 = 15;
/// Slow hardware alone can keep a link silent for a timeout that is shorter than this.
const AMPLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Mastership(Vec<Process>);

#[derive(Clone, Default)]
struct Process {
    term: Option<Term>,
    /// The claim to whose master it has a working link.
    attached: Option<u64>,
    /// Whether its application was last told to serve.
    serves: bool,
}

/// A candidacy, and the reign that follows it. Times are by the process's own clock.
#[derive(Clone, Default)]
struct Term {
    claim: u64,
    began: Instant,
    is_elected: bool,
    heard: BTreeMap<ConnectionId, Instant>,
    /// When it had last heard from a majority, as of its last heartbeat, and when that was.
    supported: Instant,
    heartbeat: Instant,
    /// The true time at which it learnt that its claim was gone.
    lost_claim: Option<Duration>,
    /// Whether it was stopped, found damage or met a better log.
    is_excused: bool,
}

impl Term {
    fn silence(&self) -> Duration {
        self.heartbeat - self.supported
    }

    fn is_deserted(&self, timeout: Duration) -> bool {
        self.silence()
            >= if self.is_elected {
                timeout
            } else {
                timeout / 2
            }
    }

    /// Fails if it should have left before this heartbeat, which comes at the true `time`.
    fn may_go_on(&self, terms: Terms, time: Duration) -> Verdict {
        let needs_slaves = !self.is_elected || terms.slaves > 0;
        if self.lost_claim.is_some_and(|it| it < time) {
            Err("it had learnt that its claim was gone".into())
        } else if needs_slaves && self.is_deserted(terms.timeout) {
            let seconds = self.silence().as_secs_f64();
            Err(format!("it had heard from no majority for {seconds:.1} s"))
        } else {
            Ok(())
        }
    }

    fn beat(&mut self, terms: Terms, links: &[(ConnectionId, u64)], at: Instant) {
        self.heard
            .retain(|link, _| links.iter().any(|it| it.0 == *link));
        let mut times = Vec::from_iter(self.heard.values().copied().chain([at]));
        times.sort_unstable_by(|a, b| b.cmp(a));
        let by_majority = times.get(terms.hosts / 2).copied().unwrap_or(self.began);
        (self.supported, self.heartbeat) = (self.supported.max(by_majority), at);
    }
}

impl Mastership {
    pub(super) fn new(hosts: usize) -> Self {
        Self(vec![Process::default(); hosts])
    }

    pub(super) fn judge(&mut self, facts: &Facts, change: &Change<'_, Report>) -> Verdict {
        let host = change.host - 1;
        let (name, own) = (facts.name(host), &mut self.0[host]);
        match (change.now, &mut own.term) {
            (Report::Starting { .. }, _) => *own = Process::default(),
            (&Report::Stood { claim, at }, _) => {
                own.attached = None;
                own.term = Some(Term {
                    claim,
                    began: at,
                    supported: at,
                    heartbeat: at,
                    ..Term::default()
                });
            }
            (Report::Elected { .. }, Some(term)) => term.is_elected = true,
            (&Report::Heard { link, at }, Some(term)) => _ = term.heard.insert(link, at),
            (Report::Heartbeat { links, at }, Some(term)) => {
                let epoch = facts.claims.get(&term.claim).map_or(0, |it| it.epoch);
                let verdict = term.may_go_on(facts.terms, change.time());
                term.beat(facts.terms, links, *at);
                return verdict.map_err(|it| format!("{name} kept to epoch {epoch}, though {it}"));
            }
            (Report::Saw { own_claim }, Some(term)) if *own_claim != Some(term.claim) => {
                term.lost_claim.get_or_insert(change.time());
            }
            (Report::Closing | Report::FoundDamage | Report::Yielded { .. }, term) => {
                own.attached = None;
                term.iter_mut().for_each(|it| it.is_excused = true);
            }
            (Report::Left, term) => {
                if let Some(term) = term.take() {
                    return self.departure(facts, change, &term);
                }
            }
            (&Report::Withdrew { claim: Some(token) }, term) => {
                let is_in_use = term.as_ref().is_some_and(|it| it.claim == token);
                if let Some(claim) = facts
                    .claims
                    .get(&token)
                    .filter(|it| it.host != host || is_in_use)
                {
                    let (holder, epoch) = (facts.name(claim.host), claim.epoch);
                    return Err(format!(
                        "{name} deleted the claim on which {holder} stood for epoch {epoch}"
                    ));
                }
            }
            (&Report::Acknowledged { stored }, _) if stored > 0 => {
                own.attached = facts.claim_of(host).map(|it| it.token);
            }
            (&Report::Dialled { claim }, _) => {
                let was_attached = own.attached.take() == Some(claim);
                return if was_attached {
                    redial(facts, change)
                } else {
                    Ok(())
                };
            }
            (Report::Promoted, _) => own.serves = true,
            (Report::Demoted, _) => own.serves = false,
            (Report::Advanced { .. }, None) if own.serves => {
                return Err(format!(
                    "{name} applied records as a slave, and had not told its application to stop \
                     serving"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn departure(&self, facts: &Facts, change: &Change<'_, Report>, term: &Term) -> Verdict {
        let (host, terms) = (change.host - 1, facts.terms);
        let epoch = facts.claims.get(&term.claim).map_or(0, |it| it.epoch);
        let age = term.heartbeat - term.began;
        let is_overtaken = facts.claims.values().any(|it| it.epoch > epoch);
        let has_waited_enough = match term.is_elected {
            true => age >= terms.timeout * LONGEST_STALL && has_had_a_slow_disk(change),
            false => age >= terms.timeout * LONGEST_CANDIDACY,
        };
        if term.is_excused || term.lost_claim.is_some() || is_overtaken || has_waited_enough {
            return Ok(());
        }
        let is_within_reach = |slave: &usize| {
            let role = change.role(facts.replicas[*slave].place);
            self.0[*slave].attached == Some(term.claim)
                && matches!(role, Role::Follower | Role::CatchingUp)
                && is_undisturbed(facts, change, host, *slave)
        };
        let slaves = (0..terms.hosts).filter(is_within_reach).count();
        let (name, seconds) = (facts.name(host), term.silence().as_secs_f64());
        if !term.is_deserted(terms.timeout) {
            Err(format!(
                "{name} gave up epoch {epoch} without cause: it held its claim, and had heard \
                 from a majority {seconds:.1} s before its last heartbeat"
            ))
        } else if terms.is_majority(slaves + 1) {
            Err(format!(
                "{name} gave up epoch {epoch} for lack of slaves, though no fault had come \
                 between it and {slaves} that followed it"
            ))
        } else {
            Ok(())
        }
    }
}

/// A slave that loses a sound link to its master is half way to deposing it.
fn redial(facts: &Facts, change: &Change<'_, Report>) -> Verdict {
    let slave = change.host - 1;
    let Some(claim) = facts.claim_of(slave) else {
        return Ok(());
    };
    let reigns = facts
        .reign_of(claim.host)
        .is_some_and(|it| it.token == claim.token);
    if !reigns || !is_undisturbed(facts, change, claim.host, slave) {
        return Ok(());
    }
    let (slave, master) = (facts.name(slave), facts.name(claim.host));
    Err(format!(
        "{slave} lost its link to the master {master}, though no fault had touched either"
    ))
}

/// Whether no fault has ever hit one of two replicas, or the link between them.
fn is_undisturbed(facts: &Facts, change: &Change<'_, Report>, one: usize, other: usize) -> bool {
    let [one, other] = [one, other].map(|it| facts.replicas[it].place);
    let disturbs = |(kind, strike): (Kind, &Strike)| match kind.is_network() {
        true => strike.lies_between(one, other),
        false => strike.places.contains(&one) || strike.places.contains(&other),
    };
    facts.terms.timeout >= AMPLE_TIMEOUT && !strikes::all(change).any(disturbs)
}

fn has_had_a_slow_disk(change: &Change<'_, Report>) -> bool {
    strikes::on_host(change, change.host, &[Kind::SlowDisk]) > 0
}
