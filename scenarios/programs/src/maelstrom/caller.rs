//! A client as the runner sees it. It turns operations into jobs, and waits for them.

use std::{cell::Cell, rc::Rc, time::Duration};

use caplab_core::{Client, Operation, Outcome, Seat};
use caplab_history::Value;
use futures::{
    channel::{mpsc, oneshot},
    future::LocalBoxFuture,
};

use super::{
    Answer, Audience, Jobs, Load, Request, Rules,
    job::{Job, Purpose},
};

/// The pause before a request that must succeed is made again.
const RETRY: Duration = Duration::from_millis(250);

/// What a client and its jobs share.
pub(super) struct Desk {
    pub(super) seat: Seat,
    pub(super) load: Rc<dyn Load>,
    /// How long the next reply may take.
    pub(super) patience: Cell<Duration>,
    /// How many operations of all clients have been sent, and have not ended.
    pub(super) under_way: Rc<Cell<usize>>,
}

pub(crate) struct Caller {
    desk: Rc<Desk>,
    jobs: mpsc::UnboundedSender<Job>,
    /// How many clients there are.
    pub(super) clients: usize,
    audience: Audience,
}

/// A client for each of `seats`. `carry` must see to the jobs of each.
pub(crate) fn clients(
    rules: &dyn Rules,
    seats: Vec<Seat>,
    carry: impl Fn(&Seat, Jobs),
) -> Vec<Rc<dyn Client>> {
    let (load, under_way, clients) = (rules.load(), Rc::<Cell<usize>>::default(), seats.len());
    let caller = |seat: Seat| {
        let (jobs, queue) = mpsc::unbounded();
        carry(&seat, queue);
        let desk = Rc::new(Desk {
            patience: Cell::new(seat.timeout),
            load: load.clone(),
            under_way: under_way.clone(),
            seat,
        });
        Rc::new(Caller {
            desk,
            jobs,
            clients,
            audience: rules.audience(),
        }) as _
    };
    seats.into_iter().map(caller).collect()
}

impl Caller {
    pub(super) fn seat(&self) -> &Seat {
        &self.desk.seat
    }

    /// `None` if there was no reply. `is_sent` then tells whether there was a request.
    async fn ask(&self, purpose: Purpose, is_sent: Rc<Cell<bool>>) -> Option<Answer> {
        let (done, answer) = oneshot::channel();
        let job = Job {
            desk: self.desk.clone(),
            purpose,
            is_sent,
            done,
        };
        self.jobs.unbounded_send(job).ok()?;
        answer.await.ok()
    }

    /// The hosts whose final state it reads: its own, and its share of the nodes with no client.
    pub(super) fn hosts(&self) -> impl Iterator<Item = usize> + use<> {
        let site = &self.seat().site;
        let last = match self.audience {
            Audience::Nodes => site.hosts(),
            Audience::Clients => site.host(),
        };
        (site.host()..=last).step_by(self.clients)
    }

    /// Makes `request` of `host` until it is done, and gives its result.
    pub(super) async fn insist(&self, host: usize, request: Request) -> Value {
        loop {
            let purpose = Purpose::Final(host, request.clone());
            match self.ask(purpose, Rc::default()).await {
                Some(Answer::Done(value)) => return value.unwrap_or_default(),
                Some(Answer::Continued(value, _)) => return value,
                _ => self.seat().env.sleep(RETRY).await,
            }
        }
    }

    /// Makes each request of `operation`, and gives the answer to the last.
    async fn perform(&self, operation: Operation, is_sent: &Rc<Cell<bool>>) -> Option<Answer> {
        let mut sequel = None;
        loop {
            let purpose = Purpose::Operation(operation, sequel);
            match self.ask(purpose, is_sent.clone()).await? {
                Answer::Continued(_, request) => sequel = Some(request),
                answer => return Some(answer),
            }
        }
    }

    pub(super) async fn await_zero(&self, count: &Cell<usize>) {
        while count.get() > 0 {
            self.seat().env.sleep(RETRY).await;
        }
    }
}

impl Client for Caller {
    /// A server may listen long before its cluster serves. A node is ready once it has started.
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if self.audience == Audience::Nodes {
                return;
            }
            let Seat { env, console, .. } = self.seat();
            let mut last_error = String::new();
            loop {
                match self.ask(Purpose::Greeting, Rc::default()).await {
                    Some(Answer::Unserved(error)) if error.to_string() != last_error => {
                        last_error = error.to_string();
                        console.remark(format!("asks again, after {error}"));
                    }
                    Some(Answer::Unserved(_)) | None => {}
                    Some(_) => return,
                }
                env.sleep(RETRY).await;
            }
        })
    }

    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        Box::pin(async move {
            let (env, is_sent) = (&self.seat().env, Rc::new(Cell::new(false)));
            let asking = self.perform(operation, &is_sent);
            let left = operation.deadline.max(env.now()) - env.now();
            match env.timeout(left, asking).await {
                Ok(Some(Answer::Done(_) | Answer::Declined(_))) => Outcome::Ok,
                Ok(Some(Answer::Unserved(error))) if error.is_definite() => Outcome::Failed,
                _ if is_sent.get() => Outcome::Unknown,
                _ => Outcome::Failed,
            }
        })
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            // A late answer could acknowledge a write that no final read comes after.
            self.await_zero(&self.desk.under_way).await;
            self.desk.load.finish(self).await;
        })
    }
}
