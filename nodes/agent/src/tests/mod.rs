//! Logical nodes on real files. Faults are the business of the scenario `flume-chaos`.
#![expect(
    clippy::disallowed_methods,
    reason = "these tests write and rotate files as another program would"
)]

mod compressed;
mod damage;
mod following;
mod format;
mod levels;
mod unreadable;

use std::{
    cell::{Cell, RefCell},
    io,
    path::Path,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use caplab_env::{Env, real};
use futures::future::{Either, LocalBoxFuture, pending, select};

use crate::{Batch, EventId, Flow, LogicalNode, Sink, SinkKind, Source, SourceKind};

/// A sink that keeps what it is given, unless it is broken.
#[derive(Clone, Default)]
struct Memory {
    events: Rc<RefCell<Vec<(EventId, String)>>>,
    is_broken: Rc<Cell<bool>>,
}

impl Memory {
    fn bodies(&self) -> Vec<String> {
        self.events.borrow().iter().map(|it| it.1.clone()).collect()
    }

    fn len(&self) -> usize {
        self.events.borrow().len()
    }
}

impl Sink for Memory {
    fn write<'a>(&'a mut self, batches: &'a [Batch]) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(async {
            if self.is_broken.get() {
                return Err(io::Error::other("broken"));
            }
            let events = batches.iter().flat_map(Batch::events);
            let owned = events.map(|it| (it.id, String::from_utf8_lossy(it.body).into_owned()));
            self.events.borrow_mut().extend(owned);
            Ok(())
        })
    }
}

fn in_a_folder(test: impl AsyncFnOnce(&Env, &Path)) {
    let folder = tempfile::tempdir().unwrap();
    real::run(async |env| test(&env, folder.path()).await).unwrap();
}

fn following(folder: &Path) -> Flow {
    let (source, sink) = (folder.join("app.log"), folder.join("out"));
    let mut flow = Flow::new(SourceKind::File(source), SinkKind::Files(sink));
    flow.last_line_after = Duration::from_millis(100);
    flow
}

fn source_of(env: &Env, flow: &Flow) -> Box<dyn Source> {
    crate::source::of_flow(env, flow, Rc::default())
}

async fn wait_for(env: &Env, condition: impl Fn() -> bool) {
    let deadline = env.now() + Duration::from_secs(60);
    while !condition() {
        assert!(env.now() < deadline, "timed out");
        env.sleep(Duration::from_millis(10)).await;
    }
}

/// Runs `node` during `meanwhile`, and then ends it as a crash would.
async fn crash_after(
    node: &LogicalNode,
    source: Box<dyn Source>,
    sink: &Memory,
    meanwhile: impl Future,
) {
    let carrying = pin!(node.carry(source, Box::new(sink.clone()), pending()));
    if let Either::Left((outcome, _)) = select(carrying, pin!(meanwhile)).await {
        panic!("the node ended: {outcome:?}");
    }
}
