//! A broker's start. It makes sure that its directory is this cluster's before it changes a file.
//! Then it reads its logs, and tells the cluster what it may have lost before it fetches, leads or
//! answers anyone.

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::{Address, Connections, Env, ListenerId, Reactor, Role};
use caplab_journal::identity::{self, ClusterId};

use super::{
    clients::Clients,
    driver::Driver,
    logs::{Logs, OpenLog},
    registry::Registry,
    source::Source,
    storage::{Contents, Identity, Storage},
};
use crate::{
    cluster::{BrokerId, Cluster, Epoch, Key, Member, Partition, session_name},
    config::{Config, Flush, Listener},
    error::Error,
    instruments::DATA_LOST,
    log::Sizing,
    node::Node,
    replication::Replicas,
    reports::Report,
};

/// For how many session timeouts another directory's claim to the id may be a dead process's.
const PATIENCE: u32 = 5;

/// How many topics a warning names.
const NAMED_TOPICS: usize = 20;

/// The logs in a directory.
#[derive(Default)]
struct Found {
    logs: BTreeMap<Key, OpenLog>,
    /// The folders of those that were removed.
    missing: BTreeMap<Key, String>,
    /// Those whose damage may be no more than the loss of what was never synced.
    torn: BTreeSet<Key>,
    /// Whether batches that were never synced may be gone from any of them.
    lost_unsynced: bool,
}

pub(crate) async fn start(env: Env, mut config: Config) -> Result<Driver, Error> {
    env.instruments().role(Role::Electing, 0);
    (env.instruments()).state(|| Report::Starts { now: env.now() });
    // Ports are tried now and opened last: a client does better with a refusal than with silence.
    let mut reactor = Reactor::new(&env);
    let hub = reactor.sockets(Source::Sockets);
    for (trial, listener) in listen(hub, &config)?.into_iter().zip(&mut config.listeners) {
        let bound = hub.local_address(trial).unwrap_or(&listener.listen);
        listener.listen = bound.clone();
        hub.stop_listening(trial);
    }

    let (storage, contents) = Storage::open(&env, &config.directory, config.id).await?;
    let mut registry = Registry::new(&env, &config, contents.cluster());
    registry.next_view().await?;
    let cluster = registry.view.cluster.clone();
    claim(&env, &config, &contents, &cluster).await?;
    let mut found = open_logs(&env, &config, &storage, &contents, &cluster).await?;
    let epochs = found.logs.values().map(|it| it.log.ledger().end().epoch);
    registry.check_age(&cluster, epochs.max().unwrap_or(0))?;
    for (topic, key, state) in cluster.partitions() {
        let accepts_loss = cluster.topics[topic]
            .settings
            .over(&config)
            .unclean_election;
        if let Some(OpenLog { folder, log, .. }) = found.logs.get(&key)
            && let Some(file) = log.damage()
            && state.replicas.len() == 1
            && !found.torn.contains(&key)
            && !(accepts_loss && log.keeps_a_prefix())
        {
            let (file, directory) = (file.to_owned(), storage.path(folder));
            return Err(Error::BeyondRepair { file, directory });
        }
    }

    let known = contents.identity.map(|it| it.directory);
    let named = |it: &Listener| (it.name.clone(), advertised(it));
    let member = Member {
        address: advertised(&config.listeners[0]),
        listeners: config.listeners.iter().map(named).collect(),
        directory: known.unwrap_or_else(|| env.random()),
        run: env.random(),
        epoch: 0,
        live: true,
        capacity: config.capacity(env.descriptor_limit()).1,
    };
    let epoch = enrol(&env, &config, &mut registry, &member, &found).await?;
    advise(&config, &registry.view.cluster);
    // A log's own record of the watermark lacks its last batches.
    for (_, key, state) in registry.view.cluster.partitions() {
        if let Some(OpenLog { log, .. }) =
            found.logs.get_mut(&key).filter(|_| state.trusts(config.id))
        {
            log.commit(state.committed);
        }
    }

    // The next start would take this for damage that nothing explains.
    for key in &found.torn {
        let open = found.logs.get_mut(key).expect("it was opened");
        open.log.end_damage(Epoch::MAX);
        open.flush().await?;
    }
    for folder in found.missing.values() {
        storage.delete(folder).await?;
    }
    if config.flush == Flush::Os {
        storage.save_synced(&found.synced(&cluster)).await?;
    }
    let identity = Identity {
        broker: config.id,
        cluster: cluster.id,
        directory: member.directory,
        unsynced: config.flush == Flush::Os,
        boot: env.disk().boot(),
    };
    storage.save(&identity).await?;
    let clients = Clients::new(listen(reactor.sockets(Source::Sockets), &config)?);
    tracing::info!("broker {} serves on {}", config.id, member.address);

    let mut replicas = Replicas::new(config.into(), epoch, env.instruments().clone());
    (replicas.now, replicas.wall_millis) = (env.now(), env.wall_clock().as_millis() as i64);
    replicas.cluster = registry.view.cluster.clone();
    let mut logs = Logs::new(&env, storage, &mut reactor);
    for (key, log) in found.logs {
        logs.hold(key, log, &mut replicas, &mut reactor);
    }
    let source = env.clone();
    let mut node = Node::new(
        replicas,
        member.directory,
        Box::new(move || source.random()),
    );
    node.see(registry.view.clone(), reactor.sockets(Source::Sockets))?;
    // The state may have changed while the broker wrote its files.
    registry.refresh();
    node.proposer.next_look = registry.next_look();
    Ok(Driver {
        registry_waker: reactor.waker(Source::Registry),
        env,
        reactor,
        node,
        clients,
        logs,
        registry,
        identity,
    })
}

