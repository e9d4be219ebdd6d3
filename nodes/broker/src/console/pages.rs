//! The console's HTML. It has no scripts, and `maud` escapes every value.

use std::time::{Duration, UNIX_EPOCH};

use maud::{DOCTYPE, Markup, html};

use super::http::Request;
use super::master::MasterConsole;
use super::report::{Listing, Overview, Shown};
use crate::address;
use crate::exchange::Summary;

/// Rows in one table of the overview. The JSON has them all.
const ROW_LIMIT: usize = 1000;

pub(super) fn link(path: &str, name: &str, from: u64) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!(
        "{path}?{}",
        query
            .append_pair("name", name)
            .append_pair("from", &from.to_string())
            .finish()
    )
}

/// The `from` of the page of messages that a request is for, or was made on.
pub(super) fn page_of(request: &Request) -> u64 {
    let is_listing = request.path == "/messages";
    (request.field(if is_listing { "from" } else { "page" })).unwrap_or(0)
}

/// Where an error page leads, besides to the overview.
#[derive(Default)]
pub(super) struct Exits {
    /// The queue or subscription that the request was about, and the page of its messages.
    listing: Option<(String, u64)>,
}

impl Exits {
    /// `None` if the request is not a browser's.
    pub(super) fn of(request: &Request) -> Option<Self> {
        let listing = (request.field("name").ok()).map(|name| (name, page_of(request)));
        request.wants_page().then_some(Self { listing })
    }
}

fn page(title: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · caplab" }
                link rel="stylesheet" href="/style.css";
            }
            body {
                nav { a.home href="/" { "caplab broker" } a href="/api/status" { "JSON" } a href="/metrics" { "Metrics" } }
                main { (content) }
            }
        }
    }
}

/// What users call a queue or a subscription.
fn title(name: &str) -> &str {
    address::durable_name(name)
        .or(name.strip_prefix(address::Kind::Queue.prefix()))
        .unwrap_or(name)
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

fn time(millis: u64) -> String {
    const YEAR_10000: u64 = 253_402_300_800_000;
    match millis {
        0 => "none".into(),
        1..YEAR_10000 => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis))
                .to_string()
        }
        _ => millis.to_string(),
    }
}

fn master_link(console: Option<&MasterConsole>) -> Markup {
    html! {
        @match console {
            None => "none",
            Some(MasterConsole::At(address)) => a href={ "http://" (address) "/" } { (address) },
            Some(MasterConsole::OnlyOn { host, address }) => {
                (host) " " span.note { "(its console listens only on " (address) " of that machine)" }
            }
            Some(MasterConsole::Unknown { host }) => { (host) " " span.note { "(no console is known)" } }
        }
    }
}

pub(super) fn error(status: &str, cause: &str, exits: &Exits) -> Markup {
    let heading = status.split_once(' ').map_or(status, |(_, words)| words);
    let content = html! {
        h1 { (heading) }
        p #cause { (cause) "." }
        @if let Some((name, from)) = &exits.listing {
            p { a href=(link("/messages", name, *from)) { "← Back to " (title(name)) } }
        }
        p { a href="/" { "← Back to the overview" } }
    };
    page(heading, content)
}

