//! `zab-commits`: why what is committed stays committed.
//!
//! A follower acknowledges only what its disk holds, and gives that up only for a leader that lacks
//! it. A leader commits only what a majority of voters has acknowledged under its epoch. Nothing
//! else is applied, or put in a snapshot. And no election among the disks, as they are, could be
//! won by a server that lacks any of it.

use bytes::Bytes;
use caplab_coordinator::{
    report::{self, Epoch, Event, Memory, Message},
    wire::Zxid,
};
use caplab_env::ConnectionId;

use super::{
    Scene, Verdict, demand,
    disks::{Disks, Kept},
    ensemble::Stage,
    lineage::epoch_of,
};
use crate::strikes;

#[derive(Clone)]
pub(super) struct Judge {
    servers: Vec<Standing>,
    committed: Zxid,
    /// The latest epoch whose leader has committed.
    committed_in: Epoch,
    /// What was committed when the disks were last compared.
    compared: Zxid,
}

#[derive(Clone, Default)]
struct Standing {
    /// What others may rely on its disk to hold.
    vouched: Zxid,
    /// What it has the right to take for committed.
    known: Zxid,
    /// The entry that it could have committed, or acknowledged, at its last heartbeat.
    overdue: Option<Zxid>,
}

impl Judge {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            servers: vec![Standing::default(); hosts],
            committed: 0,
            committed_in: 0,
            compared: 0,
        }
    }

    fn own(&mut self, scene: &Scene) -> &mut Standing {
        &mut self.servers[scene.change.host - 1]
    }

    pub(super) fn see(&mut self, scene: &Scene, disks: &mut Disks) -> Verdict {
        let (server, lineage) = (scene.server, scene.lineage);
        match scene.report.event {
            Event::Opened {
                epochs,
                snapshot,
                last,
            } => {
                self.opened(epochs.memory, snapshot, last, scene, disks)?;
                self.survives(scene, disks)
            }
            Event::Parted(_) => {
                self.own(scene).overdue = None;
                Ok(())
            }
            Event::Appended(zxid, ref body) => appended(zxid, body, scene),
            Event::CutAfter(index) => self.shortened(lineage.entry_at(server.last, index), scene),
            Event::SavedEpochs(epochs) if epochs.current != server.epochs.current => {
                self.adopted(epochs.current, scene)
            }
            Event::SavedSnapshot(ref snapshot) => {
                let (zxid, known) = (snapshot_end(snapshot, scene)?, self.own(scene).known);
                demand!(
                    lineage.holds(known, zxid),
                    "took a snapshot through {zxid:#x}, knowing only {known:#x} to be committed"
                );
                Ok(())
            }
            Event::InstalledSnapshot(ref snapshot) => {
                let zxid = snapshot_end(snapshot, scene)?;
                self.loaded(zxid, scene)?;
                self.shortened(zxid, scene)
            }
            Event::Established => {
                self.adopted(server.epochs.current, scene)?;
                self.vouch(server.last, "began to lead with", scene, disks)?;
                self.commit(server.last, scene)?;
                self.survives(scene, disks)
            }
            Event::Sent(link, ref message) => self.sent(link, message, scene, disks),
            Event::Received(_, Message::Commit(zxid)) => {
                let own = self.own(scene);
                own.known = own.known.max(zxid);
                Ok(())
            }
            Event::Applied(zxid, _) => {
                demand!(
                    lineage.parent(zxid) == server.applied,
                    "applied {zxid:#x} straight after {:#x}",
                    server.applied
                );
                self.is_known(zxid, "applied", scene, disks)
            }
            Event::Beat if server.leads() => {
                self.keeps_up(scene, disks)?;
                match self.compared == self.committed {
                    true => Ok(()),
                    false => self.survives(scene, disks),
                }
            }
            Event::Beat => self.acknowledges(scene, disks),
            _ => Ok(()),
        }
    }

    fn opened(
        &mut self,
        memory: Memory,
        snapshot: Zxid,
        last: Zxid,
        scene: &Scene,
        disks: &mut Disks,
    ) -> Verdict {
        let (change, lineage) = (scene.change, scene.lineage);
        self.loaded(snapshot, scene)?;
        let own = self.own(scene);
        if memory != Memory::Intact || strikes::may_hide_rot(change) {
            own.vouched = lineage.fork(own.vouched, last);
            return Ok(());
        }
        demand!(
            lineage.holds(last, own.vouched),
            "had acknowledged {:#x}, and came back as a voter whose log ends at {last:#x}",
            own.vouched
        );
        let kept = disks.own(change).map_or(last, |it| it.last);
        demand!(
            kept == last,
            "started with a log that ends at {last:#x}, while its disk would keep {kept:#x}"
        );
        Ok(())
    }

    fn loaded(&mut self, snapshot: Zxid, scene: &Scene) -> Verdict {
        self.own(scene).known = snapshot;
        demand!(
            scene.lineage.holds(self.committed, snapshot),
            "loaded a snapshot through {snapshot:#x}, which is not committed"
        );
        Ok(())
    }

    /// A follower replaces its log with the one that ends at `last`.
    fn shortened(&mut self, last: Zxid, scene: &Scene) -> Verdict {
        let (lineage, epoch) = (scene.lineage, scene.server.epochs.promise.epoch);
        let own = self.own(scene);
        let needed = lineage.fork(own.vouched, lineage.tip(epoch));
        own.vouched = lineage.fork(own.vouched, last);
        demand!(
            lineage.holds(last, needed) || !scene.server.votes(),
            "went back to {last:#x}, though it had acknowledged {needed:#x} and the leader of epoch {epoch} has that"
        );
        Ok(())
    }

    /// The current epoch outweighs the log in an election, so the log must be worthy of it.
    fn adopted(&self, epoch: Epoch, scene: &Scene) -> Verdict {
        let (lineage, last, committed) = (scene.lineage, scene.server.last, self.committed);
        if scene.server.reign.is_some() {
            // A candidate that a later leader has overtaken can do no harm.
            demand!(
                epoch < self.committed_in || lineage.holds(last, committed),
                "began epoch {epoch} with a log that ends at {last:#x}, and lacks the committed {committed:#x}"
            );
            return Ok(());
        }
        let root = lineage.root(epoch);
        demand!(
            lineage.holds(last, root) && lineage.holds(lineage.tip(epoch), last),
            "saved epoch {epoch} as current with a log that ends at {last:#x}, though that epoch begins from {root:#x}"
        );
        Ok(())
    }

    fn sent(
        &mut self,
        link: ConnectionId,
        message: &Message,
        scene: &Scene,
        disks: &mut Disks,
    ) -> Verdict {
        let server = scene.server;
        match *message {
            Message::Ack(zxid) => self.vouch(zxid, "acknowledged", scene, disks),
            Message::Synced => {
                let Some(history) = server.following.as_ref().and_then(|it| it.history) else {
                    return Err("acknowledged its leader's history before it had all come".into());
                };
                self.vouch(
                    history,
                    "acknowledged its leader's history through",
                    scene,
                    disks,
                )?;
                self.survives(scene, disks)
            }
            Message::NewLeader => {
                let (sent, history) = server.peer(link).map_or((0, 0), |it| (it.sent, it.history));
                demand!(
                    sent >= history,
                    "said that its history was sent, having sent {sent:#x} of {history:#x}"
                );
                Ok(())
            }
            Message::Commit(zxid) => self.is_known(zxid, "announced the commit of", scene, disks),
            Message::UpToDate => {
                let is_synced = server.peer(link).is_none_or(|it| it.stage == Stage::Synced);
                demand!(
                    server.leads() && is_synced,
                    "let a follower serve before that one and a quorum had taken on its history"
                );
                Ok(())
            }
            Message::Restored => match server.peer(link).and_then(|it| it.barrier) {
                Some(barrier) => {
                    self.is_known(barrier, "restored a vote on the strength of", scene, disks)
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn vouch(&mut self, zxid: Zxid, deed: &str, scene: &Scene, disks: &mut Disks) -> Verdict {
        let own = self.own(scene);
        own.vouched = own.vouched.max(zxid);
        let Some(Kept {
            last,
            last_index,
            is_damaged,
            ..
        }) = disks.own(scene.change)
        else {
            return Ok(());
        };
        demand!(
            scene.lineage.holds(last, zxid),
            "{deed} {zxid:#x}, while after a power loss its log would end at {last:#x}"
        );
        demand!(
            !is_damaged || !scene.server.votes(),
            "{deed} {zxid:#x} as a voter, while its journal would report damage at the next start"
        );
        let index = scene.lineage.index(last);
        demand!(
            last_index == index,
            "{deed} {zxid:#x}, while its disk has {last:#x} at index {last_index} and not {index}"
        );
        Ok(())
    }

    /// Demands that the server has been told of this commit, or leads and has the majority for it.
    fn is_known(&mut self, zxid: Zxid, deed: &str, scene: &Scene, disks: &mut Disks) -> Verdict {
        let known = self.own(scene).known;
        if scene.lineage.holds(known, zxid) {
            return Ok(());
        }
        demand!(
            scene.server.leads(),
            "{deed} {zxid:#x}, knowing only {known:#x} to be committed"
        );
        let mut holders = followers_with(zxid, scene);
        if !scene.settings.is_majority(holders) && leader_has(zxid, scene, disks) {
            holders += 1;
            self.own(scene).vouched = zxid;
        }
        demand!(
            scene.settings.is_majority(holders),
            "{deed} {zxid:#x}, which only {holders} of {} servers had synced as voters in its epoch",
            scene.settings.hosts
        );
        self.commit(zxid, scene)
    }

    fn commit(&mut self, zxid: Zxid, scene: &Scene) -> Verdict {
        let (earlier, later) = (zxid.min(self.committed), zxid.max(self.committed));
        demand!(
            scene.lineage.holds(later, earlier),
            "committed {zxid:#x}, which is not in one log with the committed {:#x}",
            self.committed
        );
        (self.own(scene).known, self.committed) = (zxid, later);
        self.committed_in = self.committed_in.max(scene.server.epochs.current);
        Ok(())
    }

    /// A leader that waits for more than a majority gives up the tolerance that it promises.
    fn keeps_up(&mut self, scene: &Scene, disks: &mut Disks) -> Verdict {
        let (server, lineage) = (scene.server, scene.lineage);
        let next = lineage.entry_at(server.last, lineage.index(server.applied) + 1);
        let is_due = next != server.applied && {
            let holders = followers_with(next, scene);
            let own = disks
                .own(scene.change)
                .filter(|it| lineage.holds(it.last, next));
            scene
                .settings
                .is_majority(holders + usize::from(own.is_some()))
        };
        let before = std::mem::replace(&mut self.own(scene).overdue, is_due.then_some(next));
        demand!(
            !is_due || before != Some(next),
            "has not committed {next:#x}, though a majority had it a heartbeat ago"
        );
        for peer in server
            .peers()
            .iter()
            .filter(|it| it.stage >= Stage::CatchingUp)
        {
            let due = server.applied.min(peer.sent);
            demand!(
                peer.commit_sent >= due,
                "has not told coordinator-{} that {due:#x} is committed",
                peer.credentials.id
            );
        }
        Ok(())
    }

    /// A follower that sits on an entry looks like one with a slow disk, and would be dropped as such.
    fn acknowledges(&mut self, scene: &Scene, disks: &mut Disks) -> Verdict {
        let (server, lineage) = (scene.server, scene.lineage);
        let owing =
            (server.following.as_ref()).filter(|it| it.is_serving && it.acknowledged < server.last);
        let next =
            owing.map(|it| lineage.entry_at(server.last, lineage.index(it.acknowledged) + 1));
        let due = next.filter(|next| {
            disks
                .own(scene.change)
                .is_some_and(|it| lineage.holds(it.last, *next))
        });
        let before = std::mem::replace(&mut self.own(scene).overdue, due);
        match due.filter(|_| due == before) {
            Some(zxid) => Err(format!(
                "has not acknowledged {zxid:#x}, though its disk had it a heartbeat ago"
            )),
            None => Ok(()),
        }
    }

    /// Holds every election that could follow a power loss of all hosts.
    fn survives(&mut self, scene: &Scene, disks: &mut Disks) -> Verdict {
        let committed = self.committed;
        self.compared = committed;
        let hosts = 1..=scene.settings.hosts;
        let kept = hosts.filter_map(|host| Some((host, disks.kept(scene.change, host)?)));
        let voters = Vec::from_iter(kept.filter(|it| it.1.epochs.memory == Memory::Intact));
        let rank = |it: &Kept| (it.epochs.current, it.last);
        for (host, kept) in &voters {
            let supporters = voters.iter().filter(|it| rank(&it.1) <= rank(kept)).count();
            demand!(
                scene.lineage.holds(kept.last, committed)
                    || !scene.settings.is_majority(supporters),
                "had seen {committed:#x} committed, but after a power loss {supporters} servers could elect \
                 coordinator-{host}, whose log ends at {:#x} in epoch {}",
                kept.last,
                kept.epochs.current
            );
        }
        Ok(())
    }
}

fn followers_with(zxid: Zxid, scene: &Scene) -> usize {
    (scene.server).count(|it| it.votes && it.stage == Stage::Synced && it.acknowledged >= zxid)
}

fn leader_has(zxid: Zxid, scene: &Scene, disks: &mut Disks) -> bool {
    (disks.own(scene.change)).is_none_or(|it| scene.lineage.holds(it.last, zxid))
}

fn snapshot_end(snapshot: &Bytes, scene: &Scene) -> Result<Zxid, String> {
    let (index, zxid) = report::snapshot_end(snapshot.clone()).unwrap_or_default();
    let due = scene.lineage.index(zxid);
    demand!(
        index == due,
        "saved a snapshot with {zxid:#x} at index {index} and not {due}"
    );
    Ok(zxid)
}

/// Logs that share an entry share all before it.
fn appended(zxid: Zxid, body: &Bytes, scene: &Scene) -> Verdict {
    let (server, lineage) = (scene.server, scene.lineage);
    let proposed = lineage.is_proposal(zxid, body);
    if server.reign.is_some() {
        demand!(
            server.leads() && epoch_of(zxid) == server.epochs.current && proposed.is_none(),
            "proposed {zxid:#x}, which is not a new zxid of an epoch that it has established"
        );
    } else {
        demand!(
            proposed == Some(true),
            "logged as {zxid:#x} what no leader has proposed as that"
        );
    }
    let parent = lineage.parent(zxid);
    demand!(
        parent == server.last,
        "logged {zxid:#x} after {:#x}, though it follows {parent:#x}",
        server.last
    );
    Ok(())
}
