//! ZooKeeper's tree and sessions, written plainly and run once on the committed log.
//!
//! Each entry keeps what it overwrote, so the tree can be read as a server that lags has it. Access
//! lists are modelled for `world:anyone`, which is all that the bundled clients are.
//!
//! Only the latest entries are kept so. Of the older ones there is a digest of each outcome, for a
//! server that replays its log, and an archive, from which the model is run again if more is asked.

mod run;

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use caplab_coordinator::{
    report::{self, Action, Outcome},
    wire::{Acl, Change, ErrorCode, Request, Response, SessionId, Stat, Zxid},
};

use self::run::Run;
use super::{archive::Archive, lineage::Lineage, nodes::Nodes};

/// How many entries are kept whole, until an older one is needed.
const FIRST_WINDOW: usize = 2_048;
const CONFIG: &str = "/zookeeper/config";

pub(super) type Answer = Result<Response, ErrorCode>;

#[derive(Clone)]
pub(super) struct Model {
    nodes: Nodes,
    /// Each state of each session, with the entry that brought it about. `None` is its end.
    sessions: BTreeMap<SessionId, Vec<(Zxid, Option<Session>)>>,
    /// The latest entries, up to `window` of them.
    entries: VecDeque<Box<Entry>>,
    window: usize,
    archive: Archive,
    /// The [`digest`] of each archived entry's outcome.
    outcomes: Vec<u64>,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) data: Option<Bytes>,
    pub(super) acl: Arc<[Acl]>,
    pub(super) stat: Stat,
    /// How many children it has ever had.
    births: i32,
    is_container: bool,
}

#[derive(Clone)]
pub(super) struct Session {
    pub(super) timeout_ms: i32,
    pub(super) attachment: Zxid,
    password: Bytes,
}

/// A committed transaction, and what it did.
#[derive(Clone)]
pub(super) struct Entry {
    zxid: Zxid,
    body: Bytes,
    pub(super) action: Action,
    pub(super) outcome: Outcome,
    pub(super) effects: Vec<Effect>,
}

#[derive(Clone)]
pub(super) struct Effect {
    pub(super) path: Arc<str>,
    /// What watchers hear of it. They hear nothing of a new access list.
    pub(super) change: Option<Change>,
    pub(super) is_readable: bool,
    before: Option<Node>,
}

pub(super) fn parent(path: &str) -> Option<&str> {
    let slash = path.bytes().rposition(|it| it == b'/')?;
    (slash + 1 < path.len()).then(|| &path[..slash.max(1)])
}

fn digest(outcome: &Outcome) -> u64 {
    let mut hasher = DefaultHasher::new();
    outcome.hash(&mut hasher);
    hasher.finish()
}

impl Node {
    fn new(data: Option<Bytes>, acl: Arc<[Acl]>, stat: Stat) -> Self {
        let mut node = Self {
            data: None,
            acl,
            stat,
            births: 0,
            is_container: false,
        };
        node.fill(data);
        node
    }

    fn fill(&mut self, data: Option<Bytes>) {
        self.stat.data_length = data.as_ref().map_or(0, |it| it.len() as i32);
        self.data = data;
    }

    pub(super) fn allows(&self, permissions: i32) -> bool {
        let grants = |it: &Acl| it.identity.scheme == "world" && it.permissions & permissions != 0;
        self.acl.iter().any(grants)
    }
}

fn open(node: Option<&Node>, permissions: i32) -> Result<&Node, ErrorCode> {
    let node = node.ok_or(ErrorCode::NoNode)?;
    node.allows(permissions)
        .then_some(node)
        .ok_or(ErrorCode::NoAuth)
}

impl Model {
    pub(super) fn new() -> Self {
        Self::with_window(FIRST_WINDOW)
    }

    fn with_window(window: usize) -> Self {
        let built_in = [
            ("/", 1),
            ("/zookeeper", 2),
            (CONFIG, 0),
            ("/zookeeper/quota", 0),
        ];
        let mut nodes = Nodes::default();
        for (path, children) in built_in {
            // As in ZooKeeper, whose counter of children's changes leaves out the built-in ones.
            let stat = Stat {
                children,
                children_version: -children,
                ..Stat::default()
            };
            nodes.insert(
                path.into(),
                Node::new(Some(Bytes::new()), Acl::open().into(), stat),
            );
        }
        Self {
            nodes,
            sessions: BTreeMap::new(),
            entries: VecDeque::new(),
            window,
            archive: Archive::default(),
            outcomes: Vec::new(),
        }
    }

