//! Whoever may be elected holds every committed batch, by its disk's own bytes.
//!
//! A harmed disk is excused until its broker has started again. From then on the broker must have
//! given up its place, or hold what that place demands.

use std::collections::BTreeMap;

use caplab_faults::Kind;
use caplab_journal::KeptLog;
use caplab_stream::{
    Flush,
    reports::{Amendment, Key, Position, Report, State, folder_name},
};
use rustc_hash::FxHashMap;

use super::{
    Event, Judge, Verdict, World, demand,
    lineage::{Lineage, batch_at, digest},
    retention::Retention,
    world::trusted,
};

#[derive(Clone, Default)]
pub(super) struct Holdings {
    replicas: FxHashMap<(usize, Key), Replica>,
    /// The harms to each broker's disk when it last started.
    at_start: BTreeMap<usize, usize>,
    /// The same for each run.
    at_run: BTreeMap<u64, usize>,
    /// The follower that a leader last asked to add: the partition's version, its id and its run.
    joining: BTreeMap<Key, (u64, i32, i32)>,
    retention: Retention,
    /// How many reports it has seen. No disk changes during one.
    reports: u64,
}

#[derive(Clone)]
struct Replica {
    /// The digest of each batch.
    log: KeptLog,
    /// The report at which `log` was last refreshed.
    read_at: u64,
    /// What `log` was found to hold, and at which revision.
    verified: (Position, u64),
    /// The last batch that it has vouched for, and not cut since.
    stored: u64,
    /// What its last fetch acknowledged, unless its log was cut or opened since.
    fetched: Option<Position>,
}

/// One partition, at one report.
#[derive(Clone, Copy)]
struct Scene<'a> {
    world: &'a World,
    event: &'a Event<'a>,
    key: Key,
    lineage: &'a Lineage,
}

