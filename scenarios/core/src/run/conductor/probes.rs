//! The writes that show whether clients are served again.

use std::{cell::RefCell, pin::pin, time::Duration};

use caplab_env::Probe;
use futures::future::{join_all, select};

use super::Conductor;
use crate::{Operation, Outcome, Seat, run::load::GRACE, scenario::USUAL_RECOVERY};

/// How long a probe may take before another is sent, which may find another server.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// So many probes fit into a short recovery time.
const FEWEST_PROBES: u32 = 8;
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// More clients than this could keep a slow system busy with probes that they have given up.
const CROWD: usize = 10;

static WRITE_GIVEN_UP: Probe = Probe::new(
    "runner.write-given-up",
    "gave up a write after the faults, unanswered",
);
static SLOW_WRITE: Probe = Probe::new(
    "runner.slow-write",
    "was served after the faults, but later than the load's timeout allows",
);

/// The runner's own rare paths.
pub(crate) static PROBES: &[&Probe] = &[&WRITE_GIVEN_UP, &SLOW_WRITE];

impl Conductor<'_> {
    /// Waits until a write succeeds for each client that is not beside a `broken` host.
    pub(super) async fn await_service(&self, broken: &[usize], since: &str) -> bool {
        let healthy = self
            .seats
            .iter()
            .filter(|it| !broken.contains(&it.site.host()));
        let unserved = RefCell::new(Vec::from_iter(healthy.clone().map(|it| it.number)));
        let probe = async |seat: &Seat| {
            self.await_write(seat, || unserved.borrow().len()).await;
            unserved.borrow_mut().retain(|it| *it != seat.number);
        };
        let all = join_all(healthy.map(probe));
        let served = self.env.timeout(self.waits.recovery, all).await.is_ok();
        if let Some(client) = unserved.borrow().first() {
            let mut what = format!("client {client} had not been served");
            let topology = self.monitor.topology();
            what += &match topology.has_nodes() && self.scenario.led_services().is_empty() {
                true => format!(
                    " by {}",
                    topology.host_name(self.seats[*client].site.host())
                ),
                false => format!(" ({})", self.roles(topology.places())),
            };
            self.stall(
                since,
                &(what + &self.last_error(*client).unwrap_or_default()),
            );
        }
        served
    }

    /// A sentence, without its end, on the last of a client's operations that ended in an error.
    pub(super) fn last_error(&self, client: usize) -> Option<String> {
        self.recorder.write(|history, _| {
            let own = history
                .events()
                .iter()
                .filter(|it| it.client == Some(client as u32));
            let (f, error) = own.rev().find_map(|it| Some((&it.f, it.error.as_ref()?)))?;
            Some(format!(
                ". Its last `{f}` ended: {}",
                error.trim_end_matches('.')
            ))
        })?
    }

    /// A probe that waits for a dead server must be given up, and one that a slow system is working
    /// on must not. Nothing tells the two apart, so brief probes are soon joined by a patient one.
    async fn await_write(&self, seat: &Seat, unserved: impl Fn() -> usize) {
        let share = self.waits.recovery / FEWEST_PROBES;
        let timeout = PROBE_TIMEOUT.min(share);
        // Through a long outage, probes at the usual pace would pile up.
        let start = self.env.now();
        let rest = |pause: Duration| {
            let overtime = (self.env.now() - start).saturating_sub(USUAL_RECOVERY);
            self.env.sleep(pause + overtime / FEWEST_PROBES)
        };
        let brief = async {
            while self.probe(seat, timeout).await != Outcome::Ok {
                let pause = if unserved() > CROWD {
                    share
                } else {
                    PROBE_PAUSE.min(share)
                };
                rest(pause).await;
            }
        };
        let patient = async {
            self.env.sleep(timeout).await;
            while self.probe(seat, self.waits.recovery).await != Outcome::Ok {
                rest(PROBE_PAUSE).await;
            }
        };
        select(pin!(brief), pin!(patient)).await;
    }

    async fn probe(&self, seat: &Seat, timeout: Duration) -> Outcome {
        self.last_number.update(|it| it + 1);
        let start = seat.env.now();
        let operation = self.clients[seat.number].operation(Operation {
            number: self.last_number.get(),
            deadline: start + timeout,
            is_probe: true,
        });
        let outcome = self.env.timeout(timeout + GRACE, operation).await;
        let (outcome, taken) = (outcome.unwrap_or(Outcome::Unknown), seat.env.now() - start);
        match outcome {
            Outcome::Ok if taken > seat.timeout => seat.env.instruments().probe(&SLOW_WRITE),
            Outcome::Unknown if taken >= timeout => seat.env.instruments().probe(&WRITE_GIVEN_UP),
            _ => {}
        }
        outcome
    }
}
