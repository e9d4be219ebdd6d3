//! `zab-promises`: why an epoch has one leader, who has heard of all that came before.
//!
//! A server promises an epoch to one candidate, on disk, and tells it truly what it holds. The
//! candidate goes on only with a majority of such promises, from voters no fresher than itself.
//! A server that may have forgotten its word has no vote until that can no longer matter.

use std::collections::BTreeMap;

use caplab_coordinator::report::{Credentials, Epoch, Epochs, Event, Memory, Message, Promise};
use caplab_env::{ConnectionId, Generation};

use super::{
    Scene, Verdict, demand,
    disks::{DIRECTORY, Disks},
    ensemble::{Peer, Phase, Stage, freshness},
};
use crate::{recovery::LOSE_SYNCED, strikes};

#[derive(Clone)]
pub(super) struct Judge {
    /// The latest promise that each server has given out, unless it knows that it has lost data.
    given: Vec<Option<Promise>>,
    /// The host that has gathered a quorum for each epoch.
    winners: BTreeMap<Epoch, usize>,
    /// When each directory was last searched for its mark.
    marked: Vec<Option<Generation>>,
}

/// Whether a server that has promised `earlier` may promise `later`.
pub(super) fn may_follow(earlier: Promise, later: Promise) -> bool {
    earlier.epoch < later.epoch || earlier == later
}

fn text(promise: Promise) -> String {
    format!("epoch {} to coordinator-{}", promise.epoch, promise.leader)
}

