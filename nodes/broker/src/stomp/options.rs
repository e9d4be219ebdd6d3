//! A consumer's options. Each can be given in the destination, as in `/queue/q?consumer.priority=5`, or in
//! a header of SUBSCRIBE, as in `activemq.priority:5`. One that is not known is refused.

use std::borrow::Cow;

use super::frame::Frame;
use super::translate::{parse_flag, parse_number};
use crate::address;
use crate::exchange::{Mode, Subscription};
use crate::refusal::Refusal;

#[derive(Default)]
pub(super) struct Options<'a> {
    pub(super) durable: Option<Cow<'a, str>>,
    selector: Option<Cow<'a, str>>,
    prefetch: Option<usize>,
    pending_limit: i32,
    priority: i8,
    browser: bool,
    exclusive: bool,
    no_local: bool,
    retroactive: bool,
}

impl<'a> Options<'a> {
    /// A destination's name, and its options.
    pub(super) fn in_destination(destination: &'a str) -> Result<(&'a str, Self), Refusal> {
        let (name, query) = address::split_options(destination.trim());
        let mut options = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            options.set(&key, "consumer.", value)?;
        }
        Ok((name, options))
    }

    /// Adds the headers of a frame, which prevail. Of repeated headers, the first counts.
    pub(super) fn add_headers(&mut self, frame: &'a Frame<'_>) -> Result<(), Refusal> {
        for (key, value) in frame.headers.iter().rev() {
            let (key, value): (&str, &str) = (key, value);
            match key {
                "browser" | "selector" => self.set(key, "", value.into())?,
                _ if key.starts_with("activemq.") => self.set(key, "activemq.", value.into())?,
                _ => {}
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &str, prefix: &str, value: Cow<'a, str>) -> Result<(), Refusal> {
        match key.strip_prefix(prefix) {
            // ActiveMQ also accepts the misspelling of its early versions.
            Some("subscriptionName" | "subcriptionName") => self.durable = Some(value),
            Some("selector") if value.trim().is_empty() => {}
            Some("selector") => self.selector = Some(value),
            Some("prefetchSize") => self.prefetch = Some(parse_number(key, &value)?),
            Some("maximumPendingMessageLimit") => self.pending_limit = parse_number(key, &value)?,
            Some("priority") => self.priority = parse_number(key, &value)?,
            Some("browser") => self.browser = parse_flag(key, &value)?,
            Some("exclusive") => self.exclusive = parse_flag(key, &value)?,
            Some("noLocal") => self.no_local = parse_flag(key, &value)?,
            Some("retroactive") => self.retroactive = parse_flag(key, &value)?,
            // It chooses one of ActiveMQ's threads, which no client can tell apart.
            Some("dispatchAsync") => drop(parse_flag(key, &value)?),
            _ => return Err(Refusal::UnknownOption(format!("{key:.80}"))),
        }
        Ok(())
    }

    pub(super) fn subscription<'b>(&'b self, destination: &'b str) -> Subscription<'b> {
        Subscription {
            destination,
            mode: match &self.durable {
                Some(name) => Mode::Durable(name),
                None if self.browser => Mode::Browse,
                None if self.exclusive => Mode::Exclusive,
                None => Mode::Plain,
            },
            // STOMP cannot pull, so a prefetch of 0 would deliver nothing, ever.
            prefetch: self.prefetch.map(|prefetch| prefetch.max(1)),
            pending_limit: self.pending_limit,
            priority: self.priority,
            auto_acknowledge: false,
            no_local: self.no_local,
            retroactive: self.retroactive,
            selector: self.selector.as_deref(),
        }
    }
}