/// Tells the operator what an upgrade waits for, and what it cannot do.
fn advise(config: &Config, cluster: &Cluster) {
    let mut awaited = cluster.not_upgraded();
    let mut shared = Vec::from_iter(cluster.partitions().map(|it| it.2));
    // A leader of the last release has stopped, though the state may still name it.
    shared.retain(|it| it.replicas.len() > 1 && it.leader.is_none_or(|id| awaited.contains(&id)));
    awaited.retain(|id| shared.iter().any(|it| it.replicas.contains(id)));
    if !awaited.is_empty() {
        tracing::warn!(
            "partitions wait for the brokers {awaited:?} to start with this release, so that the \
             longest log can lead: if one is gone for good, start it with an empty directory"
        );
    }
    let thin = cluster.thin_topics(config);
    if !thin.is_empty() {
        tracing::warn!(
            "topics with fewer replicas than a new one gets ({} in all): {}. To give one more \
             replicas, copy its records into a new topic",
            thin.len(),
            thin[..thin.len().min(NAMED_TOPICS)].join(", ")
        );
    }
}

fn advertised(listener: &Listener) -> Address {
    (listener.advertised.as_ref().unwrap_or(&listener.listen)).clone()
}

/// Opens each listener's port. The broker itself limits their connections, all together.
fn listen(hub: &mut Connections, config: &Config) -> Result<Vec<ListenerId>, Error> {
    let mut ports = Vec::new();
    for listener in &config.listeners {
        let port = match ports.is_empty() {
            true => hub.listen_for_peers(&listener.listen, usize::MAX)?,
            false => hub.listen(&listener.listen, usize::MAX)?,
        };
        if listener.also_on_loopback {
            hub.add_loopback(port)?;
        }
        ports.push(port);
    }
    Ok(ports)
}

/// Marks the directory as that of `cluster`, which is not known to be the wrong one.
async fn claim(
    env: &Env,
    config: &Config,
    contents: &Contents,
    cluster: &Cluster,
) -> Result<(), Error> {
    // Its logs would be deleted, as those of topics that no longer exist.
    if contents.cluster().is_none()
        && !contents.replicas.is_empty()
        && !(cluster.partitions()).any(|it| contents.replicas.contains_key(&it.1))
    {
        let id = ClusterId(cluster.id);
        return Err(Error::ForeignDirectory {
            path: config.directory.clone(),
            owner: format!("an unknown cluster, and has no topic of cluster {id}"),
        });
    }
    if contents.mark.is_none() {
        identity::write(env, &config.directory, ClusterId(cluster.id)).await?;
    }
    Ok(())
}