impl Judge {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            given: vec![None; hosts],
            winners: BTreeMap::new(),
            marked: vec![None; hosts],
        }
    }

    pub(super) fn see(&mut self, scene: &Scene, disks: &mut Disks) -> Verdict {
        match scene.report.event {
            Event::Opened { epochs, .. } => self.opened(epochs, scene, disks),
            Event::SavedEpochs(epochs) => self.saved(epochs, scene),
            Event::Sent(link, ref message) => self.sent(link, message, scene, disks),
            Event::Claims(credentials) => claims(credentials, scene),
            Event::Established => established(scene, disks),
            Event::Beat => votes_return(scene),
            Event::Welcomed(..) => is_marked(scene, &mut self.marked[scene.change.host - 1]),
            _ => Ok(()),
        }
    }

    fn opened(&mut self, epochs: Epochs, scene: &Scene, disks: &mut Disks) -> Verdict {
        let (change, host) = (scene.change, scene.change.host);
        demand!(
            !change.disk(host).is_foreign(),
            "opened the directory of another ensemble"
        );
        if let Some(kept) = disks.own(change) {
            let brief = |it: Epochs| {
                let Epochs {
                    memory, current, ..
                } = it;
                format!(
                    "{memory:?} data, current epoch {current} and a promise of {}",
                    text(it.promise)
                )
            };
            demand!(
                kept.epochs == epochs,
                "started with {}, while its disk has {}",
                brief(epochs),
                brief(kept.epochs)
            );
        }
        let Some(given) = self.given[host - 1] else {
            return Ok(());
        };
        if epochs.memory == Memory::Intact {
            demand!(
                may_follow(given, epochs.promise),
                "had promised {}, and came back as a voter that knows only of {}",
                text(given),
                text(epochs.promise)
            );
        } else {
            self.given[host - 1] = None;
            demand!(
                strikes::on_host(change, host, LOSE_SYNCED) > 0,
                "came back without its vote, though no fault has harmed its disk"
            );
        }
        Ok(())
    }

    fn saved(&mut self, epochs: Epochs, scene: &Scene) -> Verdict {
        let (server, before) = (scene.server, scene.server.epochs);
        demand!(
            may_follow(before.promise, epochs.promise),
            "promised {} after {}",
            text(epochs.promise),
            text(before.promise)
        );
        demand!(
            epochs.current == before.current || epochs.current == epochs.promise.epoch,
            "took {} as its current epoch, having promised {}",
            epochs.current,
            text(epochs.promise)
        );
        let may_gain_vote = match &server.following {
            Some(following) => {
                let is_founding = following.invitation.is_some_and(|it| it.1);
                following.is_restored || (is_founding && before.memory == Memory::Blank)
            }
            None => before.memory == Memory::Blank && server.could_found(scene.settings),
        };
        demand!(
            server.votes() || epochs.memory != Memory::Intact || may_gain_vote,
            "gave itself a vote, though it may have lost data and no leader has restored it"
        );
        match server.reign.as_ref().map(|it| it.phase) {
            Some(Phase::Standing) => pledged(epochs, scene),
            Some(_) if epochs.current != before.current => self.won(epochs.current, scene),
            _ => Ok(()),
        }
    }

    /// A candidate takes its epoch as current, and so makes its own log the ensemble's.
    fn won(&mut self, epoch: Epoch, scene: &Scene) -> Verdict {
        let (server, host) = (scene.server, scene.change.host);
        demand!(
            server.has_quorum(Stage::Promised, scene.settings),
            "began epoch {epoch} with {}",
            support(Stage::Promised, "promised it", scene)
        );
        for peer in server.peers() {
            let Credentials {
                id, current, last, ..
            } = peer.credentials;
            demand!(
                peer.stage < Stage::Promised || freshness(peer.credentials) <= server.freshness(),
                "began epoch {epoch} from epoch {} and zxid {:#x}, with the promise of \
                 coordinator-{id}, which has epoch {current} and zxid {last:#x}",
                server.epochs.current,
                server.last
            );
        }
        let first = *self.winners.entry(epoch).or_insert(host);
        demand!(
            first == host,
            "began epoch {epoch}, as coordinator-{first} had"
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
            Message::Status(status) => claims(status.credentials, scene),
            Message::Join {
                credentials,
                promise,
            } => {
                demand!(
                    promise == server.epochs.promise,
                    "said that it had promised {}, when that was {}",
                    text(promise),
                    text(server.epochs.promise)
                );
                claims(credentials, scene)
            }
            Message::NewEpoch {
                epoch, founding, ..
            } => {
                demand!(
                    !founding || server.reign.as_ref().is_some_and(|it| it.is_founding),
                    "called the ensemble new in epoch {epoch}, which takes every server and no history"
                );
                let id = server.peer(link).map_or(0, |it| it.credentials.id);
                let links = server.peers().iter().filter(|it| it.credentials.id == id);
                demand!(
                    links.count() <= 1,
                    "has two links to coordinator-{id}, which may count twice"
                );
                let leader = scene.change.host as u8;
                let promise = Promise { epoch, leader };
                if let Some(peer) = server.peer(link) {
                    demand!(
                        may_follow(peer.promise, promise),
                        "invited coordinator-{id} to epoch {epoch}, though that server had promised {}",
                        text(peer.promise)
                    );
                }
                self.gave(promise, scene, disks)
            }
            Message::Promised { last } => {
                let Some(following) = &server.following else {
                    return Ok(());
                };
                let promise = Promise {
                    epoch: following.invitation.map_or(0, |it| it.0),
                    leader: following.leader,
                };
                self.gave(promise, scene, disks)?;
                let kept = disks.own(scene.change).filter(|_| server.votes());
                let held = kept.map_or(last, |it| it.last);
                demand!(
                    held == last,
                    "promised {} and said that its log ends at {last:#x}, but on disk it ends at {held:#x}",
                    text(promise)
                );
                Ok(())
            }
            Message::Synced => adopted("told its leader that it had taken on", scene, disks),
            Message::Diff { .. } | Message::Snapshot { .. } => {
                let has_won = server
                    .reign
                    .as_ref()
                    .is_some_and(|it| it.phase >= Phase::Syncing);
                demand!(
                    has_won,
                    "sent its history before a quorum had promised its epoch"
                );
                let has_promised = server
                    .peer(link)
                    .is_none_or(|it| it.stage >= Stage::Promised);
                demand!(
                    has_promised,
                    "sent its history to a server that had not promised its epoch"
                );
                Ok(())
            }
            Message::Restored => server.peer(link).map_or(Ok(()), restored),
            _ => Ok(()),
        }
    }

    /// A promise leaves the server. A candidate's invitation tells of the one that it made itself.
    fn gave(&mut self, promise: Promise, scene: &Scene, disks: &mut Disks) -> Verdict {
        if let Some(kept) = disks.own(scene.change) {
            demand!(
                kept.epochs.promise == promise,
                "gave out a promise of {} while its disk has {}",
                text(promise),
                text(kept.epochs.promise)
            );
        }
        if scene.server.votes() {
            self.given[scene.change.host - 1] = Some(promise);
        }
        Ok(())
    }
}

