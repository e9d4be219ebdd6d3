//! A client of the agent beside it: it writes lines, and reads an `OK` for each.

use std::{
    cell::Cell,
    collections::VecDeque,
    future::poll_fn,
    io,
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use caplab_core::Seat;
use caplab_env::{Env, Instant, Stream};
use caplab_history::{Completion, Text};
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};

use crate::agent::service::LINES_PORT;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER: &[u8] = b"OK\n";

struct Request {
    line: Vec<u8>,
    deadline: Instant,
    was_sent: Rc<Cell<bool>>,
    answer: oneshot::Sender<()>,
}

pub(crate) struct LineClient {
    env: Env,
    agent: Text,
    requests: mpsc::UnboundedSender<Request>,
}

impl LineClient {
    pub(crate) fn new(seat: &Seat) -> Self {
        Self::to_port(seat, LINES_PORT)
    }

    pub(super) fn to_port(seat: &Seat, port: u16) -> Self {
        let (env, host) = (seat.env.clone(), seat.site.host());
        let address = seat.site.address(host, port);
        let (requests, mut queue) = mpsc::unbounded();
        seat.env.spawn(async move {
            while let Some(first) = queue.next().await {
                if let Ok(Ok(stream)) = env.timeout(CONNECT_TIMEOUT, env.connect(&address)).await {
                    let ending = converse(&env, stream, first, &mut queue).await;
                    tracing::debug!("left {address}: {ending:?}");
                } else {
                    while queue.try_recv().is_ok() {}
                }
            }
        });
        Self {
            env: seat.env.clone(),
            agent: format!("agent-{host}").into(),
            requests,
        }
    }

    /// Sends `line`, which is not blank and has no newline, once. It is never sent again.
    pub(crate) async fn send(&self, line: impl Into<Vec<u8>>, deadline: Instant) -> Completion {
        let ((answer, answered), was_sent) = (oneshot::channel(), Rc::new(Cell::new(false)));
        // A request that is dropped is answered with a failure.
        drop(self.requests.unbounded_send(Request {
            line: line.into(),
            deadline,
            was_sent: was_sent.clone(),
            answer,
        }));
        match self.env.timeout(deadline - self.env.now(), answered).await {
            Ok(Ok(())) => Completion::ok().node(self.agent.clone()),
            _ if was_sent.get() => Completion::info("the agent did not answer"),
            _ => Completion::fail("the agent could not be reached"),
        }
    }
}

/// Uses a connection until it breaks, or an answer is overdue.
async fn converse(
    env: &Env,
    mut stream: Stream,
    first: Request,
    queue: &mut mpsc::UnboundedReceiver<Request>,
) -> io::Result<()> {
    let mut requests = futures::stream::iter([first]).chain(queue);
    let (mut output, mut input) = (BytesMut::new(), BytesMut::new());
    let (mut unanswered, mut timer) = (VecDeque::<Request>::new(), env.timer());
    poll_fn(|context| {
        while let Poll::Ready(length) = stream.poll_read(context, &mut input)? {
            if length == 0 {
                return Poll::Ready(Ok(()));
            }
            while input.starts_with(ANSWER)
                && let Some(request) = unanswered.pop_front()
            {
                input.advance(ANSWER.len());
                // Its operation may have timed out.
                let _ = request.answer.send(());
            }
        }
        while let Poll::Ready(Some(request)) = requests.poll_next_unpin(context) {
            if !request.answer.is_canceled() {
                output.extend_from_slice(&request.line);
                output.extend_from_slice(b"\n");
                stream.label("line");
                request.was_sent.set(true);
                unanswered.push_back(request);
            }
        }
        while !output.is_empty()
            && let Poll::Ready(length) = stream.poll_write(context, &output)?
        {
            output.advance(length);
        }
        let deadline = unanswered.front().map_or(Instant::NEVER, |it| it.deadline);
        ready!(timer.poll_until(context, deadline));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    })
    .await
}