    /// How many of `entries` are not after `zxid`.
    fn count_through(&self, zxid: Zxid) -> usize {
        let count = self.entries.len();
        // Within an epoch, zxids count up without a gap.
        let later = self.entries.back().and_then(|it| it.zxid.checked_sub(zxid));
        match later
            .filter(|it| *it < count as u64)
            .map(|it| count - it as usize)
        {
            Some(through) if self.entries[through - 1].zxid == zxid => through,
            _ => self.entries.partition_point(|it| it.zxid <= zxid),
        }
    }

    /// An old entry is there only after [`recall`](Self::recall).
    pub(super) fn entry(&self, zxid: Zxid) -> Option<&Entry> {
        let position = self.count_through(zxid).checked_sub(1)?;
        Some(&*self.entries[position]).filter(|it| it.zxid == zxid)
    }

    fn is_archived(&self, zxid: Zxid) -> bool {
        !self.outcomes.is_empty() && zxid < self.entries[0].zxid
    }

    /// Whether the entry is archived, and came to `outcome`.
    pub(super) fn remembers(&self, zxid: Zxid, outcome: &Outcome, lineage: &Lineage) -> bool {
        let position = || (lineage.index(zxid) as usize).wrapping_sub(1);
        self.is_archived(zxid) && self.outcomes.get(position()) == Some(&digest(outcome))
    }

    /// Brings back the entries from `zxid` on. The window at least doubles, so this is rare.
    pub(super) fn recall(&mut self, zxid: Zxid) {
        if !self.is_archived(zxid) {
            return;
        }
        let needed = self.archive.entries().filter(|it| it.0 >= zxid).count();
        let old = std::mem::replace(self, Self::with_window(2 * (self.window + needed)));
        let latest = old.entries.into_iter().map(|it| (it.zxid, it.body));
        (old.archive.entries().chain(latest)).for_each(|(zxid, body)| self.run(zxid, body));
    }

    pub(super) fn session_at(&self, id: SessionId, zxid: Zxid) -> Option<&Session> {
        let states = self.sessions.get(&id)?;
        states.iter().rfind(|it| it.0 <= zxid)?.1.as_ref()
    }

    pub(super) fn sessions_at(&self, zxid: Zxid) -> impl Iterator<Item = (SessionId, &Session)> {
        (self.sessions.keys()).filter_map(move |id| Some((*id, self.session_at(*id, zxid)?)))
    }

    /// An old `zxid` needs a [`recall`](Self::recall) first.
    pub(super) fn tree_at(&self, zxid: Zxid) -> Tree<'_> {
        let mut overwritten = BTreeMap::new();
        for effect in self
            .entries
            .range(self.count_through(zxid)..)
            .flat_map(|it| &it.effects)
        {
            overwritten
                .entry(&*effect.path)
                .or_insert(effect.before.as_ref());
        }
        Tree {
            latest: &self.nodes,
            overwritten,
        }
    }

    /// Runs the entry, if it is the next one.
    pub(super) fn apply(&mut self, zxid: Zxid, lineage: &mut Lineage) {
        let last = self.entries.back().map_or(0, |it| it.zxid);
        if zxid > last
            && lineage.parent(zxid) == last
            && let Some(body) = lineage.take_body(zxid)
        {
            self.run(zxid, body);
        }
    }

    fn run(&mut self, zxid: Zxid, body: Bytes) {
        let Some(transaction) = report::decode_transaction(body.clone()) else {
            return;
        };
        let mut run = Run {
            model: self,
            zxid,
            time_ms: transaction.time_ms,
            effects: Vec::new(),
        };
        let outcome = run.act(&transaction.action);
        let entry = Entry {
            zxid,
            body,
            action: transaction.action,
            outcome,
            effects: run.effects,
        };
        if self.entries.len() == self.window
            && let Some(oldest) = self.entries.pop_front()
        {
            self.archive.push(oldest.zxid, &oldest.body);
            self.outcomes.push(digest(&oldest.outcome));
        }
        self.entries.push_back(Box::new(entry));
    }
}

