//! The workloads of the key-value service, and what their clients share.

mod leaderless;
mod quorums;
mod register;
pub(crate) mod service;
mod set;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use caplab_core::{Evidence, ScenarioError, Seat, Table};
use caplab_history::{Completion, Finding, Text, Value, Witness};
use caplab_kv::{Answer, ClientError, Siblings};
use futures::future::join_all;

pub(crate) use self::{register::Register, set::Set};
use crate::{
    REQUEST_TIMEOUT,
    kv::service::{CLIENT_PORT, Kv},
};

const DIFFERENT: &str = "the replicas' copies differ: ";
const UNUSED_KEY: &[u8] = b"unused";
const MOST_KEYS: usize = 100_000;
/// The keys with these numbers share a leaf of the ring. A few keys never do by chance, and
/// anti-entropy then never needs a second batch for one.
const NEIGHBOURS: [usize; 8] = [1, 467, 3375, 9464, 15963, 20476, 39011, 41571];
/// The pause between two looks at replicas that do not agree yet.
const SETTLING_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Keys {
    all: Arc<[Text]>,
    /// How many of them get the load. Under swarm testing some seeds crowd it all onto one.
    hot: usize,
}

impl Keys {
    fn read(top: &Table, default: usize) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        let count = table.integer("keys", default, 1..=MOST_KEYS)?;
        let may_crowd = count <= NEIGHBOURS.len() && Kv::is_leaderless(top)?;
        let are_neighbours =
            (table.used_if(may_crowd)).vary("neighbour_keys", false, &[false, true])?;
        let number = |it: usize| match are_neighbours && may_crowd {
            true => NEIGHBOURS[it],
            false => it + 1,
        };
        Ok(Self {
            all: (0..count)
                .map(|it| format!("k{}", number(it)).into())
                .collect(),
            hot: table.vary("hot_keys", count, &[1, count])?,
        })
    }
}

/// What one server said of its copy of a key.
type Peeked = Result<Option<Siblings>, ClientError>;

/// How a workload reads a key's siblings.
#[derive(Clone, Copy)]
struct Reading {
    decode: fn(&str, &[Bytes]) -> Value,
    /// Whether the siblings of several replicas, in any order, decode to the key's value too.
    merges: bool,
}

/// One client's way to the servers.
struct Session {
    seat: Seat,
    client: caplab_kv::Client,
    keys: Arc<[Text]>,
    hot_keys: usize,
    /// The keys whose final state this client reads.
    own_keys: Vec<Text>,
    server_names: Vec<Text>,
    settling_time: Duration,
    has_master: bool,
}

impl Session {
    fn all(seats: Vec<Seat>, kv: &Kv, keys: &Keys) -> impl Iterator<Item = Self> {
        let (clients, hot_keys, keys) = (seats.len(), keys.hot, &keys.all);
        seats.into_iter().map(move |seat| {
            let (site, own_keys) = (&seat.site, keys.iter().skip(seat.number).step_by(clients));
            let servers = site.addresses(CLIENT_PORT);
            Self {
                client: caplab_kv::Client::new(&seat.env, servers, site.host() - 1),
                keys: keys.clone(),
                hot_keys,
                own_keys: own_keys.cloned().collect(),
                server_names: (1..=site.hosts())
                    .map(|it| format!("kv-{it}").into())
                    .collect(),
                settling_time: kv.settling_time(),
                has_master: matches!(kv, Kv::Primary { .. }),
                seat,
            }
        })
    }

    fn draw_key(&self) -> usize {
        self.seat.env.random_below(self.hot_keys as u64) as usize
    }

    /// How a command ended, for the history. `served` says so for one that got its answer.
    fn completion<T>(
        &self,
        outcome: Result<Answer<T>, ClientError>,
        served: impl FnOnce(T) -> Completion,
    ) -> Completion {
        match outcome {
            Ok(answer) => served(answer.value).node(self.server_names[answer.server].clone()),
            Err(ClientError::Failed(cause)) => Completion::fail(cause),
            Err(ClientError::Unknown(cause)) => Completion::info(cause),
        }
    }

