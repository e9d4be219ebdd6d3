//! What a witness is about: the values of its operations, and the things that its summary names.

use std::slice;

use caplab_env::{
    Step, StepKind,
    summary::{NAME_MARKS, names},
};
use caplab_faults::Place;
use caplab_history::Span;

use super::Case;
use crate::naming::{find_word, name_of};

/// How many values or log entries are followed.
const MOST_SUBJECTS: usize = 3;

/// A thing that replicas can have or lack.
pub(super) struct Subject<'a> {
    /// As steps name it.
    pub(super) name: String,
    /// The operation that wrote it, if it is a client's value and no log entry.
    pub(super) write: Option<&'a Span>,
    /// The service and the log that a log entry is in.
    pub(super) home: Option<(Option<usize>, String)>,
}

impl Subject<'_> {
    /// Whether `step` names it, or logs it.
    pub(super) fn is_in(&self, step: &Step) -> bool {
        match self.write {
            Some(_) => names(&step.text).any(|it| it == self.name),
            None => step.kind == StepKind::Logs && step.entry == self.name,
        }
    }

    /// Whether `read` returned it, alone or in a list.
    pub(super) fn is_shown_by(&self, read: &Span) -> bool {
        let values = read.value.as_list().unwrap_or(slice::from_ref(&read.value));
        values
            .iter()
            .any(|it| name_of(it).as_ref() == Some(&self.name))
    }

    /// Whether it is a register's value.
    pub(super) fn is_replaceable(&self) -> bool {
        self.write
            .is_some_and(|it| it.f == "write" || it.f == "cas")
    }

    /// Such as "message 7080".
    pub(super) fn title(&self) -> String {
        match self.write.map(|it| &*it.f) {
            None if self.name.contains(' ') => self.name.clone(),
            None => format!("entry {}", self.name),
            Some("enqueue" | "broadcast") => format!("message {}", self.name),
            Some("send") => format!("record {}", self.name),
            Some("add") => format!("element {}", self.name),
            Some(_) => format!("the value {}", self.name),
        }
    }
}

impl<'a> Case<'a> {
    /// The one that says most comes first.
    pub(super) fn subjects(&self, culprit: Option<Place>) -> Vec<Subject<'a>> {
        let mut subjects = match self.witness.operations.is_empty() {
            true => self.entries(culprit),
            false => self.values(),
        };
        subjects.truncate(MOST_SUBJECTS);
        subjects
    }

    fn values(&self) -> Vec<Subject<'a>> {
        let writes = self.witness.operations.iter().filter_map(|span| {
            let value = match (&*span.f, span.value.as_pair()) {
                ("cas" | "send", Some((_, value))) => value,
                ("enqueue" | "send" | "broadcast" | "add" | "write", _) => &span.value,
                _ => return None,
            };
            let name = name_of(value)?;
            Some(Subject {
                name,
                write: Some(span),
                home: None,
            })
        });
        let mut writes = Vec::from_iter(writes);
        // Of messages, the first was overtaken. Of writes, the last was missed.
        if writes.iter().all(Subject::is_replaceable) {
            writes.reverse();
        }
        writes
    }

    /// The log entries that the summary names. Its last is usually the one that is amiss.
    fn entries(&self, culprit: Option<Place>) -> Vec<Subject<'a>> {
        let summary = &self.witness.summary;
        let service = culprit.map(|it| self.topology.service(it));
        let mut found: Vec<(usize, Subject<'a>)> = Vec::new();
        for taken in self.steps().filter(|it| it.step.kind == StepKind::Logs) {
            let Step { entry, log, .. } = taken.step;
            if let Some(position) = mention(summary, &entry)
                && service == Some(self.topology.service(taken.place))
                && (log.is_empty() || mention(summary, &log).is_some())
                && found.iter().all(|(_, it)| it.name != entry)
            {
                let subject = Subject {
                    name: entry,
                    write: None,
                    home: service.map(|it| (it, log)),
                };
                found.push((position, subject));
            }
        }
        found.sort_by_key(|(position, _)| *position);
        found.into_iter().rev().map(|(_, it)| it).collect()
    }
}

/// Such as "client 2".
pub(super) fn client(operation: &Span) -> String {
    (operation.client).map_or("its client".to_owned(), |it| format!("client {it}"))
}

/// Where `text` first has `name` as whole words.
pub(super) fn mention(text: &str, name: &str) -> Option<usize> {
    find_word(text, name, '-')
}

/// `text` as it reads in a sentence.
pub(super) fn unmarked(text: &str) -> String {
    text.replace(NAME_MARKS, "")
}

#[cfg(test)]
mod tests {
    use super::mention;

    #[test]
    fn a_name_is_not_mentioned_by_a_longer_one() {
        let text = "kv-12 and kv-1 have index 120 of epoch 2, and (index 12).";
        assert_eq!(mention(text, "kv-1"), Some(10));
        assert_eq!(mention(text, "index 12"), Some(47));
        assert_eq!(mention(text, "index 1"), None);
        assert_eq!(mention(text, "v-12"), None);
        assert_eq!(mention(text, ""), None);
    }
}
