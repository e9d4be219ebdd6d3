//! Tells the custody of a witness's subjects: who had them, and what removed them or hid them.

use caplab_env::{Role, Step, StepKind};
use caplab_faults::Place;
use caplab_history::{Kind, Span};
use caplab_sim::Taken;

use super::{
    Case, Clue,
    circumstances::takeover,
    custody::Custody,
    instant,
    subject::{Subject, client, unmarked},
};
use crate::{clip, text::listed};

/// Replicas that get a thing within so many nanoseconds of the first share its sentence.
const SPREAD: u64 = 1_000_000_000;
/// How much less the clues of each further subject count.
const DEMOTION: u32 = 4;

/// What following the witness's subjects has found.
#[derive(Default)]
pub(super) struct Trail {
    pub(super) clues: Vec<Clue>,
    /// The processes that had a subject, lacked it or answered for it.
    pub(super) places: Vec<Place>,
    /// When a replica first had the first subject.
    pub(super) begun: Option<u64>,
    /// When that was first hidden, or else last removed.
    pub(super) decided: Option<u64>,
    /// The takeovers that the clues tell.
    pub(super) takeovers: Vec<(u64, Place)>,
}

impl Case<'_> {
    /// `culprit` is the process that the witness blames, if any.
    pub(super) fn follow_subjects(&self, culprit: Option<Place>) -> Trail {
        let (mut trail, mut demotion) = (Trail::default(), 0);
        for subject in self.subjects(culprit) {
            let (custody, told) = (self.custody(&subject), trail.clues.len());
            // An entry that all came to have, and kept, is named only to compare another with.
            let holders = custody.holders(self.horizon);
            if holders.len() == custody.changes.len()
                && holders.len() > 1
                && culprit.is_some_and(|it| holders.contains(&it))
            {
                continue;
            }
            self.tell_custody(&subject, &custody, culprit, &mut trail);
            self.tell_clients(&subject, &custody, &mut trail);
            (trail.clues[told..].iter_mut()).for_each(|it| it.rank += demotion);
            demotion += DEMOTION;
        }
        let servers = self.witness.operations.iter();
        trail
            .places
            .extend(servers.filter_map(|it| self.server(it)));
        trail
    }

    fn tell_custody(
        &self,
        subject: &Subject<'_>,
        custody: &Custody,
        culprit: Option<Place>,
        trail: &mut Trail,
    ) {
        let handling = Vec::from_iter(custody.handling.iter().rev().zip([2, 3, 7, 10]));
        (trail.clues).extend(
            handling
                .iter()
                .rev()
                .map(|(it, rank)| self.clue_of(it, *rank)),
        );
        (trail.places).extend(custody.handling.iter().map(|it| it.place));
        let Some((first, _)) = custody.changes.first() else {
            return;
        };
        (trail.places).extend(custody.changes.iter().map(|it| it.0.place));
        let is_early = |(it, has): &&(Taken, bool)| *has && it.time - first.time < SPREAD;
        let early = custody.changes.iter().take_while(is_early).count();
        let (early, later) = custody.changes.split_at(early);
        trail.clues.push(self.spread(subject, early, later));

        let title = subject.title();
        let hiding = self.hiding(first, custody);
        if let Some((time, place, deed)) = &hiding {
            let text = format!("{} {deed}, without {title}.", self.name(*place));
            trail.clues.push(Clue::new(*time, 1, text).toned("alarm"));
            trail.takeovers.push((*time, *place));
            trail.places.push(*place);
        }

        // It is right that a register's later write replaces a value.
        let is_loss = |(it, has): &&(Taken, bool)| {
            let is_replaced = it.step.kind == StepKind::Drops && subject.is_replaceable();
            !has && !is_replaced
        };
        let losses = Vec::from_iter(later.iter().filter(is_loss).map(|it| &it.0));
        let decisive = culprit.or(hiding.as_ref().map(|it| it.1));
        let decisive = losses.iter().rfind(|it| Some(it.place) == decisive);
        for (loss, rank) in (losses.iter().rev().zip([1, 5, 9])).chain(decisive.zip(Some(1))) {
            let mut clue = self.clue_of(loss, rank).toned("alarm");
            if loss.step.kind != StepKind::Drops {
                clue.text += &format!(" So it lost {title}.");
            }
            if custody.holders(loss.time).is_empty() {
                clue.text += " No replica had it any more.";
            }
            trail.clues.push(clue);
        }
        // A replaced value that comes back is the anomaly itself.
        let ranks = if subject.is_replaceable() {
            [1, 5]
        } else {
            [9, 11]
        };
        let gains = later.iter().filter(|it| it.1).map(|it| &it.0);
        for (gain, rank) in gains.rev().zip(ranks) {
            (trail.clues).push(Clue::new(gain.time, rank, self.gain(gain, subject)));
        }

        if trail.begun.is_none() {
            // A process that is caught in the act is its own turning point.
            let hidden = hiding.map(|it| it.0).filter(|_| culprit.is_none());
            let removed = decisive.or(losses.last().filter(|_| culprit.is_none()));
            trail.decided = hidden.or(removed.map(|it| it.time));
            trail.begun = Some(first.time);
        }
    }

    /// Who had the subject first, and who got it `early`.
    fn spread(
        &self,
        subject: &Subject<'_>,
        early: &[(Taken, bool)],
        later: &[(Taken, bool)],
    ) -> Clue {
        let first = &early[0].0;
        let mut text = self.gain(first, subject);
        if let [_, .., (last, _)] = early {
            let others = listed(early[1..].iter().map(|it| self.name(it.0.place)));
            text += &format!(" By {} {others} had it too.", instant(last.time));
        } else if (later.iter()).all(|(it, has)| !has || it.place == first.place) {
            text += &match self.horizon == self.run.length() {
                true => " No other replica got it.".to_owned(),
                false => format!(" No other replica had got it by {}.", instant(self.horizon)),
            };
        }
        Clue::new(first.time, 2, text)
    }

    fn gain(&self, taken: &Taken, subject: &Subject<'_>) -> String {
        let (name, title) = (self.name(taken.place), subject.title());
        let Step { entry, text, .. } = &taken.step;
        match (taken.step.kind, subject.write) {
            (StepKind::Logs, Some(_)) => format!("{name} logged {title} at {entry}."),
            (StepKind::Logs, None) if text.is_empty() => format!("{name} logged {title}."),
            (StepKind::Logs, None) => {
                let content = clip(&unmarked(text), 60);
                format!("{name} logged {title} ({content}).")
            }
            (StepKind::Gains, _) => self.clue_of(taken, 0).text,
            _ => format!("{} So it had {title}.", self.clue_of(taken, 0).text),
        }
    }

    /// The first time that a process began to lead without the subject, which `first` brought.
    fn hiding(&self, first: &Taken, custody: &Custody) -> Option<(u64, Place, String)> {
        let service = self.topology.service(first.place);
        let roles = self.run.trace.roles.iter().filter(|it| {
            it.role == Role::Leader
                && self.topology.service(it.place) == service
                && first.step.log.is_empty()
        });
        let leads = custody.leads.iter();
        (roles.map(|it| (it.time, it.place, takeover(it))))
            .chain(leads.map(|it| (it.time, it.place, unmarked(&it.step.text))))
            .filter(|(time, ..)| (first.time + 1..=self.horizon).contains(time))
            .find(|(time, place, _)| !custody.holders(*time).contains(place))
    }

    /// Tells how the subject's write ended, and that a server which answered later lacked it.
    fn tell_clients(&self, subject: &Subject<'_>, custody: &Custody, trail: &mut Trail) {
        let Some(write) = subject.write else { return };
        let (title, writer) = (subject.title(), client(write));
        let text = match (write.outcome, &write.node) {
            (Kind::Ok, Some(node)) => format!("{node} acknowledged {title} to {writer}."),
            (Kind::Ok, None) if subject.is_replaceable() => {
                format!("{writer} finished writing {title}.")
            }
            (Kind::Ok, None) => format!("{writer} took {title} for sent."),
            (Kind::Fail, _) => format!("{writer} learnt that {title} was not written."),
            _ => format!("{writer} gave up waiting for an answer about {title}."),
        };
        (trail.clues).extend(write.end.map(|time| Clue::new(time, 5, text)));

        let read = self
            .witness
            .operations
            .last()
            .filter(|it| it.f == "read" && !subject.is_shown_by(it));
        if let Some(read) = read.filter(|_| !custody.changes.is_empty())
            && let Some((time, server)) = read.end.zip(self.server(read))
            && trail.begun == custody.changes.first().map(|it| it.0.time)
        {
            let mut own = custody
                .changes
                .iter()
                .filter(|it| it.0.place == server && it.0.time <= time);
            let state = match own.next_back() {
                None => format!("It had not got {title}"),
                Some((_, false)) => format!("It no longer had {title}"),
                Some((it, true)) => format!(
                    "It had got {title} at {}, and did not show it",
                    instant(it.time)
                ),
            };
            let (server, reader) = (self.name(server), client(read));
            let text = format!("{server} answered the read of {reader}. {state}.");
            trail.clues.push(Clue::new(time, 1, text).toned("alarm"));
        }
    }

    fn server(&self, operation: &Span) -> Option<Place> {
        let name = operation.node.as_deref()?;
        self.topology.places().find(|it| self.name(*it) == name)
    }
}