    /// Reads each replica's own copy of `keys`, without repairing any.
    ///
    /// It waits for the copies to agree, until the settling time is up. What they hold then stands,
    /// for `converges` to judge. It takes two looks in a row: a copy that is being handed over can
    /// slip past one, by leaving the stand-in before that is asked and reaching the owner after.
    async fn read_final_state(&self, keys: &[Text], reading: Reading) {
        let env = &self.seat.env;
        if self.has_master && !keys.is_empty() {
            self.await_master().await;
        }
        let end = env.now() + self.settling_time;
        for key in keys {
            loop {
                let is_last = env.now() >= end;
                let is_promising = is_last || agree(&self.look(key).await);
                if is_promising && self.record_look(key, reading, is_last).await {
                    break;
                }
                env.sleep(SETTLING_PAUSE).await;
            }
        }
    }

    /// Waits until a write goes through. A replica that has restarted applies its log only once a
    /// master says what is committed, so until then all may agree on a state that is long gone.
    async fn await_master(&self) {
        let env = &self.seat.env;
        while (self
            .client
            .delete(UNUSED_KEY, env.now() + REQUEST_TIMEOUT)
            .await)
            .is_err()
        {
            env.sleep(SETTLING_PAUSE).await;
        }
    }

    async fn look(&self, key: &Text) -> Vec<Peeked> {
        let deadline = self.seat.env.now() + REQUEST_TIMEOUT;
        let peek = |server| self.client.peek(server, key.as_bytes(), deadline);
        join_all((0..self.server_names.len()).map(peek)).await
    }

    /// Returns whether the look stands. If not, its reads are recorded as failed.
    async fn record_look(&self, key: &Text, reading: Reading, is_last: bool) -> bool {
        let invoke = |_| self.seat.recorder.invoke("read", key.clone(), ());
        let calls: Vec<_> = self.server_names.iter().map(invoke).collect();
        let copies = self.look(key).await;
        let stands = agree(&copies) || is_last && copies.iter().all(Result::is_ok);
        // No client could read from a replica that is behind, so it must not answer for the service.
        let are_reads = agree(&copies);
        for ((call, copy), name) in calls.into_iter().zip(&copies).zip(&self.server_names) {
            let completion = match copy {
                Ok(Some(copy)) if are_reads => {
                    Completion::ok().value((reading.decode)(key, &copy.values))
                }
                Ok(Some(_)) => Completion::fail("the replicas have not settled"),
                Ok(None) => Completion::fail("it is no replica of this key"),
                Err(error) => Completion::fail(error.to_string()),
            };
            call.complete(completion.node(name.clone()));
        }
        if stands && !are_reads && reading.merges {
            let held = copies.iter().flatten().flatten();
            let values = Vec::from_iter(held.flat_map(|it| it.values.clone()));
            let call = self.seat.recorder.invoke("read", key.clone(), ());
            call.complete(Completion::ok().value((reading.decode)(key, &values)));
        }
        if stands && !are_reads {
            let answers = copies
                .iter()
                .zip(&self.server_names)
                .filter_map(|(copy, name)| {
                    let value = (reading.decode)(key, &copy.as_ref().ok()?.as_ref()?.values);
                    Some(format!("{name} had {value}"))
                });
            let difference = format!("{DIFFERENT}{}", Vec::from_iter(answers).join(", "));
            let call = self.seat.recorder.invoke("read", key.clone(), ());
            call.complete(Completion::fail(difference));
        }
        stands
    }
}

fn agree(copies: &[Peeked]) -> bool {
    let held: Vec<_> = copies.iter().flatten().flatten().collect();
    copies.iter().all(Result::is_ok) && held.windows(2).all(|pair| pair[0] == pair[1])
}

fn converges(evidence: &Evidence<'_>) -> Finding {
    let witness = evidence.history.operations().find_map(|look| {
        let (key, event) = (look.key(), look.last_event());
        let answers = event.error.as_deref()?.strip_prefix(DIFFERENT)?;
        let summary =
            format!("After everything had healed, the copies of {key} differed: {answers}.");
        Some(Witness::new(event.time, summary).with([look]))
    });
    let agreement = || caplab_history::register::converges(evidence.history, evidence.final_phase);
    let finding = Finding::from(witness).and_then(agreement);
    finding.and_then(|| match evidence.finished {
        true => Finding::Held,
        false => Finding::Unknown("not every replica answered the final reads".to_owned()),
    })
}
