//! Destination names, and the wildcards that match them.
//!
//! Inside the broker a destination is spelled as in STOMP, `/queue/orders.eu`, whichever protocol named it.
//! In a subscription `*` stands for one dot-separated word and `>` for all that follow.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::refusal::Refusal;

/// Where persistent messages go when they are rejected or expire.
pub(crate) const DEAD_LETTERS: &str = "/queue/ActiveMQ.DLQ";
/// The most bytes in the name of a destination, client, producer, subscription or transaction.
pub(crate) const NAME_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
}

impl Kind {
    pub(crate) const ALL: [Kind; 4] = [
        Kind::Queue,
        Kind::Topic,
        Kind::TemporaryQueue,
        Kind::TemporaryTopic,
    ];

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Kind::Queue => "/queue/",
            Kind::Topic => "/topic/",
            Kind::TemporaryQueue => "/remote-temp-queue/",
            Kind::TemporaryTopic => "/remote-temp-topic/",
        }
    }

    pub(crate) fn is_topic(self) -> bool {
        matches!(self, Kind::Topic | Kind::TemporaryTopic)
    }

    pub(crate) fn is_temporary(self) -> bool {
        matches!(self, Kind::TemporaryQueue | Kind::TemporaryTopic)
    }
}

/// The kind of an address and the name after its prefix.
pub(crate) fn split(address: &str) -> Option<(Kind, &str)> {
    Kind::ALL
        .into_iter()
        .find_map(|kind| Some((kind, address.strip_prefix(kind.prefix())?)))
}

pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), Refusal> {
    if name.len() > NAME_LIMIT {
        return Err(Refusal::Limit {
            what,
            limit: NAME_LIMIT,
        });
    }
    Ok(())
}

/// Checks an address that a client gave.
pub(crate) fn check(address: &str) -> Result<Kind, Refusal> {
    check_name("bytes in a destination's name", address)?;
    match split(address) {
        Some((_, name)) if name.contains(',') => Err(Refusal::NotOffered("composite destinations")),
        Some((kind, name)) if !name.is_empty() && !name.contains('?') => Ok(kind),
        _ => Err(Refusal::BadDestination(address.into())),
    }
}

/// A destination's address, and the options after its `?`.
pub(crate) fn split_options(destination: &str) -> (&str, &str) {
    destination.split_once('?').unwrap_or((destination, ""))
}

/// The virtual topic whose messages a queue of this name collects. With wildcards it stands for several.
pub(crate) fn virtual_topic(queue: &str) -> Option<Rc<str>> {
    let (group, topic) = queue.strip_prefix("/queue/Consumer.")?.split_once('.')?;
    let rest = match topic.split_once('.') {
        _ if group == ">" => return None,
        Some(("VirtualTopic" | "*", rest)) => rest,
        None if topic == ">" => topic,
        _ => return None,
    };
    Some(format!("/topic/VirtualTopic.{rest}").into())
}

/// Whether a consumer of `pattern` takes from `queue`. A queue with wildcards in its name collects virtual
/// topics for the consumers of exactly that pattern.
pub(crate) fn takes_from(pattern: &str, queue: &str) -> bool {
    matches(pattern, queue) && (pattern == queue || !is_pattern(queue))
}

pub(crate) fn is_pattern(address: &str) -> bool {
    address.contains(['*', '>'])
        && split(address)
            .is_some_and(|(_, name)| name.split('.').any(|word| matches!(word, "*" | ">")))
}

pub(crate) fn matches(pattern: &str, address: &str) -> bool {
    let (Some((wanted, pattern)), Some((kind, name))) = (split(pattern), split(address)) else {
        return false;
    };
    let mut words = name.split('.');
    for expected in pattern.split('.') {
        match (expected, words.next()) {
            (">", _) => return wanted == kind,
            ("*", Some(_)) => {}
            (expected, Some(word)) if expected == word => {}
            _ => return false,
        }
    }
    wanted == kind && words.next().is_none()
}

/// The mailbox of a durable subscription. The length keeps `a` + `b:c` apart from `a:b` + `c`.
pub(crate) fn durable_mailbox(client: &str, subscription: &str) -> Rc<str> {
    format!("/durable/{}/{client}:{subscription}", client.len()).into()
}

/// `client:subscription`, if this is the mailbox of a durable subscription.
pub(crate) fn durable_name(mailbox: &str) -> Option<&str> {
    Some(mailbox.strip_prefix("/durable/")?.split_once('/')?.1)
}

/// Who listens to which addresses. Only wildcard entries cost a scan.
#[derive(Debug)]
pub(crate) struct Routes<T> {
    exact: BTreeMap<Rc<str>, Vec<T>>,
    patterns: Vec<(Rc<str>, T)>,
}

impl<T> Default for Routes<T> {
    fn default() -> Self {
        Routes {
            exact: BTreeMap::new(),
            patterns: Vec::new(),
        }
    }
}

impl<T: PartialEq> Routes<T> {
    pub(crate) fn add(&mut self, address: &Rc<str>, listener: T) {
        if is_pattern(address) {
            self.patterns.push((address.clone(), listener));
        } else {
            self.exact
                .entry(address.clone())
                .or_default()
                .push(listener);
        }
    }

    pub(crate) fn remove(&mut self, address: &str, listener: &T) {
        let Some(listeners) = self.exact.get_mut(address) else {
            return self.patterns.retain(|(_, other)| other != listener);
        };
        listeners.retain(|other| other != listener);
        if listeners.is_empty() {
            self.exact.remove(address);
        }
    }

    pub(crate) fn listeners<'a>(&'a self, address: &'a str) -> impl Iterator<Item = &'a T> {
        let by_pattern = self
            .patterns
            .iter()
            .filter(|(pattern, _)| matches(pattern, address));
        self.exact
            .get(address)
            .into_iter()
            .flatten()
            .chain(by_pattern.map(|(_, listener)| listener))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_names_its_virtual_topic() {
        for (queue, rest) in [
            ("Consumer.A.VirtualTopic.T.eu", Some("T.eu")),
            ("Consumer.A.VirtualTopic.*", Some("*")),
            ("Consumer.A.*.T", Some("T")),
            ("Consumer.A.>", Some(">")),
            ("Consumer.>", None),
            ("Consumer.A.orders", None),
            ("Consumer.A.B.VirtualTopic.T", None),
            ("Consumer.A.VirtualTopics.T", None),
        ] {
            let topic = rest.map(|rest| format!("/topic/VirtualTopic.{rest}").into());
            assert_eq!(virtual_topic(&format!("/queue/{queue}")), topic, "{queue}");
        }
    }

    #[test]
    fn wildcards_match_whole_words_of_one_kind() {
        for (pattern, address, expected) in [
            ("/topic/a.*", "/topic/a.b", true),
            ("/topic/a.*", "/topic/a.b.c", false),
            ("/topic/a.*", "/topic/a", false),
            ("/topic/*.c", "/topic/b.c", true),
            ("/topic/a.>", "/topic/a.b.c", true),
            ("/topic/a.>", "/topic/a", true),
            ("/topic/a.>", "/topic/ab", false),
            ("/topic/a*", "/topic/ab", false),
            ("/topic/>", "/queue/a", false),
        ] {
            assert_eq!(
                matches(pattern, address),
                expected,
                "{pattern} and {address}"
            );
        }
    }
}
