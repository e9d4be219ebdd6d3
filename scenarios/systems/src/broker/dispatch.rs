//! `queue-order` and `held-once`: follows each stored message from its mailbox to a consumer, and
//! back if that one leaves.
//!
//! Competing consumers have this order: the message that is handed out is the oldest that nobody
//! holds, and each consumer gets its messages as they were handed out. One that comes back keeps its
//! age, so it is the only kind that can reach a consumer after a later one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use caplab_broker::reports::{Entry, Report, Verdict};
use caplab_core::Change;
use caplab_env::ConnectionId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Body, DEAD_LETTERS,
    book::{Book, Committed, named},
    drill,
};

enum Rule {
    Order,
    Custody,
}

type Breach = Result<(), (Rule, String)>;

#[derive(Clone)]
struct Consumer {
    connection: ConnectionId,
    mailbox: Arc<str>,
    /// The ids that are on their way to it.
    assigned: VecDeque<u64>,
    /// The ids and tags that it has got, and not acknowledged.
    delivered: VecDeque<(u64, u64)>,
    acknowledged: BTreeSet<u64>,
}

/// A mailbox as one master has it.
#[derive(Clone, Default)]
struct Line {
    /// The ids that nobody holds.
    waiting: BTreeSet<u64>,
    /// The ids that this master has delivered before.
    seen: FxHashSet<u64>,
    /// Why each message is leaving, until that has committed.
    verdicts: FxHashMap<u64, Verdict>,
}

/// One master's term.
#[derive(Clone, Default)]
struct Term {
    host: usize,
    wall_millis: u64,
    lines: BTreeMap<String, Line>,
    /// The oldest first.
    consumers: BTreeMap<u64, Consumer>,
}

impl Term {
    fn new(host: usize, book: &Book) -> Self {
        let mut term = Self {
            host,
            ..Self::default()
        };
        for (name, mailbox) in &book.mailboxes {
            term.line(name).waiting.extend(mailbox.letters.keys());
        }
        term
    }

    fn line(&mut self, name: &str) -> &mut Line {
        named(&mut self.lines, name)
    }

    fn apply(&mut self, book: &Book, index: u64, entry: &Entry) -> Breach {
        for (name, mailbox) in &book.mailboxes {
            if mailbox.letters.contains_key(&index) {
                self.line(name).waiting.insert(index);
            }
        }
        let (name, ids, moves) = match entry {
            Entry::Remove(name, ids) => (name, &ids[..], false),
            Entry::DeadLetter(name, id) => (name, std::slice::from_ref(id), true),
            _ => return Ok(()),
        };
        for id in ids {
            let verdict = self.line(name).verdicts.remove(id);
            let is_dead = |it| matches!(it, Verdict::Rejected | Verdict::Expired);
            if verdict.is_none_or(|it| is_dead(it) != moves) {
                let fate = ["removed", "made a dead letter of"][usize::from(moves)];
                let cause = verdict.map_or("no cause".to_owned(), |it| format!("the cause {it:?}"));
                let text = format!("{fate} the message at index {id} of {name}, with {cause}");
                return Err((Rule::Custody, text));
            }
        }
        Ok(())
    }

    fn give_back(&mut self, mailbox: &str, ids: impl IntoIterator<Item = u64>) {
        self.line(mailbox).waiting.extend(ids);
    }

