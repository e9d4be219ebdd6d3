//! Connects a [`Node`] to its disk, its clock, its peers and its clients.

use std::{
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use caplab_env::{self as env, Env, Instant, Reactor, Role};
use caplab_journal::{Journal, identity::ClusterId};
use futures::future::LocalBoxFuture;

use super::{
    Config, admission,
    directory::{self, LOSS_NOTICE, save},
    membership::{Mark, Membership},
    mesh::{Event, Mesh},
    node::Node,
    reports::{Report, place},
    source::{REMINDER, Source, UPKEEP, listen_for_clients},
    table::Change,
};
use crate::{
    Error,
    front::Front,
    instruments::{COMPACTED, REFILLED},
};

/// With this much waiting to be written, the node takes on no more.
const MAX_UNWRITTEN_BYTES: usize = 32 << 20;

/// A mark on its way to the disk.
type Marking = Pin<Box<dyn Future<Output = Result<Mark, Error>>>>;

/// Runs a node until its disk fails, or its directory turns out to be another cluster's.
pub fn run(env: Env, config: Config) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(drive(env, config))
}

async fn drive(env: Env, config: Config) -> Result<(), Error> {
    config.validate()?;
    let config = Rc::new(config);
    env.instruments().state(|| Report::Starting);
    let (mark, has_moved) = directory::inspect(&env, &config).await?;
    let membership = Membership::new(config.clone(), mark, has_moved);
    let mut reactor = Reactor::new(&env);
    let mut mesh = Mesh::new(
        &env,
        reactor.sockets(Source::Peers),
        config.clone(),
        membership,
    )?;
    let front = admission::wait(&env, &config, &mut mesh, &mut reactor).await?;
    let mut opened = directory::open(&env, &config).await?;
    opened.table.report_to(env.instruments());
    env.instruments().state(|| Report::Opened);

    let (durable, now) = (opened.journal.durable(), env.now());
    let mut node = Node::new(
        config.clone(),
        env.instruments(),
        opened.table,
        durable,
        mesh.incarnation,
    );
    node.replica.may_lack_writes = opened.has_loss_notice;
    // An identity with no journal beside it: the node was a member before, and has lost its data.
    if mark.agreed().is_some() && !opened.had_data {
        node.replica.table.change(Change::Damage);
    }
    (mesh.now, mesh.is_refilling) = (now, !node.replica.is_whole());
    let own = &mut mesh.membership.own;
    (own.is_open, own.has_moved) = (true, false);
    mesh.membership.set_mark(mark);
    mesh.announce(reactor.sockets(Source::Peers));
    if mark.agreed().is_some() {
        node.handle_agreement();
    }
    let mut driver = Driver {
        node,
        mesh,
        front: front.map_or_else(|| listen_for_clients(&mut reactor, &config), Ok)?,
        journal_waker: reactor.waker(Source::Journal),
        marking_waker: reactor.waker(Source::Marking),
        reactor,
        marking: None,
        next_upkeep: now,
        next_tick: now + config.anti_entropy,
        next_reminder: now + REMINDER,
        role: None,
        had_data: opened.had_data,
        is_damaged: opened.is_damaged,
        has_reported_loss: false,
        journal: opened.journal,
        config,
        env,
    };
    poll_fn(|context| driver.poll(context)).await
}

struct Driver {
    env: Env,
    config: Rc<Config>,
    node: Node,
    journal: Journal,
    mesh: Mesh,
    front: Front,
    reactor: Reactor<Source>,
    journal_waker: Waker,
    marking_waker: Waker,
    marking: Option<Marking>,
    next_upkeep: Instant,
    next_tick: Instant,
    next_reminder: Instant,
    role: Option<Role>,
    had_data: bool,
    is_damaged: bool,
    has_reported_loss: bool,
}

