//! The broker's one task: it polls the store, the gateway, the console and a timer.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use caplab_env::{Env, Instant, Instruments, Timer};
use caplab_store::{Application, ApplyError, Event, Store};
use futures::future::{Either, LocalBoxFuture, select};

use crate::config::Config;
use crate::console::{Console, View};
use crate::exchange::{Exchange, Sources};
use crate::gateway::{Gateway, Moment};
use crate::ledger::Ledger;
use crate::probes;
use crate::record::{Record, RecordError};
use crate::reports::{Entry, Report};
use crate::space::SpaceWatch;

/// Rounds after which the task yields, so that a flood cannot starve the runtime's timers and disk.
const ROUND_BUDGET: usize = 16;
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
    let store = match select(
        pin!(Store::open(&env, config.store.clone(), &mut state)),
        &mut stop,
    )
    .await
    {
        Either::Left((store, _)) => store?,
        Either::Right(_) => return Ok(()),
    };
    let console = Console::open(&env, config.console.as_ref());
    let mut driver = Driver {
        timer: env.timer(),
        env,
        config,
        store,
        state,
        console,
        opening: None,
        term: None,
    };
    poll_fn(|context| match driver.poll(context) {
        Ok(()) => stop.as_mut().poll(context).map(Ok),
        Err(error) => Poll::Ready(Err(error)),
    })
    .await?;
    drop(driver.term);
    Ok(driver
        .env
        .timeout(CLOSE_LIMIT, driver.store.close())
        .await
        .unwrap_or(Ok(()))?)
}

/// What the store applies its records to.
#[derive(Default)]
struct State {
    ledger: Ledger,
    /// Only on the master.
    exchange: Option<Exchange>,
    instruments: Instruments,
}

impl Application for State {
    fn kind(&self) -> &'static str {
        "broker"
    }

    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError> {
        (self.instruments).state(|| Report::Applied(index, Entry::decode(record)));
        Ok(match &mut self.exchange {
            Some(exchange) => exchange.applied(&mut self.ledger, index, record),
            None => self.ledger.apply(index, record, &mut |_| {}),
        }?)
    }

    fn checkpoint(&self) -> Vec<u8> {
        self.ledger.checkpoint()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        // The old ledger goes first, so that a large backlog is never in memory twice.
        self.ledger = Ledger::default();
        self.ledger = Ledger::restore(checkpoint)?;
        Ok(())
    }

    fn needed_bytes(&self) -> u64 {
        self.ledger.backlog()
    }

    fn oldest_needed(&self) -> Option<u64> {
        self.ledger.oldest_needed()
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
    store: Store,
    state: State,
    console: Console,
    opening: Option<Opening>,
    term: Option<Term>,
    timer: Timer,
}

impl Driver {
    fn poll(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        for _ in 0..ROUND_BUDGET {
            let moment = Moment {
                now: self.env.now(),
                wall_millis: self.env.wall_clock().as_millis() as u64,
            };
            self.poll_store(context)?;
            let appended = self.open(moment.now)?;
            let view = View {
                config: &self.config,
                store: &mut self.store,
                ledger: &self.state.ledger,
                exchange: self.state.exchange.as_mut(),
                connections: self
                    .term
                    .as_ref()
                    .map_or(0, |term| term.gateway.connections()),
            };
            let visited = self.console.poll(context, view, moment.now)?;
            let busy = self.serve(context, moment)? || appended;
            if !visited && !busy && self.timer.poll_until(context, self.deadline()).is_pending() {
                return Ok(());
            }
        }
        context.waker().wake_by_ref();
        Ok(())
    }

    fn deadline(&self) -> Instant {
        let (Some(term), Some(exchange)) = (&self.term, &self.state.exchange) else {
            return self.console.deadline();
        };
        self.console
            .deadline()
            .min(term.gateway.deadline())
            .min(term.next_expiry)
            .min(exchange.deadline())
    }

    fn poll_store(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        while let Poll::Ready(event) = self.store.poll(context, &mut self.state) {
            match event? {
                Event::Promoted { .. } => self.opening = Some(Opening::Promoted),
                Event::Demoted => {
                    if self
                        .state
                        .exchange
                        .take()
                        .is_some_and(|exchange| exchange.in_doubt())
                    {
                        self.env.instruments().probe(&probes::DEMOTED_IN_DOUBT);
                    }
                    (self.opening, self.term) = (None, None);
                    self.console.demoted();
                }
                Event::Read { index, record } => {
                    if let Some(exchange) = &mut self.state.exchange {
                        exchange.loaded(index, &record)?;
                    }
                    self.console.loaded(index, &record)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Begins a new master's term, once its ledger is up to date. True if that gave the store work.
    fn open(&mut self, now: Instant) -> Result<bool, Error> {
        let Some(opening) = self.opening else {
            return Ok(false);
        };
        if self.state.ledger.is_outdated() {
            let appended = opening == Opening::Promoted
                && self.store.has_room()
                && self.store.append([Record::Upgrade.encode()]).is_some();
            if appended {
                self.opening = Some(Opening::Upgrading);
            }
            return Ok(appended);
        }
        let (limits, instruments) = (self.config.limits.clone(), self.env.instruments().clone());
        instruments.state(|| Report::Opened(self.store.status().applied));
        self.state.exchange = Some(Exchange::new(&self.state.ledger, limits, instruments));
        self.opening = None;
        self.term = Some(Term {
            gateway: Gateway::open(&self.env, &self.config)?,
            next_expiry: now,
            space: SpaceWatch::default(),
        });
        Ok(false)
    }

    /// One round of the master's work. True if another is needed at once.
    fn serve(&mut self, context: &mut Context<'_>, moment: Moment) -> Result<bool, Error> {
        let Driver {
            env,
            config,
            store,
            console,
            term: Some(term),
            ..
        } = self
        else {
            return Ok(false);
        };
        let State {
            ledger,
            exchange: Some(exchange),
            ..
        } = &mut self.state
        else {
            return Ok(false);
        };
        let Moment { now, wall_millis } = moment;
        if let Some(short) = term.space.poll(context, env, config, now, ledger) {
            exchange.set_disk_short(short);
        }
        // Deliveries leave before any request is read, which could remove their consumer.
        term.gateway.send(exchange, now, |id, output, exchange| {
            console.answer(id, output, exchange)
        })?;
        let mut busy = term.gateway.poll(context, exchange, config, moment);
        if term.next_expiry <= now {
            term.next_expiry = now + config.limits.expiry_period;
            exchange.expire(ledger, wall_millis);
        }
        let mut read = |location| {
            store.read(location).or_else(|| {
                busy = true;
                None
            })
        };
        exchange.dispatch(&mut Sources {
            ledger,
            now,
            wall_millis,
            read: &mut read,
        })?;
        exchange.write(|unit| {
            let taken = store.has_room() && store.append(unit).is_some();
            busy |= taken;
            taken
        });
        term.gateway.send(exchange, now, |id, output, exchange| {
            console.answer(id, output, exchange)
        })?;
        Ok(busy | term.gateway.resume(exchange, config, moment) | exchange.is_stirred())
    }
}
