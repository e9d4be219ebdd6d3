//! One OmniPaxos server, with a TCP link to each peer and its state in a file.

use std::{cell::RefCell, collections::BTreeMap, error::Error, io, rc::Rc, time::Duration};

use caplab::env::{Address, Env, Listener, Role, frame::Framed, rpc};
use caplab::{Site, journal::files};
use futures::{StreamExt, channel::mpsc, future::try_join3};
use omnipaxos::{OmniPaxos, OmniPaxosConfig, ballot_leader_election::Ballot};
use omnipaxos::{macros::Entry, messages::Message, storage::Storage, util::LogEntry};
use omnipaxos_storage::memory_storage::MemoryStorage;
use serde::{Deserialize, Serialize};

pub const CLIENT_PORT: u16 = 7000;
const PEER_PORT: u16 = 7001;
const TICK: Duration = Duration::from_millis(10);
const MAX_FRAME: usize = 1 << 20;

/// The decided index, as a server reports it to the invariant.
#[derive(Debug)]
pub struct Decided {
    pub index: usize,
    pub saved: usize,
}

/// A write or a read. Reads go through the log too, so that none is stale.
#[derive(Clone, Debug, PartialEq, Entry, Serialize, Deserialize)]
struct Command {
    id: u64,
    write: Option<u64>,
}

/// All that OmniPaxos keeps in its storage, given that the log is never compacted.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    promise: Ballot,
    accepted: Ballot,
    decided: usize,
    log: Vec<Command>,
}

struct Node {
    paxos: OmniPaxos<Command, MemoryStorage<Command>>,
    /// The round of the log. OmniPaxos owns its storage and does not tell, so `handle` infers it.
    accepted: Ballot,
    /// What the disk holds. Clients are answered from this alone.
    saved: Saved,
}

impl Node {
    fn recover(site: &Site, file: Option<&[u8]>) -> Result<Self, Box<dyn Error>> {
        let (mut saved, mut storage) = (Saved::default(), MemoryStorage::default());
        if let Some(bytes) = file {
            saved = postcard::from_bytes(bytes)?;
            storage.set_promise(saved.promise)?;
            storage.set_accepted_round(saved.accepted)?;
            storage.set_decided_idx(saved.decided)?;
            storage.append_entries(saved.log.clone())?;
        }
        let mut config = OmniPaxosConfig::default();
        config.cluster_config.configuration_id = 1;
        config.cluster_config.nodes = (1..=site.hosts() as u64).collect();
        config.server_config.pid = site.host() as u64;
        config.server_config.election_tick_timeout = 10;
        Ok(Self {
            paxos: config.build(storage)?,
            accepted: saved.accepted,
            saved,
        })
    }

    fn handle(&mut self, env: &Env, message: Message<Command>) {
        self.paxos.handle_incoming(message);
        // A server enters the accept phase only by syncing its log in the round that it promised.
        if let Some((_, true)) = self.paxos.get_current_leader() {
            self.accepted = self.paxos.get_promise();
        }
        let (index, saved) = (self.paxos.get_decided_idx(), self.saved.decided);
        env.instruments().state(|| Decided { index, saved });
    }

    /// Advances the clock. Gives the state to save, the messages that depend on it, and the role.
    fn tick(&mut self) -> (Saved, Vec<Message<Command>>, Role) {
        self.paxos.tick();
        let mut messages = Vec::new();
        self.paxos.take_outgoing_messages(&mut messages);
        let entries = self.paxos.read_entries(..).unwrap_or_default();
        let log = entries.into_iter().map(|entry| match entry {
            LogEntry::Decided(command) | LogEntry::Undecided(command) => command,
            _ => unreachable!("nothing compacts or reconfigures the log"),
        });
        let state = Saved {
            promise: self.paxos.get_promise(),
            accepted: self.accepted,
            decided: self.paxos.get_decided_idx(),
            log: log.collect(),
        };
        let role = match self.paxos.get_current_leader() {
            Some((leader, true)) if leader == self.paxos.get_pid() => Role::Leader,
            Some((_, true)) => Role::Follower,
            _ => Role::Electing,
        };
        (state, messages, role)
    }
}

