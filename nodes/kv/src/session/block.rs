//! The commands between `MULTI` and `EXEC`.

use crate::{
    batch::{Action, Batch, Shape},
    command::{Atomic, Command},
    request::{Request, Setting},
    resp::Reply,
};

/// The most that a block's commands may count for.
pub(super) const MAX_BLOCK_BYTES: usize = 16 << 20;

pub(super) enum Block {
    Open {
        actions: Vec<Action>,
        /// One for each command.
        shapes: Vec<Shape>,
        bytes: usize,
    },
    /// One of its commands was refused. As in Redis, the others are still answered `QUEUED`.
    Spoiled,
    /// `MULTI` itself was refused, and so is each command.
    Refused,
}

impl Block {
    pub(super) fn open() -> Self {
        Self::Open {
            actions: Vec::new(),
            shapes: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn spoil(&mut self) {
        if let Self::Open { .. } = self {
            *self = Self::Spoiled;
        }
    }

    pub(super) fn queue(&mut self, request: Request, size: usize) -> Result<Reply, Reply> {
        match self {
            Self::Open {
                actions,
                shapes,
                bytes,
            } => {
                *bytes += size;
                if *bytes > MAX_BLOCK_BYTES {
                    let cause = format!("a transaction is at most {MAX_BLOCK_BYTES} bytes");
                    return Err(Reply::invalid(cause));
                }
                let batch = as_batch(request)?;
                actions.extend(batch.actions);
                shapes.push(batch.shape);
            }
            Self::Spoiled => drop(as_batch(request)?),
            Self::Refused => {
                let cause = "MULTI was refused, and so is each command up to EXEC or DISCARD";
                return Err(Reply::invalid(cause));
            }
        }
        Ok(Reply::Status("QUEUED".into()))
    }

    pub(super) fn into_batch(self) -> Result<Batch, Reply> {
        match self {
            Self::Open {
                actions, shapes, ..
            } => Ok(Batch::new(actions, Shape::Each(shapes))),
            Self::Spoiled => Err(aborted("one of its commands was refused")),
            Self::Refused => Err(aborted("its MULTI was refused")),
        }
    }
}

pub(super) fn aborted(cause: &str) -> Reply {
    Reply::Error(format!(
        "EXECABORT the transaction is discarded, since {cause}"
    ))
}

fn as_batch(request: Request) -> Result<Batch, Reply> {
    let fixed = |reply| Batch::new(Vec::new(), Shape::Fixed(0, reply));
    Ok(match request {
        Request::Command(Command::Read(key, form)) => Action::Read(key, form).into(),
        Request::Command(Command::Tally(key, query)) => Action::Tally(key, query).into(),
        Request::Command(Command::Write(key, write)) => Action::Write(key, write).into(),
        Request::Command(Command::Atomic(Atomic::Run(batch))) => batch,
        Request::Answered(reply) => fixed(reply),
        // Both are done already when the block runs: database 0 is chosen, and `EXEC` ends a watch.
        Request::Restore(Setting::Database) | Request::Unwatch => fixed(Reply::OK),
        _ => return Err(Reply::invalid("this command is not allowed inside MULTI")),
    })
}
