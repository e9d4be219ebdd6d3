//! The operator, who sets the flows that follow the log files, and reads the table of all.

use std::{cell::Cell, rc::Rc, time::Duration};

use caplab_agent::{Flow, Operator, Row, SourceKind, State};
use caplab_core::Seat;
use caplab_history::{Completion, Value};
use futures::lock::Mutex;

use super::{Settings, application::log_path};
use crate::agent::service::control;

const NODE: &str = "log";
const RETRY: Duration = Duration::from_millis(200);
const WATCH_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(8);

pub(super) struct Desk {
    settings: Settings,
    /// One beside each host. The operator sits at the first.
    seats: Vec<Seat>,
    operator: Mutex<Operator>,
    is_settling: Cell<bool>,
}

impl Desk {
    pub(super) fn new(settings: Settings, seats: Vec<Seat>) -> Self {
        Self {
            settings,
            operator: Mutex::new(Operator::new(&seats[0].env, control(&seats[0].site))),
            seats,
            is_settling: Cell::new(false),
        }
    }

    /// Sets the flows, waits for the agents, and begins the operator's routine.
    pub(super) async fn open(self: &Rc<Self>) {
        let env = &self.seats[0].env;
        self.set_all_running().await;
        while !self.is_all_idle().await {
            env.sleep(RETRY).await;
        }
        if self.settings.logged > 0.0 {
            // A flow answers for its file only once it has saved its start.
            env.sleep(Duration::from_secs(1)).await;
        }
        if self.settings.reconfigures && self.settings.logged > 0.0 {
            env.spawn(self.clone().reconfigure());
        }
        if self.settings.watches {
            env.spawn(self.clone().watch());
        }
    }

    /// Ends the routine, with every flow running.
    pub(super) async fn settle(&self) {
        self.is_settling.set(true);
        self.set_all_running().await;
    }

    /// Whether every logical node is there, runs its latest settings, and holds no event.
    pub(super) async fn is_all_idle(&self) -> bool {
        let rows = self.operator.lock().await.table().await.unwrap_or_default();
        // A file that has no line yet need not exist.
        let is_idle = |row: &Row| {
            matches!(row.status.state, State::Running | State::Failing) && row.status.lag == 0
        };
        let own = rows.iter().filter(|row| !row.central).count();
        let each = 2 + usize::from(self.settings.agents.has_asides);
        own == each * self.seats[0].site.hosts() && rows.iter().all(is_idle)
    }

    fn usual_flow(&self, seat: &Seat) -> Flow {
        let (site, settings) = (&seat.site, &self.settings);
        settings
            .agents
            .flow(SourceKind::File(log_path(site)), settings.collectors(site))
    }

    async fn set(&self, seat: &Seat, flow: Option<Flow>) -> bool {
        let (agent, mut operator) = (
            format!("agent-{}", seat.site.host()),
            self.operator.lock().await,
        );
        operator
            .set(&agent, NODE, |_| Ok(flow.clone()))
            .await
            .is_ok()
    }

    async fn set_all_running(&self) {
        for seat in self.seats.iter().filter(|_| self.settings.logged > 0.0) {
            while !self.set(seat, Some(self.usual_flow(seat))).await {
                self.seats[0].env.sleep(RETRY).await;
            }
        }
    }

    /// Changes, stops and deletes flows at random. None of that may lose or double an event.
    async fn reconfigure(self: Rc<Self>) {
        let Seat { env, recorder, .. } = &self.seats[0];
        loop {
            env.sleep(Duration::from_nanos(
                env.random_below(LONGEST_REST.as_nanos() as u64),
            ))
            .await;
            if self.is_settling.get() {
                return;
            }
            let seat = &self.seats[env.random_below(self.seats.len() as u64) as usize];
            let mut flow = self.usual_flow(seat);
            flow.linger = Duration::from_millis(env.random_below(100));
            let action =
                ["change", "change", "change", "stop", "delete"][env.random_below(5) as usize];
            flow.stopped = action == "stop";
            let call =
                recorder.invoke("flow", format!("agent-{}/{NODE}", seat.site.host()), action);
            call.complete(
                match self
                    .set(seat, Some(flow).filter(|_| action != "delete"))
                    .await
                {
                    true => Completion::ok(),
                    false => Completion::info("the coordinator did not answer"),
                },
            );
        }
    }

    /// Records each logical node that is not simply running, with its state and its lag.
    async fn watch(self: Rc<Self>) {
        let Seat { env, recorder, .. } = &self.seats[0];
        while !self.is_settling.get() {
            let rows = self.operator.lock().await.table().await.unwrap_or_default();
            for Row {
                agent,
                node,
                status,
                ..
            } in rows
            {
                if status.state != State::Running {
                    let call = recorder.invoke("status", format!("{agent}/{node}"), Value::Nil);
                    let seen = Value::pair(status.state.to_string(), status.lag as i64);
                    call.complete(Completion::ok().value(seen));
                }
            }
            env.sleep(WATCH_PERIOD).await;
        }
    }
}
