//! One client of the `znode` workload.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use caplab_coordinator::{
    client::Event,
    wire::{ANY_VERSION, CreateMode, ErrorCode, Request, Response},
};
use caplab_core::{Call, Client, Operation, Outcome, Seat};
use caplab_history::{Completion, Value};
use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    Znode,
    rambler::{Rambler, YARD},
};
use crate::coordinator::session::{Reply, Session};

const REGISTER_PREFIX: &str = "/register-";
const ITEMS: &str = "/items";
/// A node that clients create and delete at random.
const FLAG: &str = "/flag";
/// How many ephemeral nodes a client keeps.
const MEMBERS: usize = 3;

/// What a client has learnt.
#[derive(Default)]
struct Knowledge {
    /// The latest version of each register, and its value then.
    registers: Vec<(i32, Value)>,
    /// The ephemeral nodes that this session certainly has, oldest first.
    members: VecDeque<u64>,
}

impl Knowledge {
    fn learn(&mut self, register: usize, version: i32, value: Value) {
        self.registers[register] = (version, value);
    }
}

pub(super) struct ZnodeClient {
    seat: Seat,
    session: Rc<Session>,
    knowledge: Rc<RefCell<Knowledge>>,
    tick_time: Duration,
    /// The parent of its ephemeral nodes.
    home: String,
    /// In a thousand operations, how many follow a move or an end of the session.
    churn: u64,
    extra_requests: u64,
}

fn path(register: usize) -> String {
    [REGISTER_PREFIX, &register.to_string()].concat()
}

/// Values and names are operations' numbers. A register starts empty, which reads as nil.
fn number(text: &str) -> Value {
    match text.parse::<i64>() {
        _ if text.is_empty() => Value::Nil,
        Ok(number) => number.into(),
        Err(_) => text.into(),
    }
}

fn names(reply: &Reply) -> Value {
    match &reply.outcome {
        Ok(Response::Children(names, _)) => names.iter().map(|name| number(name)).collect(),
        _ => Value::Nil,
    }
}

/// A write that loses to another has still been served.
fn settle(call: Call, reply: &Reply) -> Outcome {
    let outcome = call.complete(reply.completion());
    if reply.refusal() == Some(ErrorCode::BadVersion) {
        Outcome::Ok
    } else {
        outcome
    }
}

impl ZnodeClient {
    pub(super) fn new(workload: &Znode, seat: Seat) -> Self {
        let registers = vec![(0, Value::Nil); workload.registers];
        let knowledge = Rc::new(RefCell::new(Knowledge {
            registers,
            ..Knowledge::default()
        }));
        let (recorder, shared) = (seat.recorder.clone(), knowledge.clone());
        let listener = move |event: &Event| {
            let (f, key) = match event {
                Event::Watch(_, path) if !path.starts_with(YARD) => {
                    ("notified", number(path.trim_start_matches(REGISTER_PREFIX)))
                }
                Event::Expired => {
                    shared.borrow_mut().members.clear();
                    ("new-session", Value::Nil)
                }
                _ => return,
            };
            recorder.invoke(f, key, ()).complete(Completion::ok());
        };
        Self {
            session: Session::start(&seat, workload.session_timeout, listener),
            knowledge,
            tick_time: workload.coordinator.tick_time,
            home: format!("/members-{}", seat.number),
            churn: workload.churn,
            extra_requests: workload.extra_requests,
            seat,
        }
    }

    fn read(&self, f: &'static str, register: usize) -> LocalBoxFuture<'static, Outcome> {
        let (call, knowledge) = (
            self.seat.recorder.invoke(f, register, ()),
            self.knowledge.clone(),
        );
        let synced = (f == "read").then(|| Rc::new(Cell::new(false)));
        if let Some(synced) = synced.clone() {
            drop(self.session.send(
                Request::Sync {
                    path: path(register),
                },
                move |reply| synced.set(reply.outcome.is_ok()),
            ));
        }
        let request = Request::GetData {
            path: path(register),
            watch: f == "watch",
        };
        let finish = move |reply: Reply| match &reply.outcome {
            Ok(Response::Data(data, stat)) if synced.is_none_or(|it| it.get()) => {
                let value = number(&String::from_utf8_lossy(
                    data.as_deref().unwrap_or_default(),
                ));
                knowledge
                    .borrow_mut()
                    .learn(register, stat.version, value.clone());
                call.complete(reply.completion().value(value))
            }
            Ok(_) => call.complete(Completion::fail("the sync failed")),
            Err(_) => call.complete(reply.completion()),
        };
        self.session.send(request, finish).boxed_local()
    }

    fn write(
        &self,
        register: usize,
        value: u64,
        versioned: bool,
    ) -> LocalBoxFuture<'static, Outcome> {
        let (version, known) = self.knowledge.borrow().registers[register].clone();
        let (call, version) = match versioned {
            true => (
                self.seat
                    .recorder
                    .invoke("cas", register, Value::pair(known, value)),
                version,
            ),
            false => (
                self.seat.recorder.invoke("write", register, value),
                ANY_VERSION,
            ),
        };
        let knowledge = self.knowledge.clone();
        let finish = move |reply: Reply| {
            if let Ok(Response::Stat(stat)) = reply.outcome {
                knowledge
                    .borrow_mut()
                    .learn(register, stat.version, value.into());
            }
            settle(call, &reply)
        };
        self.session
            .send(
                Request::set_data(path(register), value.to_string(), version),
                finish,
            )
            .boxed_local()
    }

