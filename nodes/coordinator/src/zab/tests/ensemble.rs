//! Servers stepped by hand: messages arrive in the order sent, disks finish when the network is
//! quiet, and time passes only when nothing else can happen. All of it is written down.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Write,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use caplab_env::{Address, ConnectionId, Instant, Instruments};
use caplab_journal::identity::ClusterId;

use crate::{
    Config, Member, ServerId,
    database::{Action, Transaction},
    identity::Lineage,
    wire::Zxid,
    zab::{
        Epochs, Event, Log, Message, Origin, Outside, Port, Replica, SaveId, Snapshot, Stance, Zab,
    },
};

#[derive(Default)]
struct Disk {
    mark: Option<ClusterId>,
    epochs: Epochs,
    snapshot: Option<Bytes>,
    /// By index.
    log: BTreeMap<u64, (Zxid, Bytes)>,
    last: u64,
    durable: u64,
    saves: Vec<SaveId>,
    stuck: bool,
    /// What `epochs` becomes when the saves are done.
    saving: Option<Epochs>,
}

#[derive(Default)]
struct World {
    /// The server whose step this is.
    current: ServerId,
    links: BTreeMap<ConnectionId, [ServerId; 2]>,
    last_number: u64,
    in_flight: VecDeque<(ServerId, Event)>,
    disks: BTreeMap<ServerId, Disk>,
    /// What this server sends or is sent never arrives.
    isolated: Option<ServerId>,
    transcript: String,
}

impl World {
    fn disk(&mut self) -> &mut Disk {
        self.disks.entry(self.current).or_default()
    }

    fn note(&mut self, text: &str) {
        writeln!(self.transcript, "{}       {text}", self.current).unwrap();
    }

    fn save(&mut self, what: &str) -> SaveId {
        self.note(&format!("saves {what}"));
        self.last_number += 1;
        let save = self.last_number;
        self.disk().saves.push(save);
        save
    }

    /// Sends `event` to the other end of `link`, and says who that is if it will arrive.
    fn post(&mut self, link: ConnectionId, event: Event) -> Option<ServerId> {
        let ends = self
            .links
            .get(&link)
            .filter(|ends| !ends.iter().any(|end| Some(*end) == self.isolated))?;
        let other = ends[usize::from(ends[0] == self.current)];
        self.in_flight.push_back((other, event));
        Some(other)
    }
}

impl Outside for World {
    fn dial(&mut self, server: ServerId, _: Port) -> ConnectionId {
        self.last_number += 1;
        let link = ConnectionId::new(self.last_number);
        self.links.insert(link, [self.current, server]);
        self.post(link, Event::Accepted(link));
        link
    }

    fn send(&mut self, link: ConnectionId, message: &Message) {
        let receiver = self.post(link, Event::Received(link, message.clone()));
        if let Some((receiver, details)) = receiver.zip(details(message)) {
            let line = format!(
                "{} -> {receiver}  {} {details}",
                self.current,
                message.name()
            );
            writeln!(self.transcript, "{}", line.trim_end()).unwrap();
        }
    }

    fn close(&mut self, link: ConnectionId) {
        self.post(link, Event::Closed(link));
        self.links.remove(&link);
    }

    fn append(&mut self, zxid: Zxid, body: Bytes) {
        let disk = self.disk();
        disk.last += 1;
        disk.log.insert(disk.last, (zxid, body));
    }

    fn truncate_after(&mut self, index: u64) {
        self.note(&format!("cuts its log after entry {index}"));
        let disk = self.disk();
        disk.log.split_off(&(index + 1));
        (disk.last, disk.durable) = (index, disk.durable.min(index));
    }

    fn save_epochs(&mut self, epochs: Epochs) -> SaveId {
        self.disk().saving = Some(epochs);
        let Epochs {
            promise,
            current,
            memory,
            ..
        } = epochs;
        self.save(&format!(
            "promised {} to {}, current {current}, {memory:?}",
            promise.epoch, promise.leader
        ))
    }

    fn save_snapshot(&mut self, snapshot: Bytes, index: u64) -> SaveId {
        self.disk().snapshot = Some(snapshot);
        self.save(&format!("a snapshot of entry {index}"))
    }

