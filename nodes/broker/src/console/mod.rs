//! The web console: pages, the same as JSON, Prometheus metrics and a health route.
//!
//! It runs in the broker's task and on `Env`, so the simulator drives it too. A delete or purge is a request
//! to the exchange like a client's, and is answered once it has been replicated.

mod http;
mod master;
mod pages;
mod report;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use caplab_env::{ConnectionId, Connections, Event, Instant, NetworkEvent, Role};
use caplab_store::StorePart;

use self::http::{Request, Response};
use self::master::MasterConsole;
use self::pages::Exits;
use self::report::{Listing, Overview, Shown};
use crate::config::{self, Config};
use crate::delivery::{Answer, Output};
use crate::exchange::{Content, Exchange, Standing};
use crate::ledger::Ledger;
use crate::record::{self, Location, RecordError};

const CONNECTION_LIMIT: usize = 100;
/// A visit that has not been answered by then is closed.
const VISIT_LIMIT: Duration = Duration::from_secs(30);
const PAGE_MESSAGES: usize = 50;
/// How much of a body a list shows, and how much the message's own page.
const PREVIEW_BYTES: usize = 120;
const BODY_BYTES: usize = 256 << 10;

/// What the console may look at.
pub(crate) struct View<'a> {
    pub(crate) hub: &'a mut Connections,
    pub(crate) config: &'a Config,
    pub(crate) store: &'a mut StorePart,
    pub(crate) ledger: &'a Ledger,
    /// Only on the master.
    pub(crate) exchange: Option<&'a mut Exchange>,
    pub(crate) connections: usize,
}

enum Visit {
    Asking,
    Gathering(Gathering),
    /// Its change is on its way through the store.
    Changing(Option<Exits>),
}

/// A listing being filled, one body at a time, so that a page of large messages takes little memory.
struct Gathering {
    listing: Listing,
    from: u64,
    cursor: u64,
    single: bool,
    json: bool,
    exits: Option<Exits>,
    awaited: Option<(Location, Standing)>,
}

#[derive(Default)]
pub(crate) struct Console {
    /// In order of arrival, and so of deadline.
    visits: BTreeMap<ConnectionId, (Instant, Visit)>,
}

impl Console {
    /// A broker serves its clients even if its console's port is taken.
    pub(crate) fn open(
        hub: &mut Connections,
        config: Option<&config::Console>,
        store: &mut StorePart,
    ) -> Self {
        if let Some(config) = config {
            match hub.listen(&config.address, CONNECTION_LIMIT) {
                Ok(_) if config.is_advertised => store.advertise_console(config.address.clone()),
                Ok(_) => {}
                Err(error) => tracing::warn!("no console: {error}"),
            }
        }
        Self::default()
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.visits
            .first_key_value()
            .map_or(Instant::NEVER, |(_, (deadline, _))| *deadline)
    }

    pub(crate) fn handle(&mut self, event: Event, mut view: View<'_>, now: Instant) {
        match event {
            Event::Network(NetworkEvent::Accepted(_, id)) => {
                drop(self.visits.insert(id, (now + VISIT_LIMIT, Visit::Asking)))
            }
            Event::Network(NetworkEvent::Received(id)) => self.receive(id, &mut view),
            Event::Network(NetworkEvent::Closed(id, _)) => drop(self.visits.remove(&id)),
            Event::Deadline => {
                while let Some(visit) = self.visits.first_entry().filter(|it| it.get().0 <= now) {
                    view.hub.close(visit.remove_entry().0);
                }
            }
            Event::Network(_) | Event::Woken => {}
        }
    }

    pub(crate) fn has_visits(&self) -> bool {
        !self.visits.is_empty()
    }

    /// Goes on with the listings that are not waiting for the disk.
    pub(crate) fn gather(&mut self, mut view: View<'_>) -> Result<(), RecordError> {
        let mut done = Vec::new();
        for (id, (_, visit)) in &mut self.visits {
            if let Visit::Gathering(gathering @ Gathering { awaited: None, .. }) = visit {
                done.extend(
                    gathering
                        .advance(&mut view)?
                        .map(|response| (*id, response)),
                );
            }
        }
        for (id, response) in done {
            self.respond(view.hub, id, &response.encode());
        }
        Ok(())
    }