impl Driver {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            ready!(self.reactor.poll_round(context));
            self.mesh.now = self.reactor.now();
            (self.node).set_time(self.mesh.now, self.env.wall_clock().as_micros() as u64);
            let mut is_journal_woken = false;
            while let Some((source, event)) = self.reactor.next_event() {
                match (source, event) {
                    (Source::Peers, env::Event::Network(event)) => {
                        self.mesh.handle(self.reactor.sockets(source), event);
                        self.hear_mesh();
                    }
                    (Source::Clients, event) => {
                        self.front.handle(event, self.reactor.sockets(source))
                    }
                    (Source::Journal, _) => is_journal_woken = true,
                    (Source::Clock, _) => self.handle_time(),
                    (Source::Peers | Source::Marking, _) => {}
                }
            }
            self.act()?;
            // Last, so that all that the round has brought shares one write.
            while (is_journal_woken || self.journal.has_new_work())
                && let Poll::Ready(event) = self
                    .journal
                    .poll(&mut Context::from_waker(&self.journal_waker))
            {
                event?;
                self.env.instruments().state(|| Report::Synced);
                self.node.handle_durable(self.journal.durable());
                self.compact();
                self.act()?;
            }
            self.report_role();
            let upkeep = self.next_upkeep.min(self.next_tick);
            (self.reactor).set_deadline(Source::Clock, upkeep.min(self.node.rounds.deadline()));
        }
    }

    fn hear_mesh(&mut self) {
        self.carry_out();
        while let Some(event) = self.mesh.next_event() {
            self.handle_network(event);
            self.carry_out();
        }
    }

    /// Sends what the node has queued, answers clients and takes their commands, until none is left.
    fn act(&mut self) -> Result<(), Error> {
        while self.poll_identity()? {}
        loop {
            self.hear_mesh();
            for (caller, reply) in self.node.rounds.replies.drain(..) {
                (self.env.instruments()).state(|| Report::replied(caller, &reply));
                self.front.reply(caller, reply);
            }
            let (hub, mut has_commands) = (self.reactor.sockets(Source::Clients), false);
            while let Some((caller, command)) = self.front.next_command(hub) {
                (self.env.instruments()).state(|| Report::commanded(caller, &command));
                self.node.handle_command(caller, command);
                has_commands = true;
            }
            if !has_commands {
                return Ok(());
            }
        }
    }

    fn handle_network(&mut self, event: Event) {
        match event {
            Event::Link(peer, is_up) => self.node.handle_link(peer, is_up),
            Event::Refilling(peer, incarnation) => {
                (self.env.instruments()).state(|| Report::Warned(place(peer), incarnation));
                if self.node.handle_refilling(peer, incarnation) {
                    self.mesh
                        .reconnect(self.reactor.sockets(Source::Peers), peer);
                }
            }
            Event::Request(id, topic, request) => {
                self.node.handle_request(Some(id), topic, request)
            }
            Event::Answer(peer, topic, answer) => self.node.handle_answer(peer, topic, answer),
        }
    }

    /// Moves the agreement on an identity along. Returns whether the directory has a new mark.
    fn poll_identity(&mut self) -> Result<bool, Error> {
        let membership = &mut self.mesh.membership;
        if membership.own.is_confirmed {
            return Ok(false);
        }
        if self.marking.is_none() {
            admission::check(&self.config, membership)?;
            let next = membership.next_mark(|| ClusterId::random(&self.env));
            self.marking = next.map(|mark| {
                let (env, config) = (self.env.clone(), self.config.clone());
                Box::pin(async move {
                    directory::write_mark(&env, &config.directory, mark).await?;
                    Ok(mark)
                }) as Marking
            });
        }
        let (marking, context) = (
            self.marking.as_mut(),
            &mut Context::from_waker(&self.marking_waker),
        );
        let Some(Poll::Ready(mark)) = marking.map(|it| it.as_mut().poll(context)) else {
            return Ok(false);
        };
        self.marking = None;
        let mark = mark?;
        // Every member proposes an identity first, so one that had no part in that was wiped since.
        if membership.own.mark == Mark::Blank && mark.agreed().is_some() {
            self.node.replica.table.change(Change::Damage);
        }
        membership.set_mark(mark);
        if let Some(id) = membership.own.mark.agreed() {
            tracing::info!("this node belongs to cluster {id}");
            self.node.handle_agreement();
        }
        self.mesh.announce(self.reactor.sockets(Source::Peers));
        Ok(true)
    }

    /// Sends and saves what the node has queued.
    fn carry_out(&mut self) {
        let (node, hub) = (&mut self.node, self.reactor.sockets(Source::Peers));
        let (me, instruments) = (node.peers.me, self.env.instruments());
        loop {
            if let Some((to, topic, request)) = node.peers.outbox.pop_front() {
                instruments.state(|| Report::asked(to, topic, &request));
                match to == me {
                    true => node.handle_request(None, topic, request),
                    false => self.mesh.send_request(hub, to, topic, request),
                }
            } else if let Some((origin, topic, answer)) = node.answers.pop_front() {
                instruments.state(|| Report::answered(origin, topic, &answer));
                match origin {
                    None => node.handle_answer(me, topic, answer),
                    Some(id) => self.mesh.send_answer(hub, id, topic, answer),
                }
            } else {
                return self.save();
            }
        }
    }

    /// Hands the journal the node's new records, and the outcome of a refill.
    fn save(&mut self) {
        let replica = &mut self.node.replica;
        // The notice is durable before the record that ends the refill.
        if replica.may_lack_writes && !std::mem::replace(&mut self.has_reported_loss, true) {
            let notice = self.config.directory.join(LOSS_NOTICE);
            tracing::warn!(
                "acknowledged writes may be missing: w = {} or more replicas of some keys lost \
                 data, this node among them. It serves what is left, and keeps any damaged files \
                 as *.aside. When you have checked the data, remove {} and restart this node",
                self.config.w,
                notice.display(),
            );
            self.journal.save(notice, Bytes::new());
        }
        save(&mut replica.table, &mut self.journal);
        self.mesh.is_refilling = !replica.is_whole();
        // The journal waits with this until all that the refill brought is durable.
        if !self.mesh.is_refilling && std::mem::take(&mut self.is_damaged) {
            match replica.may_lack_writes {
                true => self.journal.mark_unrepairable(),
                false => self.journal.mark_repaired(),
            }
        }
        self.node.is_congested = self.journal.unwritten_bytes() > MAX_UNWRITTEN_BYTES;
    }

    /// One step for each write that completes, so that clients' writes are never far behind.
    fn compact(&mut self) {
        let table = &mut self.node.replica.table;
        if table.begin_rewrite(
            self.config.segment_bytes as usize,
            self.config.tombstone_grace,
        ) {
            save(table, &mut self.journal);
            self.journal.begin_segment();
        }
        let boundary = table.continue_rewrite(self.config.batch_bytes);
        save(table, &mut self.journal);
        if let Some(boundary) = boundary {
            self.env.instruments().probe(&COMPACTED);
            self.journal.drop_before(boundary);
        }
    }

    fn handle_time(&mut self) {
        let now = self.reactor.now();
        self.node.rounds.review(&mut self.node.peers);
        if self.next_upkeep <= now {
            self.next_upkeep = now + UPKEEP;
            self.mesh.maintain(
                self.reactor.sockets(Source::Peers),
                Some(&self.node.peers),
                self.env.instruments(),
            );
        }
        if self.next_tick <= now {
            self.next_tick = now + self.config.anti_entropy;
            self.node.handle_tick();
        }
        if self.next_reminder <= now {
            self.next_reminder = now + REMINDER;
            self.remind();
        }
    }

    fn remind(&self) {
        let membership = &self.mesh.membership;
        if !membership.own.mark.is_bound()
            && let Some(id) = membership.identities().next()
        {
            tracing::warn!(
                "too few members belong to cluster {id} for this node to join it. If that is its \
                 cluster and the other members have lost their data, create the empty file {} \
                 and restart this node",
                self.config
                    .directory
                    .join(format!("cluster-{id}"))
                    .display()
            );
        } else if !self.node.replica.serves_reads() {
            let awaited = self.node.entropy.awaited().iter();
            let awaited: Vec<_> = awaited.map(|node| node + 1).collect();
            tracing::info!(
                "this replica answers no reads until it has heard from nodes {awaited:?}"
            );
        }
    }

    fn report_role(&mut self) {
        let role = match self.node.replica.serves_reads() {
            true => Role::Peer,
            false => Role::CatchingUp,
        };
        match self.role.replace(role) {
            Some(before) if before == role => return,
            Some(_) if self.had_data => self.env.instruments().probe(&REFILLED),
            _ => {}
        }
        self.env.instruments().role(role, 0);
        if role == Role::Peer {
            (self.env.instruments()).state(|| Report::serving(&self.node.replica.table));
        }
    }
}
