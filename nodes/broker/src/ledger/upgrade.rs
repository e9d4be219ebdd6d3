//! Bringing up to date the mailboxes of a release that knew neither options nor virtual topics.
//!
//! This is a record in the log, and not a way of reading old ones, because replicas replay from different
//! checkpoints and must all arrive at the same ledger.

use std::rc::Rc;

use super::{Ledger, Mailbox};
use crate::address::{self, DEAD_LETTERS};

fn is_outdated(name: &str, mailbox: &Mailbox) -> bool {
    match &mailbox.topic {
        Some(topic) => topic.contains('?'),
        None => name.contains('?') || address::virtual_topic(name).is_some(),
    }
}

impl Ledger {
    /// Whether a master must log an `Upgrade` before it serves.
    pub(crate) fn is_outdated(&self) -> bool {
        self.mailboxes()
            .any(|(name, mailbox)| is_outdated(name, mailbox))
    }

    pub(super) fn upgrade(&mut self) {
        let outdated: Vec<_> = self
            .mailboxes
            .extract_if(.., |name, mailbox| is_outdated(name, mailbox))
            .collect();
        for (name, mailbox) in outdated {
            match mailbox.topic.clone() {
                Some(topic) => self.upgrade_subscription(name, &topic, mailbox),
                None => self.upgrade_queue(&name, mailbox),
            }
        }
    }

    fn upgrade_subscription(&mut self, name: Rc<str>, stored: &str, mut mailbox: Mailbox) {
        let topic: Rc<str> = address::split_options(stored).0.into();
        self.subscriptions.remove(stored, &name);
        self.subscriptions.add(&topic, name.clone());
        mailbox.topic = Some(topic);
        self.mailboxes.insert(name, mailbox);
    }

    /// The messages join the queue that their sender meant, in order of arrival.
    fn upgrade_queue(&mut self, stored: &str, mailbox: Mailbox) {
        let meant = address::split_options(stored).0;
        let is_queue = address::check(meant).is_ok() && !address::is_pattern(meant);
        let name = if is_queue { meant } else { DEAD_LETTERS };
        let entries = &mut self.mailboxes.entry(name.into()).or_default().entries;
        entries.extend(mailbox.entries);
        entries.make_contiguous().sort_by_key(|entry| entry.id);
        if let Some(topic) = address::virtual_topic(name) {
            self.bind(name, &topic);
        }
    }
}
