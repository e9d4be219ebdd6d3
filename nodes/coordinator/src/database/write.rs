//! Requests that change the tree. Each checks everything before it changes anything, and a multi
//! undoes its earlier parts when a later one fails.

use std::rc::Rc;

use bytes::Bytes;

use super::{
    Caller, Notice,
    path::{self, Path},
    tree::{self, CONTAINER, Facts, Node, Tree},
};
use crate::wire::{
    ANY_VERSION, Acl, Change, CreateMode, ErrorCode, Identity, Request, Response, SessionId, Zxid,
};

enum Undo {
    Remove(Path),
    Insert(Path, Box<Node>),
    Restore(Path, Facts, Option<Bytes>),
}

/// One transaction's access to the tree.
pub(super) struct Writer<'a> {
    tree: &'a mut Tree,
    notices: &'a mut Vec<Notice>,
    zxid: Zxid,
    time_ms: i64,
    /// Kept only inside a multi.
    undo: Option<Vec<Undo>>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        tree: &'a mut Tree,
        notices: &'a mut Vec<Notice>,
        zxid: Zxid,
        time_ms: i64,
    ) -> Self {
        Self {
            tree,
            notices,
            zxid,
            time_ms,
            undo: None,
        }
    }

    pub(super) fn execute(
        &mut self,
        request: Request,
        session: SessionId,
        caller: &Caller,
    ) -> Result<Response, ErrorCode> {
        match request {
            Request::Create {
                path,
                data,
                acl,
                mode,
                with_stat,
            } => {
                let owner = match mode {
                    CreateMode::Container => CONTAINER,
                    _ if mode.is_ephemeral() => session,
                    _ => 0,
                };
                let (path, acl) = self.place(path, mode, acl, caller)?;
                let node = Node::new(self.new_facts(owner), data, acl);
                let stat = with_stat.then(|| node.stat());
                self.create(path.as_str().into(), node);
                Ok(Response::Created(path, stat))
            }
            Request::Delete { path, version } => {
                let parent =
                    path::parent(&path).filter(|_| !path::BUILT_IN.contains(&path.as_str()));
                caller.may(
                    Acl::DELETE,
                    &self.tree.get(parent.ok_or(ErrorCode::BadArguments)?)?.acl,
                )?;
                let node = self.tree.get(&path)?;
                expect_version(version, node.facts.version)?;
                if !node.children.is_empty() {
                    return Err(ErrorCode::NotEmpty);
                }
                self.delete(self.tree.shared(&path)?);
                Ok(Response::Deleted)
            }
            Request::SetData {
                path,
                data,
                version,
            } => {
                expect_version(version, self.find(&path, Acl::WRITE, caller)?.facts.version)?;
                Ok(Response::Stat(self.set_data(&path, data).stat()))
            }
            Request::SetAcl { path, acl, version } => {
                let acl = caller.resolve(acl)?;
                expect_version(
                    version,
                    self.find(&path, Acl::ADMIN, caller)?.facts.acl_version,
                )?;
                let node = self.tree.get_mut(&path)?;
                node.acl = acl.into();
                node.facts.acl_version = next_version(node.facts.acl_version);
                Ok(Response::Stat(node.stat()))
            }
            Request::Check { path, version } => {
                expect_version(version, self.find(&path, Acl::READ, caller)?.facts.version)?;
                Ok(Response::Checked)
            }
            Request::Multi(parts) => Ok(Response::Multi(self.multi(parts, session, caller))),
            Request::Sync { path } => Ok(Response::Synced(path)),
            _ => Err(ErrorCode::Unimplemented),
        }
    }

    pub(super) fn delete_ephemerals(&mut self, session: SessionId) {
        for path in self.tree.owned_by(session).cloned().collect::<Vec<_>>() {
            self.delete(path);
        }
    }

    /// Deletes a container, unless it has gained a child since the leader looked.
    pub(super) fn reap(&mut self, path: &str) {
        if self.tree.get(path).is_ok_and(is_spent) {
            self.delete(path.into());
        }
    }

    pub(super) fn configure(&mut self, text: String) {
        self.set_data(path::CONFIG, Some(text.into())).acl = read_only().into();
    }

    fn set_data(&mut self, path: &str, data: Option<Bytes>) -> &mut Node {
        let (zxid, time_ms) = (self.zxid, self.time_ms);
        let node = self.change(path, Change::Data);
        node.data = tree::owned(data);
        node.facts.version = next_version(node.facts.version);
        node.facts.modified_zxid = zxid;
        node.facts.modified_ms = time_ms;
        node
    }

    fn multi(
        &mut self,
        parts: Vec<Request>,
        session: SessionId,
        caller: &Caller,
    ) -> Vec<Result<Response, ErrorCode>> {
        let (count, notices) = (parts.len(), self.notices.len());
        let mut outcomes = Vec::with_capacity(count);
        self.undo = Some(Vec::with_capacity(4));
        for part in parts {
            match self.execute(part, session, caller) {
                Ok(response) => outcomes.push(Ok(response)),
                Err(code) => {
                    self.roll_back();
                    self.notices.truncate(notices);
                    outcomes.fill(Err(ErrorCode::RolledBack));
                    outcomes.push(Err(code));
                    outcomes.resize(count, Err(ErrorCode::Skipped));
                    break;
                }
            }
        }
        outcomes
    }

    fn roll_back(&mut self) {
        for step in self.undo.take().into_iter().flatten().rev() {
            match step {
                Undo::Remove(path) => drop(self.tree.remove(&path)),
                Undo::Insert(path, node) => self.tree.insert(path, node),
                Undo::Restore(path, facts, data) => {
                    let node = self.tree.get_mut(&path).expect("later steps are undone");
                    (node.facts, node.data) = (facts, data);
                }
            }
        }
    }

    fn find(&self, path: &str, permission: i32, caller: &Caller) -> Result<&Node, ErrorCode> {
        // Only a path that is not in the tree can be malformed.
        let node = self
            .tree
            .get(path)
            .map_err(|missing| path::validate(path).err().unwrap_or(missing))?;
        caller.may(permission, &node.acl)?;
        Ok(node)
    }

    /// The final path and access list of a node that may be created.
    fn place(
        &self,
        mut path: String,
        mode: CreateMode,
        acl: Vec<Acl>,
        caller: &Caller,
    ) -> Result<(String, Rc<[Acl]>), ErrorCode> {
        let prefix = path.len();
        if mode.is_sequential() {
            // The prefix of a numbered name may be empty, so judge it with a digit in place.
            path.push('0');
        }
        path::validate(&path)?;
        if path.starts_with(path::QUOTAS) {
            return Err(ErrorCode::Unimplemented);
        }
        let acl = caller.resolve(acl)?;
        let parent = self
            .tree
            .get(path::parent(&path).ok_or(ErrorCode::NodeExists)?)?;
        caller.may(Acl::CREATE, &parent.acl)?;
        if mode.is_sequential() {
            path = format!("{}{:010}", &path[..prefix], parent.facts.children_created);
        }
        if self.tree.get(&path).is_ok() {
            return Err(ErrorCode::NodeExists);
        }
        if parent.is_ephemeral() {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        let shared = if *parent.acl == *acl {
            parent.acl.clone()
        } else {
            acl.into()
        };
        Ok((path, shared))
    }

    fn new_facts(&self, owner: SessionId) -> Facts {
        Facts {
            created_zxid: self.zxid,
            modified_zxid: self.zxid,
            children_zxid: self.zxid,
            created_ms: self.time_ms,
            modified_ms: self.time_ms,
            owner,
            ..Facts::default()
        }
    }

    fn create(&mut self, path: Path, node: Node) {
        self.notices.push(Notice {
            change: Change::Created,
            path: path.clone(),
            acl: node.acl.clone(),
        });
        self.tree.insert(path.clone(), Box::new(node));
        let parent = self.change_parent(&path);
        parent.children_created = parent.children_created.wrapping_add(1);
        if let Some(undo) = &mut self.undo {
            undo.push(Undo::Remove(path));
        }
    }

    fn delete(&mut self, path: Path) {
        let node = self.tree.remove(&path);
        self.notices.push(Notice {
            change: Change::Deleted,
            path: path.clone(),
            acl: node.acl.clone(),
        });
        self.change_parent(&path);
        if let Some(undo) = &mut self.undo {
            undo.push(Undo::Insert(path, node));
        }
    }

    fn change_parent(&mut self, child: &str) -> &mut Facts {
        let zxid = self.zxid;
        let parent = self.change(
            path::parent(child).expect("the root stays"),
            Change::Children,
        );
        parent.facts.children_zxid = zxid;
        &mut parent.facts
    }

    /// Announces a change to an existing node, and gives the node to make it on.
    fn change(&mut self, path: &str, change: Change) -> &mut Node {
        let path = self.tree.shared(path).expect("the caller looked");
        let node = self.tree.get_mut(&path).expect("the caller looked");
        if let Some(undo) = &mut self.undo {
            undo.push(Undo::Restore(path.clone(), node.facts, node.data.clone()));
        }
        self.notices.push(Notice {
            change,
            path,
            acl: node.acl.clone(),
        });
        node
    }
}

/// Lets anyone read, and nobody do more.
pub(super) fn read_only() -> [Acl; 1] {
    [Acl::new(Acl::READ, Identity::ANYONE)]
}

/// Whether this is a container whose children have come and gone.
pub(super) fn is_spent(node: &Node) -> bool {
    node.facts.owner == CONTAINER && node.facts.children_created != 0 && node.children.is_empty()
}

fn expect_version(expected: i32, actual: i32) -> Result<(), ErrorCode> {
    (expected == ANY_VERSION || expected == actual)
        .then_some(())
        .ok_or(ErrorCode::BadVersion)
}

/// Versions wrap, but skip the value that means "any".
fn next_version(version: i32) -> i32 {
    match version.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    }
}
