//! The changes to topics that clients have asked for, until they are done or refused.

use std::{
    cell::OnceCell,
    rc::{Rc, Weak},
};

use crate::{
    cluster::{Cluster, Order, Refusal},
    config::Config,
};

/// Filled when an order is over. Dropping it withdraws the order, which may be done even so.
pub(crate) type Outcome = Rc<OnceCell<Result<(), Refusal>>>;

struct Placed {
    topic: String,
    order: Order,
    /// It is judged by this look or a later one, so that it sees what other brokers have done.
    look: u64,
    outcome: Weak<OnceCell<Result<(), Refusal>>>,
}

impl Placed {
    fn finish(&self, outcome: Result<(), Refusal>) {
        if let Some(cell) = self.outcome.upgrade() {
            cell.get_or_init(|| outcome);
        }
    }
}

#[derive(Default)]
pub(super) struct Orders(Vec<Placed>);

impl Orders {
    /// It is judged by the view of that `look`, or a later one.
    pub(super) fn place(&mut self, topic: &str, order: Order, look: u64) -> Outcome {
        let outcome = Outcome::default();
        self.withdraw();
        self.0.push(Placed {
            topic: topic.to_owned(),
            order,
            look,
            outcome: Rc::downgrade(&outcome),
        });
        outcome
    }

    pub(super) fn see(&mut self, cluster: &Cluster) {
        let done = |it: &mut Placed| it.order.is_done(&it.topic, cluster);
        (self.0.extract_if(.., done)).for_each(|it| it.finish(Ok(())));
    }

    /// Carries out the orders on `next`, and gives whether any was refused.
    pub(super) fn apply(&mut self, look: u64, next: &mut Cluster, config: &Config) -> bool {
        self.withdraw();
        let before = self.0.len();
        self.0.retain_mut(|it| {
            let is_due = it.look <= look && !it.order.is_done(&it.topic, next);
            let outcome = is_due.then(|| it.order.apply(&it.topic, next, config));
            let refusal = outcome.and_then(Result::err);
            refusal.map(|refusal| it.finish(Err(refusal))).is_none()
        });
        self.0.len() < before
    }

    fn withdraw(&mut self) {
        self.0.retain(|it| it.outcome.strong_count() > 0);
    }
}
