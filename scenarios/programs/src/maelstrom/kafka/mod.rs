//! `kafka`: append-only logs, which clients send to and poll from offsets that they keep themselves.
//!
//! A client follows a few logs. Now and then it is assigned others, and asks for their committed
//! offsets to know where to begin. After a poll that got records, it commits the last of each log.

mod offsets;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use caplab_core::{Evidence, Invariant, Operation, ScenarioError, Seat, Table};
use caplab_env::{Env, Instant};
use caplab_history::{
    Check, Finding, Value,
    stream::{self, polls},
};
use futures::future::LocalBoxFuture;
use serde_json::json;

use self::offsets::{Offsets, highest, list, pairs, raise, records, with_offsets};
use super::{
    Answer, Audience, Caller, Load, Reply, Request, Rules,
    body::{self, Body},
    finals::{self, Finals},
    keys::Keys,
};

pub(super) const COMMIT: &str = "commit_offsets";
const LIST: &str = "list_committed_offsets";

/// One operation in so many is an assignment.
const ASSIGNMENT_ODDS: u64 = 64;
/// A consumer forgets its offsets, as if it had crashed, after a random time up to this.
const LONGEST_LIFE_MS: u64 = 60_000;
/// How long the final polls of a node go on without getting further.
const LONGEST_STALL: Duration = Duration::from_secs(10);
/// A node may pass a reply on to another, and Maelstrom's Go library reads lines of 64 KiB at most.
const LOGS_IN_A_FINAL_POLL: usize = 32;
/// The pause after a final poll that got no further.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Kafka {
    keys: Keys,
    finals: Finals,
}

impl Kafka {
    pub(super) fn read(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        let (keys, finals) = (Keys::read(top)?, Finals::read(top, audience)?);
        Ok(Self { keys, finals })
    }
}

impl Rules for Kafka {
    fn load(&self) -> Rc<dyn Load> {
        let state = RefCell::new(State {
            keys: self.keys.clone(),
            consumers: BTreeMap::new(),
            sent: Offsets::new(),
            polled: Offsets::new(),
        });
        Rc::new(Logs {
            finals: self.finals,
            state,
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        let finals = self.finals;
        let no_loss = move |it: &Evidence<'_>| {
            let delivered = || match it.finished {
                true => polls::all_are_delivered(it.history, &Vec::from_iter(finals::served(it))),
                false => Finding::Held,
            };
            (polls::no_lost_writes(it.history).and_then(delivered))
                .and_then(|| finals.are_complete(it))
        };
        let in_order = |it: &Evidence<'_>| {
            polls::sends_in_order(it.history).and_then(|| polls::polls_in_order(it.history))
        };
        vec![
            Invariant::of_history("unique-offsets", |it| {
                stream::one_value_at_each_offset(it.history)
            })
            .demands("No offset of a log holds two records"),
            Invariant::of_history(Check::NoLoss, no_loss),
            Invariant::of_history(Check::NoPhantom, |it| stream::no_phantom(it.history)),
            Invariant::of_history(Check::NoDuplicates, |it| stream::no_duplicates(it.history))
                .demands("No record is at two offsets"),
            Invariant::of_history(Check::InOrder, in_order)
                .demands("A client's sends and polls only go forward, and polls skip nothing"),
        ]
    }

    fn is_probed(&self) -> bool {
        self.finals.audience == Audience::Clients
    }

    fn settling_time(&self) -> Duration {
        self.finals.settling_time + LONGEST_STALL
    }
}

struct Logs {
    finals: Finals,
    state: RefCell<State>,
}

struct State {
    keys: Keys,
    /// By the number of their client.
    consumers: BTreeMap<usize, Consumer>,
    /// The highest offsets that any client has had acknowledged, and that any has polled.
    sent: Offsets,
    polled: Offsets,
}

struct Consumer {
    /// What it polls next.
    next: Offsets,
    crash: Instant,
}

impl State {
    fn consumer(&mut self, Seat { env, number, .. }: &Seat) -> &mut Consumer {
        self.consumers.entry(*number).or_insert_with(|| Consumer {
            next: Offsets::new(),
            crash: env.now() + Duration::from_millis(env.random_below(LONGEST_LIFE_MS)),
        })
    }

    /// One log, and one time in three also those with records that nobody has polled.
    fn assign(&self, env: &Env) -> Request {
        let mut keys = vec![self.keys.pick(env).to_string()];
        if env.random_below(3) == 0 {
            let unseen =
                (self.sent.iter()).filter(|(key, sent)| self.polled.get(*key) < Some(sent));
            keys.extend(unseen.map(|it| it.0.clone()));
        }
        keys.sort();
        keys.dedup();
        list(&keys)
    }

