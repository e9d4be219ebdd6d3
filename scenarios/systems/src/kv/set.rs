//! `set`: clients add elements to one value by reading it, changing it and writing it back.
//!
//! Each client does the best that its mode allows. With a primary it compares and sets, and tries
//! again if it lost the race. Without one it merges the siblings that it read, and hands their
//! context back if there are version vectors to use it. The value is a bitmap of the elements.
//!
//! Each add carries the whole bitmap, so one that grew for ever would make a run's cost quadratic.
//! After each [`SPAN`] operations the adds move on to fresh keys: from `k1` to `k1+16384`, and so on.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use caplab_core::{
    Client, Invariant, Operation, Outcome, ScenarioError, Seat, Service, Table, Tolerance, Workload,
};
use caplab_env::{Backoff, Instant};
use caplab_faults::Kind;
use caplab_history::{Check, Completion, Text, Value, set};
use caplab_kv::{Answer, ClientError};
use futures::future::LocalBoxFuture;

use super::{Keys, Reading, Session};
use crate::kv::service::Kv;

/// Only invariants look at this key.
const SCRATCH: &[u8] = b"scratch";
/// How many elements one bitmap has room for.
const SPAN: u64 = 1 << 14;
const FIRST_BACKOFF: Duration = Duration::from_millis(4);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

pub(crate) struct Set {
    kv: Kv,
    keys: Keys,
    /// The share of adds beside which [`SCRATCH`] is set or deleted.
    scratch: f64,
}

impl Set {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        Ok(Self {
            kv: Kv::read(top)?,
            keys: Keys::read(top, 1)?,
            scratch: top.table("workload")?.number("scratch", 0.0, 0.0..=1.0)?,
        })
    }
}

impl Workload for Set {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        self.kv.services()
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let (swaps, is_blind) = (
            self.kv.has_compare_and_set(),
            !self.kv.keeps_concurrent_updates(),
        );
        let later_keys = Rc::default();
        let client = |session| -> Rc<dyn Client> {
            Rc::new(SetClient {
                session: Rc::new(session),
                scratch: self.scratch,
                later_keys: Rc::clone(&later_keys),
                swaps,
                is_blind,
            })
        };
        Session::all(seats, &self.kv, &self.keys)
            .map(client)
            .collect()
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let kv = &self.kv;
        vec![
            Invariant::of_history(Check::NoLoss, |it| set::no_loss(it.history))
                .promised(kv.keeps_concurrent_updates() && kv.is_durable(faults)),
            Invariant::of_history(Check::NoPhantom, |it| set::no_phantom(it.history))
                .promised(kv.keeps_strangers_out(faults)),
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
}

fn union(bitmaps: &[Bytes]) -> Vec<u8> {
    let mut all = vec![0; bitmaps.iter().map(Bytes::len).max().unwrap_or(0)];
    for bitmap in bitmaps {
        all.iter_mut()
            .zip(&bitmap[..])
            .for_each(|(byte, more)| *byte |= more);
    }
    all
}

fn with_element(bitmaps: &[Bytes], element: u64) -> Vec<u8> {
    let (mut bitmap, position) = (union(bitmaps), (element / 8) as usize);
    bitmap.resize(bitmap.len().max(position + 1), 0);
    bitmap[position] |= 1 << (element % 8);
    bitmap
}

fn elements(key: &str, bitmaps: &[Bytes]) -> Value {
    let first = key.split_once('+').and_then(|it| it.1.parse().ok());
    let bitmap = union(bitmaps);
    let is_set = |element: &usize| bitmap[element / 8] >> (element % 8) & 1 == 1;
    (0..8 * bitmap.len())
        .filter(is_set)
        .map(|it| first.unwrap_or(0) + it)
        .collect()
}

struct SetClient {
    session: Rc<Session>,
    scratch: f64,
    /// The keys that any client has used in place of each of the first ones.
    later_keys: Rc<RefCell<BTreeMap<Text, BTreeSet<Text>>>>,
    swaps: bool,
    /// The mode has no write that takes account of what the client read.
    is_blind: bool,
}

impl SetClient {
    fn draw_key(&self, element: u64) -> Text {
        let key = self.session.keys[self.session.draw_key()].clone();
        if element < SPAN {
            return key;
        }
        let later = Text::from(format!("{key}+{}", element - element % SPAN));
        let used = &mut self.later_keys.borrow_mut();
        used.entry(key).or_default().insert(later.clone());
        later
    }

    fn own_keys(&self) -> Vec<Text> {
        let (first, later) = (&self.session.own_keys, self.later_keys.borrow());
        let later = first.iter().filter_map(|it| later.get(it)).flatten();
        first.iter().chain(later).cloned().collect()
    }

    fn write_scratch(&self, operation: Operation) {
        let session = self.session.clone();
        self.session.seat.env.spawn(async move {
            let (client, deadline) = (&session.client, operation.deadline);
            let value = operation.number.to_string();
            let outcome = match session.seat.env.random_below(3) {
                0 => (client.set(SCRATCH, value.as_bytes(), deadline).await).map(drop),
                _ => client.delete(SCRATCH, deadline).await.map(drop),
            };
            tracing::trace!("wrote the scratch key: {outcome:?}");
        });
    }

    async fn add(
        &self,
        key: &[u8],
        element: u64,
        deadline: Instant,
    ) -> Result<Answer<()>, ClientError> {
        let (client, env) = (&self.session.client, &self.session.seat.env);
        let mut backoff = Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF);
        loop {
            let read = client.get_siblings(key, deadline).await?.value;
            let value = with_element(&read.values, element % SPAN);
            if self.is_blind {
                return client.set(key, &value, deadline).await;
            }
            if !self.swaps {
                return client.supersede(key, &read.context, &value, deadline).await;
            }
            let expected = read.values.first().map(|it| &it[..]);
            let swap = client
                .compare_and_set(key, expected, &value, deadline)
                .await?;
            if swap.value {
                return Ok(swap.map(drop));
            }
            // At random, or the losers of one race would all meet in the next.
            let pause =
                Duration::from_nanos(env.random_below(backoff.next_pause().as_nanos() as u64));
            if env.now() + pause >= deadline {
                return Err(ClientError::Failed(
                    "other adds kept coming first".to_owned(),
                ));
            }
            env.sleep(pause).await;
        }
    }
}

impl Client for SetClient {
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        let session = &self.session;
        let key = self.draw_key(operation.number);
        if self.scratch > 0.0 && (session.seat.env.random() as f64) < self.scratch * u64::MAX as f64
        {
            self.write_scratch(operation);
        }
        Box::pin(async move {
            let call = session
                .seat
                .recorder
                .invoke("add", key.clone(), operation.number);
            let outcome = self
                .add(key.as_bytes(), operation.number, operation.deadline)
                .await;
            call.complete(session.completion(outcome, |()| Completion::ok()))
        })
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        let reading = Reading {
            decode: elements,
            merges: true,
        };
        Box::pin(async move { (self.session.read_final_state(&self.own_keys(), reading)).await })
    }
}