    /// The create comes first, so that a lost race has something to undo.
    fn multi(&self, register: usize, value: u64) -> LocalBoxFuture<'static, Outcome> {
        let (version, known) = self.knowledge.borrow().registers[register].clone();
        let add = self.seat.recorder.invoke("add", ITEMS, value);
        let cas = self
            .seat
            .recorder
            .invoke("cas", register, Value::pair(known, value));
        let parts = vec![
            Request::create(format!("{ITEMS}/{value}"), "", CreateMode::Persistent),
            Request::Check {
                path: path(register),
                version,
            },
            Request::set_data(path(register), value.to_string(), ANY_VERSION),
        ];
        let finish = move |reply: Reply| {
            add.complete(reply.completion());
            settle(cas, &reply)
        };
        self.session
            .send(Request::Multi(parts), finish)
            .boxed_local()
    }

    /// Creates an ephemeral node, or with enough of them, checks or deletes the oldest.
    fn membership(&self, number: u64) -> LocalBoxFuture<'static, Outcome> {
        let (recorder, knowledge) = (&self.seat.recorder, self.knowledge.clone());
        let members = &mut self.knowledge.borrow_mut().members;
        let path = |member| format!("{}/{member}", self.home);
        match members
            .front()
            .copied()
            .filter(|_| members.len() >= MEMBERS)
        {
            None => {
                let call = recorder.invoke("join", number, ());
                let finish = move |reply: Reply| {
                    knowledge
                        .borrow_mut()
                        .members
                        .extend(reply.outcome.is_ok().then_some(number));
                    call.complete(reply.completion())
                };
                self.session
                    .send(
                        Request::create(path(number), "", CreateMode::Ephemeral),
                        finish,
                    )
                    .boxed_local()
            }
            Some(oldest) if self.seat.env.random_below(3) == 0 => {
                let call = recorder.invoke("find", oldest, ());
                let finish = move |reply: Reply| match reply.refusal() {
                    Some(ErrorCode::NoNode) => call.complete(Completion::ok().value(false)),
                    _ => call.complete(
                        reply
                            .completion()
                            .value(reply.outcome.is_ok().then_some(true)),
                    ),
                };
                self.session
                    .send(
                        Request::Exists {
                            path: path(oldest),
                            watch: false,
                        },
                        finish,
                    )
                    .boxed_local()
            }
            Some(oldest) => {
                members.pop_front();
                let call = recorder.invoke("leave", oldest, ());
                let request = Request::Delete {
                    path: path(oldest),
                    version: ANY_VERSION,
                };
                self.session
                    .send(request, move |reply| call.complete(reply.completion()))
                    .boxed_local()
            }
        }
    }

    fn churn(&self) {
        let (env, session) = (self.seat.env.clone(), self.session.clone());
        match env.random_below(6) {
            0 => session.move_on(),
            1 => session.abandon(),
            2 => drop(session.send(Request::Close, drop)),
            // The operation leaves first, and races the session, or its end, to the leader.
            choice => drop(self.seat.env.spawn(async move {
                env.sleep(Duration::from_micros(1)).await;
                session.move_on();
                if choice > 3 {
                    session.call(Request::Close).await;
                }
            })),
        }
    }

    /// Sends requests that are no part of the load.
    fn ramble(&self) {
        let env = &self.seat.env;
        for _ in 0..env.random_below(2 * self.extra_requests + 1) {
            let send = |request| drop(self.session.send(request, drop));
            match env.random_below(32) {
                0..2 => self.look(ITEMS),
                2..6 => self.look(FLAG),
                6 => send(Request::create(FLAG, "", CreateMode::Persistent)),
                7 => send(Request::Delete {
                    path: FLAG.to_owned(),
                    version: ANY_VERSION,
                }),
                _ => send(Rambler(env).request()),
            }
        }
    }

    /// Reads the zxid of the last change to the set's children, or to the flag. These watches are
    /// judged from the history, so that the client's own part in keeping them is covered.
    fn look(&self, node: &'static str) {
        let (path, watch) = (node.to_owned(), self.seat.env.random_below(2) == 0);
        let request = match node {
            ITEMS if watch => Request::GetChildren {
                path,
                watch,
                with_stat: true,
            },
            _ => Request::Exists { path, watch },
        };
        let f = if watch { "watch-node" } else { "look" };
        let call = self.seat.recorder.invoke(f, node, ());
        let finish = move |reply: Reply| match reply.outcome {
            Ok(Response::Children(_, Some(stat)) | Response::Stat(stat)) => {
                call.complete(reply.completion().value(stat.children_zxid))
            }
            _ if node == FLAG && reply.refusal() == Some(ErrorCode::NoNode) => {
                call.complete(Completion::ok())
            }
            _ => call.complete(reply.completion()),
        };
        drop(self.session.send(request, finish));
    }

    /// Leaves a session that is due to expire just as the faults heal.
    fn abandon_near_the_end(&self) {
        let (env, session) = (self.seat.env.clone(), self.session.clone());
        let early = Duration::from_nanos(env.random_below(session.timeout().as_nanos() as u64));
        let wait = self.seat.duration.saturating_sub(early);
        self.seat.env.spawn(async move {
            env.sleep(wait).await;
            session.abandon();
        });
    }

    /// The children of `path`, as of some moment after this call.
    async fn list(&self, path: &str) -> Reply {
        self.session
            .insist(Request::Sync { path: path.into() }, None)
            .await;
        self.session
            .insist(
                Request::GetChildren {
                    path: path.into(),
                    watch: false,
                    with_stat: false,
                },
                None,
            )
            .await
    }
}

