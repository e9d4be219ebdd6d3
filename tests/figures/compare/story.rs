//! The report's story. A sentence with a figure must be claimed by some pattern, so that a new or
//! reworded one cannot slip by.

use super::{fault_story, witnesses};
use crate::audit::Audit;
use crate::availability::Share;
use crate::expected::Expected;
use crate::failover::terms;
use crate::figure::Figure;
use crate::history::{NEVER, Nanos, coincide, nanos};
use crate::outputs::Shown;
use crate::wording::{find, is_time, items, numbers, sentences};

/// A sentence with a number and one of these says how clients fared.
const WORDS_OF_SERVICE: [&str; 9] = [
    "served",
    "acknowledged",
    "answered",
    "delivered",
    "got through",
    "failover",
    "operation",
    "request",
    "%",
];

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    for paragraph in &shown.report.story {
        let time = nanos(paragraph.time);
        let mut text = paragraph.text.as_str();
        if text.starts_with("At ") || text.starts_with("By ") {
            let (moment, rest) = text[3..].split_once(" s ").unwrap();
            audit.text("story moment", moment, &Figure::Moment(time));
            text = rest;
        }
        let loss = || {
            find(
                "the run took on data that it later lost. That violated {}, which {}",
                text,
            )
        };
        if let Some([check, witness]) = find("the run violated {}, which {}", text).or_else(loss) {
            let (_, summary) = witness.split_once(". ").unwrap();
            witnesses::compare_summary("story", check, summary, expected, audit);
            continue;
        }
        let mut rest: Vec<_> = sentences(text).collect();
        if paragraph.tone == "fault" {
            fault_story::claim(time, &mut rest, shown, expected, audit);
        }
        for sentence in rest {
            let claimed = opening(sentence, shown, expected, audit)
                || leadership(time, sentence, shown, expected, audit)
                || closing(time, sentence, expected, audit);
            let is_of_service = WORDS_OF_SERVICE.iter().any(|it| sentence.contains(it));
            if !claimed && is_of_service && numbers(sentence).next().is_some() {
                audit.mismatch(format!("no pattern claims the sentence: {sentence}"));
            }
        }
    }
}

/// Compares a text such as `40 of 50 operations served (80.0%)`.
pub(super) fn compare_share(kind: &str, text: &str, share: Share, audit: &mut Audit) {
    match find("{} of {} operation{} served ({})", text) {
        Some([served, scheduled, _, percent]) if share.scheduled > 0 => {
            audit.count(kind, served, share.served);
            audit.count(kind, scheduled, share.scheduled);
            audit.text(kind, percent, &Figure::Share(share));
        }
        _ => audit.mismatch(format!("{kind}: shown as {text}, but is {share:?}")),
    }
}

fn opening(sentence: &str, shown: &Shown, expected: &Expected, audit: &mut Audit) -> bool {
    let (kind, settings) = ("story opening", &expected.settings);
    if let Some([hosts]) = find("The cluster has {} host", sentence) {
        audit.count(kind, hosts, settings.hosts);
    } else if let Some([clients, _, operations, _, duration]) =
        find("Its {} client{} had {} operation{} to do over {}", sentence)
    {
        audit.count(kind, clients, settings.clients);
        audit.count(kind, operations, settings.operations);
        audit.text(kind, duration, &Figure::Duration(settings.duration));
    } else if let Some([leaders]) = find("At the start {} led", sentence) {
        let terms = terms(&shown.report);
        let led = |name| terms.iter().any(|it| it.leader == name && it.start == 0);
        audit.claim(kind, items(leaders).all(led), sentence);
    } else {
        return false;
    }
    true
}

fn leadership(
    time: Nanos,
    sentence: &str,
    shown: &Shown,
    expected: &Expected,
    audit: &mut Audit,
) -> bool {
    let terms = terms(&shown.report);
    let term = |leader: &str, epoch: &str| {
        (terms.iter())
            .rfind(|it| it.leader == leader && it.epoch.to_string() == epoch && it.start <= time)
    };
    if let Some([leader, rest]) = find("{} became leader, in epoch {}", sentence) {
        let (epoch, took) = rest
            .split_once(": the failover took ")
            .unwrap_or((rest, ""));
        let began = term(leader, epoch).is_some_and(|it| it.start == time);
        audit.claim("story new leader", began, sentence);
        let failover = expected.failovers.iter().find(|it| it.end == time);
        // A handover with no gap need not be called a failover.
        if failover.is_some_and(|it| it.took > 0) || !took.is_empty() {
            let figure = failover.map_or(Figure::Absent, |it| Figure::Duration(it.took));
            audit.text("story failover", took, &figure);
        }
    } else if sentence.contains(" still took itself for the leader") {
        let mut rest = sentence;
        let pattern = "{} still took itself for the leader, of epoch {}, until {}";
        while let Some([before, epoch, after]) = find(pattern, rest) {
            let lasted = term(before.rsplit(' ').next().unwrap(), epoch).is_some_and(|it| {
                match after.starts_with("the end") {
                    true => it.end == NEVER,
                    false => is_time(after.split(' ').next().unwrap(), it.end),
                }
            });
            audit.claim("story two leaders", lasted, sentence);
            rest = after;
        }
    } else if let Some(leader) = sentence.strip_suffix(" stopped leading") {
        let ended = (terms.iter()).any(|it| it.leader == leader && coincide(it.end, time));
        audit.claim("story end of a term", ended, sentence);
    } else {
        return false;
    }
    true
}

fn closing(time: Nanos, sentence: &str, expected: &Expected, audit: &mut Audit) -> bool {
    let Some(text) = sentence.strip_prefix("In all, clients had ") else {
        return false;
    };
    let share = match expected.figures["availability.overall"] {
        Figure::Share(share) => share,
        _ => Share::default(),
    };
    compare_share("story in all", text, share, audit);
    let last_call = expected.history.calls.last().map_or(0, |it| it.start);
    audit.claim(
        "story end",
        last_call < time || coincide(last_call, time),
        "the end of the run",
    );
    true
}
