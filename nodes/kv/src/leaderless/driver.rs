//! Connects a [`Node`] to its disk, its clock, its peers and its clients.

use std::{
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use caplab_env::{Env, Instant, Role, Timer};
use caplab_journal::{Journal, Options, Record, claim_directory};

use super::{
    Config,
    mesh::Mesh,
    node::Node,
    table::{Change, Header, Table},
};
use crate::{
    Error,
    front::Front,
    instruments::{COMPACTED, REFILLED},
};

const FORMAT: u32 = 1;
/// How often connections are looked after.
const UPKEEP: Duration = Duration::from_millis(500);
/// How often a refill that is held up says by whom.
const REMINDER: Duration = Duration::from_secs(10);
/// With this much waiting to be written, the node takes on no more.
const MAX_UNWRITTEN_BYTES: usize = 32 << 20;

/// Runs a node until its disk fails.
pub async fn run(env: Env, config: Config) -> Result<(), Error> {
    config.validate()?;
    let config = Rc::new(config);
    let (journal, table, had_data) = open(&env, &config).await?;
    let (durable, now) = (journal.durable(), env.now());
    let mut driver = Driver {
        node: Node::new(
            config.clone(),
            env.instruments(),
            table,
            durable,
            env.random(),
        ),
        mesh: Mesh::new(&env, config.clone())?,
        front: Front::new(
            &env,
            (&config.listen, config.also_on_loopback),
            config.max_clients,
            1,
        )?,
        timer: env.timer(),
        next_upkeep: now,
        next_tick: now + config.anti_entropy,
        next_reminder: now + REMINDER,
        role: None,
        had_data,
        journal,
        config,
        env,
    };
    poll_fn(|context| driver.poll(context)).await
}

/// Also says whether the directory has served before.
async fn open(env: &Env, config: &Config) -> Result<(Journal, Table, bool), Error> {
    let directory = &config.directory;
    claim_directory(env, directory, "kv-leaderless", FORMAT).await?;
    let mut options = Options::default();
    (options.segment_bytes, options.cache_bytes) = (config.segment_bytes, 0);
    let (mut table, mut replayed) = (Table::new(), Ok(()));
    let (mut journal, recovery) = Journal::open(env, directory, options, |index, record| {
        if replayed.is_ok() {
            replayed = table.replay(index, &record.body);
        }
    })
    .await?;
    replayed.map_err(|_| Error::Unreadable(directory.clone()))?;
    table.last_index = journal.last_index();

    let (node, layout) = (config.me(), config.layout());
    match table.header {
        Some(header) if (header.node, header.layout) != (node, layout) => {
            return Err(Error::Config(format!(
                "{} belongs to node {} of a cluster with {}, but this is node {} with {layout}; \
                 these cannot change once there is data",
                directory.display(),
                header.node + 1,
                header.layout,
                config.id,
            )));
        }
        Some(_) => {}
        None => table.change(Change::Header(Header {
            node,
            layout,
            is_whole: false,
        })),
    }
    if let Some(damage) = &recovery.damage {
        tracing::warn!("{damage}; refilling from the other nodes");
        table.change(Change::Damage);
        save(&mut table, &mut journal);
        journal.mark_repaired();
    }
    Ok((journal, table, !recovery.fresh))
}

fn save(table: &mut Table, journal: &mut Journal) {
    for record in table.unsaved.drain(..) {
        journal.append(Record::new(0, record));
    }
}

struct Driver {
    env: Env,
    config: Rc<Config>,
    node: Node,
    journal: Journal,
    mesh: Mesh,
    front: Front,
    timer: Timer,
    next_upkeep: Instant,
    next_tick: Instant,
    next_reminder: Instant,
    role: Option<Role>,
    had_data: bool,
}

impl Driver {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            let wall_micros = self.env.wall_clock().as_micros() as u64;
            self.node.set_time(self.env.now(), wall_micros);
            self.carry_out();
            while self.mesh.poll(context, &mut self.node).is_ready() {
                self.carry_out();
            }
            for (caller, reply) in self.node.rounds.replies.drain(..) {
                self.front.reply(caller, reply);
            }
            while let Poll::Ready((caller, command)) = self.front.poll(context) {
                self.node.handle_command(caller, command);
            }
            // Whatever queues a message or a reply needs another turn, to flush it.
            let mut is_busy = self.carry_out() || !self.node.rounds.replies.is_empty();
            if let Poll::Ready(event) = self.journal.poll(context) {
                event?;
                self.node.handle_durable(self.journal.durable());
                self.compact();
                is_busy = true;
            }
            let deadline = self.next_upkeep.min(self.next_tick);
            let deadline = deadline.min(self.node.rounds.deadline());
            if self.timer.poll_until(context, deadline).is_ready() {
                self.handle_time();
            } else if !is_busy {
                self.report_role();
                return Poll::Pending;
            }
        }
    }

    /// Sends and saves what the node has queued. Returns whether anything was sent.
    fn carry_out(&mut self) -> bool {
        let (node, mut has_sent) = (&mut self.node, false);
        let me = node.peers.me;
        loop {
            if let Some((to, topic, request)) = node.peers.outbox.pop_front() {
                match to == me {
                    true => node.handle_request(None, topic, request),
                    false => self.mesh.send_request(node, to, (topic, request)),
                }
            } else if let Some((origin, topic, answer)) = node.answers.pop_front() {
                match origin {
                    None => node.handle_answer(me, topic, answer),
                    Some(id) => self.mesh.send_answer(node, id, (topic, answer)),
                }
            } else {
                save(&mut node.replica.table, &mut self.journal);
                node.is_congested = self.journal.unwritten_bytes() > MAX_UNWRITTEN_BYTES;
                return has_sent;
            }
            has_sent = true;
        }
    }

    /// One step for each write that completes, so that clients' writes are never far behind.
    fn compact(&mut self) {
        let table = &mut self.node.replica.table;
        let boundary = table.compact(self.config.segment_bytes as usize, self.config.batch_bytes);
        save(table, &mut self.journal);
        if let Some(boundary) = boundary {
            self.env.instruments().probe(&COMPACTED);
            self.journal.drop_before(boundary);
        }
    }

    fn handle_time(&mut self) {
        let now = self.env.now();
        self.node.peers.now = now;
        self.node.rounds.review(&mut self.node.peers);
        if self.next_upkeep <= now {
            self.next_upkeep = now + UPKEEP;
            self.mesh.maintain(&mut self.node);
        }
        if self.next_tick <= now {
            self.next_tick = now + self.config.anti_entropy;
            self.node.handle_tick();
        }
        if self.next_reminder <= now && !self.node.replica.serves_reads() {
            self.next_reminder = now + REMINDER;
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
    }
}
