//! What one connection's earlier requests mean for its later ones. Nothing here does I/O.
//!
//! Clients send requests without waiting for replies, and some ignore a refusal. So a request that
//! was meant to change what later ones do, such as `MULTI` or `SELECT 1`, still counts when it is
//! refused: the requests that rely on it are refused too.

mod block;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, mem};

use bytes::Bytes;

use self::block::{Block, MAX_BLOCK_BYTES};
use crate::{
    batch::Watch,
    command::{Atomic, Command},
    request::{Intent, Label, Request, Setting},
    resp::{Reply, Version},
};

/// What an argument that is kept counts for, beyond its length.
const ARGUMENT_OVERHEAD: usize = 32;

/// What to do about a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Answer(Reply),
    /// The mode answers. Unless the command writes, the next request must wait for that.
    Ask(Command),
    /// The connection closes after this reply.
    Last(Reply),
}

#[derive(Default)]
pub(crate) struct Session {
    pub(crate) version: Version,
    id: u64,
    /// By [`Label`].
    labels: [Bytes; 3],
    /// The settings that the client takes to be changed. While there is one, it reaches no data.
    refused: BTreeSet<Setting>,
    block: Option<Block>,
    watching: Watching,
    /// What the command that the mode has yet to answer was meant to do.
    asked: Option<Intent>,
}

#[derive(Default)]
struct Watching {
    watch: Option<Watch>,
    bytes: usize,
    was_refused: bool,
}

impl Session {
    pub(crate) fn new(id: u64) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub(crate) fn handle(&mut self, name: &[u8], arguments: &[Bytes]) -> Turn {
        let bytes = arguments.iter().map(|it| it.len() + ARGUMENT_OVERHEAD);
        let bytes = ARGUMENT_OVERHEAD + bytes.sum::<usize>();
        let turn = Request::parse(name, arguments).and_then(|it| self.take(it, bytes));
        turn.unwrap_or_else(|refusal| {
            self.note_refusal(Intent::of(name, arguments));
            Turn::Answer(refusal)
        })
    }

    /// Takes note of the mode's reply to a [`Turn::Ask`].
    pub(crate) fn handle_reply(&mut self, reply: &Reply) {
        if let Some(intent) = self.asked.take().filter(|_| reply.is_error()) {
            self.note_refusal(Some(intent));
        }
    }

    fn note_refusal(&mut self, intent: Option<Intent>) {
        match intent {
            Some(Intent::Multi) => self.block = Some(Block::Refused),
            Some(Intent::Watch) => self.watching.was_refused = true,
            Some(Intent::Change(setting)) => drop(self.refused.insert(setting)),
            None => {}
        }
        if let Some(block) = &mut self.block {
            block.spoil();
        }
    }

    fn take(&mut self, request: Request, bytes: usize) -> Result<Turn, Reply> {
        let reaches_data = match &request {
            Request::Command(command) => *command != Command::Info,
            other => matches!(other, Request::Multi | Request::Watch(_)),
        };
        if reaches_data && let Some(setting) = self.refused.first() {
            return Err(barred_by(*setting));
        }
        Ok(Turn::Answer(match request {
            Request::Quit => return Ok(Turn::Last(Reply::OK)),
            Request::Reset => {
                *self = Self::new(self.id);
                Reply::Status("RESET".into())
            }
            Request::Exec => return self.exec(),
            Request::Discard => {
                self.end_block("DISCARD")?;
                Reply::OK
            }
            request if let Some(block) = &mut self.block => block.queue(request, bytes)?,
            Request::Answered(reply) => reply,
            Request::Command(command) => return Ok(Turn::Ask(command)),
            Request::Multi => {
                self.block = Some(Block::open());
                return Ok(self.ask(Intent::Multi, Atomic::Begin));
            }
            Request::Watch(keys) => return self.watch(keys, bytes),
            Request::Unwatch => {
                self.watching = Watching::default();
                Reply::OK
            }
            Request::Restore(setting) => {
                self.refused.remove(&setting);
                Reply::OK
            }
            Request::Hello { version, name } => self.hello(version, name),
            Request::SetLabel(label, text) => {
                self.labels[label as usize] = text;
                Reply::OK
            }
            Request::ClientName => {
                let name = self.labels[Label::Name as usize].clone();
                Reply::Value(Some(name).filter(|it| !it.is_empty()))
            }
            Request::ClientId => Reply::Integer(self.id as i64),
            Request::ClientInfo => self.info(),
        }))
    }

    fn ask(&mut self, intent: Intent, command: Atomic) -> Turn {
        self.asked = Some(intent);
        Turn::Ask(Command::Atomic(command))
    }

    fn watch(&mut self, keys: Vec<Bytes>, bytes: usize) -> Result<Turn, Reply> {
        if self.watching.bytes + bytes > MAX_BLOCK_BYTES {
            let cause = format!("a connection watches at most {MAX_BLOCK_BYTES} bytes of keys");
            return Err(Reply::invalid(cause));
        }
        self.watching.bytes += bytes;
        let added = self.watching.watch.get_or_insert_default().extend(keys);
        Ok(self.ask(Intent::Watch, Atomic::Watch(added)))
    }

    fn end_block(&mut self, name: &str) -> Result<(Block, Watching), Reply> {
        let block = self.block.take();
        let block = block.ok_or_else(|| Reply::invalid(format!("{name} without MULTI")))?;
        Ok((block, mem::take(&mut self.watching)))
    }

    fn exec(&mut self) -> Result<Turn, Reply> {
        let (block, watching) = self.end_block("EXEC")?;
        if watching.was_refused {
            return Err(block::aborted("a WATCH before it was refused"));
        }
        let mut batch = block.into_batch()?;
        batch.watch = watching.watch;
        Ok(Turn::Ask(Command::Atomic(Atomic::Run(batch))))
    }

    fn hello(&mut self, version: Option<Version>, name: Option<Bytes>) -> Reply {
        if let Some(version) = version {
            self.version = version;
            self.refused.remove(&Setting::Protocol);
        }
        if let Some(name) = name {
            self.labels[Label::Name as usize] = name;
        }
        Reply::Map(vec![
            ("server", Reply::text("caplab")),
            ("version", Reply::text(env!("CARGO_PKG_VERSION"))),
            ("proto", Reply::Integer(self.version as i64)),
            ("id", Reply::Integer(self.id as i64)),
            ("mode", Reply::text("standalone")),
            ("modules", Reply::Array(Vec::new())),
        ])
    }

    fn info(&self) -> Reply {
        let [name, library, version] = self.labels.each_ref().map(|it| String::from_utf8_lossy(it));
        Reply::text(format!(
            "id={} name={name} db=0 resp={} lib-name={library} lib-ver={version}\n",
            self.id, self.version as u8
        ))
    }
}

fn barred_by(setting: Setting) -> Reply {
    let (request, remedy) = match setting {
        Setting::Database => ("SELECT", "SELECT 0"),
        Setting::User => ("AUTH", "RESET"),
        Setting::Protocol => ("HELLO", "HELLO 2 or HELLO 3"),
        Setting::Replies => ("CLIENT REPLY", "CLIENT REPLY ON"),
        Setting::Tracking => ("CLIENT TRACKING", "CLIENT TRACKING OFF"),
        Setting::Subscription => ("SUBSCRIBE or MONITOR", "RESET"),
    };
    Reply::invalid(format!(
        "this connection's {request} was refused, so it reaches no data until it sends {remedy}"
    ))
}