    fn install_snapshot(&mut self, snapshot: Bytes, index: u64) {
        self.save_snapshot(snapshot, index);
        let disk = self.disk();
        disk.log.clear();
        (disk.last, disk.durable) = (index, 0);
    }

    fn durable(&self) -> u64 {
        self.disks.get(&self.current).map_or(0, |disk| disk.durable)
    }

    fn is_disk_behind(&self) -> bool {
        false
    }
}

fn show(zxid: Zxid) -> String {
    format!("{}.{}", zxid >> 32, zxid as u32)
}

/// `None` for chatter that would bury the rest.
fn details(message: &Message) -> Option<String> {
    Some(match message {
        Message::Ask { .. } | Message::Heartbeat(_) => return None,
        Message::Status(status) => match status.stance {
            Stance::Standing | Stance::Leading(_) => format!("{:?}", status.stance),
            Stance::Looking | Stance::Following => return None,
        },
        Message::NewEpoch {
            epoch, founding, ..
        } => {
            format!("{epoch}{}", if *founding { ", founding" } else { "" })
        }
        Message::Diff { after, through } => {
            format!("after {} through {}", show(*after), show(*through))
        }
        Message::Promised { last: zxid }
        | Message::Propose { zxid, .. }
        | Message::Ack(zxid)
        | Message::Commit(zxid) => show(*zxid),
        _ => String::new(),
    })
}

pub(super) struct Ensemble {
    config: Config,
    servers: BTreeMap<ServerId, Zab>,
    world: World,
    now: Instant,
    starts: u64,
    /// How many more events the servers get before the world stands still.
    pub(super) fuel: usize,
}

impl Ensemble {
    /// Three new servers, which have not yet heard from each other.
    pub(super) fn new(adjust: impl FnOnce(&mut Config)) -> Self {
        let unused = Address::new("host", 0);
        let mut config = Config::new(unused.clone(), "data");
        config.members = (1..=3)
            .map(|id| Member::new(id, unused.clone(), unused.clone()))
            .collect();
        adjust(&mut config);
        let mut ensemble = Self {
            config,
            servers: BTreeMap::new(),
            world: World::default(),
            now: Instant::ZERO,
            starts: 0,
            fuel: usize::MAX,
        };
        (1..=3).for_each(|id| ensemble.start(id));
        ensemble
    }

    /// The same, with server 3 leading, one transaction committed, and nothing written down.
    pub(super) fn running(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut ensemble = Self::new(adjust);
        ensemble.wait(0);
        ensemble.submit(3);
        ensemble.transcript();
        ensemble
    }

    /// What has happened since the last call.
    pub(super) fn transcript(&mut self) -> String {
        std::mem::take(&mut self.world.transcript)
    }

    pub(super) fn server(&self, id: ServerId) -> &Zab {
        &self.servers[&id]
    }

    pub(super) fn start(&mut self, id: ServerId) {
        self.world.current = id;
        self.world.note("STARTS");
        let disk = self.world.disk();
        let snapshot = disk
            .snapshot
            .clone()
            .map_or_else(Snapshot::empty, |it| Snapshot::decode(it).unwrap());
        let mut log = Log::after(snapshot.index, snapshot.database.zxid());
        for (_, (zxid, body)) in disk.log.range(snapshot.index + 1..) {
            log.push(*zxid, body.clone());
        }
        let config = Rc::new(Config {
            id,
            ..self.config.clone()
        });
        self.starts += 1;
        let origin = Origin {
            cluster: disk.mark,
            spare: ClusterId(self.starts),
            lineage: Lineage::default(),
        };
        let replica = Replica::new(
            config,
            Instruments::default(),
            origin,
            disk.epochs,
            snapshot,
            log,
        );
        self.servers
            .insert(id, Zab::new(replica, &mut self.world, self.now));
    }

    pub(super) fn crash(&mut self, id: ServerId) {
        self.world.current = id;
        self.world.note("CRASHES");
        self.servers.remove(&id);
        self.world.in_flight.retain(|(to, _)| *to != id);
        let disk = self.world.disk();
        disk.saving = None;
        disk.saves.clear();
        for (link, ends) in self.world.links.clone() {
            if ends.contains(&id) {
                self.world.close(link);
            }
        }
    }

    /// Crashes a server, and leaves its disk as a release without identities would have.
    pub(super) fn unname(&mut self, id: ServerId) {
        self.crash(id);
        let disk = self.world.disk();
        (disk.mark, disk.epochs.naming) = (None, None);
    }

