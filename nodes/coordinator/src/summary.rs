//! What reports say of requests, replies and transactions: their paths, and the names of their
//! data. Not `Debug`, which would put credentials in reports.

use bytes::Bytes;
use caplab_env::summary::{carried, joined};

use crate::{
    database::{Action, Transaction},
    wire::{self, ErrorCode, Request, Response},
};

/// A watcher lists a node at each change, so whole lists would soon fill a trace.
const MOST_CHILDREN: usize = 100;

fn data(data: Option<&Bytes>) -> String {
    data.map_or(String::new(), |it| carried(it))
}

pub(crate) fn request(asked: &Request) -> String {
    match asked {
        Request::Create { path, data: it, .. } => {
            joined([format!("create {path}"), data(it.as_ref())])
        }
        Request::SetData { path, data: it, .. } => {
            joined([format!("set {path}"), data(it.as_ref())])
        }
        Request::Delete { path, .. } => format!("delete {path}"),
        Request::Exists { path, .. } => format!("exists {path}"),
        Request::GetData { path, .. } => format!("get {path}"),
        Request::GetChildren { path, .. } => format!("list {path}"),
        Request::Sync { path } => format!("sync {path}"),
        Request::Multi(parts) | Request::MultiRead(parts) => joined(parts.iter().map(request)),
        _ => String::new(),
    }
}

pub(crate) fn reply(outcome: &Result<Response, ErrorCode>) -> String {
    match outcome {
        Ok(Response::Data(it, _)) => data(it.as_ref()),
        Ok(Response::Children(names, _)) => {
            let shown = names
                .iter()
                .take(MOST_CHILDREN)
                .map(|it| carried(it.as_bytes()));
            joined(shown.chain((names.len() > MOST_CHILDREN).then(|| "…".to_owned())))
        }
        Ok(Response::Created(path, _)) => format!("created {path}"),
        Ok(Response::Multi(parts)) => joined(parts.iter().map(reply)),
        Ok(_) => String::new(),
        Err(error) => format!("{error:?}"),
    }
}

/// Of the body of a log entry.
pub(crate) fn transaction(body: &Bytes) -> String {
    match wire::take(&mut body.clone()).map(|it: Transaction| it.action) {
        Ok(Action::Write { request: it, .. }) => request(&it),
        _ => String::new(),
    }
}