    fn receive(&mut self, id: ConnectionId, view: &mut View<'_>) {
        let (Some((_, visit @ Visit::Asking)), Some(inbox)) =
            (self.visits.get_mut(&id), view.hub.inbox(id))
        else {
            return;
        };
        let Some(request) = Request::parse(inbox).transpose() else {
            return;
        };
        view.hub.set_reading(id, false);
        let serve = |request: Request| {
            let exits = Exits::of(&request);
            route(&request, id, view).map_err(|response| explained(response, exits.as_ref()))
        };
        match request.and_then(serve) {
            Ok(next) => *visit = next,
            Err(response) => self.respond(view.hub, id, &response.encode()),
        }
    }

    fn respond(&mut self, hub: &mut Connections, id: ConnectionId, response: &[u8]) {
        self.visits.remove(&id);
        hub.send(id, "HTTP response", |output| {
            output.extend_from_slice(response)
        });
        hub.close_after_flush(id);
    }

    /// Takes what the exchange has for a connection that the gateway does not know.
    pub(crate) fn answer(
        &mut self,
        id: ConnectionId,
        output: Output,
        hub: &mut Connections,
        exchange: &mut Exchange,
    ) {
        if let Output::Answer(answer) = output {
            exchange.disconnect(id);
            if self.visits.contains_key(&id) {
                self.respond(hub, id, &answer.bytes);
            }
        }
    }

    pub(crate) fn loaded(&mut self, location: Location, record: &Bytes) -> Result<(), RecordError> {
        for (_, visit) in self.visits.values_mut() {
            if let Visit::Gathering(gathering) = visit
                && let Some((_, standing)) = gathering
                    .awaited
                    .take_if(|(awaited, _)| *awaited == location)
            {
                gathering.add(standing, record)?;
            }
        }
        Ok(())
    }

    pub(crate) fn demoted(&mut self, hub: &mut Connections) {
        let cause = "this broker stopped being the master; a change that you asked for may or may not have been made";
        let answer = |(id, (_, visit)): (&ConnectionId, &(Instant, Visit))| match visit {
            Visit::Asking => None,
            Visit::Gathering(Gathering { exits, .. }) | Visit::Changing(exits) => {
                let response = Response::text("503 Service Unavailable", cause);
                Some((*id, explained(response, exits.as_ref())))
            }
        };
        for (id, response) in Vec::from_iter(self.visits.iter().filter_map(answer)) {
            self.respond(hub, id, &response.encode());
        }
    }
}

/// A visitor who has `exits` is in a browser, and gets an error as a page with links onward.
fn explained(response: Response, exits: Option<&Exits>) -> Response {
    match exits {
        Some(exits) => response.or_page(|status, cause| pages::error(status, cause, exits).into()),
        None => response,
    }
}

/// The refusal of a broker that is not the master. A page says where the master is.
fn not_master(request: &Request, view: &View<'_>) -> Response {
    let response = Response::text("421 Misdirected Request", "this broker is not the master");
    match Exits::of(request) {
        Some(exits) => response
            .or_page(|_, _| pages::not_master(MasterConsole::new(view).as_ref(), &exits).into()),
        None => response,
    }
}

/// What a visit waits for next. Any response that can be given at once is the `Err`.
fn route(request: &Request, id: ConnectionId, view: &mut View<'_>) -> Result<Visit, Response> {
    let status = view.store.status();
    let route = (request.method.as_str(), request.path.as_str());
    if route == ("GET", "/health") {
        let healthy = matches!(status.role, Role::Leader | Role::Follower);
        let code = if healthy {
            "200 OK"
        } else {
            "503 Service Unavailable"
        };
        return Err(Response::text(code, report::role_name(status.role)));
    }
    request.authorize(view.config.console.as_ref().expect("it is listening"))?;
    match route {
        // ActiveMQ's console is under `/admin`.
        (
            "GET",
            "/"
            | "/admin"
            | "/admin/"
            | "/admin/index.jsp"
            | "/admin/queues.jsp"
            | "/admin/topics.jsp"
            | "/admin/subscribers.jsp",
        ) => Err(Response::ok(
            "text/html",
            pages::overview(&Overview::new(view)),
        )),
        ("GET", "/api/status") => Err(Response::json(&Overview::new(view))),
        ("GET", "/metrics") => Err(Response::ok(
            "text/plain; version=0.0.4",
            Overview::new(view).metrics(),
        )),
        ("GET", "/style.css") => Err(Response::ok("text/css", include_str!("style.css"))),
        ("GET", path @ ("/messages" | "/message" | "/api/messages" | "/api/message")) => {
            let exchange = (view.exchange.as_ref()).ok_or_else(|| not_master(request, view))?;
            let name: String = request.field("name")?;
            if let Err(refusal) = exchange.check_feed(&name) {
                let response = Response::text("404 Not Found", &refusal.to_string());
                let exits = Exits::of(request).map(|_| Exits::default());
                return Err(explained(response, exits.as_ref()));
            }
            let listing = Listing {
                name,
                page: pages::page_of(request),
                epoch: status.epoch,
                messages: Vec::new(),
                next: None,
            };
            let from = request.field("from").unwrap_or(0);
            let (single, json) = (path.ends_with("message"), path.starts_with("/api"));
            Ok(Visit::Gathering(Gathering {
                listing,
                from,
                cursor: from,
                single,
                json,
                exits: Exits::of(request),
                awaited: None,
            }))
        }
        ("POST", "/delete" | "/purge" | "/remove") => match &mut view.exchange {
            Some(exchange) => change(request, id, exchange, status.epoch),
            None => Err(not_master(request, view)),
        },
        (_, "/delete" | "/purge" | "/remove") => {
            Err(Response::text("405 Method Not Allowed", "use POST").with("Allow", "POST"))
        }
        ("GET", _) => Err(Response::text("404 Not Found", "there is no such page")),
        _ => Err(Response::text("405 Method Not Allowed", "use GET").with("Allow", "GET")),
    }
}

