//! The `pipeline` workload: clients hand JSON events to the agent beside them, agents send them to
//! the stream, and workers count them into the key-value service. At the end one client reads the
//! totals, and the checks compare them with totals computed from the history.

mod analytics;
mod audit;
mod fencing;
mod sample;
mod totals;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_agent::{Reliability, SinkKind};
use caplab_analytics::Keys;
use caplab_core::{
    Client, Evidence, Operation, Outcome, ScenarioError, Seat, Service, Site, Table, Timeout,
    Tolerance, Workload,
};
use caplab_faults::Kind;
use caplab_history::{Check, Finding};
use futures::future::LocalBoxFuture;

use self::{audit::Auditor, sample::Sample};
use crate::{
    agent::lines::LineClient, agent::numbers::NumberSet, agent::service::Agents, kv::service::Kv,
    pipeline::analytics::Analytics, stream::service as stream, stream::service::Stream,
};

/// How often a probe looks whether it has been counted.
const GLANCE: Duration = Duration::from_millis(300);

pub(crate) struct Pipeline {
    agents: Agents,
    stream: Stream,
    analytics: Analytics,
    kv: Kv,
}

impl Pipeline {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let kv = Kv::read(top)?;
        if !kv.has_compare_and_set() {
            return Err(top.table("kv")?.error(
                "mode",
                "`mode` must be `primary`, since the pipeline needs transactions",
            ));
        }
        let (agents, mut stream) = (Agents::read(top, false)?, Stream::read(top)?);
        stream.producer_timeout = Some(agents.timeout);
        Ok(Self {
            agents,
            stream,
            analytics: Analytics::read(top)?,
            kv,
        })
    }
}

impl Workload for Pipeline {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        let topic = self.analytics.0.topic.clone();
        let sink = move |site: &Site| {
            let mut brokers = site.addresses(stream::CLIENT_PORT);
            brokers.rotate_left(site.host() - 1);
            SinkKind::Stream(brokers, topic.clone())
        };
        let mut services = self.kv.services();
        services.push(Arc::new(self.stream.clone()));
        services.push(Arc::new(self.analytics.clone()));
        services.push(self.agents.service(sink));
        services
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let acknowledged = Rc::default();
        let client = |seat| -> Rc<dyn Client> {
            Rc::new(Application {
                lines: LineClient::new(&seat),
                auditor: Auditor::new(&seat, &self.analytics.0),
                acknowledged: Rc::clone(&acknowledged),
                count_to_exceed: Cell::new(None),
                seat,
            })
        };
        seats.into_iter().map(client).collect()
    }

    fn checks(&self) -> Vec<Check> {
        vec![Check::NoLoss, Check::NoPhantom, Check::NoDuplicates]
    }

    fn judge(&self, check: Check, evidence: &Evidence<'_>) -> Finding {
        totals::judge(check, evidence.history, &self.analytics.0)
    }

    fn promises(&self, check: Check, faults: &[Kind]) -> bool {
        let is_collected = self.agents.reliability == Reliability::EndToEnd
            && !faults.iter().any(|it| it.is_destructive());
        // The totals are judged by what the stream holds at the end, and by a fresh read of them.
        let is_judgeable = self.stream.is_durable(faults) && self.kv.reads_are_fresh(false);
        faults.is_empty() || is_judgeable && (is_collected || check != Check::NoLoss)
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        let mut tolerance = Agents::tolerance(hosts);
        for other in [self.stream.tolerance(hosts), self.kv.tolerance(hosts)] {
            tolerance.kinds.retain(|kind| other.kinds.contains(kind));
            tolerance.spare_hosts = tolerance.spare_hosts.min(other.spare_hosts);
        }
        tolerance
    }

    fn timeouts(&self) -> Vec<Timeout> {
        vec![self.agents.timeout().waits(2).spans(5)]
    }

    fn settling_time(&self) -> Duration {
        audit::PATIENCE
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let key = Keys::new(&self.analytics.0.name).totals();
        let read = totals::final_read(evidence.history, &key);
        vec![("totals", serde_json::json!(read.map(totals::stored)))]
    }
}

struct Application {
    seat: Seat,
    lines: LineClient,
    auditor: Auditor,
    /// Shared by all clients.
    acknowledged: Rc<RefCell<NumberSet>>,
    /// Outlives a probe that times out, since its event may still be counted.
    count_to_exceed: Cell<Option<u64>>,
}

impl Application {
    async fn send(&self, operation: Operation, probed_host: Option<i64>) -> Outcome {
        let Operation {
            number, deadline, ..
        } = operation;
        let call = self.seat.recorder.invoke("enqueue", probed_host, number);
        let line = Sample::new(number, probed_host).line();
        let outcome = call.complete(self.lines.send(line, deadline).await);
        if outcome == Outcome::Ok {
            self.acknowledged.borrow_mut().insert(number);
        }
        outcome
    }

    /// An agent acknowledges by itself, so recovery takes a probe from this host that is counted.
    async fn probe(&self, operation: Operation) -> Outcome {
        let host = self.seat.site.host() as i64;
        let mark = Sample::probe_mark(host);
        let before = match self.count_to_exceed.get() {
            None => self.auditor.counted(&mark).await,
            known => known,
        };
        if before.is_none() {
            return Outcome::Failed;
        }
        self.count_to_exceed.set(before);
        let outcome = self.send(operation, Some(host)).await;
        if outcome == Outcome::Ok {
            while self.auditor.counted(&mark).await <= before {
                self.seat.env.sleep(GLANCE).await;
            }
            self.count_to_exceed.set(None);
        }
        outcome
    }
}

impl Client for Application {
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        match operation.is_probe {
            true => Box::pin(self.probe(operation)),
            false => Box::pin(self.send(operation, None)),
        }
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if self.seat.number == 0 {
                self.auditor.finish(&self.acknowledged.take()).await;
            }
        })
    }
}
