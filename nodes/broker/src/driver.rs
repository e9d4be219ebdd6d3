//! The broker's one task. It hands each of its reactor's events to the store, the gateway or the console,
//! and then lets the exchange act on what they have brought.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use caplab_env::{self as env, Env, Instant, Reactor};
use caplab_store::{Event, StorePart};
use futures::future::{Either, LocalBoxFuture, select};

use crate::application::State;
use crate::config::Config;
use crate::console::{Console, View};
use crate::exchange::{Exchange, Sources};
use crate::gateway::{Gateway, Round};
use crate::probes;
use crate::record::{Record, RecordError};
use crate::reports::Report;
use crate::space::SpaceWatch;

/// A coordinator that cannot be reached holds up a stop no longer than this.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);

/// Why a broker stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store cannot go on, as after a failed sync.
    #[error(transparent)]
    Store(#[from] caplab_store::Error),
    /// A port cannot be opened, or the signal to stop cannot be caught.
    #[error(transparent)]
    Listen(#[from] io::Error),
    /// A record passed its checksum, yet this version cannot read it.
    #[error("{0}")]
    Unreadable(String),
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        Error::Unreadable(error.to_string())
    }
}

/// Runs a broker until it cannot go on, or is [told to stop](Env::terminated). Then it syncs the journal
/// and leaves the election, so that a successor need not wait for its session to expire.
pub fn run(env: Env, config: Config) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(drive(env, config))
}

async fn drive(env: Env, config: Config) -> Result<(), Error> {
    let (mut state, mut stop) = (State::default(), env.terminated()?);
    state.instruments = env.instruments().clone();
    let mut reactor = Reactor::new(&env);
    let opening = StorePart::open(&env, &mut reactor, config.store.clone(), &mut state);
    let mut store = match select(pin!(opening), &mut stop).await {
        Either::Left((store, _)) => store?,
        Either::Right(_) => return Ok(()),
    };
    let hub = reactor.sockets(Source::Console);
    let mut driver = Driver {
        console: Console::open(hub, config.console.as_ref(), &mut store),
        stop: (stop, reactor.waker(Source::Stop)),
        space_waker: reactor.waker(Source::Exchange),
        reactor,
        env,
        config,
        store,
        state,
        opening: None,
        term: None,
    };
    poll_fn(|context| driver.poll(context)).await?;
    driver.reactor.close_sockets(Source::Gateway);
    let closing = driver.store.close(&mut driver.reactor);
    Ok(driver
        .env
        .timeout(CLOSE_LIMIT, closing)
        .await
        .unwrap_or(Ok(()))?)
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Store(caplab_store::Source),
    Gateway,
    Console,
    /// Its deadlines, and the answer on free space.
    Exchange,
    Stop,
}

impl From<caplab_store::Source> for Source {
    fn from(source: caplab_store::Source) -> Self {
        Self::Store(source)
    }
}

/// How far a new master is from opening its ports.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    Promoted,
    /// It waits for its `Upgrade` record to commit.
    Upgrading,
}

/// What the driver has only as master.
struct Term {
    gateway: Gateway,
    next_expiry: Instant,
    space: SpaceWatch,
}

