//! A client of the `events` workload. The first beside each host also runs its application and
//! reads its archive, and the very first is the operator.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use caplab_agent::{Seen, reports::Report};
use caplab_core::{Client, Operation, Outcome, Seat};
use caplab_env::Instant;
use caplab_history::{Completion, Kind, Value};
use futures::future::LocalBoxFuture;

use super::{
    FIRST_ASIDE, KEY, Settings, application::Application, archive::Archive, line_of,
    numbers::NumberSet, operator::Desk,
};
use crate::agent::{lines::LineClient, service::ASIDES_PORT};

const GLANCE: Duration = Duration::from_millis(250);
/// How long every logical node must have had nothing to do before an event counts as lost.
pub(super) const QUIET: Duration = Duration::from_secs(6);

/// What the clients of one run have in common.
pub(super) struct Shared {
    settings: Settings,
    /// One beside each host that has any.
    seats: Vec<Seat>,
    applications: Vec<Application>,
    desk: Rc<Desk>,
    /// Acknowledged events that have not been seen in an archive.
    awaited: RefCell<NumberSet>,
    arrived: RefCell<NumberSet>,
    is_watching: Cell<bool>,
}

impl Shared {
    pub(super) fn new(settings: Settings, seats: &[Seat]) -> Self {
        let seats = seats[..settings.hosts].to_vec();
        Self {
            settings,
            applications: seats
                .iter()
                .map(|it| Application::start(it, settings.rotate_bytes))
                .collect(),
            desk: Rc::new(Desk::new(settings, seats.clone())),
            seats,
            awaited: RefCell::default(),
            arrived: RefCell::default(),
            is_watching: Cell::new(false),
        }
    }

    /// From now on, notes what reaches the archives. It is not yet durable, so it proves progress
    /// and is no delivery.
    fn watch_archives(self: &Rc<Self>) {
        if self.is_watching.replace(true) {
            return;
        }
        for seat in &self.seats {
            let (shared, env, mut archive) =
                (self.clone(), seat.env.clone(), Archive::beside(seat));
            seat.env.spawn(async move {
                loop {
                    let note = |_, number| {
                        shared.awaited.borrow_mut().remove(number);
                        shared.arrived.borrow_mut().insert(number);
                    };
                    if let Err(error) = archive.read_on(note).await {
                        tracing::debug!("{error}");
                    }
                    env.sleep(GLANCE).await;
                }
            });
        }
    }
}

pub(super) struct EventClient {
    seat: Seat,
    shared: Rc<Shared>,
    lines: LineClient,
    asides: Rc<LineClient>,
}

impl EventClient {
    pub(super) fn new(seat: Seat, shared: Rc<Shared>) -> Self {
        Self {
            lines: LineClient::new(&seat),
            asides: Rc::new(LineClient::to_port(&seat, ASIDES_PORT)),
            seat,
            shared,
        }
    }

    async fn send(
        &self,
        Operation {
            number,
            deadline,
            is_probe,
            ..
        }: Operation,
    ) -> Outcome {
        let Self { seat, shared, .. } = self;
        let call = seat.recorder.invoke("enqueue", KEY, number as i64);
        let draws = |share: f64| (seat.env.random() as f64) < share * u64::MAX as f64;
        let is_logged = draws(shared.settings.logged);
        if !is_probe && shared.settings.asides > 0.0 && draws(shared.settings.asides) {
            let (seat, asides) = (seat.clone(), self.asides.clone());
            self.seat.env.spawn(async move {
                send_line(&seat, &asides, FIRST_ASIDE + number, deadline).await;
            });
        }
        let completion = if is_probe || !is_logged {
            send_line(seat, &self.lines, number, deadline).await
        } else if shared.applications[seat.site.host() - 1]
            .log(line_of(number))
            .await
        {
            (seat.env.instruments()).state(|| Report::Logged(number));
            Completion::sent()
        } else {
            Completion::info("the log could not be written")
        };
        let outcome = call.complete(completion);
        if outcome == Outcome::Ok && !shared.arrived.borrow().contains(number) {
            shared.awaited.borrow_mut().insert(number);
        }
        // An agent takes events with no collector at all, so that alone proves no recovery.
        while is_probe && shared.awaited.borrow().contains(number) {
            shared.watch_archives();
            seat.env.sleep(GLANCE).await;
        }
        outcome
    }

    async fn drain(&self) {
        let Self { seat, shared, .. } = self;
        shared.watch_archives();
        shared.desk.settle().await;
        let mut busy_at = seat.env.now();
        loop {
            if !shared.desk.is_all_idle().await {
                busy_at = seat.env.now();
            } else if shared.awaited.borrow().is_empty() || seat.env.now() - busy_at >= QUIET {
                break;
            }
            seat.env.sleep(2 * GLANCE).await;
        }
        let mut seen = Seen::default();
        for reader in &shared.seats {
            let (mut archive, mut copies) = (Archive::beside(reader), Vec::new());
            while archive
                .read_on(|id, number| copies.push((id, number)))
                .await
                .is_err()
            {
                seat.env.sleep(GLANCE).await;
            }
            let collector: caplab_history::Text =
                format!("collector-{}", reader.site.host()).into();
            for text in archive.remnants {
                let call = reader.recorder.invoke("remnant", KEY, Value::Nil);
                call.complete(Completion::ok().value(text).node(collector.clone()));
            }
            for (id, number) in copies.into_iter().filter(|it| it.1 < FIRST_ASIDE) {
                let f = if seen.insert(id) { "dequeue" } else { "repeat" };
                let call = reader.recorder.invoke(f, KEY, Value::Nil);
                call.complete(
                    Completion::ok()
                        .value(number as i64)
                        .node(collector.clone()),
                );
            }
        }
    }
}

async fn send_line(seat: &Seat, client: &LineClient, number: u64, deadline: Instant) -> Completion {
    let completion = client.send(line_of(number), deadline).await;
    if completion.kind() == Kind::Ok {
        (seat.env.instruments()).state(|| Report::Acknowledged(number));
    }
    completion
}

impl Client for EventClient {
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if self.seat.number == 0 {
                self.shared.desk.open().await;
            }
        })
    }

    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        Box::pin(self.send(operation))
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if self.seat.number == 0 {
                self.drain().await;
            }
        })
    }
}
