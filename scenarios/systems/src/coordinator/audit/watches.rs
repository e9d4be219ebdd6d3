//! The watches of one connection, and the notifications that they have earned it.

use std::collections::BTreeSet;

use caplab_coordinator::wire::{
    Acl, Change, ErrorCode, Request, Response, WatchKind, WatchList, Zxid,
};

use super::model::{Answer, Effect, Tree, parent};

const KINDS: [WatchKind; 4] = [
    WatchKind::Data,
    WatchKind::Children,
    WatchKind::Persistent,
    WatchKind::Recursive,
];

#[derive(Clone, Default)]
pub(super) struct Watches {
    /// The paths under each of [`KINDS`].
    paths: [BTreeSet<String>; 4],
    pub(super) due: Vec<(Change, String)>,
}

impl Watches {
    fn of(&mut self, kind: WatchKind) -> impl Iterator<Item = &mut BTreeSet<String>> {
        let sets = KINDS.into_iter().zip(&mut self.paths);
        sets.filter(move |it| kind == it.0 || kind == WatchKind::Any)
            .map(|it| it.1)
    }

    fn add(&mut self, kind: WatchKind, path: &str) {
        self.of(kind).for_each(|it| _ = it.insert(path.to_owned()));
    }

    pub(super) fn fire(&mut self, effect: &Effect) {
        if self.paths.iter().all(BTreeSet::is_empty) {
            return;
        }
        let ([data, children, persistent, recursive], path) = (&mut self.paths, &*effect.path);
        let Some(change) = effect.change else {
            return;
        };
        let is_of_node = change != Change::Children;
        let once = (is_of_node && data.remove(path))
            | (matches!(change, Change::Children | Change::Deleted) && children.remove(path));
        let mut upwards = std::iter::successors(Some(path), |it| parent(it));
        let is_covered =
            is_of_node && !recursive.is_empty() && upwards.any(|it| recursive.contains(it));
        if once || (effect.is_readable && (is_covered || persistent.contains(path))) {
            self.due.push((change, path.to_owned()));
        }
    }

    /// Sets what a read with this answer leaves behind.
    pub(super) fn leave(&mut self, request: &Request, answer: &Answer) {
        match (request, answer) {
            (Request::Exists { path, watch: true }, _)
            | (Request::GetData { path, watch: true }, Ok(_)) => {
                self.add(WatchKind::Data, path);
            }
            (
                Request::GetChildren {
                    path, watch: true, ..
                },
                Ok(_),
            ) => self.add(WatchKind::Children, path),
            (Request::MultiRead(parts), Ok(Response::Multi(answers))) => {
                parts
                    .iter()
                    .zip(answers)
                    .for_each(|(part, answer)| self.leave(part, answer));
            }
            _ => {}
        }
    }

    /// `None` for a request that is not about watches.
    pub(super) fn manage(&mut self, request: &Request) -> Option<Answer> {
        let found = |is_set: bool| is_set.then_some(Response::Done).ok_or(ErrorCode::NoWatcher);
        Some(match request {
            Request::AddWatch { path, recursive } => {
                self.add(
                    [WatchKind::Persistent, WatchKind::Recursive][usize::from(*recursive)],
                    path,
                );
                Ok(Response::Watching)
            }
            Request::CheckWatches { path, kind } => {
                found(self.of(*kind).any(|it| it.contains(path)))
            }
            Request::RemoveWatches { path, kind } => found(
                self.of(*kind)
                    .map(|it| usize::from(it.remove(path)))
                    .sum::<usize>()
                    > 0,
            ),
            _ => return None,
        })
    }

    /// Takes the watches of a session that has moved. One that has missed a change fires at once.
    pub(super) fn restore(&mut self, list: &WatchList, tree: &Tree) {
        let since = |zxid: Zxid, change| (zxid > list.since).then_some(change);
        let mut restore = |kind, path: &String, missed| match missed {
            Some(change) => self.due.push((change, path.clone())),
            None => self.add(kind, path),
        };
        for path in &list.data {
            let missed = tree
                .get(path)
                .map(|it| since(it.stat.modified_zxid, Change::Data));
            restore(
                WatchKind::Data,
                path,
                missed.unwrap_or(Some(Change::Deleted)),
            );
        }
        for path in &list.absent {
            restore(
                WatchKind::Data,
                path,
                tree.get(path).map(|_| Change::Created),
            );
        }
        for path in &list.children {
            let missed = match tree.get(path) {
                Some(node) if !node.allows(Acl::READ) => continue,
                Some(node) => since(node.stat.children_zxid, Change::Children),
                None => Some(Change::Deleted),
            };
            restore(WatchKind::Children, path, missed);
        }
        for (kind, paths) in [
            (WatchKind::Persistent, &list.persistent),
            (WatchKind::Recursive, &list.recursive),
        ] {
            paths.iter().for_each(|path| restore(kind, path, None));
        }
    }
}
