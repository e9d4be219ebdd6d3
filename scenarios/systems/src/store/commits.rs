//! `store-commits-survive`: what is committed is in every later master's log.
//!
//! A commit needs a majority to hold a record of the committing master's own epoch. Each of them
//! then outranks every log that lacks the commit, and any majority of voters has one of them.

use caplab_env::ConnectionId;
use caplab_store::{Position, Report, Standing};

use super::{
    audit::Verdict,
    facts::{Claim, Facts, reads_the_disk},
    reigns::words,
};

pub(super) fn judge(facts: &mut Facts, host: usize, report: &Report) -> Verdict {
    match *report {
        Report::Advanced { commit, applied } => advance(facts, host, commit.max(applied)),
        Report::Elected { .. } => election(facts, host),
        Report::Yielded { heir } => handover(facts, host, heir),
        Report::Heartbeat { ref links, .. } => headcount(facts, host, links),
        Report::Promoted => promotion(facts, host),
        _ if reads_the_disk(report) => possible_elections(facts),
        _ => Ok(()),
    }
}

fn advance(facts: &mut Facts, host: usize, index: u64) -> Verdict {
    let (before, lasts) = (facts.committed, facts.terms.lasts);
    if index <= before.index {
        return Ok(());
    }
    let Some(claim) = facts.reign_of(host) else {
        return match lasts {
            true => Err(format!(
                "{} took index {index} for committed, but the masters had committed only {}",
                facts.name(host),
                words(before)
            )),
            false => Ok(()),
        };
    };
    let epoch = claim.epoch;
    let first = facts.reigns.base(epoch).unwrap_or_default().index + 1;
    if !lasts {
        // Nothing says how much of the earlier records it had a right to take for committed.
        return if index < first {
            Ok(())
        } else {
            copies(facts, claim, index, index)
        };
    }
    let copied = copies(facts, claim, index, index.max(first));
    facts.committed = facts.reigns.at(epoch, index);
    copied?;
    if facts.replicas[host].is_answerable && facts.lasting(host).is_within_a_unit(index) {
        let name = facts.name(host);
        return Err(format!(
            "{name} committed index {index}, in the middle of a unit of work"
        ));
    }
    possible_elections(facts)
}

/// A commit of `index` needs the copies of the record at `needed`.
fn copies(facts: &Facts, claim: &Claim, index: u64, needed: u64) -> Verdict {
    let (terms, master, epoch) = (facts.terms, &facts.replicas[claim.host], claim.epoch);
    let record = facts.reigns.at(epoch, needed);
    let holds = |host: &usize| match terms.lasts && !facts.replicas[*host].is_harmed {
        true => facts.reigns.has(facts.lasting(*host).last(), record),
        // A fault may have taken it while the acknowledgement was on its way.
        false => claim.answers[*host].stored >= needed,
    };
    let slaves = (0..terms.hosts).filter(|it| *it != claim.host);
    let (holders, own) = (
        slaves.filter(holds).count(),
        master.copy(terms.master_syncs).last(),
    );
    let flaw = if holders < terms.slaves {
        format!(
            "{holders} of its slaves had stored {}, and a commit needs {}",
            words(record),
            terms.slaves
        )
    } else if master.is_answerable && !facts.reigns.has(own, record) {
        format!("it had itself stored only {}", words(own))
    } else {
        return Ok(());
    };
    let reason = match needed > index {
        true => ". An earlier epoch's records are safe only behind one of the master's own",
        false => "",
    };
    Err(format!(
        "{} committed index {index} in epoch {epoch} while {flaw}{reason}",
        master.name
    ))
}

