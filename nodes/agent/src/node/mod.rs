//! A logical node: one source, one sink, and the promise in between.
//!
//! | Events | Wait | Are confirmed to the source | After a failed write |
//! |---|---|---|---|
//! | End-to-end | In the spool | When durable there | Are sent again |
//! | End-to-end, from an agent | In memory | When the sink has them | Are that agent's to resend |
//! | Store on failure | In memory, or behind what is spooled | When the sink or the spool has them | Are spooled |
//! | Store on failure, from an agent | The same | At once | Are spooled |
//! | Best effort | In memory | At once | Are dropped |
//!
//! One write to the sink is in flight at a time, and what arrives meanwhile shares the next. The
//! source is not read while the memory or the spool is full.

mod bell;
mod numbering;
mod pump;

use std::{cell::RefCell, future::poll_fn, io, path::Path, pin::pin, rc::Rc, time::Duration};

use caplab_env::Env;
use caplab_env::summary::{carried, joined};
use caplab_journal::Error;
use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};

use self::{bell::Bell, numbering::Numbering, pump::Pump};
use crate::{
    Batch, Intake, Reliability, Sink, Source,
    health::Health,
    patient_disk::patient,
    reports::{Report, Step},
    spool::Spool,
};

/// The longest pause after a failure of the sink, and the pause after any other.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The settings of a [`LogicalNode`].
#[derive(Clone, Copy, Debug)]
pub struct NodeOptions {
    /// What is promised for the source's events.
    pub reliability: Reliability,
    /// With this much in the spool, the source is not read.
    pub spool_bytes: u64,
    /// How long events wait for others to share their write.
    pub linger: Duration,
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self {
            reliability: Reliability::EndToEnd,
            spool_bytes: 256 << 20,
            linger: Duration::ZERO,
        }
    }
}

/// Carries events from any source to any sink.
pub struct LogicalNode {
    env: Env,
    directory: Rc<Path>,
    options: NodeOptions,
    pub(crate) health: Rc<RefCell<Health>>,
}

impl LogicalNode {
    /// A node that keeps its spool in `directory`, which no other may use.
    pub fn new(env: &Env, directory: impl AsRef<Path>, options: NodeOptions) -> Self {
        Self {
            env: patient(env),
            directory: directory.as_ref().into(),
            options,
            health: Rc::default(),
        }
    }

    /// Runs until `stop`, or until the source has ended and the sink has taken everything. It
    /// fails only if the spool's disk does, and may then be run again.
    pub async fn carry(
        &self,
        mut source: Box<dyn Source>,
        sink: Box<dyn Sink>,
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let (env, options) = (&self.env, self.options);
        self.health.borrow().disk_wait.set(Some(env.now()));
        caplab_journal::claim_directory(env, &*self.directory, "spool", 1).await?;
        let mut spool = Spool::open(env, &self.directory, options.spool_bytes).await?;
        if let Some(damage) = spool.damage.take() {
            let cause = format!(
                "{} was damaged; its intact events are sent",
                damage.path.display()
            );
            self.health.borrow_mut().may_have_lost(cause);
        }
        let numbering = Numbering::resume(env, options.reliability, spool.bookmark(), &mut *source);
        spool.set_bookmark(numbering.bookmark().clone());
        spool.note_progress();
        spool.flush().await?;
        self.report(|| Step::Opened);
        {
            let health = &mut *self.health.borrow_mut();
            (health.fault, health.source_ended) = (None, false);
            health.disk_wait.set(None);
        }
        let drains = source.is_fleeting();
        let mut pump = Pump::new(self, self.intakes(source), numbering, spool, sink);
        let (mut stop, mut bell) = (pin!(stop), Bell::default());
        let outcome = poll_fn(|context| {
            if !pump.is_stopping() && bell.poll(context, |it| stop.as_mut().poll(it)).is_ready() {
                pump.begin_to_stop(drains);
            }
            pump.poll(context)
        })
        .await;
        // A damaged spool can still be written, and the next run rescues its events.
        if let Ok(()) | Err(Error::Damaged(_)) = outcome {
            pump.shut_down().await?;
        }
        Ok(outcome?)
    }

    fn report(&self, step: impl FnOnce() -> Step) {
        (self.env.instruments()).state(|| Report::Node(self.directory.clone(), step()));
    }

    /// Tells the story of a simulated run that the node has done `deed` with some events.
    fn tell<'a>(&self, deed: &str, batches: impl IntoIterator<Item = &'a Batch>) {
        self.env.instruments().step(|| {
            let events = batches.into_iter().flat_map(Batch::events);
            let names = joined(events.map(|it| carried(it.body)));
            caplab_env::Step::routine(format!("{deed} {names}"))
        });
    }

    /// What `source` gives. A failure is shown in the node's health, and the read is tried again.
    fn intakes(&self, source: Box<dyn Source>) -> LocalBoxStream<'_, Intake> {
        let next = move |mut source: Box<dyn Source>| async move {
            loop {
                let error = match self.read(&mut *source).await {
                    Ok(intake) => return intake.map(|intake| (intake, source)),
                    Err(error) => format!("source: {error}"),
                };
                if self
                    .health
                    .borrow_mut()
                    .fault
                    .replace(error.clone())
                    .is_none()
                {
                    tracing::warn!("{}: {error}", self.directory.display());
                }
                self.env.sleep(LONGEST_PAUSE).await;
            }
        };
        stream::unfold(source, next).boxed_local()
    }

    async fn read(&self, source: &mut dyn Source) -> io::Result<Option<Intake>> {
        let mut reading = source.read();
        if self.health.borrow().fault.is_some() {
            // A source that has recovered may well have nothing to say.
            let early = self.env.timeout(LONGEST_PAUSE, &mut reading).await;
            if !matches!(early, Ok(Err(_))) {
                self.health.borrow_mut().fault = None;
            }
            if let Ok(outcome) = early {
                return outcome;
            }
        }
        reading.await
    }
}
