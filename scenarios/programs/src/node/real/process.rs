//! One real process of a node, and its three pipes.

use std::{
    cell::{Cell, RefCell},
    fs, io,
    os::unix::process::CommandExt,
    pin::{Pin, pin},
    process::{self, Stdio},
    rc::Rc,
    task::{Context, Poll, Waker},
};

use caplab_core::Site;
use caplab_guest::{Command, Ending, Event, LONGEST_LINE, Output};
use futures::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader},
    process::{Child, ChildStdin},
};

use crate::node::life::Program;

/// Kills its group when its input ends, as that does even if caplab is killed outright.
const WATCHDOG: &str = "trap '' HUP TERM; read _; kill -9 0";

/// All processes of one node. The watchdog leads it, and so keeps its id from being used again.
pub(super) struct Group {
    watchdog: process::Child,
    is_stopping: Cell<bool>,
}

impl Group {
    pub(super) fn signal(&self, signal: Signal) {
        self.is_stopping.update(|it| it || signal == Signal::TERM);
        if let Err(error) = kill_process_group(Pid::from_child(&self.watchdog), signal) {
            tracing::debug!("cannot signal a node: {error}");
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        drop(self.watchdog.wait());
    }
}

pub(super) struct Process {
    child: Child,
    input: ChildStdin,
    unsent: RefCell<Vec<u8>>,
    lines: stream::Fuse<LocalBoxStream<'static, Event>>,
    poller: RefCell<Waker>,
    group: Rc<Group>,
}

impl Process {
    pub(super) fn start(command: &Command, site: &Site) -> io::Result<(Self, Rc<Group>)> {
        let shell = |text: &str, group| {
            let mut shell = process::Command::new("sh");
            shell.args(["-c", text]).process_group(group);
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            shell
        };
        let group = Rc::new(Group {
            watchdog: shell(WATCHDOG, 0).spawn()?,
            is_stopping: Cell::new(false),
        });
        fs::create_dir_all(site.directory())?;
        let mut child =
            tokio::process::Command::from(shell(&command.text, group.watchdog.id() as i32))
                .current_dir(site.directory())
                .env("CAPLAB_HOST", site.host().to_string())
                .env("CAPLAB_FILES", &command.files)
                .spawn()?;
        let piped = "it was started with pipes";
        let output = lines(Output::Standard, child.stdout.take().expect(piped));
        let log = lines(Output::Error, child.stderr.take().expect(piped));
        let process = Self {
            input: child.stdin.take().expect(piped),
            child,
            unsent: RefCell::default(),
            lines: stream::select(log, output).boxed_local().fuse(),
            poller: RefCell::new(Waker::noop().clone()),
            group: group.clone(),
        };
        Ok((process, group))
    }
}

fn lines(output: Output, pipe: impl AsyncRead + Unpin) -> impl futures::Stream<Item = Event> {
    stream::unfold(BufReader::new(pipe), move |mut pipe| async move {
        let (mut line, mut bounded) = (Vec::new(), (&mut pipe).take(LONGEST_LINE as u64));
        bounded
            .read_until(b'\n', &mut line)
            .await
            .ok()
            .filter(|it| *it > 0)?;
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_end_matches(['\n', '\r']).to_owned();
        Some((Event::Line(output, text), pipe))
    })
}

impl Program for Process {
    fn write(&self, bytes: &[u8]) {
        self.unsent.borrow_mut().extend(bytes);
        self.poller.borrow().wake_by_ref();
    }

    fn unsent(&self) -> usize {
        self.unsent.borrow().len()
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        self.poller.get_mut().clone_from(context.waker());
        let unsent = self.unsent.get_mut();
        while !unsent.is_empty()
            && let Poll::Ready(written) = Pin::new(&mut self.input).poll_write(context, unsent)
        {
            // One that has closed its input hears nothing, as one that never reads it.
            unsent.drain(..written.unwrap_or(unsent.len()));
        }
        if let Poll::Ready(Some(line)) = self.lines.poll_next_unpin(context) {
            return Poll::Ready(line);
        }
        let Poll::Ready(Ok(status)) = pin!(self.child.wait()).poll(context) else {
            return Poll::Pending;
        };
        // Its last words come first, and whatever it has started would keep the pipes open.
        self.group.signal(Signal::KILL);
        match (self.lines.is_done(), self.group.is_stopping.get()) {
            (false, _) => Poll::Pending,
            (true, true) => Poll::Ready(Event::Ended(Ending::Stopped)),
            (true, false) => Poll::Ready(Event::Ended(Ending::Died(status))),
        }
    }
}