pub(super) fn not_master(console: Option<&MasterConsole>, exits: &Exits) -> Markup {
    let heading = "This broker is not the master";
    let content = html! {
        h1 { (heading) }
        p { "Messages are viewed and deleted on the master's console. Nothing was changed." }
        dl.facts { div { dt { "Master" } dd #master { (master_link(console)) } } }
        @if let Some((url, (name, _))) = console.and_then(MasterConsole::url).zip(exits.listing.as_ref()) {
            p { a href={ (url) (link("/messages", name, 0)) } { "Open " (title(name)) " on the master" } }
        }
        p { a href="/" { "← Back to the overview" } }
    };
    page(heading, content)
}

pub(super) fn overview(overview: &Overview) -> Markup {
    let master = overview.is_master();
    let content = html! {
        h1 { (overview.broker) " " span #role .badge .good[master] { (overview.role) } }
        dl.facts {
            div { dt { "Master" } dd #master { (master_link(overview.master_console.as_ref())) } }
            div { dt { "Epoch" } dd { (overview.epoch) } }
            div { dt { "Sync" } dd { (overview.sync) } }
            div { dt { "Connections" } dd { (overview.connections) } }
            div { dt { "Stored" } dd { (size(overview.stored_bytes)) } }
            div { dt { "In memory" } dd { (size(overview.memory_bytes as u64)) } }
        }
        @if master {
            h2 { "Slaves" }
            @if overview.replicas.is_empty() { p.note { "None is connected." } } @else {
                table #replicas {
                    tr { th { "Replication address" } th { "State" } th.number { "Lag, records" } }
                    @for replica in &overview.replicas {
                        tr {
                            td { (replica.address) }
                            td { @if replica.copying { "copying" } @else { "following" } }
                            td.number { (replica.lag) }
                        }
                    }
                }
            }
        } @else {
            p.note { "This is a replica's count of persistent messages. Messages are viewed and deleted on the master's console." }
        }
        h2 { "Queues" }
        (feeds("queues", &overview.queues, master))
        @if !overview.topics.is_empty() {
            h2 { "Topics" }
            table #topics {
                tr { th { "Name" } th.number { "Subscriptions" } th.number { "Published" } }
                @for topic in &overview.topics {
                    tr {
                        td { (address::split(&topic.name).map_or("", |(_, name)| name)) }
                        td.number { (topic.subscriptions) }
                        td.number { (topic.published) }
                    }
                }
            }
        }
        h2 { "Subscriptions" }
        (feeds("subscriptions", &overview.subscriptions, master))
    };
    page(&overview.broker, content)
}

fn feeds(id: &str, feeds: &[Summary], master: bool) -> Markup {
    html! {
        @if feeds.is_empty() { p.note { "None." } } @else {
            table id=(id) {
                tr {
                    th { "Name" }
                    th.number { "Pending" }
                    @if master {
                        @for name in ["In flight", "Consumers", "Enqueued", "Dequeued", "Discarded"] { th.number { (name) } }
                    }
                }
                @for feed in feeds.iter().take(ROW_LIMIT) {
                    tr {
                        td {
                            @if master { a href=(link("/messages", &feed.name, 0)) { (title(&feed.name)) } }
                            @else { (title(&feed.name)) }
                            @if let Some(topic) = &feed.topic { " " span.note { "on " (topic) } }
                        }
                        td.number { (feed.pending) }
                        @if master {
                            td.number { (feed.in_flight) }
                            td.number { (feed.consumers) }
                            td.number { (feed.counts.enqueued) }
                            td.number { (feed.counts.dequeued) }
                            td.number { (feed.counts.discarded) }
                        }
                    }
                }
            }
            @if feeds.len() > ROW_LIMIT { p.note { (feeds.len() - ROW_LIMIT) " more are in the JSON." } }
        }
    }
}

fn action(path: &str, label: &str, listing: &Listing, order: Option<u64>) -> Markup {
    html! {
        form method="post" action=(path) {
            input type="hidden" name="name" value=(listing.name);
            input type="hidden" name="epoch" value=(listing.epoch);
            input type="hidden" name="page" value=(listing.page);
            @if let Some(order) = order { input type="hidden" name="order" value=(order); }
            button { (label) }
        }
    }
}

fn delete(listing: &Listing, message: &Shown) -> Markup {
    html! {
        @if message.standing.in_flight { span.note { "in flight" } }
        @else { (action("/delete", "Delete", listing, Some(message.standing.order))) }
    }
}

fn body(message: &Shown) -> Markup {
    html! {
        @match &message.body {
            Some(text) => { (text) @if message.cut_short { span.note { "…" } } }
            None => span.note { "A body that only Java reads" },
        }
    }
}

pub(super) fn listing(listing: &Listing) -> Markup {
    let content = html! {
        h1 { (title(&listing.name)) }
        @if listing.page > 0 { p { a href=(link("/messages", &listing.name, 0)) { "First messages" } } }
        @if listing.messages.is_empty() {
            p.note { @if listing.page > 0 { "No later message is pending." } @else { "No message is pending." } }
        } @else {
            table #messages {
                tr { th { "Id" } th { "Sent" } th.number { "Size" } th { "Body" } th {} }
                @for message in &listing.messages {
                    tr {
                        td { a href={ (link("/message", &listing.name, message.standing.order)) "&page=" (listing.page) } { (message.id) } }
                        td.whole { (time(message.timestamp)) }
                        td.number { (size(message.body_bytes as u64)) }
                        td.body { (body(message)) }
                        td.whole { (delete(listing, message)) }
                    }
                }
            }
            @if let Some(next) = listing.next { p { a href=(link("/messages", &listing.name, next)) { "Later messages" } } }
            details {
                summary { "Purge…" }
                p { "This deletes every pending message here, on all replicas, for good." }
                (action("/purge", "Purge all messages", listing, None))
            }
        }
        @if address::durable_name(&listing.name).is_some() || address::virtual_topic(&listing.name).is_some() {
            details {
                summary { "Remove…" }
                p { "This deletes every pending message here, and collects no more from the topic." }
                (action("/remove", "Remove", listing, None))
            }
        }
    };
    page(title(&listing.name), content)
}

pub(super) fn message(listing: &Listing, message: &Shown) -> Markup {
    let content = html! {
        p { a href=(link("/messages", &listing.name, listing.page)) { "← " (title(&listing.name)) } }
        h1 { (message.id) }
        table #headers {
            tr { th { "Sent to" } td { (message.destination) } }
            tr { th { "Sent" } td { (time(message.timestamp)) } }
            tr { th { "Expiry" } td { (time(message.expires)) } }
            tr { th { "Persistent" } td { (message.persistent) } }
            tr { th { "Redeliveries" } td { (message.standing.redeliveries) } }
            @for (name, value) in &message.headers { tr { th { (name) } td { (value) } } }
        }
        h2 { "Body, " (size(message.body_bytes as u64)) }
        pre #body { (body(message)) }
        (delete(listing, message))
    };
    page(&message.id, content)
}
