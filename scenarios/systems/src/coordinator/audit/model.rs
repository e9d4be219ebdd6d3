//! ZooKeeper's tree and sessions, written plainly and run once on the committed log.
//!
//! Each entry keeps what it overwrote, so the tree can be read as a server that lags has it. Access
//! lists are modelled for `world:anyone`, which is all that the bundled clients are.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use bytes::Bytes;
use caplab_coordinator::{
    report::{self, Action, Outcome},
    wire::{
        ANY_VERSION, Acl, Change, CreateMode, ErrorCode, Identity, Request, Response, SessionId,
        Stat, Zxid,
    },
};

use super::lineage::Lineage;

const CONFIG: &str = "/zookeeper/config";

pub(super) type Answer = Result<Response, ErrorCode>;

#[derive(Clone)]
pub(super) struct Model {
    nodes: BTreeMap<Arc<str>, Node>,
    /// Each state of each session, with the entry that brought it about. `None` is its end.
    sessions: BTreeMap<SessionId, Vec<(Zxid, Option<Session>)>>,
    entries: Vec<Entry>,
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
    let (above, name) = path.rsplit_once('/')?;
    (!name.is_empty()).then_some(if above.is_empty() { "/" } else { above })
}

impl Node {
    fn new(data: Option<Bytes>, acl: &[Acl], stat: Stat) -> Self {
        let mut node = Self {
            data: None,
            acl: acl.into(),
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

fn expect(version: i32, actual: i32) -> Result<(), ErrorCode> {
    [ANY_VERSION, actual]
        .contains(&version)
        .then_some(())
        .ok_or(ErrorCode::BadVersion)
}

impl Model {
    pub(super) fn new() -> Self {
        let built_in = [
            ("/", 1),
            ("/zookeeper", 2),
            (CONFIG, 0),
            ("/zookeeper/quota", 0),
        ];
        let nodes = built_in.map(|(path, children)| {
            // As in ZooKeeper, whose counter of children's changes leaves out the built-in ones.
            let stat = Stat {
                children,
                children_version: -children,
                ..Stat::default()
            };
            (
                path.into(),
                Node::new(Some(Bytes::new()), &Acl::open(), stat),
            )
        });
        Self {
            nodes: nodes.into(),
            sessions: BTreeMap::new(),
            entries: Vec::new(),
        }
    }

    /// The entries after `zxid`, which is seldom far from the end.
    fn after(&self, zxid: Zxid) -> &[Entry] {
        match self.entries.last() {
            Some(last) if last.zxid > zxid => {
                &self.entries[self.entries.partition_point(|it| it.zxid <= zxid)..]
            }
            _ => &[],
        }
    }

    pub(super) fn entry(&self, zxid: Zxid) -> Option<&Entry> {
        let through = self.entries.len() - self.after(zxid).len();
        self.entries[..through].last().filter(|it| it.zxid == zxid)
    }

    pub(super) fn session_at(&self, id: SessionId, zxid: Zxid) -> Option<&Session> {
        let states = self.sessions.get(&id)?;
        states.iter().rfind(|it| it.0 <= zxid)?.1.as_ref()
    }

    pub(super) fn sessions_at(&self, zxid: Zxid) -> impl Iterator<Item = (SessionId, &Session)> {
        (self.sessions.keys()).filter_map(move |id| Some((*id, self.session_at(*id, zxid)?)))
    }

    pub(super) fn tree_at(&self, zxid: Zxid) -> Tree<'_> {
        let mut overwritten = BTreeMap::new();
        for effect in self.after(zxid).iter().flat_map(|it| &it.effects) {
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
    pub(super) fn apply(&mut self, zxid: Zxid, lineage: &Lineage) {
        let last = self.entries.last().map_or(0, |it| it.zxid);
        if zxid <= last || lineage.parent(zxid) != last {
            return;
        }
        let Some(transaction) = lineage
            .body(zxid)
            .cloned()
            .and_then(report::decode_transaction)
        else {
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
            action: transaction.action,
            outcome,
            effects: run.effects,
        };
        self.entries.push(entry);
    }
}

/// The nodes as they were after some entry.
pub(super) struct Tree<'a> {
    latest: &'a BTreeMap<Arc<str>, Node>,
    overwritten: BTreeMap<&'a str, Option<&'a Node>>,
}

impl<'a> Tree<'a> {
    pub(super) fn get(&self, path: &str) -> Option<&'a Node> {
        (self.overwritten.get(path).copied()).unwrap_or_else(|| self.latest.get(path))
    }

    /// The nodes whose paths begin with `prefix`, in order.
    pub(super) fn under(&self, prefix: &str) -> Vec<(&'a str, &'a Node)> {
        let latest = (self.latest).range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let latest = latest.map(|(path, node)| (&**path, node));
        let unchanged = (latest.take_while(|it| it.0.starts_with(prefix)))
            .filter(|it| !self.overwritten.contains_key(it.0));
        let earlier = (self.overwritten.iter()).filter_map(|(path, node)| Some((*path, (*node)?)));
        let mut nodes =
            Vec::from_iter(unchanged.chain(earlier.filter(|it| it.0.starts_with(prefix))));
        nodes.sort_by_key(|it| it.0);
        nodes
    }

    /// The paths below `path`, from there.
    fn descendants(&self, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = format!("{}/", path.trim_end_matches('/'));
        let paths = self
            .under(&prefix)
            .into_iter()
            .map(move |it| &it.0[prefix.len()..]);
        paths.filter(|it| !it.is_empty())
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
                let own = self
                    .under(prefix)
                    .into_iter()
                    .filter(|it| it.1.stat.ephemeral_owner == session);
                Ok(Response::Ephemerals(
                    own.map(|it| it.0.to_owned()).collect(),
                ))
            }
            Request::MultiRead(parts) => {
                let answers = parts.iter().map(|it| self.read(it, session));
                Ok(Response::Multi(answers.collect::<Option<_>>()?))
            }
            _ => return None,
        })
    }
}

