//! A request on its way: waiting for its turn, and then sent.
//!
//! The history has it only from when it is sent. It is recorded to its end from then on, even if
//! the load has given it up.

use std::{cell::Cell, rc::Rc, time::Duration};

use caplab_core::{Call, Operation};
use caplab_env::Instant;
use caplab_history::Completion;
use futures::channel::{mpsc, oneshot};

use super::{Answer, Reply, Request, caller::Desk};

/// The requests of one client, in the order of their turns.
pub(crate) type Jobs = mpsc::UnboundedReceiver<Job>;

/// Why a request is made.
pub(super) enum Purpose {
    /// With the request, unless it is the operation's first.
    Operation(Operation, Option<Request>),
    /// Before time 0, and so not in the history.
    Greeting,
    /// With the host that it is for.
    Final(usize, Request),
}

pub(crate) struct Job {
    pub(super) desk: Rc<Desk>,
    pub(super) purpose: Purpose,
    pub(super) is_sent: Rc<Cell<bool>>,
    pub(super) done: oneshot::Sender<Answer>,
}

impl Job {
    /// Whether anybody still waits for it. If not, it must not be sent.
    pub(crate) fn is_wanted(&self) -> bool {
        let deadline = match self.purpose {
            Purpose::Operation(operation, _) => operation.deadline,
            Purpose::Greeting | Purpose::Final(..) => Instant::NEVER,
        };
        !self.done.is_canceled() && self.desk.seat.env.now() < deadline
    }

    /// Records that it begins, and gives the body to send at once.
    pub(crate) fn send(self) -> (serde_json::Value, Sent) {
        let Desk { seat, load, .. } = &*self.desk;
        let invoke =
            |it: &Request| (seat.recorder).invoke(it.f, it.key.clone(), it.argument.clone());
        let (request, call) = match &self.purpose {
            Purpose::Operation(operation, sequel) => {
                let request = (sequel.clone()).unwrap_or_else(|| load.request(seat, *operation));
                let call = seat.recorder.within(*operation, || invoke(&request));
                (request, Some(call))
            }
            Purpose::Greeting => (load.greeting(), None),
            Purpose::Final(_, request) => (request.clone(), Some(invoke(request))),
        };
        self.is_sent.set(true);
        if self.is_of_the_load() {
            self.desk.patience.set(seat.timeout);
        }
        if matches!(self.purpose, Purpose::Operation(..)) {
            self.desk.under_way.update(|it| it + 1);
        }
        let body = request.body.clone();
        (
            body,
            Sent {
                job: self,
                request,
                call,
            },
        )
    }

    fn is_of_the_load(&self) -> bool {
        matches!(self.purpose, Purpose::Operation(it, _) if !it.is_probe)
    }
}

/// A request that waits for its reply.
pub(crate) struct Sent {
    job: Job,
    request: Request,
    call: Option<Call>,
}

impl Sent {
    /// What [`patience`](Self::patience) grows to, unless the timeout is longer.
    const LONGEST_PATIENCE: Duration = Duration::from_secs(20);

    /// The host of the node that it is for. That is the client's own, but for the final read of a
    /// node that has no client.
    #[cfg_attr(not(test), expect(dead_code, reason = "nodes have fixed clients"))]
    pub(crate) fn host(&self) -> usize {
        match self.job.purpose {
            Purpose::Final(host, _) => host,
            Purpose::Operation(..) | Purpose::Greeting => self.job.desk.seat.site.host(),
        }
    }

    /// How long its reply may take from now. That is the whole timeout however long it waited for
    /// its turn, since giving up costs the start of a program.
    pub(crate) fn patience(&self) -> Duration {
        self.job.desk.patience.get()
    }

    /// Records its reply and the `node` that gave it, or says in a clause what is wrong with that.
    pub(crate) fn answer(mut self, reply: Reply, node: Option<&str>) -> Result<(), String> {
        let Desk { seat, load, .. } = &*self.job.desk;
        let answer = load.understand(seat, &self.request, reply)?;
        let completion = answer.completion();
        self.end(node.into_iter().fold(completion, Completion::node));
        // Nobody waits for a late answer.
        let _ = self.job.done.send(answer);
        Ok(())
    }

    /// Records that no reply came.
    pub(crate) fn give_up(mut self) {
        self.end(Completion::info("timed out"));
        // Nothing tells a request that hangs from a slow one, and outside the load one must succeed.
        if !self.job.is_of_the_load() {
            let patience = &self.job.desk.patience;
            patience.update(|it| Self::LONGEST_PATIENCE.min(2 * it).max(it));
        }
    }

    fn end(&mut self, completion: Completion) {
        if let Some(call) = self.call.take() {
            call.complete(completion);
        }
        if matches!(self.job.purpose, Purpose::Operation(..)) {
            self.job.desk.under_way.update(|it| it - 1);
        }
    }
}