/// No replica that lacks a committed record has a log as good as those of a majority of voters.
fn possible_elections(facts: &Facts) -> Verdict {
    let (hosts, committed) = (0..facts.terms.hosts, facts.committed);
    let logs = (hosts.clone())
        .filter(|it| facts.replicas[*it].is_answerable)
        .filter(|it| facts.lasting(*it).standing() != Standing::Damaged)
        .map(|it| (facts.lasting(it).last(), it));
    let Some((last, candidate)) = logs.filter(|it| !facts.reigns.has(it.0, committed)).max() else {
        return Ok(());
    };
    let voters = hosts.filter(|it| facts.voter(*it).is_some_and(|copy| copy.last() <= last));
    if !facts.terms.is_majority(voters.clone().count()) {
        return Ok(());
    }
    Err(format!(
        "The record at {} is committed, but {} could now elect {}, whose log lacks it and ends at \
         {}",
        words(committed),
        Vec::from_iter(voters.map(|it| facts.name(it))).join(", "),
        facts.name(candidate),
        words(last)
    ))
}

fn election(facts: &Facts, host: usize) -> Verdict {
    let Some(claim) = facts.reign_of(host) else {
        return Ok(());
    };
    let (name, epoch) = (facts.name(host), claim.epoch);
    let base = facts.reigns.base(epoch).unwrap_or_default();
    // A candidate that was held up may learn of its win after a later master has committed.
    let is_overtaken = facts.committed.epoch > epoch;
    if !is_overtaken && !facts.reigns.has(base, facts.committed) {
        return Err(format!(
            "{name} became master of epoch {epoch} with a log that ends at {}, and lacks the \
             committed {}",
            words(base),
            words(facts.committed)
        ));
    }
    let own = claim.ballots.iter().rfind(|it| it.host == host);
    let own = own.map_or(Position::default(), |it| it.last);
    let is_outranked = |voter: &usize| {
        let mut ballots = claim.ballots.iter();
        ballots.any(|it| it.host == *voter && it.standing == Standing::Voter && it.last <= own)
    };
    let votes = (0..facts.terms.hosts).filter(is_outranked).count();
    if !facts.terms.is_majority(votes) {
        return Err(format!(
            "{name} became master of epoch {epoch}, though only {votes} of {} replicas had voted \
             with a log no better than its own, which ends at {}",
            facts.terms.hosts,
            words(own)
        ));
    }
    Ok(())
}

/// A candidate that gives way to a worse log ranks logs wrongly, and so will its heir.
fn handover(facts: &Facts, host: usize, heir: u64) -> Verdict {
    let (own, claim) = (&facts.replicas[host], facts.claim_of(host));
    let ballots = claim.into_iter().flat_map(|it| &it.ballots);
    let ballots = ballots.filter(|it| facts.replicas[it.host].identity == heir);
    let Some(best) = ballots.max_by_key(|it| (it.standing != Standing::Damaged, it.last)) else {
        return Ok(());
    };
    let flaw = if best.standing == Standing::Damaged {
        "is damaged".into()
    } else if own.is_answerable && best.last < own.disk.last() {
        format!("ends at {}", words(best.last))
    } else {
        return Ok(());
    };
    Err(format!(
        "{}, whose log ends at {}, gave its candidacy to {}, whose log {flaw}",
        own.name,
        words(own.disk.last()),
        facts.name(best.host)
    ))
}

/// Ballots and copies are counted by link, so a link that lingers must give way to its successor.
fn headcount(facts: &Facts, host: usize, links: &[(ConnectionId, u64)]) -> Verdict {
    let links_to = |identity| links.iter().filter(|it| it.1 == identity).count();
    match facts.replicas.iter().find(|it| links_to(it.identity) > 1) {
        Some(twice) => Err(format!(
            "{} counts {} twice, on two links",
            facts.name(host),
            twice.name
        )),
        None => Ok(()),
    }
}

fn promotion(facts: &Facts, host: usize) -> Verdict {
    let base = facts
        .reign_of(host)
        .and_then(|it| facts.reigns.base(it.epoch));
    let (name, applied) = (facts.name(host), facts.replicas[host].applied);
    match base {
        Some(base) if applied > base.index => Ok(()),
        _ => Err(format!(
            "{name} began to serve before it had applied a record of its own, and so all earlier \
             ones"
        )),
    }
}