pub async fn run(env: Env, site: Site) -> io::Result<()> {
    env.disk().create_directory(site.directory()).await?;
    let node = match files::read(&env, site.directory().join("state")).await? {
        files::Stored::Intact(bytes) => Node::recover(&site, Some(&bytes)),
        files::Stored::Missing => Node::recover(&site, None),
        files::Stored::Damaged => panic!("no fault of this test damages synced data"),
    };
    let node = Rc::new(RefCell::new(node.expect("the state and settings fit")));
    let (peers, clients) = (site.listen(PEER_PORT), site.listen(CLIENT_PORT));
    let peers = receive(&env, env.listen(&peers)?.for_peers(), &node);
    let answer = async |write| Ok(env.timeout(500 * TICK, decide(&env, &node, write)).await?);
    let clients = rpc::serve(&env, &clients, answer);
    let tasks = try_join3(drive(&env, &site, &node), peers, clients);
    tasks.await.map(drop)
}

/// Proposes a command, waits until it is decided, and gives the register's value just after it.
async fn decide(env: &Env, node: &RefCell<Node>, write: Option<u64>) -> Option<u64> {
    let id = env.random();
    _ = node.borrow_mut().paxos.append(Command { id, write });
    loop {
        env.sleep(TICK).await;
        let Saved { log, decided, .. } = &node.borrow().saved;
        if let Some(index) = log[..*decided].iter().rposition(|it| it.id == id) {
            return log[..=index].iter().rev().find_map(|it| it.write);
        }
    }
}

/// Ticks, saves, and only then sends. An error of the disk restarts the server.
async fn drive(env: &Env, site: &Site, node: &RefCell<Node>) -> io::Result<()> {
    let mut links = Vec::new();
    for address in site.addresses(PEER_PORT) {
        let (link, queue) = mpsc::unbounded();
        env.spawn(send(env.clone(), address, queue));
        links.push(link);
    }
    loop {
        let (state, messages, role) = node.borrow_mut().tick();
        if state != node.borrow().saved {
            let bytes = postcard::to_stdvec(&state).map_err(io::Error::other)?;
            files::write(env, site.directory().join("state"), bytes.into()).await?;
        }
        let epoch = u64::from(state.promise.n) * 10 + state.promise.pid;
        env.instruments().role(role, epoch);
        node.borrow_mut().saved = state;
        for message in messages {
            _ = links[message.get_receiver() as usize - 1].unbounded_send(message);
        }
        env.sleep(TICK).await;
    }
}

/// Sends one host its messages in order. Those that meet a broken link are lost.
async fn send(env: Env, to: Address, mut queue: mpsc::UnboundedReceiver<Message<Command>>) {
    loop {
        if let Ok(Ok(stream)) = env.timeout(100 * TICK, env.connect(&to)).await {
            let mut link = Framed::new(stream, MAX_FRAME);
            while let Some(it) = queue.next().await
                && let Ok(()) = link.send_with("paxos", &it, || format!("{it:?}")).await
            {
            }
        }
        env.sleep(TICK).await;
        while queue.try_recv().is_ok() {}
    }
}

/// Takes messages from each peer's newest link only, so that none overtakes another.
async fn receive(env: &Env, mut peers: Listener, node: &Rc<RefCell<Node>>) -> io::Result<()> {
    let (newest, mut number) = (Rc::new(RefCell::new(BTreeMap::new())), 0);
    loop {
        let mut link = Framed::new(peers.accept().await?, MAX_FRAME);
        let (world, node, newest) = (env.clone(), node.clone(), newest.clone());
        number += 1;
        env.spawn(async move {
            while let Ok(message) = link.receive::<Message<Command>>().await {
                let (peer, mut node) = (message.get_sender(), node.borrow_mut());
                match newest.borrow().get(&peer) {
                    Some(&last) if last > number => break,
                    Some(&last) if last < number => node.paxos.reconnected(peer),
                    _ => {}
                }
                newest.borrow_mut().insert(peer, number);
                node.handle(&world, message);
            }
        });
    }
}
