//! The model's nodes, by path, in order and by owner.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use caplab_coordinator::wire::SessionId;
use rustc_hash::FxHashMap;

use super::model::Node;

#[derive(Clone, Default)]
pub(super) struct Nodes {
    by_path: FxHashMap<Arc<str>, Box<Node>>,
    paths: BTreeSet<Arc<str>>,
    ephemerals: BTreeSet<(SessionId, Arc<str>)>,
}

impl Nodes {
    pub(super) fn get(&self, path: &str) -> Option<&Node> {
        Some(self.by_path.get(path)?)
    }

    /// The node, with a path that is free to clone. Its owner must stay the same.
    pub(super) fn get_mut(&mut self, path: &str) -> Option<(Arc<str>, &mut Node)> {
        let shared = self.by_path.get_key_value(path)?.0.clone();
        Some((shared, self.by_path.get_mut(path)?))
    }

    /// Adds a node, or replaces one that has the same owner.
    pub(super) fn insert(&mut self, path: Arc<str>, node: Node) {
        let owner = node.stat.ephemeral_owner;
        if self.by_path.insert(path.clone(), Box::new(node)).is_none() {
            self.ephemerals
                .extend((owner != 0).then(|| (owner, path.clone())));
            self.paths.insert(path);
        }
    }

    pub(super) fn remove(&mut self, path: &str) {
        if let Some((path, node)) = self.by_path.remove_entry(path) {
            self.paths.remove(&path);
            self.ephemerals.remove(&(node.stat.ephemeral_owner, path));
        }
    }

    /// The paths that begin with `prefix`, in order.
    pub(super) fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a str> {
        let later = (self.paths).range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        later
            .map(|it| &**it)
            .take_while(move |it| it.starts_with(prefix))
    }

    pub(super) fn owned_by(&self, session: SessionId) -> impl Iterator<Item = &Arc<str>> {
        let later = self.ephemerals.range((session, Arc::default())..);
        later.map_while(move |(owner, path)| (*owner == session).then_some(path))
    }
}