impl Client for ZnodeClient {
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let registers = self.knowledge.borrow().registers.len();
            let paths = (0..registers)
                .map(path)
                .chain([ITEMS.to_owned(), self.home.clone()])
                .chain((self.extra_requests > 0).then(|| YARD.to_owned()));
            futures::future::join_all(paths.map(async |path| self.session.ensure(&path).await))
                .await;
            if self.churn > 0 {
                self.abandon_near_the_end();
            }
        })
    }

    fn operation(
        &self,
        Operation {
            number, is_probe, ..
        }: Operation,
    ) -> LocalBoxFuture<'_, Outcome> {
        let env = &self.seat.env;
        let register = env.random_below(self.knowledge.borrow().registers.len() as u64) as usize;
        if is_probe {
            return self.write(register, number, false);
        }
        if env.random_below(1_000) < self.churn {
            self.churn();
        }
        if self.extra_requests > 0 {
            self.ramble();
        }
        match env.random_below(20) {
            0..3 => self.write(register, number, false),
            3..6 => self.write(register, number, true),
            6..9 => self.multi(register, number),
            9..13 => self.membership(number),
            13..15 => self.read("read", register),
            15..17 => self.read("watch", register),
            _ => self.read("local-read", register),
        }
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let (env, recorder) = (&self.seat.env, &self.seat.recorder);
            let registers = self.knowledge.borrow().registers.len();
            for register in 0..registers {
                while self.read("read", register).await != Outcome::Ok {
                    env.sleep(self.tick_time).await;
                }
            }
            if self.seat.number == 0 {
                let call = recorder.invoke("list", ITEMS, ());
                let items = self.list(ITEMS).await;
                call.complete(items.completion().value(names(&items)));
            }

            // Twice what the ensemble needs to expire a session that was abandoned just now.
            let patience = 2 * (self.session.timeout() + self.tick_time);
            self.session.insist(Request::Close, None).await;
            let (call, closed) = (recorder.invoke("leftovers", (), ()), env.now());
            loop {
                let asked = env.now();
                let members = self.list(&self.home).await;
                // A new leader gives every session its whole timeout again.
                let is_late = asked >= closed.max(self.session.connected_at()) + patience;
                if is_late || names(&members).as_list().is_some_and(<[_]>::is_empty) {
                    call.complete(members.completion().value(names(&members)));
                    return;
                }
                env.sleep(self.tick_time).await;
            }
        })
    }
}