fn change(
    request: &Request,
    client: ConnectionId,
    exchange: &mut Exchange,
    epoch: u64,
) -> Result<Visit, Response> {
    let conflict = |cause: &str| Response::text("409 Conflict", cause);
    let name: String = request.field("name")?;
    let outcome = if request.path == "/purge" {
        exchange.purge(&name)
    } else if request.path == "/remove" {
        exchange.remove_collector(&name)
    } else if request.field::<u64>("epoch")? == epoch {
        exchange.delete(&name, request.field("order")?)
    } else {
        return Err(conflict(
            "there has been a failover since the list was loaded; load it again",
        ));
    };
    outcome.map_err(|refusal| conflict(&refusal.to_string()))?;
    exchange
        .connect(client, None)
        .expect("a client without an id is never refused");
    let next = match &*request.path {
        "/remove" => "/".into(),
        "/delete" => pages::link("/messages", &name, pages::page_of(request)),
        _ => pages::link("/messages", &name, 0),
    };
    let response = Response::text("303 See Other", "done").with("Location", &next);
    exchange.finish(
        client,
        Some(Answer {
            name: "HTTP response",
            summary: String::new(),
            bytes: response.encode(),
            last: true,
        }),
    );
    Ok(Visit::Changing(Exits::of(request)))
}

impl Gathering {
    /// Adds messages until the page is full, or a body has to come from the disk.
    fn advance(&mut self, view: &mut View<'_>) -> Result<Option<Response>, RecordError> {
        let exchange = view.exchange.as_ref().expect("demotion ends a gathering");
        while let Some((standing, content)) =
            exchange.peek(&self.listing.name, self.cursor, view.ledger)
        {
            if self.listing.messages.len() == PAGE_MESSAGES
                || (self.single && standing.order != self.from)
            {
                self.listing.next = Some(standing.order);
                break;
            }
            match content {
                Content::InMemory(message) => self.add(standing, &message)?,
                Content::At(location) => {
                    let Some(record) = view.store.read(location) else {
                        self.awaited = Some((location, standing));
                        return Ok(None);
                    };
                    self.add(standing, &record)?;
                }
            }
        }
        Ok(Some(
            match (self.single, self.json, self.listing.messages.first()) {
                (true, _, None) => {
                    let gone = Response::text("404 Not Found", "the message is no longer pending");
                    explained(gone, self.exits.as_ref())
                }
                (_, true, _) => Response::json(&self.listing),
                (true, false, Some(message)) => {
                    Response::ok("text/html", pages::message(&self.listing, message))
                }
                (false, false, _) => Response::ok("text/html", pages::listing(&self.listing)),
            },
        ))
    }

    fn add(&mut self, standing: Standing, record: &Bytes) -> Result<(), RecordError> {
        let limit = if self.single {
            BODY_BYTES
        } else {
            PREVIEW_BYTES
        };
        self.listing
            .messages
            .push(Shown::new(standing, &record::message_in(record)?, limit)?);
        self.cursor = standing.order + 1;
        Ok(())
    }
}