/// The nodes as they were after some entry.
pub(super) struct Tree<'a> {
    latest: &'a Nodes,
    overwritten: BTreeMap<&'a str, Option<&'a Node>>,
}

impl<'a> Tree<'a> {
    pub(super) fn get(&self, path: &str) -> Option<&'a Node> {
        (self.overwritten.get(path).copied()).unwrap_or_else(|| self.latest.get(path))
    }

    /// The paths that begin with `prefix`, in order.
    fn under(&self, prefix: &str) -> Vec<&'a str> {
        let unchanged = (self.latest.under(prefix)).filter(|it| !self.overwritten.contains_key(it));
        let mut paths = Vec::from_iter(unchanged);
        for (path, node) in &self.overwritten {
            if node.is_some() && path.starts_with(prefix) {
                paths.insert(paths.partition_point(|it| it < path), path);
            }
        }
        paths
    }

    /// The paths below `path`, from there.
    fn descendants(&self, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = [path.trim_end_matches('/'), "/"].concat();
        let paths = self.under(&prefix).into_iter();
        paths
            .map(move |it| &it[prefix.len()..])
            .filter(|it| !it.is_empty())
    }

    /// `None` for a request that does not read the tree.
    pub(super) fn read(&self, request: &Request, session: SessionId) -> Option<Answer> {
        let readable = |path: &str| open(self.get(path), Acl::READ);
        Some(match request {
            Request::Exists { path, .. } => self
                .get(path)
                .map(|it| Response::Stat(it.stat))
                .ok_or(ErrorCode::NoNode),
            Request::GetData { path, .. } => {
                readable(path).map(|it| Response::Data(it.data.clone(), it.stat))
            }
            Request::GetChildren {
                path, with_stat, ..
            } => readable(path).map(|node| {
                let names = self.descendants(path).filter(|it| !it.contains('/'));
                Response::Children(
                    names.map(str::to_owned).collect(),
                    with_stat.then_some(node.stat),
                )
            }),
            Request::GetAcl { path } => open(self.get(path), Acl::READ | Acl::ADMIN)
                .map(|it| Response::Acl(it.acl.to_vec(), it.stat)),
            Request::CountDescendants { path } => {
                readable(path).map(|_| Response::Descendants(self.descendants(path).count() as i32))
            }
            Request::GetEphemerals { prefix } => {
                let own = self.under(prefix).into_iter().filter(|it| {
                    self.get(it)
                        .is_some_and(|it| it.stat.ephemeral_owner == session)
                });
                Ok(Response::Ephemerals(own.map(str::to_owned).collect()))
            }
            Request::MultiRead(parts) => {
                let answers = parts.iter().map(|it| self.read(it, session));
                Ok(Response::Multi(answers.collect::<Option<_>>()?))
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;

    /// An `Action::Configure`, as the log holds it.
    fn configure(text: &str) -> Bytes {
        let mut body = vec![0; 16];
        body.put_u8(7);
        body.put_u32(text.len() as u32);
        body.put_slice(text.as_bytes());
        body.into()
    }

    #[test]
    fn an_archived_entry_keeps_its_outcome_and_can_be_recalled() {
        let (mut model, mut lineage) = (Model::with_window(2), Lineage::default());
        let zxid = |counter: u64| 1 << 32 | counter;
        lineage.begin(1, 0);
        for counter in 1..=20 {
            lineage.extend(zxid(counter), &configure(&counter.to_string()));
            model.apply(zxid(counter), &mut lineage);
        }
        let (old, done) = (zxid(15), Outcome::Answered(Ok(Response::Done)));
        assert!(model.entry(old).is_none());
        assert!(model.remembers(old, &done, &lineage));
        assert!(!model.remembers(old, &Outcome::Ended(1), &lineage));

        model.recall(old);
        assert_eq!(model.entry(old).unwrap().outcome, done);
        let data = |zxid| model.tree_at(zxid).get(CONFIG).unwrap().data.clone();
        assert_eq!(data(old).unwrap(), "15");
        assert_eq!(data(zxid(20)).unwrap(), "20");
    }
}