    fn assign(&mut self, book: &Book, wishes: Wishes, number: u64, id: u64) -> Breach {
        let Some(consumer) = self.consumers.get_mut(&number) else {
            return Ok(());
        };
        consumer.assigned.push_back(id);
        let held = consumer.assigned.len() + consumer.delivered.len();
        let name = consumer.mailbox.clone();
        let waiting = &mut self.line(&name).waiting;
        let (was_waiting, oldest) = (waiting.remove(&id), waiting.first().copied());
        let rival = || (self.consumers.range(..number)).find(|it| it.1.mailbox == name);
        let (rule, flaw) = if !was_waiting {
            (Rule::Custody, "that message was not waiting".to_owned())
        } else if let Some(older) = oldest.filter(|it| *it < id) {
            let older = describe(book, &name, older);
            (Rule::Order, format!("{older} was waiting before it"))
        } else if held > wishes.prefetch {
            let flaw = format!(
                "it then holds {held}, over its prefetch of {}",
                wishes.prefetch
            );
            (Rule::Custody, flaw)
        } else if let Some((owner, _)) =
            rival().filter(|_| wishes.exclusive && &*name != DEAD_LETTERS)
        {
            (
                Rule::Custody,
                format!("consumer {owner} has it exclusively"),
            )
        } else if self.has_expired(book, &name, id) {
            (Rule::Custody, "that message had expired".to_owned())
        } else {
            return Ok(());
        };
        let message = describe(book, &name, id);
        let text = format!("gave {message} of {name} to consumer {number}, but {flaw}");
        Err((rule, text))
    }

    fn has_expired(&self, book: &Book, name: &str, id: u64) -> bool {
        (book.letter(name, id)).is_some_and(|it| (1..self.wall_millis).contains(&it.expires))
    }

    fn deliver(
        &mut self,
        book: &Book,
        number: u64,
        (tag, value): (u64, i64),
        mark: bool,
    ) -> Breach {
        let Some(consumer) = self.consumers.get_mut(&number) else {
            return Ok(());
        };
        let is_it =
            |id: &u64| (book.letter(&consumer.mailbox, *id)).is_some_and(|it| it.value == value);
        let Some(position) = consumer.assigned.iter().position(is_it) else {
            let text = format!("sent message {value} to consumer {number}, which does not hold it");
            return Err((Rule::Custody, text));
        };
        let id = (consumer.assigned.remove(position)).expect("it was just found");
        consumer.delivered.push_back((id, tag));
        let name = consumer.mailbox.clone();
        let is_again = !self.line(&name).seen.insert(id);
        let (rule, flaw) = match (position, is_again, mark) {
            (1.., ..) => (Rule::Order, "ahead of one that it had been given before"),
            (0, true, false) => (Rule::Custody, "again, and did not mark it as redelivered"),
            (0, false, true) => (Rule::Custody, "for the first time, marked as redelivered"),
            _ => return Ok(()),
        };
        let text = format!("sent message {value} to consumer {number} {flaw}");
        Err((rule, text))
    }

    fn discard(&mut self, book: &Book, name: &str, id: u64, verdict: Verdict) -> Breach {
        let line = self.line(name);
        line.verdicts.insert(id, verdict);
        if name.contains(drill::MARK) {
            return Ok(());
        }
        line.seen.remove(&id);
        let was_waiting = line.waiting.remove(&id);
        let mut holders = self
            .consumers
            .values_mut()
            .filter(|it| &*it.mailbox == name);
        let flaw = match verdict {
            Verdict::Consumed if holders.any(|it| it.acknowledged.remove(&id)) => return Ok(()),
            Verdict::Consumed => "nobody has acknowledged it",
            Verdict::Rejected => "nobody has rejected it",
            _ if !was_waiting => "it was not waiting",
            Verdict::Expired if !self.has_expired(book, name, id) => "it has not expired",
            Verdict::Expired | Verdict::Deleted => return Ok(()),
        };
        let message = describe(book, name, id);
        let text = format!("takes {message} out of {name} as {verdict:?}, but {flaw}");
        Err((Rule::Custody, text))
    }