    fn assigned(&mut self, seat: &Seat, request: &Request, body: &Body) -> Result<Answer, String> {
        let committed: Offsets = body.field("offsets", r#"like {"key": 3}"#, |it| {
            let entries = body::entries(it)?.filter(|it| !it.1.is_null());
            entries
                .map(|(key, it)| Some((key.clone(), body::integer(it)?)))
                .collect()
        })?;
        let next = &mut self.consumer(seat).next;
        let keys = request.argument.as_list().unwrap_or_default().iter();
        let start = |key: &str| {
            next.get(key)
                .or(committed.get(key))
                .map_or(0, |it| 0.max(*it))
        };
        *next = (keys
            .filter_map(Value::as_text)
            .map(|it| (it.to_owned(), start(it))))
        .collect();
        Ok(Answer::Done(Some(pairs(&committed))))
    }

    fn polled(&mut self, seat: &Seat, body: &Body) -> Result<Answer, String> {
        let records = body.field("msgs", r#"like {"key": [[offset, msg], …]}"#, records)?;
        let highest = highest(&records);
        for (key, &offset) in &highest {
            raise(&mut self.polled, key, offset);
            raise(&mut self.consumer(seat).next, key, offset.saturating_add(1));
        }
        Ok(match highest.is_empty() {
            true => Answer::Done(Some(records)),
            false => Answer::Continued(records, with_offsets(COMMIT, &highest)),
        })
    }
}

impl Logs {
    /// Polls every log of `host` from its start to its last acknowledged record, a few at a time.
    async fn drain(&self, caller: &Caller, host: usize, longest_stall: Duration) {
        let (env, ends) = (&caller.seat().env, self.state.borrow().sent.clone());
        let mut unread = Offsets::from_iter(ends.keys().map(|it| (it.clone(), 0)));
        let mut last_progress = env.now();
        loop {
            let mut is_further = false;
            for logs in Vec::from_iter(unread.clone()).chunks(LOGS_IN_A_FINAL_POLL) {
                let poll = with_offsets("poll", &logs.iter().cloned().collect());
                for (key, offset) in highest(&caller.insist(Some(host), poll).await) {
                    is_further |= unread.contains_key(&key)
                        && raise(&mut unread, &key, offset.saturating_add(1));
                }
            }
            unread.retain(|key, next| *next <= ends[key]);
            if unread.is_empty() || (!is_further && env.now() >= last_progress + longest_stall) {
                return;
            } else if is_further {
                last_progress = env.now();
            } else {
                env.sleep(PAUSE).await;
            }
        }
    }
}

impl Load for Logs {
    fn request(&self, seat: &Seat, operation: Operation) -> Request {
        let (env, state) = (&seat.env, &mut *self.state.borrow_mut());
        if !operation.is_probe {
            if env.now() >= state.consumer(seat).crash {
                state.consumers.remove(&seat.number);
            }
            if env.random_below(ASSIGNMENT_ODDS) == 0 {
                return state.assign(env);
            } else if env.random_below(2) == 0 {
                return match &state.consumer(seat).next {
                    next if next.is_empty() => state.assign(env),
                    next => with_offsets("poll", next),
                };
            }
        }
        let (key, msg) = (
            state.keys.pick_for_write(env).0.to_string(),
            operation.number,
        );
        let request = Request::new("send", msg, json!({"type": "send", "key": key, "msg": msg}));
        Request {
            key: key.into(),
            ..request
        }
    }

    fn greeting(&self) -> Request {
        list(&["0".to_owned()])
    }

    fn understand(&self, seat: &Seat, request: &Request, reply: Reply) -> Result<Answer, String> {
        let state = &mut *self.state.borrow_mut();
        match (request.f, reply) {
            ("send", Reply::Ok(body)) => {
                let offset = body.integer("offset")?;
                raise(
                    &mut state.sent,
                    request.key.as_text().unwrap_or_default(),
                    offset,
                );
                Ok(Answer::Done(Some(Value::pair(
                    offset,
                    request.argument.clone(),
                ))))
            }
            ("poll", Reply::Ok(body)) => state.polled(seat, &body),
            (LIST, Reply::Ok(body)) => state.assigned(seat, request, &body),
            (_, Reply::Ok(_)) => Ok(Answer::Done(None)),
            (_, Reply::Error(error)) => Ok(Answer::Unserved(error)),
        }
    }

    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {
            let (wait, longest_stall) = match self.finals.audience {
                Audience::Nodes => (self.finals.settling_time, LONGEST_STALL),
                Audience::Clients => (Duration::ZERO, self.finals.settling_time),
            };
            caller.seat().env.sleep(wait).await;
            for host in caller.hosts() {
                self.drain(caller, host, longest_stall).await;
            }
        })
    }
}