/// One transaction at work.
struct Run<'a> {
    model: &'a mut Model,
    zxid: Zxid,
    time_ms: i64,
    effects: Vec<Effect>,
}

impl Run<'_> {
    fn act(&mut self, action: &Action) -> Outcome {
        let answer = match action {
            Action::Open {
                password,
                timeout_ms,
            } => return self.attach(self.zxid, password, *timeout_ms),
            Action::Resume {
                session,
                password,
                timeout_ms,
            } => match self.model.session_at(*session, self.zxid) {
                Some(it) if it.password == password => {
                    return self.attach(*session, password, *timeout_ms);
                }
                _ => Err(ErrorCode::SessionExpired),
            },
            Action::Expire { session } => return self.end(*session),
            Action::Write {
                session,
                attachment,
                request,
                ..
            } => match self.model.session_at(*session, self.zxid) {
                None => Err(ErrorCode::SessionExpired),
                Some(it) if it.attachment != *attachment => Err(ErrorCode::SessionMoved),
                Some(_) if *request == Request::Close => return self.end(*session),
                Some(_) => self.write(request, *session),
            },
            Action::Reap { path } => {
                let is_spent =
                    |it: &Node| it.is_container && it.births > 0 && it.stat.children == 0;
                if self.get(path).is_some_and(is_spent) {
                    self.delete(path);
                }
                Ok(Response::Done)
            }
            Action::Configure { text } => {
                let read_only = Acl::new(Acl::READ, Identity::new("world", "anyone"));
                self.set_data(CONFIG, Some(text.clone().into())).acl = [read_only].into();
                Ok(Response::Done)
            }
            Action::Barrier => Ok(Response::Done),
        };
        Outcome::Answered(answer)
    }

    fn attach(&mut self, id: SessionId, password: &Bytes, timeout_ms: i32) -> Outcome {
        let session = Session {
            timeout_ms,
            attachment: self.zxid,
            password: password.clone(),
        };
        let states = self.model.sessions.entry(id).or_default();
        states.push((self.zxid, Some(session)));
        Outcome::Attached(id)
    }

    fn end(&mut self, id: SessionId) -> Outcome {
        let states = self.model.sessions.entry(id).or_default();
        states.push((self.zxid, None));
        let owned = (self.model.nodes.iter()).filter(|it| it.1.stat.ephemeral_owner == id);
        for path in Vec::from_iter(owned.map(|it| it.0.clone())) {
            self.delete(&path);
        }
        Outcome::Ended(id)
    }

    fn get(&self, path: &str) -> Option<&Node> {
        self.model.nodes.get(path)
    }

    fn write(&mut self, request: &Request, session: SessionId) -> Answer {
        match request {
            Request::Create {
                path,
                data,
                acl,
                mode,
                with_stat,
            } => {
                let (path, stat) = self.create(path, data, acl, *mode, session)?;
                Ok(Response::Created(path, with_stat.then_some(stat)))
            }
            Request::Delete { path, version } => {
                open(
                    self.get(parent(path).ok_or(ErrorCode::BadArguments)?),
                    Acl::DELETE,
                )?;
                let stat = self.get(path).ok_or(ErrorCode::NoNode)?.stat;
                expect(*version, stat.version)?;
                if stat.children > 0 {
                    return Err(ErrorCode::NotEmpty);
                }
                self.delete(path);
                Ok(Response::Deleted)
            }
            Request::SetData {
                path,
                data,
                version,
            } => {
                expect(*version, open(self.get(path), Acl::WRITE)?.stat.version)?;
                Ok(Response::Stat(self.set_data(path, data.clone()).stat))
            }
            Request::SetAcl { path, acl, version } => {
                expect(*version, open(self.get(path), Acl::ADMIN)?.stat.acl_version)?;
                let node = self.change(path, None);
                node.acl = acl[..].into();
                node.stat.acl_version += 1;
                Ok(Response::Stat(node.stat))
            }
            Request::Check { path, version } => {
                expect(*version, open(self.get(path), Acl::READ)?.stat.version)?;
                Ok(Response::Checked)
            }
            Request::Multi(parts) => Ok(Response::Multi(self.multi(parts, session))),
            Request::Sync { path } => Ok(Response::Synced(path.clone())),
            _ => Err(ErrorCode::Unimplemented),
        }
    }

    fn multi(&mut self, parts: &[Request], session: SessionId) -> Vec<Answer> {
        let mut answers = Vec::new();
        for part in parts {
            let answer = self.write(part, session);
            if answer.is_err() {
                for Effect { path, before, .. } in self.effects.drain(..).rev() {
                    match before {
                        Some(node) => self.model.nodes.insert(path, node),
                        None => self.model.nodes.remove(&path),
                    };
                }
                answers.fill(Err(ErrorCode::RolledBack));
                answers.push(answer);
                break;
            }
            answers.push(answer);
        }
        answers.resize(parts.len(), Err(ErrorCode::Skipped));
        answers
    }

    fn create(
        &mut self,
        path: &str,
        data: &Option<Bytes>,
        acl: &[Acl],
        mode: CreateMode,
        session: SessionId,
    ) -> Result<(String, Stat), ErrorCode> {
        use CreateMode::{Container, Ephemeral, EphemeralSequential, PersistentSequential};
        let is_numbered = matches!(mode, PersistentSequential | EphemeralSequential);
        let mut path = format!("{path}{}", if is_numbered { "0" } else { "" });
        let above = open(
            self.get(parent(&path).ok_or(ErrorCode::NodeExists)?),
            Acl::CREATE,
        )?;
        if is_numbered {
            path = format!("{}{:010}", &path[..path.len() - 1], above.births);
        }
        if self.get(&path).is_some() {
            return Err(ErrorCode::NodeExists);
        }
        if above.stat.ephemeral_owner != 0 {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        let stat = Stat {
            created_zxid: self.zxid,
            modified_zxid: self.zxid,
            children_zxid: self.zxid,
            created_ms: self.time_ms,
            modified_ms: self.time_ms,
            ephemeral_owner: session * u64::from(matches!(mode, Ephemeral | EphemeralSequential)),
            ..Stat::default()
        };
        let mut node = Node::new(data.clone(), acl, stat);
        node.is_container = mode == Container;
        let (shared, stat) = (Arc::<str>::from(&*path), node.stat);
        self.effects.push(Effect {
            path: shared.clone(),
            change: Some(Change::Created),
            is_readable: node.allows(Acl::READ),
            before: None,
        });
        self.model.nodes.insert(shared, node);
        self.count_child(&path, 1).births += 1;
        Ok((path, stat))
    }

    fn delete(&mut self, path: &str) {
        self.change(path, Some(Change::Deleted));
        self.model.nodes.remove(path);
        self.count_child(path, -1);
    }

    fn count_child(&mut self, child: &str, difference: i32) -> &mut Node {
        let zxid = self.zxid;
        let node = self.change(
            parent(child).expect("the root stays"),
            Some(Change::Children),
        );
        node.stat.children += difference;
        node.stat.children_version += 1;
        node.stat.children_zxid = zxid;
        node
    }

    fn set_data(&mut self, path: &str, data: Option<Bytes>) -> &mut Node {
        let (zxid, time_ms) = (self.zxid, self.time_ms);
        let node = self.change(path, Some(Change::Data));
        node.fill(data);
        node.stat.version += 1;
        (node.stat.modified_zxid, node.stat.modified_ms) = (zxid, time_ms);
        node
    }

    /// Keeps a node as it is, and gives it to be changed.
    fn change(&mut self, path: &str, change: Option<Change>) -> &mut Node {
        let node = self.model.nodes.get_mut(path).expect("the caller looked");
        self.effects.push(Effect {
            path: path.into(),
            change,
            is_readable: node.allows(Acl::READ),
            before: Some(node.clone()),
        });
        node
    }
}