    fn see(&mut self, book: &Book, wishes: Wishes, report: &Report) -> Breach {
        match report {
            Report::Clock(millis) => self.wall_millis = *millis,
            Report::Joined(number, connection, mailboxes) => {
                for mailbox in mailboxes.iter().filter(|it| is_of_the_load(it)) {
                    let consumer = Consumer {
                        connection: *connection,
                        mailbox: Arc::from(&**mailbox),
                        assigned: VecDeque::new(),
                        delivered: VecDeque::new(),
                        acknowledged: BTreeSet::new(),
                    };
                    self.consumers.insert(*number, consumer);
                }
            }
            Report::Leaving(connection) => {
                let leaving =
                    (self.consumers.values_mut()).filter(|it| it.connection == *connection);
                let recalled =
                    leaving.map(|it| (it.mailbox.clone(), std::mem::take(&mut it.assigned)));
                for (mailbox, ids) in Vec::from_iter(recalled) {
                    self.give_back(&mailbox, ids);
                }
            }
            Report::Left(number) if let Some(it) = self.consumers.remove(number) => {
                let held = it
                    .delivered
                    .into_iter()
                    .map(|it| it.0)
                    .chain(it.acknowledged);
                self.give_back(&it.mailbox, held.chain(it.assigned));
            }
            Report::Assigned(number, Some(id)) => return self.assign(book, wishes, *number, *id),
            Report::Delivered {
                consumer,
                tag,
                body,
                is_marked,
            } => {
                return self.deliver(
                    book,
                    *consumer,
                    (*tag, Body::decode(body).value),
                    *is_marked,
                );
            }
            // The load's acknowledgements are cumulative.
            Report::Acknowledged(number, tag) if let Some(it) = self.consumers.get_mut(number) => {
                let last = it.delivered.iter().position(|it| it.1 == *tag);
                let covered = it.delivered.drain(..last.map_or(0, |it| it + 1));
                it.acknowledged.extend(covered.map(|it| it.0));
            }
            Report::Discarded(name, id, verdict) => return self.discard(book, name, *id, *verdict),
            _ => {}
        }
        Ok(())
    }
}

/// Only drills subscribe to a topic without a mailbox that is stored.
fn is_of_the_load(mailbox: &str) -> bool {
    !mailbox.contains(drill::MARK) && !mailbox.starts_with("/subscriber/")
}

fn describe(book: &Book, mailbox: &str, id: u64) -> String {
    match book.letter(mailbox, id) {
        Some(letter) => format!("message {} (index {id})", letter.value),
        None => format!("the message at index {id}"),
    }
}

/// What the load's consumers ask for.
#[derive(Clone, Copy)]
struct Wishes {
    prefetch: usize,
    exclusive: bool,
}

#[derive(Clone)]
pub(super) struct Dispatch {
    wishes: Wishes,
    /// That of the master which has applied the whole book. A deposed one is not followed.
    term: Option<Term>,
}

impl Dispatch {
    pub(super) fn new(prefetch: u16, exclusive: bool) -> Self {
        let prefetch = prefetch.into();
        Self {
            wishes: Wishes {
                prefetch,
                exclusive,
            },
            term: None,
        }
    }

    /// Answers for `queue-order` and for `held-once`.
    pub(super) fn see(
        &mut self,
        change: &Change<Report>,
        book: &Book,
        committed: Committed,
    ) -> [Result<(), String>; 2] {
        let host = change.host;
        let term = self.term.as_mut().filter(|it| it.host == host);
        let outcome = match (change.now, committed, term) {
            (Report::Opened(applied), ..) if *applied >= book.last => {
                self.term = Some(Term::new(host, book));
                Ok(())
            }
            (Report::Opened(_), _, Some(_)) | (_, Some(_), None) => {
                self.term = None;
                Ok(())
            }
            (_, Some((index, entry)), Some(term)) => term.apply(book, index, entry),
            (report, None, Some(term)) => term.see(book, self.wishes, report),
            (_, None, None) => Ok(()),
        };
        let mut answers = [Ok(()), Ok(())];
        if let Err((rule, text)) = outcome {
            answers[rule as usize] = Err(format!("broker-{host} {text}."));
        }
        answers
    }
}
