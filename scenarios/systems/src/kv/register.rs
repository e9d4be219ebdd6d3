//! `register`: clients read, write, delete and compare-and-set a few keys.
//!
//! Every written value is the number of its operation, so a read names the write that it saw.

mod watch;

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use caplab_core::{
    Client, Evidence, Invariant, Operation, Outcome, ScenarioError, Seat, Service, Table,
    Tolerance, Workload,
};
use caplab_env::{Env, Instant};
use caplab_faults::Kind;
use caplab_history::{
    Check, Completion, Limits, Model, Text, Value, linearizable, register, swaps,
};
use caplab_kv::{Answer, ClientError};
use futures::future::LocalBoxFuture;

use self::watch::Watching;
use super::{Keys, Reading, Session};
use crate::kv::service::{CLIENT_PORT, Kv};

/// The search's limit, beyond what is in proportion to the history.
const SEARCH_STEPS: u64 = 10_000_000;

#[derive(Clone)]
pub(crate) struct Register {
    kv: Kv,
    keys: Keys,
    read_share: f64,
    /// Of the writes.
    delete_share: f64,
    /// Of the writes, in the mode that has compare-and-sets.
    cas_share: f64,
    /// Of the compare-and-sets, those that are made of `WATCH`, `MULTI` and `EXEC`.
    watch_share: f64,
}

impl Register {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        let kv = Kv::read(top)?;
        let swapping = table.used_if(kv.has_compare_and_set());
        Ok(Self {
            kv,
            watch_share: swapping.vary_within("watch_share", 0.0, &[0.5, 1.0], 0.0..=1.0)?,
            keys: Keys::read(top, 4)?,
            read_share: table.number("read_share", 0.5, 0.0..=1.0)?,
            delete_share: table.number("delete_share", 0.05, 0.0..=1.0)?,
            cas_share: table.number("cas_share", 0.3, 0.0..=1.0)?,
        })
    }
}

impl Workload for Register {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        self.kv.services()
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let latest: Rc<[_]> = self.keys.all.iter().map(|_| Cell::new(None)).collect();
        let client = |session| -> Rc<dyn Client> {
            Rc::new(RegisterClient {
                session,
                settings: self.clone(),
                latest: latest.clone(),
                master: Cell::new(None),
            })
        };
        Session::all(seats, &self.kv, &self.keys)
            .map(client)
            .collect()
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let kv = &self.kv;
        let is_fresh = kv.is_durable(faults) && kv.reads_are_fresh(self.delete_share > 0.0);
        let is_final = is_fresh && kv.reads_are_final();
        let is_linearizable = |it: &Evidence<'_>| {
            let steps = SEARCH_STEPS + 100 * it.history.events().len() as u64;
            linearizable(it.history, Model::CasRegister, Limits::steps(steps))
        };
        vec![
            Invariant::of_history(Check::Linearizable, is_linearizable).promised(is_final),
            Invariant::of_history(Check::MonotonicReads, |it| {
                register::monotonic_reads(it.history)
            })
            .promised(is_final),
            Invariant::of_history(Check::ReadYourWrites, |it| {
                register::read_your_writes(it.history)
            })
            .promised(is_fresh),
            Invariant::of_history(Check::Converges, super::converges)
                .promised(kv.converges(faults)),
        ]
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        self.kv.tolerance(hosts)
    }

    fn operation_steps(&self) -> u32 {
        self.kv.write_steps()
    }

    fn settling_time(&self) -> Duration {
        self.kv.settling_time()
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let staleness = register::staleness(evidence.history);
        vec![("staleness", serde_json::json!(staleness))]
    }
}

struct RegisterClient {
    session: Session,
    settings: Register,
    /// Each key's last acknowledged write by any client, so that most swaps expect the right value.
    latest: Rc<[Cell<Option<u64>>]>,
    /// The server that took this client's last write.
    master: Cell<Option<usize>>,
}

/// Bytes that are no number stay text, and so show as a value that nobody wrote.
fn decode(value: &Bytes) -> Value {
    let text = String::from_utf8_lossy(value);
    text.parse::<u64>()
        .map_or_else(|_| Value::from(&*text), Value::from)
}

/// A number from 0 to 1.
fn draw_share(env: &Env) -> f64 {
    env.random() as f64 / 2f64.powi(64)
}