impl Judge for Holdings {
    const NAME: &'static str = "in-sync-holds";
    const DEMAND: &'static str =
        "What is committed is on the disks of `min_insync` replicas, and of all that may lead";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        self.reports += 1;
        let host = event.host;
        let scene = |key| {
            let lineage = world.clean(key)?;
            Some(Scene {
                world,
                event,
                key,
                lineage,
            })
        };
        match event.now {
            Report::Starts { .. } => drop(self.at_start.insert(host, world.harms(event, host))),
            Report::Writes { next, .. } => {
                if let Some(run) = next.runs.get(&(host as i32)) {
                    self.at_run.entry(run.id).or_insert(self.at_start[&host]);
                }
                for (key, placement) in &next.partitions {
                    demand!(
                        scene(*key).is_none_or(|it| placement.noted <= it.lineage.committed.index),
                        "noted batch {} of {} as committed, which it is not",
                        placement.noted,
                        world.name(*key)
                    );
                }
            }
            Report::Sees(view) if view.version > world.latest.version => {
                let clean = (view.state.partitions.iter()).filter(|it| it.1.unclean_epoch == 0);
                for scene in clean.filter_map(|it| scene(*it.0)) {
                    self.trusted_hold(scene, &view.state, scene.lineage.committed)
                        .map_err(|it| format!("read a state in which {it}, which is committed"))?;
                }
            }
            Report::Opens { key, .. }
            | Report::Leads { key, .. }
            | Report::Cuts { key, .. }
            | Report::Drops { key, .. }
            | Report::Commits { key, .. }
            | Report::Fetches { key, .. }
            | Report::Proposes { key, .. } => {
                return scene(*key).map_or(Ok(()), |it| self.step(it));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Holdings {
    fn step(&mut self, scene: Scene<'_>) -> Verdict {
        let Scene {
            world,
            event,
            key,
            lineage,
        } = scene;
        let (host, committed, state) = (event.host, lineage.committed, &world.latest.state);
        match *event.now {
            Report::Opens { end, is_whole, .. } => {
                let losses = [Kind::PowerLoss, Kind::DiskError, Kind::ForeignDisk];
                let may_be_short = !is_whole || world.unsynced_losses(event, host, &losses) > 0;
                let replica = self.replica(scene, host);
                let stored = std::mem::replace(&mut replica.stored, end.index);
                replica.fetched = None;
                demand!(
                    may_be_short || end.index >= stored,
                    "took its log of {} for whole, though it ends at batch {} and had batch \
                     {stored}",
                    world.name(key),
                    end.index
                );
            }
            Report::Leads { epoch, end, .. } => {
                demand!(
                    epoch < lineage.committed_in || lineage.extends(end, committed),
                    "began to lead {} in epoch {epoch} without {}, which is committed",
                    world.name(key),
                    batch_at(committed)
                );
            }
            Report::Cuts { index, .. } => {
                let replica = self.replica(scene, host);
                (replica.stored, replica.fetched) = (replica.stored.min(index), None);
                let is_trusted = trusted(&state.partitions[&key]).any(|it| it == host as i32);
                demand!(
                    index >= committed.index || !is_trusted || self.is_excused(scene, state, host),
                    "cut {} after batch {index}, though it may be elected and {} is committed",
                    world.name(key),
                    batch_at(committed)
                );
            }
            Report::Drops { index, .. } => {
                let verdict = self.retention.allows(world, key, lineage, index);
                verdict.map_err(|it| {
                    format!("dropped {index} batches of {}, but {it}", world.name(key))
                })?;
            }
            Report::Commits { watermark, .. } if !lineage.extends(committed, watermark) => {
                let verdict = match world.led(host, key) {
                    Some(_) => self.commit(scene, watermark),
                    None => Err("no leader had committed that".to_owned()),
                };
                let (name, batch) = (|| world.name(key), || batch_at(watermark));
                verdict.map_err(|it| {
                    format!("took {} for committed in {}, but {it}", batch(), name())
                })?;
            }
            Report::Fetches { end, .. } => {
                let replica = self.replica(scene, host);
                replica.stored = end.index;
                demand!(
                    replica.fetched.replace(end) == Some(end)
                        || self.holds(scene, host, end)
                        || is_harmed_since(scene, host, self.at_start.get(&host)),
                    "acknowledged {} of {}, which its disk would not keep",
                    batch_at(end),
                    world.name(key)
                );
            }
            Report::Proposes {
                version,
                amendment: Amendment::Admit(follower, run),
                ..
            } => {
                let led = world.led(host, key);
                let led = led.filter(|it| it.epoch == state.partitions[&key].epoch);
                let Some(inherited) = led.and_then(|it| lineage.inherited(it.epoch)) else {
                    return Ok(());
                };
                self.joining.insert(key, (version, follower, run));
                // An earlier leader may have committed any inherited batch, or may yet.
                for end in [committed, inherited] {
                    self.joiner_holds(scene, end).map_err(|it| {
                        format!(
                            "leads {} and has {}, but {it}",
                            world.name(key),
                            batch_at(end)
                        )
                    })?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Judges a leader's watermark that is beyond all others.
    fn commit(&mut self, scene: Scene<'_>, watermark: Position) -> Verdict {
        let Scene {
            world,
            event,
            key,
            lineage,
        } = scene;
        let (state, needed) = (&world.latest.state, world.rules.min_insync);
        demand!(
            lineage.extends(watermark, lineage.committed),
            "its log lacks {}, which was committed before",
            batch_at(lineage.committed)
        );
        self.trusted_hold(scene, state, watermark)?;
        self.joiner_holds(scene, watermark)?;
        self.replica(scene, event.host).stored = watermark.index;
        let hosts = state.partitions[&key]
            .replicas
            .iter()
            .map(|it| *it as usize);
        let counts = |it: &usize| world.harms(event, *it) > 0 || self.holds(scene, *it, watermark);
        let copies = hosts.filter(counts).take(needed).count();
        demand!(
            copies == needed,
            "only {copies} of the {needed} disks that it needs would keep it"
        );
        Ok(())
    }

    fn trusted_hold(&mut self, scene: Scene<'_>, state: &State, end: Position) -> Verdict {
        for host in trusted(&state.partitions[&scene.key]).map(|it| it as usize) {
            demand!(
                self.is_excused(scene, state, host) || self.holds(scene, host, end),
                "stream-{host} may be elected to lead {}, and its disk lacks {}",
                scene.world.name(scene.key),
                batch_at(end)
            );
        }
        Ok(())
    }

    /// A follower is as good as in sync while the request to add it can still be granted.
    fn joiner_holds(&mut self, scene: Scene<'_>, end: Position) -> Verdict {
        let state = &scene.world.latest.state;
        if let Some(&(version, follower, run)) = self.joining.get(&scene.key)
            && version == state.partitions[&scene.key].version
            && state.runs.get(&follower).is_some_and(|it| it.epoch == run)
        {
            let host = follower as usize;
            demand!(
                self.is_excused(scene, state, host) || self.holds(scene, host, end),
                "stream-{host} is being added to the in-sync set, and its disk lacks that batch"
            );
        }
        Ok(())
    }

    /// Whether the disk of `host` was harmed after the start of the run that `state` has.
    fn is_excused(&self, scene: Scene<'_>, state: &State, host: usize) -> bool {
        let run = state.runs.get(&(host as i32));
        is_harmed_since(scene, host, run.and_then(|it| self.at_run.get(&it.id)))
    }

    fn replica(&mut self, scene: Scene<'_>, host: usize) -> &mut Replica {
        let folder = || folder_name(scene.world.topic(scene.key), scene.key);
        (self.replicas.entry((host, scene.key))).or_insert_with(|| Replica {
            log: KeptLog::of_digests(format!("/stream/{}", folder()), |it| digest(&it.body)),
            read_at: 0,
            verified: Default::default(),
            stored: 0,
            fetched: None,
        })
    }

    /// Whether the disk of `host` has the log that ends at `end`, but for a head that it dropped.
    fn holds(&mut self, scene: Scene<'_>, host: usize, end: Position) -> bool {
        let (lineage, disk) = (scene.lineage, scene.event.disk(host));
        let report = self.reports;
        let Replica {
            log,
            read_at,
            verified,
            ..
        } = self.replica(scene, host);
        match scene.world.rules.flush {
            _ if std::mem::replace(read_at, report) == report => {}
            Flush::EveryBatch => log.refresh(disk),
            Flush::Os => log.refresh(&disk.with_unsynced()),
        }
        let known = Some(verified.0).filter(|_| verified.1 == log.revision());
        if known.is_some_and(|it| lineage.extends(it, end)) {
            return true;
        }
        let known = known.filter(|it| lineage.extends(end, *it));
        let first = log.first_index().max(known.map_or(0, |it| it.index + 1));
        let wanted = (end.index + 1).saturating_sub(first) as usize;
        let batches = lineage.back_from(end).take(wanted);
        let holds = batches
            .filter(|(index, it)| log.tag(*index) == Some(it.digest))
            .count()
            == wanted;
        if holds {
            *verified = (end, log.revision());
        }
        holds
    }
}

/// A failing disk may not even let a broker note that it has lost unsynced batches.
fn is_harmed_since(scene: Scene<'_>, host: usize, harms: Option<&usize>) -> bool {
    let Scene { world, event, .. } = scene;
    harms != Some(&world.harms(event, host))
        || world.unsynced_losses(event, host, &[Kind::DiskError]) > 0
}
