//! What every workload has: the checks of availability, and the count of messages.

use std::{rc::Rc, time::Duration};

use caplab_core::{Evidence, Invariant, ScenarioError, Table};
use caplab_faults::{Kind, node_name};
use caplab_history::{Check, Operation, availability};
use serde_json::{Value, json};

use super::{Audience, Load, Rules, kafka};

const AVAILABILITY: &str = "availability";

/// A workload's `own` rules, with those of all.
pub(super) struct Common<R> {
    own: R,
    audience: Audience,
    hosts: usize,
    /// The least share of requests that must be served.
    availability: Option<f64>,
}

impl<R: Rules> Common<R> {
    pub(super) fn read(
        top: &Table,
        audience: Audience,
        own: R,
    ) -> Result<Box<dyn Rules>, ScenarioError> {
        let table = top.table("workload")?;
        let share = |it: Value| match it.as_str() {
            Some("total") => Some(1.0),
            Some(text) => text.parse().ok(),
            None => it.as_f64(),
        };
        let advice = "`availability` must be \"total\" or a number from 0 to 1";
        let availability = table.get("availability")?.map(|it| {
            let share = share(it).filter(|it| (0.0..=1.0).contains(it));
            share.ok_or_else(|| table.error("availability", advice))
        });
        Ok(Box::new(Self {
            own,
            audience,
            hosts: top.hosts()?,
            availability: availability.transpose()?,
        }))
    }

    fn available(&self, least: f64) -> Invariant {
        let (audience, hosts) = (self.audience, self.hosts);
        let recipient = move |request: Operation<'_>| {
            let (client, node) = (
                request.client() as usize,
                request.last_event().node.as_ref(),
            );
            match audience {
                Audience::Nodes => {
                    node.map_or_else(|| node_name(client % hosts + 1), |it| it.to_string())
                }
                Audience::Clients => format!("client-{client}"),
            }
        };
        let judge = move |it: &Evidence<'_>| availability::at_least(least, requests(it), recipient);
        Invariant::of_history(AVAILABILITY, judge).demands(match least < 1.0 {
            true => format!("A share of {least} of the requests is served"),
            false => "Every request is served".to_owned(),
        })
    }
}

/// Those of the load and the final ones. Probes lie between, and are made until one succeeds.
fn requests<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = Operation<'a>> + use<'a> {
    let (load_end, final_phase) = (evidence.load_end, evidence.final_phase);
    (evidence.history.operations())
        .filter(move |it| it.invocation.time < load_end || it.start() >= final_phase)
}

/// Probes count here, since their messages do.
fn messages_per_op(evidence: &Evidence<'_>) -> Option<Value> {
    let (mail, all) = (evidence.mail?, evidence.history.operations());
    // For Maelstrom, a commit is part of the poll before it.
    let operations = all.filter(|it| it.f() != kafka::COMMIT).count();
    let each = |messages: u64| (messages as f64 / operations as f64 * 100.0).round() / 100.0;
    (operations > 0)
        .then(|| json!({"all": each(mail.clients + mail.servers), "servers": each(mail.servers)}))
}

impl<R: Rules> Rules for Common<R> {
    fn load(&self) -> Rc<dyn Load> {
        self.own.load()
    }

    fn invariants(&self) -> Vec<Invariant> {
        let mut invariants = self.own.invariants();
        let implied = (self.audience == Audience::Nodes && self.own.is_local()).then_some(1.0);
        invariants.extend(self.availability.or(implied).map(|it| self.available(it)));
        if self.audience == Audience::Nodes {
            let judge = |it: &Evidence<'_>| availability::of_each_kind(it.history.operations());
            let demand = "Each kind of request succeeds at least once";
            invariants.push(Invariant::of_history("each-kind-served", judge).demands(demand));
        }
        invariants
    }

    fn promises(&self, check: Check, faults: &[Kind]) -> bool {
        let is_implied = check.name() == AVAILABILITY && self.availability.is_none();
        !is_implied || faults.iter().all(|it| it.is_network())
    }

    fn audience(&self) -> Audience {
        self.audience
    }

    fn is_probed(&self) -> bool {
        self.own.is_probed()
    }

    fn settling_time(&self) -> Duration {
        self.own.settling_time()
    }

    fn setup(&self, nodes: &[String]) -> Option<Value> {
        self.own.setup(nodes)
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, Value)> {
        let mut measures = self.own.measures(evidence);
        measures.extend(messages_per_op(evidence).map(|it| ("messages_per_op", it)));
        measures
    }
}
