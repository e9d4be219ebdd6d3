//! What one committed transaction does to the model's tree and sessions.

use std::sync::Arc;

use bytes::Bytes;
use caplab_coordinator::{
    report::{Action, Outcome},
    wire::{
        ANY_VERSION, Acl, Change, CreateMode, ErrorCode, Identity, Request, Response, SessionId,
        Stat, Zxid,
    },
};

use super::{Answer, CONFIG, Effect, Model, Node, Session, open, parent};

fn expect(version: i32, actual: i32) -> Result<(), ErrorCode> {
    [ANY_VERSION, actual]
        .contains(&version)
        .then_some(())
        .ok_or(ErrorCode::BadVersion)
}

/// One transaction at work.
pub(super) struct Run<'a> {
    pub(super) model: &'a mut Model,
    pub(super) zxid: Zxid,
    pub(super) time_ms: i64,
    pub(super) effects: Vec<Effect>,
}

impl Run<'_> {
    pub(super) fn act(&mut self, action: &Action) -> Outcome {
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
                let read_only = Acl::new(Acl::READ, Identity::ANYONE);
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
            password: Bytes::copy_from_slice(password),
        };
        let states = self.model.sessions.entry(id).or_default();
        states.push((self.zxid, Some(session)));
        Outcome::Attached(id)
    }

    fn end(&mut self, id: SessionId) -> Outcome {
        let states = self.model.sessions.entry(id).or_default();
        states.push((self.zxid, None));
        for path in Vec::from_iter(self.model.nodes.owned_by(id).cloned()) {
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
                    }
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
        let mut path = [path, if is_numbered { "0" } else { "" }].concat();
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
        let acl = match *above.acl == *acl {
            true => above.acl.clone(),
            false => acl.into(),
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
        let (path, node) = self.model.nodes.get_mut(path).expect("the caller looked");
        self.effects.push(Effect {
            path,
            change,
            is_readable: node.allows(Acl::READ),
            before: Some(node.clone()),
        });
        node
    }
}