struct Driver {
    env: Env,
    config: Config,
    reactor: Reactor<Source>,
    store: StorePart,
    state: State,
    console: Console,
    opening: Option<Opening>,
    term: Option<Term>,
    stop: (LocalBoxFuture<'static, ()>, Waker),
    space_waker: Waker,
}

fn wall_millis(env: &Env) -> u64 {
    env.wall_clock().as_millis() as u64
}

impl Driver {
    /// Ready when the broker is told to stop.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            ready!(self.reactor.poll_round(context));
            // Most rounds are the store's alone, and on a slave all are.
            let mut has_work = false;
            while let Some((source, event)) = self.reactor.next_event() {
                has_work |= !matches!(source, Source::Store(_));
                match source {
                    Source::Store(source) => self.store.handle(source, event, &mut self.reactor)?,
                    Source::Gateway => self.tell_gateway(event),
                    Source::Console => {
                        let now = self.reactor.now();
                        let (console, view) = self.console();
                        console.handle(event, view, now);
                    }
                    Source::Exchange => {}
                    Source::Stop => {
                        let (stop, waker) = &mut self.stop;
                        if stop
                            .as_mut()
                            .poll(&mut Context::from_waker(waker))
                            .is_ready()
                        {
                            return Poll::Ready(Ok(()));
                        }
                    }
                }
            }
            while self.hear_store()? || has_work {
                has_work = self.act()?;
            }
            self.store.end_round(&mut self.reactor)?;
        }
    }

    fn tell_gateway(&mut self, event: env::Event) {
        if let (Some(term), Some(exchange)) = (&mut self.term, &mut self.state.exchange) {
            let round = &mut Round {
                now: self.reactor.now(),
                wall_millis: wall_millis(&self.env),
                hub: self.reactor.sockets(Source::Gateway),
                exchange,
                config: &self.config,
            };
            term.gateway.handle(event, round);
        }
    }

    fn console(&mut self) -> (&mut Console, View<'_>) {
        let view = View {
            hub: self.reactor.sockets(Source::Console),
            config: &self.config,
            store: &mut self.store,
            ledger: &self.state.ledger,
            exchange: self.state.exchange.as_mut(),
            connections: self.term.as_ref().map_or(0, |it| it.gateway.connections()),
        };
        (&mut self.console, view)
    }

    /// Lets the store act, and gives whether the rest of the broker has to.
    fn hear_store(&mut self) -> Result<bool, Error> {
        let mut has_news = false;
        while let Some(event) = self.store.next_event(&mut self.reactor, &mut self.state)? {
            has_news = true;
            match event {
                Event::Promoted { .. } => self.opening = Some(Opening::Promoted),
                Event::Demoted => {
                    if self.state.exchange.take().is_some_and(|it| it.in_doubt()) {
                        self.env.instruments().probe(&probes::DEMOTED_IN_DOUBT);
                    }
                    (self.opening, self.term) = (None, None);
                    self.reactor.close_sockets(Source::Gateway);
                    self.console.demoted(self.reactor.sockets(Source::Console));
                }
                Event::Read { index, record } => {
                    if let Some(exchange) = &mut self.state.exchange {
                        exchange.loaded(index, &record)?;
                    }
                    self.console.loaded(index, &record)?;
                }
                Event::Committed { .. } | Event::Confirmed { .. } => {}
            }
        }
        Ok(has_news && (self.term.is_some() || self.opening.is_some()))
    }

    /// Acts on all that has happened. True if that has left more to do.
    fn act(&mut self) -> Result<bool, Error> {
        self.open()?;
        if self.console.has_visits() {
            let (console, view) = self.console();
            console.gather(view)?;
        }
        let has_more = self.serve()?;
        (self.reactor).set_deadline(Source::Console, self.console.deadline());
        Ok(has_more)
    }

    /// Begins a new master's term, once its ledger is up to date.
    fn open(&mut self) -> Result<(), Error> {
        let Some(opening) = self.opening else {
            return Ok(());
        };
        if self.state.ledger.is_outdated() {
            if opening == Opening::Promoted
                && self.store.has_room()
                && self.store.append([Record::Upgrade.encode()]).is_some()
            {
                self.opening = Some(Opening::Upgrading);
            }
            return Ok(());
        }
        let (limits, instruments) = (self.config.limits.clone(), self.env.instruments());
        instruments.state(|| Report::Opened(self.store.status().applied));
        self.state.exchange = Some(Exchange::new(
            &self.state.ledger,
            limits,
            instruments.clone(),
        ));
        self.opening = None;
        let hub = self.reactor.sockets(Source::Gateway);
        self.term = Some(Term {
            gateway: Gateway::open(hub, &self.config, self.env.random(), instruments.clone())?,
            next_expiry: self.reactor.now(),
            space: SpaceWatch::default(),
        });
        Ok(())
    }

    /// The master's work: deliveries, records for the store, and answers.
    fn serve(&mut self) -> Result<bool, Error> {
        let Driver {
            env,
            config,
            reactor,
            store,
            console,
            state,
            ..
        } = self;
        let (Some(term), Some(exchange), ledger) =
            (&mut self.term, &mut state.exchange, &state.ledger)
        else {
            return Ok(false);
        };
        let (now, wall_millis) = (reactor.now(), wall_millis(env));
        let context = &mut Context::from_waker(&self.space_waker);
        if let Some(short) = term.space.poll(context, env, config, now, ledger) {
            exchange.set_disk_short(short);
        }
        if term.next_expiry <= now {
            term.next_expiry = now + config.limits.expiry_period;
            exchange.expire(ledger, wall_millis);
        }
        let read = &mut |location| store.read(location);
        exchange.dispatch(&mut Sources {
            ledger,
            now,
            wall_millis,
            read,
        })?;
        exchange.write(|unit| store.has_room() && store.append(unit).is_some());
        let hub = reactor.sockets(Source::Gateway);
        let round = &mut Round {
            hub,
            exchange,
            config,
            now,
            wall_millis,
        };
        // Deliveries leave before any further request is read, which could remove their consumer.
        (term.gateway).send(round, |id, output, it| {
            console.answer(id, output, it.hub, it.exchange)
        })?;
        let has_more = term.gateway.resume(round) || exchange.is_stirred();
        reactor.set_deadline(Source::Gateway, term.gateway.deadline());
        let upkeep = term.next_expiry.min(term.space.deadline());
        reactor.set_deadline(Source::Exchange, upkeep.min(exchange.deadline()));
        Ok(has_more)
    }
}