fn support(stage: Stage, deed: &str, scene: &Scene) -> String {
    let voters = scene.server.count(|it| it.stage >= stage && it.votes);
    let hosts = scene.settings.hosts;
    format!("no quorum: {voters} other voters of {hosts} servers had {deed}")
}

fn claims(claimed: Credentials, scene: &Scene) -> Verdict {
    let (memory, (current, last)) = (scene.server.epochs.memory, scene.server.freshness());
    demand!(
        (claimed.memory, freshness(claimed)) == (memory, (current, last)),
        "would claim {:?} data, epoch {} and zxid {:#x}, having {memory:?} data, epoch {current} and zxid {last:#x}",
        claimed.memory,
        claimed.current,
        claimed.last
    );
    Ok(())
}

/// A candidate picks its epoch.
fn pledged(epochs: Epochs, scene: &Scene) -> Verdict {
    let (server, epoch) = (scene.server, epochs.promise.epoch);
    let has_quorum = server.epochs.current > 0 && server.has_quorum(Stage::Joined, scene.settings);
    demand!(
        has_quorum || server.could_found(scene.settings),
        "picked epoch {epoch} with {}",
        support(Stage::Joined, "joined it", scene)
    );
    let promised = server.peers().iter().map(|it| it.promise.epoch);
    let latest = promised.fold(server.epochs.promise.epoch, Epoch::max);
    demand!(
        epoch > latest,
        "picked epoch {epoch}, though one of its quorum had promised epoch {latest}"
    );
    Ok(())
}

fn established(scene: &Scene, disks: &mut Disks) -> Verdict {
    demand!(
        scene.server.has_quorum(Stage::Synced, scene.settings),
        "began to lead epoch {} with {}",
        scene.server.epochs.promise.epoch,
        support(Stage::Synced, "taken on its history", scene)
    );
    adopted("began to lead", scene, disks)
}

/// Until the epoch is current on its disk, a server could lose an election to an older history.
fn adopted(deed: &str, scene: &Scene, disks: &mut Disks) -> Verdict {
    let epoch = scene.server.epochs.promise.epoch;
    let kept = disks
        .own(scene.change)
        .map_or(epoch, |it| it.epochs.current);
    demand!(
        kept == epoch,
        "{deed} epoch {epoch} while the current epoch on its disk is {kept}"
    );
    Ok(())
}

/// Without the mark, the directory could pass for another ensemble's.
fn is_marked(scene: &Scene, seen: &mut Option<Generation>) -> Verdict {
    let disk = scene.change.disk(scene.change.host).with_unsynced();
    let generation = disk.generation(DIRECTORY);
    if seen.replace(generation) == Some(generation) {
        return Ok(());
    }
    let names = disk.list(DIRECTORY);
    demand!(
        names.iter().any(|it| it.starts_with("cluster-")),
        "served a client before marking its directory with the ensemble's identity"
    );
    Ok(())
}

fn restored(peer: &Peer) -> Verdict {
    let id = peer.credentials.id;
    let Some(barrier) = peer.barrier else {
        return Err(format!(
            "gave coordinator-{id} its vote back before proposing anything that would outdate a forgotten promise"
        ));
    };
    demand!(
        peer.acknowledged >= barrier,
        "gave coordinator-{id} its vote back before that server had {barrier:#x}"
    );
    Ok(())
}

fn votes_return(scene: &Scene) -> Verdict {
    let server = scene.server;
    demand!(
        server.votes() || !server.following.as_ref().is_some_and(|it| it.is_restored),
        "was given its vote back, and has not saved that"
    );
    // One beat for the barrier to be proposed, and one for its commit.
    match server
        .peers()
        .iter()
        .find(|it| !it.votes && it.idle_beats > 2)
    {
        Some(peer) => Err(format!(
            "does not give coordinator-{} its vote back, though it has all that is committed",
            peer.credentials.id
        )),
        None => Ok(()),
    }
}