async fn open_logs(
    env: &Env,
    config: &Config,
    storage: &Storage,
    contents: &Contents,
    cluster: &Cluster,
) -> Result<Found, Error> {
    let mut found = Found {
        lost_unsynced: contents.lost_unsynced,
        ..Found::default()
    };
    let sizing = Sizing::new(config, contents.replicas.len());
    for (&key, (folder, marked)) in &contents.replicas {
        // Opening it would create an empty log, which a later start could not tell from a whole one.
        if *marked && storage.is_empty(folder).await? {
            found.missing.insert(key, folder.clone());
            continue;
        }
        let open = match OpenLog::open(
            env,
            storage,
            (key, folder.clone()),
            sizing,
            cluster.checked_from(),
            *marked,
        )
        .await
        {
            Ok(open) => open,
            Err(error) => return Err(storage.fail(error.into(), contents.identity).await),
        };
        if let Some(file) = open.log.damage() {
            let end = open.log.ledger().end();
            let (file, offset) = (file.display(), end.offset);
            tracing::warn!("{file} is damaged: records from offset {offset} on cannot be read");
            if contents.lost_unsynced && contents.synced.get(&key).is_none_or(|it| end.index >= *it)
            {
                found.torn.insert(key);
            }
        }
        if !marked {
            storage.mark(folder).await?;
        }
        found.logs.insert(key, open);
    }
    Ok(found)
}

impl Found {
    fn end(&self, key: Key) -> u64 {
        (self.logs.get(&key)).map_or(0, |it| it.log.ledger().end().index)
    }

    /// Whether the replica of `broker` may lack batches that it once acknowledged.
    fn has_lost(&self, broker: BrokerId, key: Key, state: &Partition) -> bool {
        let is_damaged = (self.logs.get(&key)).is_some_and(|it| it.log.damage().is_some());
        let is_short = state.trusts(broker) && self.end(key) < state.committed;
        self.lost_unsynced || is_damaged || is_short || self.missing.contains_key(&key)
    }

    /// Lowers the noted watermarks where the operator has accepted a loss: by running without
    /// syncs, or by removing a partition's only replica.
    fn excuse(&self, cluster: &mut Cluster) {
        for topic in cluster.topics.values_mut() {
            for number in 0..topic.partitions.len() {
                let (key, state) = (topic.key(number as i32), &mut topic.partitions[number]);
                let is_removed = state.replicas.len() == 1 && self.missing.contains_key(&key);
                if is_removed || (self.lost_unsynced && self.logs.contains_key(&key)) {
                    state.committed = state.committed.min(self.end(key));
                }
            }
        }
    }

    /// The index in each log that no power loss can take it below.
    fn synced(&self, cluster: &Cluster) -> BTreeMap<Key, u64> {
        let logs = (cluster.partitions())
            .filter_map(|(_, key, state)| Some((key, state, &self.logs.get(&key)?.log)));
        logs.map(|(key, state, log)| match state.replicas.len() {
            _ if log.damage().is_some() => (key, u64::MAX),
            1 => (key, log.ledger().end().index),
            // A follower may yet cut the rest.
            _ => (key, log.ledger().committed().index),
        })
        .collect()
    }
}

/// Enters this run in the cluster's state, and gives its epoch.
async fn enrol(
    env: &Env,
    config: &Config,
    registry: &mut Registry,
    member: &Member,
    found: &Found,
) -> Result<Epoch, Error> {
    let (id, give_up_at) = (config.id, env.now() + config.session_timeout * PATIENCE);
    loop {
        let view = &registry.view;
        let earlier = view.cluster.brokers.get(&config.id);
        if let Some(entry) = earlier.filter(|it| it.run == member.run) {
            return Ok(entry.epoch);
        }
        let other = earlier.filter(|it| it.directory != member.directory);
        if other.is_some_and(|it| view.sessions.contains(&session_name(config.id, it.epoch))) {
            tracing::warn!(
                "waiting for another broker with the id {} to end",
                config.id
            );
            let ended = env.timeout(give_up_at - env.now(), registry.next_view());
            ended.await.map_err(|_| Error::IdInUse(config.id))??;
            continue;
        }
        if registry.can_write() {
            let held = || (view.cluster.partitions()).filter(|it| it.2.replicas.contains(&id));
            let mut lost: BTreeSet<_> = held()
                .filter(|(_, key, state)| other.is_some() || found.has_lost(id, *key, state))
                .map(|it| it.1)
                .collect();
            if !lost.is_empty() {
                tracing::warn!("this broker may have lost data, and is not in sync");
                env.instruments().probe(&DATA_LOST);
            }
            // Only the other replicas can show whether such a log was cut.
            if view.cluster.not_upgraded().contains(&id) {
                lost.extend(held().filter(|it| it.2.replicas.len() > 1).map(|it| it.1));
            }
            let mut cluster = (*view.cluster).clone();
            found.excuse(&mut cluster);
            let epoch = cluster.enrol(config, member.clone(), |key| lost.contains(&key));
            registry.write(Some(&cluster), Some(&session_name(config.id, epoch)));
        }
        registry.next_view().await?;
    }
}
