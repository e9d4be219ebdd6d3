//! The watches of this server's connections. They are not replicated: a client that moves sets
//! them again, and is told at once of what it missed.

use std::collections::{BTreeMap, BTreeSet};

use caplab_env::ConnectionId;
use rustc_hash::FxHashMap;

use crate::{
    database::path::{self, Path},
    wire::{Change, ErrorCode, WatchKind},
};

/// What one connection's watches may weigh, each as its path and [`OVERHEAD`].
const MAX_BYTES: usize = 64 << 20;
const OVERHEAD: usize = 256;

/// A set of kinds of watch.
type Kinds = u8;

const DATA: Kinds = 1;
const CHILDREN: Kinds = 2;
const PERSISTENT: Kinds = 4;
const RECURSIVE: Kinds = 8;

fn kinds(kind: WatchKind) -> Kinds {
    match kind {
        WatchKind::Data => DATA,
        WatchKind::Children => CHILDREN,
        WatchKind::Persistent => PERSISTENT,
        WatchKind::Recursive => RECURSIVE,
        WatchKind::Any => Kinds::MAX,
    }
}

#[derive(Default)]
struct Watcher {
    paths: BTreeSet<Path>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Watches {
    by_path: FxHashMap<Path, BTreeMap<ConnectionId, Kinds>>,
    by_connection: FxHashMap<ConnectionId, Watcher>,
    /// While this is 0, a change need not look at its ancestors.
    recursive: usize,
}

impl Watches {
    pub(super) fn len(&self) -> usize {
        self.by_connection
            .values()
            .map(|watcher| watcher.paths.len())
            .sum()
    }

    pub(super) fn add(
        &mut self,
        id: ConnectionId,
        path: &str,
        kind: WatchKind,
    ) -> Result<(), ErrorCode> {
        let path = self
            .by_path
            .get_key_value(path)
            .map_or_else(|| path.into(), |(shared, _)| shared.clone());
        let watcher = self.by_connection.entry(id).or_default();
        if !watcher.paths.contains(&path) {
            if watcher.bytes + OVERHEAD + path.len() > MAX_BYTES {
                return Err(ErrorCode::QuotaExceeded);
            }
            watcher.bytes += OVERHEAD + path.len();
            watcher.paths.insert(path.clone());
        }
        let held = self.by_path.entry(path).or_default().entry(id).or_default();
        self.recursive += usize::from(kinds(kind) & !*held & RECURSIVE != 0);
        *held |= kinds(kind);
        Ok(())
    }

    pub(super) fn check(
        &self,
        id: ConnectionId,
        path: &str,
        kind: WatchKind,
    ) -> Result<(), ErrorCode> {
        let held = self
            .by_path
            .get(path)
            .and_then(|watchers| watchers.get(&id));
        held.filter(|held| **held & kinds(kind) != 0)
            .map(drop)
            .ok_or(ErrorCode::NoWatcher)
    }

    pub(super) fn remove(&mut self, id: ConnectionId, path: &str, kind: WatchKind) {
        self.clear(id, path, kinds(kind));
    }

    pub(super) fn forget(&mut self, id: ConnectionId) {
        for path in self.by_connection.remove(&id).unwrap_or_default().paths {
            self.clear(id, &path, Kinds::MAX);
        }
    }

    /// False for most paths, and then a change has nothing to [`trigger`](Self::trigger).
    pub(super) fn may_cover(&self, path: &str) -> bool {
        self.recursive > 0 || self.by_path.contains_key(path)
    }

    /// Who is to hear of a change, each once, and whether by a one-shot watch, which is now spent.
    pub(super) fn trigger(&mut self, change: Change, path: &str) -> BTreeMap<ConnectionId, bool> {
        let (one_shot, lasting) = match change {
            Change::Created | Change::Data => (DATA, PERSISTENT | RECURSIVE),
            Change::Deleted => (DATA | CHILDREN, PERSISTENT | RECURSIVE),
            Change::Children => (CHILDREN, PERSISTENT),
        };
        let mut audience = BTreeMap::new();
        for (id, held) in self.by_path.get(path).into_iter().flatten() {
            if held & (one_shot | lasting) != 0 {
                audience.insert(*id, held & one_shot != 0);
            }
        }
        audience
            .keys()
            .for_each(|id| self.clear(*id, path, one_shot));
        if self.recursive > 0 && lasting & RECURSIVE != 0 {
            let ancestors = std::iter::successors(path::parent(path), |above| path::parent(above));
            for (id, held) in ancestors
                .filter_map(|above| self.by_path.get(above))
                .flatten()
            {
                if held & RECURSIVE != 0 {
                    audience.entry(*id).or_insert(false);
                }
            }
        }
        audience
    }

    fn clear(&mut self, id: ConnectionId, path: &str, cleared: Kinds) {
        let Some(watchers) = self.by_path.get_mut(path) else {
            return;
        };
        let Some(held) = watchers.get_mut(&id) else {
            return;
        };
        self.recursive -= usize::from(*held & cleared & RECURSIVE != 0);
        *held &= !cleared;
        if *held != 0 {
            return;
        }
        watchers.remove(&id);
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(watcher) = self.by_connection.get_mut(&id) {
            watcher.paths.remove(path);
            watcher.bytes -= OVERHEAD + path.len();
        }
    }
}
