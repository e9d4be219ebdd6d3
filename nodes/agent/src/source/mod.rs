//! Where events come from.

mod command;
mod file;
mod rotation;
mod server;
mod text;

use std::{cell::RefCell, io, rc::Rc};

use bytes::Bytes;
use caplab_env::Env;
use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};

pub(crate) use self::rotation::is_rotation_of;
use self::{
    command::CommandOutput,
    file::FollowedFile,
    server::{Protocol, Server},
};
use crate::{Batch, Flow, Lines, SourceKind, health::Health};

/// Gives a logical node its events.
pub trait Source {
    /// Waits for more lines, up to about 1 MiB of them, or gives `None` at the end. After an error
    /// it is asked again a second later. The future is dropped early only when the node stops.
    fn read(&mut self) -> LocalBoxFuture<'_, io::Result<Option<Intake>>>;

    /// Takes up again after the intake that carried `cursor`, and gives whether it will. It is
    /// called before the first read, possibly with the cursor of another kind of source.
    fn resume(&mut self, _cursor: &[u8]) -> bool {
        false
    }

    /// Whether lines that are not read are lost, with nobody to give them again. A node that stops
    /// then first reads what is at hand, for up to a second.
    fn is_fleeting(&self) -> bool {
        false
    }
}

/// What one read of a [`Source`] gave.
pub struct Intake {
    pub(crate) content: Content,
    pub(crate) cursor: Option<Bytes>,
    pub(crate) repeatable: bool,
    pub(crate) receipt: Option<Receipt>,
    pub(crate) unread_bytes: u64,
}

pub(crate) enum Content {
    Lines(Lines),
    /// Events that another agent accepted first.
    Relayed(Batch),
}

impl Intake {
    /// Lines from a source that cannot go back.
    pub fn new(lines: Lines) -> Self {
        Self::of(Content::Lines(lines))
    }

    /// Lines from a source that can [resume](Source::resume) at `cursor`, just after them.
    /// `repeatable` says that resuming at any earlier cursor is sure to give these same lines.
    pub fn with_cursor(lines: Lines, cursor: Bytes, repeatable: bool) -> Self {
        Self {
            cursor: Some(cursor),
            repeatable,
            ..Self::new(lines)
        }
    }

    /// Ends with `true` once the lines are as safe as the flow's level makes them, and with `false`
    /// if the node gave them up.
    pub fn confirmation(&mut self) -> impl Future<Output = bool> + Unpin + use<> {
        let (sender, receiver) = oneshot::channel();
        self.receipt = Some(Receipt(sender));
        receiver.map(|outcome| outcome.is_ok())
    }

    fn of(content: Content) -> Self {
        Self {
            content,
            cursor: None,
            repeatable: true,
            receipt: None,
            unread_bytes: 0,
        }
    }
}

/// The node's end of a [confirmation](Intake::confirmation).
pub(crate) struct Receipt(oneshot::Sender<()>);

impl Receipt {
    pub(crate) fn confirm(self) {
        // Whoever asked may have left.
        let _ = self.0.send(());
    }
}

pub(crate) fn of_flow(env: &Env, flow: &Flow, health: Rc<RefCell<Health>>) -> Box<dyn Source> {
    let line_limit = flow.max_line_bytes as usize;
    match &flow.source {
        SourceKind::File(path) => Box::new(FollowedFile::new(env, path, flow, health)),
        SourceKind::Command(words) => Box::new(CommandOutput::new(env, words, flow)),
        SourceKind::Tcp(address) => {
            let acknowledge = flow.acknowledge;
            Box::new(Server::new(
                env,
                address,
                Protocol::Lines {
                    line_limit,
                    acknowledge,
                },
            ))
        }
        SourceKind::Collector(address) => Box::new(Server::new(env, address, Protocol::Agents)),
    }
}