    /// The identities that the disks are marked with.
    pub(super) fn marks(&self) -> Vec<ClusterId> {
        self.world.disks.values().filter_map(|it| it.mark).collect()
    }

    pub(super) fn wipe(&mut self, id: ServerId) {
        self.crash(id);
        self.world.note("LOSES ITS DISK");
        self.world.disks.remove(&id);
    }

    pub(super) fn isolate(&mut self, id: Option<ServerId>) {
        self.world.current = id
            .or(self.world.isolated)
            .expect("someone is or was isolated");
        self.world.note(if id.is_some() {
            "IS CUT OFF"
        } else {
            "IS REACHABLE"
        });
        self.world.isolated = id;
    }

    pub(super) fn stall_disk(&mut self, id: ServerId, stuck: bool) {
        self.world.disks.entry(id).or_default().stuck = stuck;
    }

    pub(super) fn submit(&mut self, id: ServerId) {
        let body = Transaction {
            time_ms: 0,
            ticket: 0,
            action: Action::Barrier,
        }
        .encode();
        self.step(id, Some(Event::Submit(body)));
        self.wait(0);
    }

    /// Has server `from` send `message` on each of its links.
    pub(super) fn inject(&mut self, from: ServerId, message: &Message) {
        self.world.current = from;
        for (link, ends) in self.world.links.clone() {
            if ends.contains(&from) {
                self.world.send(link, message);
            }
        }
    }

    /// Lets `to` get an offer to follow that `from` made on a link older than all others.
    pub(super) fn join_late(&mut self, from: ServerId, to: ServerId) {
        let (link, replica) = (ConnectionId::new(0), &self.servers[&from].replica);
        let join = Message::Join {
            credentials: replica.credentials(),
            promise: replica.epochs.promise,
        };
        for event in [
            Event::Accepted(link),
            Event::Received(link, join),
            Event::Closed(link),
        ] {
            self.step(to, Some(event));
        }
    }

    /// Lets everything happen that happens within `seconds`.
    pub(super) fn wait(&mut self, seconds: u64) {
        self.quiesce();
        for tenth in 1..=seconds * 10 {
            self.now += Duration::from_millis(100);
            for id in 1..=3 {
                self.step(id, (tenth % 10 == 0).then(|| Event::Heartbeat(Vec::new())));
            }
            self.quiesce();
        }
    }

    fn quiesce(&mut self) {
        loop {
            while self.fuel > 0
                && let Some((id, event)) = self.world.in_flight.pop_front()
            {
                self.fuel -= 1;
                self.step(id, Some(event));
            }
            if self.fuel == 0 {
                return;
            }
            let busy =
                |disk: &Disk| !disk.stuck && (disk.durable < disk.last || !disk.saves.is_empty());
            let Some((&id, disk)) = self.world.disks.iter_mut().find(|(_, disk)| busy(disk)) else {
                return;
            };
            disk.durable = disk.last;
            disk.epochs = disk.saving.take().unwrap_or(disk.epochs);
            for save in std::mem::take(&mut disk.saves) {
                self.step(id, Some(Event::Saved(save)));
            }
            self.step(id, None);
        }
    }

    fn step(&mut self, id: ServerId, event: Option<Event>) {
        let world = &mut self.world;
        world.current = id;
        let Some(zab) = self.servers.get_mut(&id) else {
            if let Some(Event::Accepted(link)) = event {
                world.close(link);
            }
            return;
        };
        let (served, applied) = (zab.serving(), zab.database().zxid());
        if let Some(event) = event {
            zab.handle(event, world, self.now);
        }
        zab.advance(world, self.now);
        while zab.apply_next(&mut Vec::new()).is_some() {}
        zab.compact(world);
        world.disk().mark = zab.cluster();
        if zab.database().zxid() != applied {
            world.note(&format!("has applied {}", show(zab.database().zxid())));
        }
        if zab.serving() != served {
            let change = match (zab.serving(), zab.followers()) {
                (None, _) => "stops serving",
                (_, None) => "serves as follower",
                (_, Some(_)) => "serves as leader",
            };
            world.note(&format!("{change} at {:?}", self.now - Instant::ZERO));
        }
    }
}