impl RegisterClient {
    async fn read(&self, key: &Text, deadline: Instant) -> Outcome {
        let Session { seat, client, .. } = &self.session;
        let call = seat.recorder.invoke("read", key.clone(), ());
        let outcome = client.get(key.as_bytes(), deadline).await;
        let served = |value: Option<Bytes>| Completion::ok().value(value.as_ref().map(decode));
        call.complete(self.session.completion(outcome, served))
    }

    /// Writes `value`, or deletes the key.
    async fn write(&self, position: usize, value: Option<u64>, deadline: Instant) -> Outcome {
        let (session, key) = (&self.session, &self.session.keys[position]);
        let call = session.seat.recorder.invoke("write", key.clone(), value);
        let served = || {
            self.latest[position].set(value);
            Completion::ok()
        };
        let (client, key) = (&session.client, key.as_bytes());
        call.complete(match value.map(|it| it.to_string()) {
            Some(text) => {
                let outcome = client.set(key, text.as_bytes(), deadline).await;
                self.master.set(outcome.as_ref().ok().map(|it| it.server));
                session.completion(outcome, |()| served())
            }
            None => session.completion(client.delete(key, deadline).await, |_| served()),
        })
    }

    async fn swap(&self, position: usize, value: u64, deadline: Instant) -> Outcome {
        let (session, key) = (&self.session, &self.session.keys[position]);
        if let Some((server, watching)) = self.watch(key, deadline).await {
            let argument = Value::pair(watching.value(), value);
            let call = session.seat.recorder.invoke("cas", key.clone(), argument);
            let outcome = watching.set(key, value, deadline).await;
            let outcome = outcome.map(|value| Answer { value, server });
            return self.complete_swap(position, value, outcome, |it| call.complete(it));
        }
        let expected = self.latest[position].get();
        let argument = Value::pair(expected, value);
        let call = session.seat.recorder.invoke("cas", key.clone(), argument);
        let (old, new) = (expected.map(|it| it.to_string()), value.to_string());
        let (key, old) = (key.as_bytes(), old.as_ref().map(String::as_bytes));
        let outcome = session
            .client
            .compare_and_set(key, old, new.as_bytes(), deadline)
            .await;
        self.complete_swap(position, value, outcome, |it| call.complete(it))
    }

    /// Watches and reads `key` at the master, if this swap is to be made so and the master answers.
    async fn watch(&self, key: &Text, deadline: Instant) -> Option<(usize, Watching)> {
        let (Seat { env, site, .. }, share) = (&self.session.seat, self.settings.watch_share);
        let server = self
            .master
            .get()
            .filter(|_| share > 0.0 && draw_share(env) < share)?;
        let address = site.address(server + 1, CLIENT_PORT);
        Some((server, Watching::begin(env, &address, key, deadline).await?))
    }

    fn complete_swap(
        &self,
        position: usize,
        value: u64,
        outcome: Result<Answer<bool>, ClientError>,
        record: impl FnOnce(Completion) -> Outcome,
    ) -> Outcome {
        let was_served = outcome.is_ok();
        self.master.set(outcome.as_ref().ok().map(|it| it.server));
        let recorded = record(self.session.completion(outcome, |has_swapped| {
            if !has_swapped {
                return Completion::fail(swaps::MISMATCH);
            }
            self.latest[position].set(Some(value));
            Completion::ok()
        }));
        if was_served { Outcome::Ok } else { recorded }
    }
}

impl Client for RegisterClient {
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        let Operation {
            number,
            deadline,
            is_probe,
            ..
        } = operation;
        // The same draws in every mode, so that a comparison gives each the same load.
        let (position, env) = (self.session.draw_key(), &self.session.seat.env);
        let [first, second] = [(); 2].map(|()| draw_share(env));
        let Register {
            kv,
            read_share,
            delete_share,
            cas_share,
            ..
        } = &self.settings;
        if is_probe {
            Box::pin(self.write(position, Some(number), deadline))
        } else if first < *read_share {
            Box::pin(self.read(&self.session.keys[position], deadline))
        } else if second < *delete_share {
            Box::pin(self.write(position, None, deadline))
        } else if second >= 1.0 - cas_share && kv.has_compare_and_set() {
            Box::pin(self.swap(position, number, deadline))
        } else {
            Box::pin(self.write(position, Some(number), deadline))
        }
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        let decode = |_: &str, siblings: &[Bytes]| siblings.last().map(decode).into();
        Box::pin(self.session.read_final_state(
            &self.session.own_keys,
            Reading {
                decode,
                merges: false,
            },
        ))
    }
}
